"""Which instructions a long pass keeps."""

import random

from hotswap.cycles.matching import WINDOW, kept


def test_pairs_hold_across_windows_and_long_insertions():
    generator = random.Random(1)
    before, after, expected = ["nop"], ["nop"], [(0, 0)]
    for number in range(10 * WINDOW):
        if generator.random() < 0.1:
            before.append("replaced")
            after += ["nop"] * generator.choice([1, 2, 3, 2 * WINDOW] if number % 10 == 0 else [2])
        expected.append((len(before), len(after)))
        before.append(number)
        after.append(number)
    assert list(kept(before, after)) == expected


def test_repeated_instructions_are_all_kept():
    before, after = ["site", "nop"] * 1000, ["half", "half", "nop"] * 1000
    assert list(kept(before, after)) == [(2 * n + 1, 3 * n + 2) for n in range(1000)]
