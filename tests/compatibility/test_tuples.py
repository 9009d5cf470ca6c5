"""Released named tuples keep their length and order, for programs that unpack, compare or pickle them."""

import copy
import pickle

import pytest

import hotswap
from hotswap.api.trees.outcome import FileResult
from hotswap.emulator import Run
from hotswap.errors import RefusedSite
from hotswap.rewriter.rule import Rule
from hotswap.verifier.verdict import Failure

RELEASED = {
    hotswap.Scan: "counts kernels instructions refused warnings exempt",
    hotswap.Verification: "failures unchecked sites exempt",
    hotswap.TreeResult: "files",
    Failure: "kernel address instruction reason member",
    RefusedSite: "kernel address instruction reason rule member",
    FileResult: "path status counts reasons warnings report",
    Rule: "name summary exact evidence default opcodes patch fallback sieve",
    Run: "instructions jumps",
}


@pytest.mark.parametrize("kind", RELEASED)
def test_a_tuple_has_its_released_fields_and_no_others(kind):
    names = RELEASED[kind].split()
    record = kind(*names)
    assert record == tuple(names)
    assert hash(record) == hash(tuple(names))
    assert record._asdict() == {name: name for name in names}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (hotswap.Scan, "unsupported"),
        (hotswap.Verification, "other_sites"),
        (RefusedSite, "source"),
        (FileResult, "notes"),
        (Rule, "spares"),
    ],
)
def test_an_attribute_travels_with_the_tuple_but_is_not_in_it(kind, name):
    fields = tuple(RELEASED[kind].split())
    record = kind(*fields, **{name: "kept"})
    changed = kind(*fields)._replace(**{name: "kept"})
    for each in (changed, record._replace(), copy.deepcopy(record), pickle.loads(pickle.dumps(record))):
        assert (type(each), each, getattr(each, name)) == (kind, fields, "kept")
    assert repr(record).startswith(f"{kind.__name__}({fields[0]}=")
    assert repr(record).endswith(f", {name}='kept')")
    with pytest.raises(TypeError, match="misspelt"):
        kind(*fields, misspelt=1)


def test_the_summary_of_a_tree_has_every_released_status():
    released = {"rewritten", "unchanged", "refused", "unreadable", "unwritable", "other"}
    assert hotswap.TreeResult(()).summary.keys() >= released
