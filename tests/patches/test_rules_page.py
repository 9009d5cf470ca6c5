import re

import pytest

from hotswap.patches import RULES
from support import ROOT
from support.trace import assert_rewrites

PAGE = (ROOT / "docs" / "rules.md").read_text()
EXAMPLES = re.findall(r"```asm\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_example_is_what_the_rewriter_does(example):
    before, after = example.split("; after")
    options = dict(re.findall(r"--(k128|policy) (\w+)", before))
    options["enable"] = re.findall(r"--enable ([\w-]+)", before)
    assert_rewrites(before, f"; {after}", **options)


def test_every_rule_is_on_the_page():
    assert [rule.name for rule in RULES if f"`{rule.name}`" not in PAGE] == []
