from support.trace import assert_kept, assert_rewrites, rewritten


def test_halt_is_kept_by_default():
    assert_kept("s_sethalt 1")


def test_halt_becomes_a_nop():
    assert_rewrites("s_sethalt 1", "s_nop 0", enable=["sethalt"])


def test_lost_halts_are_reported_once():
    (warning,) = rewritten(["s_sethalt 1", "s_sethalt 0"], enable=["sethalt"]).warnings
    assert "the halt is lost" in warning
