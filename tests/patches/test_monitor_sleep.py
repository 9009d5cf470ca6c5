import pytest

import hotswap
from support.trace import assert_kept, assert_rewrites, kernel


@pytest.mark.parametrize("duration", ["0x8000", "0x8001"])
def test_endless_sleep_gets_the_limit_that_llvm_gives_it(duration):
    assert_rewrites(f"s_monitor_sleep {duration}", "s_monitor_sleep 127")


def test_sleep_with_a_time_limit_is_kept():
    assert_kept(["s_monitor_sleep 0x7fff", "s_sleep 0x8000"])


@pytest.mark.parametrize(
    ("new", "is_right"),
    [("s_monitor_sleep 127", True), ("s_monitor_sleep 0x8000", False), ("s_nop 0", False)],
)
def test_verifier_takes_only_the_limited_sleep(new, is_right):
    assert hotswap.verify(kernel("s_monitor_sleep 0x8000"), kernel(new)).ok == is_right
