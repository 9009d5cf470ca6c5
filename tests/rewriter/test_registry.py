import sys

import pytest
from rewriter.helpers import rewrite, walk

import hotswap
from hotswap.api.registry import all_rules
from support import build, words

KERNEL = "s_sleep 1\ns_endpgm"
PLUGIN = """
from hotswap.plugin import op, rule

@rule({name!r}, opcodes={opcodes!r}, summary="", exact=True, evidence="", default={default})
def patch(site):
    return {replacement}
"""


def plugin(name="no-sleep", opcodes="s_sleep", default=True, replacement="[op.s_nop(1), op.s_nop(2)]"):
    return PLUGIN.format(name=name, opcodes=opcodes, default=default, replacement=replacement)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source):
        (tmp_path / "extra_rules.py").write_text(source)
        (info := tmp_path / "extra_rules-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: extra-rules\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[hotswap.rules]\nextra = extra_rules:patch\n")
        monkeypatch.syspath_prepend(tmp_path)
        all_rules.cache_clear()

    yield install
    sys.modules.pop("extra_rules", None)
    all_rules.cache_clear()


@pytest.mark.parametrize("option", ["enable", "disable"])
def test_unknown_rule_is_bad_input_that_lists_the_rules(option):
    with pytest.raises(hotswap.BadInput, match=r"no rule is named nonsense.*ds-2addr"):
        rewrite(build(KERNEL), **{option: ["nonsense"]})


def test_rule_cannot_be_both_enabled_and_disabled():
    with pytest.raises(hotswap.BadInput, match="both enabled and disabled"):
        rewrite(build(KERNEL), enable=["clause"], disable=["clause"])


def test_installed_rule_is_applied(install):
    install(plugin())
    assert walk(rewrite(build(KERNEL)).data).executed == words("s_nop 1\ns_nop 2\ns_endpgm")


def test_optional_rule_waits_to_be_enabled(install):
    install(plugin(default=False))
    assert hotswap.scan(build(KERNEL)).counts == {}
    assert hotswap.scan(build(KERNEL), enable=["no-sleep"]).counts == {"no-sleep": 1}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise RuntimeError('broken')", "cannot be loaded.*broken"),
        ("patch = 1", "is not a rule"),
        (plugin(name="clause"), "second rule named clause"),
        (plugin(opcodes="("), "no regular expression"),
        (plugin(opcodes="s_nonsense"), "match no gfx1250 instruction"),
    ],
    ids=["raises", "no rule", "name taken", "bad pattern", "no opcode"],
)
def test_broken_plugin_stops_the_rewrite_and_is_named(install, source, message):
    install(source)
    with pytest.raises(hotswap.BadInput, match=f"extra_rules:patch.*{message}"):
        rewrite(build(KERNEL))


def test_patch_that_raises_refuses_its_site(install):
    install(plugin(replacement="1 / 0"))
    with pytest.raises(hotswap.Refused, match=r"division by zero.*\[no-sleep\]"):
        rewrite(build(KERNEL))
