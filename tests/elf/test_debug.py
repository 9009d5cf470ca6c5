"""Symbols and debug information follow moved code, as pyelftools and llvm-symbolizer read them."""

import random
import subprocess

import numpy as np
import pytest
from elf.helpers import S_CODE_END, S_NOP, clang, elf, problems, section, with_section
from elftools.dwarf.callframe import FDE

from hotswap.elf import CodeMap, CodeObject, Editor
from support import FIXTURES, fixture

SOURCE = FIXTURES / "objects" / "calls.c"
ASSEMBLY = "".join(
    f".globl {name}\n.type {name},@function\n.p2align 8\n{name}:\n.cfi_startproc\n"
    + "s_mov_b32 s0, 0\n" * 3
    + f"{name}_inner:\n.cfi_undefined 16\n.cfi_undefined 17\n.cfi_same_value 16\n.cfi_same_value 17\n"
    + f"s_set_pc_i64 s[30:31]\n.cfi_endproc\n{name}_end:\n.size {name}, .-{name}\n"
    for name in ("f", "g", "h")
)


class Scattered:
    """An object whose functions, all but the second, are appended in reverse with `gap` words put in."""

    def __init__(self, data, gap=1, room=0):
        obj = CodeObject(data)
        editor = Editor(obj)
        room = editor.rooms()[room]
        words, rows, self.places = [S_CODE_END] * (-room.address % 256 // 4), [], {}
        functions = list(zip(obj.functions.addresses.tolist(), obj.functions.sizes.tolist(), strict=True))
        for number, (start, size) in reversed(list(enumerate(functions))):
            if number == 1:
                self.places |= {old: old for old in range(start, start + size, 4)}
                continue
            new = room.address + 4 * len(words)
            for old in range(start, start + size, 4):
                self.places[old] = room.address + 4 * len(words)
                words += [S_NOP] * (1 + gap * (old == start + 4))
            rows.insert(0, (start, start + size, new, room.address + 4 * len(words)))
            words += [S_CODE_END] * (-(room.address // 4 + len(words)) % 64)
            editor.write(start, [S_NOP] + [S_CODE_END] * (size // 4 - 1))
        columns = np.array(rows).T
        steps = np.array(sorted(old for old, new in self.places.items() if old != new))
        shifts = np.array([self.places[old] for old in steps.tolist()]) - steps
        editor.append_code(room, words + [S_CODE_END] * 128)
        editor.move_code(CodeMap(*columns, ~np.isin(columns[0], obj.kernels.entries), steps, shifts))
        self.data, self.warnings, self.rows = editor.finish(), editor.warnings, rows


def lines(data):
    dwarf, found = elf(data).get_dwarf_info(), {}
    for unit in dwarf.iter_CUs():
        states = [entry.state for entry in dwarf.line_program_for_CU(unit).get_entries() if entry.state]
        for state, following in zip(states, states[1:], strict=False):  # noqa: RUF007
            if not state.end_sequence:
                place = state.file, state.line, state.column, bool(state.is_stmt)
                found |= dict.fromkeys(range(state.address, following.address, 4), place)
    return found


def scopes(data):
    entries = (entry for unit in elf(data).get_dwarf_info().iter_CUs() for entry in unit.iter_DIEs())
    return {
        entry.offset: range(low := entry.attributes["DW_AT_low_pc"].value, low + high.value, 4)
        for entry in entries
        if entry.tag != "DW_TAG_compile_unit" and (high := entry.attributes.get("DW_AT_high_pc"))
    }


def frames(data):
    dwarf = elf(data).get_dwarf_info()
    entries = dwarf.EH_CFI_entries() if dwarf.has_EH_CFI() else dwarf.CFI_entries()
    return [entry for entry in entries if isinstance(entry, FDE) and entry["address_range"]]


def frame_ranges(data):
    return {
        (each["initial_location"], each["initial_location"] + each["address_range"]) for each in frames(data)
    }


def symbols(data, name):
    found = section(data, ".symtab").get_symbol_by_name(name)
    return {(each["st_value"], each["st_size"], each["st_info"]["bind"]) for each in found}


@pytest.mark.parametrize("room", [0, -1])
def test_each_instruction_keeps_its_line(room):
    data = fixture("calls_debug")
    moved = Scattered(data, room=room)
    before, after = lines(data), lines(moved.data)
    assert [after[new] for new in moved.places.values()] == [before[old] for old in moved.places]
    assert not any(start in after for start, *_ in moved.rows)
    assert (moved.warnings, problems(data, moved.data)) == ([], [])


def test_each_scope_keeps_its_instructions():
    data = fixture("calls_debug")
    moved = Scattered(data)
    before, after = scopes(data), scopes(moved.data)
    assert before
    for offset, scope in before.items():
        assert {old for old, new in moved.places.items() if new in after[offset]} == set(scope)


def test_frames_cover_the_new_ranges():
    moved = Scattered(fixture("calls_debug"))
    assert frame_ranges(moved.data) >= {row[2:] for row in moved.rows}


def test_a_callable_function_is_named_at_its_jump_and_at_its_new_place():
    obj = CodeObject(fixture("calls"))
    moved = Scattered(obj.data)
    for start, _, new, end in moved.rows:
        found = symbols(moved.data, obj.functions.name(obj.functions.addresses.tolist().index(start)))
        if start in obj.kernels.entries:
            assert found == {(new, end - new, "STB_GLOBAL")}
        else:
            assert (new, end - new, "STB_LOCAL") in found
            assert {each[:2] for each in found} == {(start, 4), (new, end - new)}
    assert CodeObject(moved.data).relocations["value"].tolist() == obj.relocations["value"].tolist()


def test_compressed_units_are_dropped_and_lines_are_kept():
    data = with_section(fixture("calls_debug"), ".debug_info", flags=0x800)
    moved = Scattered(data)
    assert ["compressed" in warning for warning in moved.warnings] == [True]
    sizes = [
        section(moved.data, f".debug_{name}")["sh_size"] for name in ("info", "addr", "rnglists", "line")
    ]
    assert [bool(size) for size in sizes] == [False, False, False, True]
    assert problems(fixture("calls_debug"), moved.data) == []


def test_damage_is_dropped_with_a_warning_and_never_raises():
    data, generator, outcomes = fixture("calls_debug"), random.Random(5), set()
    targets = [each for each in CodeObject(data).sections if each.name.startswith(".debug_")]
    for _ in range(250):
        target, damaged = generator.choice(targets), bytearray(data)
        for _ in range(generator.choice([1, 2, 20])):
            value = generator.choice([0, 0x80, 0xFF, generator.randrange(256)])
            damaged[target.offset + generator.randrange(target.size)] = value
        moved = Scattered(bytes(damaged))
        result = CodeObject(moved.data)
        for name in (".debug_info", ".debug_line", ".debug_frame"):
            assert result.section(name).size or name in " ".join(moved.warnings)
        outcomes.add(bool(moved.warnings))
    assert outcomes == {False, True}


def run(tool, directory, data, *arguments):
    (directory / "read.co").write_bytes(data)
    command = [tool, *arguments] if tool == "llvm-symbolizer-22" else [tool, *arguments, "read.co"]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout


def assert_same_symbolization(directory, data):
    moved = Scattered(data)
    before, after = (
        run("llvm-symbolizer-22", directory, each, "--obj=read.co", *map(hex, addresses))
        for each, addresses in ((data, moved.places), (moved.data, moved.places.values()))
    )
    assert (moved.warnings, problems(data, moved.data)) == ([], [])
    assert before == after
    assert before.count("??:0") < len(moved.places) / 2
    run("llvm-dwarfdump-22", directory, moved.data, "--verify")


@pytest.mark.llvm
@pytest.mark.parametrize("level", ["-O0", "-O2", "-O2 -ffunction-sections -gdwarf-aranges"])
@pytest.mark.parametrize("version", [2, 4, 5])
def test_the_symbolizer_agrees_on_c(tmp_path, version, level):
    flags = [f"-gdwarf-{version}", *level.split(), "-xc"]
    other = "static int twice(int x) { return 2 * x; } int other(int *p) { return twice(*p) + p[1]; }"
    assert_same_symbolization(tmp_path, clang(tmp_path, [SOURCE.read_text(), other], *flags))


@pytest.mark.llvm
@pytest.mark.parametrize("version", [2, 3, 4, 5])
def test_the_symbolizer_agrees_on_assembly(tmp_path, version):
    assert_same_symbolization(tmp_path, clang(tmp_path, [ASSEMBLY], f"-gdwarf-{version}"))


@pytest.mark.llvm
def test_labels_follow_their_instructions(tmp_path):
    moved = Scattered(clang(tmp_path, [ASSEMBLY]))
    _, _, new, end = moved.rows[0]
    assert symbols(moved.data, "f_inner") == {(new + 16, 0, "STB_LOCAL")}
    assert symbols(moved.data, "f_end") == {(end, 0, "STB_LOCAL")}


@pytest.mark.llvm
@pytest.mark.parametrize(
    ("name", "gap", "fits"),
    [(".eh_frame", 100, True), (".eh_frame", 70000, False), (".debug_frame", 70000, True)],
)
def test_a_longer_advance_is_written_or_its_entry_is_dropped(tmp_path, name, gap, fits):
    source = f".cfi_sections {name}\n" + ASSEMBLY.replace(".cfi_same_value 17", ".cfi_remember_state")
    data = clang(tmp_path, [source.replace(".cfi_same_value 16", ".cfi_remember_state\n" * 3)])
    moved = Scattered(data, gap)
    advances = {each["initial_location"]: each.get_decoded().table[-1]["pc"] for each in frames(moved.data)}
    for _, _, new, _ in moved.rows:
        assert advances.get(new) == (new + 12 + 4 * gap if fits else None)
    assert bool(moved.warnings) != fits


@pytest.mark.llvm
def test_the_search_table_is_sorted_by_the_new_addresses(tmp_path):
    moved = Scattered(clang(tmp_path, [ASSEMBLY], "-Wl,--eh-frame-hdr"))
    header = section(moved.data, ".eh_frame_hdr")
    table = np.frombuffer(header.data(), "<i4")[3:].reshape(-1, 2) + header["sh_addr"]
    base = section(moved.data, ".eh_frame")["sh_addr"]
    assert table.tolist() == sorted(
        [each["initial_location"], base + each.offset] for each in frames(moved.data)
    )
