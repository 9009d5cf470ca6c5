"""A program written against the release keeps working: its interface may grow, and may not shrink."""

import subprocess
from pathlib import Path

import pytest
from compatibility import interface
from elftools.elf.elffile import ELFFile

import hotswap
from hotswap import runtime
from support import FIXTURES

RELEASED = set((FIXTURES / "released/interface.txt").read_text().splitlines())
SYMBOLS = {
    *("hotswap_rewrite", "hotswap_free", "OnLoad", "OnUnload"),
    *("amd_comgr_hotswap_rewrite", "amd_comgr_hotswap_rewrite_with_options"),
}
# C rejects a declaration that disagrees with the header's.
DECLARATIONS = """
#include <hotswap.h>
int hotswap_rewrite(const void *, size_t, void **, size_t *, char **);
void hotswap_free(void *);
_Static_assert(HOTSWAP_DONE == 0 && HOTSWAP_REFUSED == 1, "statuses");
_Static_assert(HOTSWAP_BAD_INPUT == 2 && HOTSWAP_OUT_OF_RESOURCES == 3, "statuses");
"""


def lost(current, *kinds):
    released = {fact for fact in RELEASED if fact.split()[0] in kinds}
    assert released
    return sorted(released - set(current))


def test_python_names_and_parameters_remain():
    assert lost(interface.python_facts(), "name", "member", "base", "position", "keyword", "default") == []


def test_no_released_function_requires_a_new_argument():
    functions = {fact.split()[1] for fact in RELEASED if fact.startswith(("name ", "member "))}
    required = {fact for fact in interface.python_facts() if fact.startswith("required ")}
    assert {fact for fact in required if fact.split()[1] in functions} - RELEASED == set()


def test_results_keep_their_attributes():
    data = (FIXTURES / "released/reverse.co").read_bytes()
    result = hotswap.rewrite(data)
    with pytest.raises(hotswap.errors.Error) as refusal:
        hotswap.rewrite((FIXTURES / "released/refused.co").read_bytes())
    for value, names in (
        (result, "data changed counts warnings report"),
        (hotswap.scan(data), "needs_rewrite exempt instructions counts kernels refused warnings"),
        (hotswap.verify(data, result.data), "ok exempt sites failures unchecked"),
        (hotswap.verify(data, data).failures[0], "kernel address instruction reason member"),
        (refusal.value.sites[0], "kernel address instruction reason rule member"),
    ):
        assert [name for name in names.split() if not hasattr(value, name)] == []


def test_commands_flags_and_choices_remain():
    assert lost(interface.command_facts(), "script", "flag", "choice") == []


def test_json_keys_and_rule_names_remain():
    assert lost(interface.json_facts(), "format", "key", "type", "rule") == []


@pytest.mark.needs("library")
def test_c_symbols_remain():
    with Path(runtime.HOME, "libhotswap.so").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        assert {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"} >= SYMBOLS


def test_c_header_declares_what_it_did():
    command = ["gcc", "-fsyntax-only", "-Werror", f"-I{runtime.INCLUDE}", "-x", "c", "-"]
    done = subprocess.run(command, input=DECLARATIONS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
