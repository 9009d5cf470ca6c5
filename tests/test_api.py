"""The library's buffers, and options on their way from each front end."""

import inspect
import mmap
from argparse import ArgumentParser

import pytest

import hotswap
from hotswap import options
from support.trees import NEEDS_REWRITE, bundle

BUNDLE = bundle(NEEDS_REWRITE)
either_kind = pytest.mark.parametrize("data", [NEEDS_REWRITE, BUNDLE], ids=["object", "container"])


def mapped(data):
    mapping = mmap.mmap(-1, len(data))
    mapping[:] = data
    return mapping


@either_kind
def test_result_outlives_the_callers_buffer(data):
    with mapped(data) as mapping:
        result = hotswap.rewrite(mapping)
        mapping[:] = bytes(len(data))
    expected = hotswap.rewrite(data)
    assert result.report["sites"] and (result.data, result.report) == (expected.data, expected.report)


@either_kind
def test_verify_takes_what_rewrite_takes(data):
    with mapped(data) as original, mapped(hotswap.rewrite(data).data) as rewritten:
        found = hotswap.verify(original, rewritten)
        assert found.ok and found.sites > 0
        assert not hotswap.verify(original, original).ok


def test_what_is_no_readable_buffer_is_bad_input():
    closed = mapped(BUNDLE)
    closed.close()
    for call in (hotswap.scan, hotswap.rewrite, lambda data: hotswap.verify(BUNDLE, data)):
        with pytest.raises(hotswap.BadInput, match="closed"):
            call(closed)
        with pytest.raises(hotswap.BadInput, match="not as str"):
            call("a.co")


def test_flags_text_and_keywords_agree():
    parser = ArgumentParser()
    options.add_arguments(parser)
    arguments = parser.parse_args(
        ["--disable=b", "--enable=a", "--k128=fused", "--placement=auto", "--enable=c"]
    )
    text = options.to_text(arguments)
    assert text == "--placement auto --k128 fused --enable a --enable c --disable b"
    expected = options.Options(k128="fused", enable=("a", "c"), disable=("b",))
    assert options.from_arguments(arguments) == options.from_text(text) == expected
    assert options.from_keywords(k128="fused", enable=iter("ac"), disable="b") == expected


@pytest.mark.parametrize("function", [hotswap.rewrite, hotswap.rewrite_tree])
def test_signatures_spell_out_the_options(function):
    defaults = {name: each.default for name, each in inspect.signature(function).parameters.items()}
    released = {"placement": "auto", "k128": "split", "enable": (), "disable": (), "target": "gfx1250"}
    assert released.items() <= defaults.items()
    with pytest.raises(TypeError, match="placment"):
        function(NEEDS_REWRITE, placment="inline")
