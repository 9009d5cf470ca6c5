import operator
from itertools import combinations
from random import Random

import numpy as np
import pytest

from hotswap.compiler import tile
from hotswap.compiler.ir.algebra import Algebra
from hotswap.compiler.ir.facts import infer
from hotswap.compiler.target import A0


def analyse(expressions):
    """`expressions` takes any integer, a size and a multiple of 256. Gives the algebra, and their values."""
    found = []

    @tile.kernel
    def kernel(out: tile.pointer(tile.int32), x: int, t: tile.size, K: tile.multiple_of(256)):
        found.extend(expressions(x, t, K))
        for each in found:
            out[0] = each

    module = kernel.bind(A0, {})
    return Algebra(module, infer(module)), [each.value for each in found]


@pytest.mark.parametrize(
    ("pair", "distance"),
    [
        (lambda x, t, K: ((x + 1) * (t + 2), t * x + t + 2 * x + 7), 5),
        (lambda x, t, K: (x << 3, 8 * x - 1), -1),
        (lambda x, t, K: (t & 15, t % 16 + 2), 2),
        (lambda x, t, K: (4 * t // (K // 32), (4 * t + 3) // (K // 32)), 0),
        (lambda x, t, K: (4 * x % (K // 32), (4 * x + 3) % (K // 32)), 3),
        (lambda x, t, K: (32 * t // 32, (32 * t + t % 16 + 16) // 32), 0),
        (lambda x, t, K: (t % 16, (t + 1) % 16), None),
        (lambda x, t, K: (4 * t % (K // 32), (4 * t + 4) % (K // 32)), None),
        (lambda x, t, K: (4 * t % t, (4 * t + 1) % t), None),
        (lambda x, t, K: (x, 4 * x // 4), None),  # the product may wrap
        (lambda x, t, K: (t, 4 * t // 4), None),
    ],
)
def test_distance(pair, distance):
    algebra, values = analyse(pair)
    assert algebra.distance(*values) == distance


def test_masks_are_equal_only_if_no_bound_can_part_them():
    algebra, values = analyse(
        lambda x, t, K: [4 * x < K, 4 * x + 3 < K, 4 * x + 4 < K, 4 * x + 3 <= K, 4 * x < t, 4 * x + 1 < t]
    )
    masks = [algebra.mask(each) for each in values]
    assert [masks.index(each) for each in masks] == [0, 0, 2, 3, 4, 5]


def test_a_huge_product_is_not_expanded():
    def power(x, t, K):
        for _ in range(40):
            x = (x + t) * (x + K)
        return x, x + 1

    algebra, values = analyse(power)
    assert algebra.distance(*values) == 1


def random_family(seed):
    """One random expression, with each of eight small constants added at its root."""

    def family(x, t, K):
        members = []
        for j in range(8):
            random = Random(seed)
            value = random.choice([x, t, t % 5]) * random.choice([1, 2, 4, 6, 8]) + j
            for _ in range(3):
                apply = random.choice([operator.floordiv, operator.mod, operator.mul, operator.add])
                value = apply(value, random.choice([2, 3, 4, 8, 12, K // 32, K // 256]))
            members.append(value)
        return members

    return family


def test_every_proved_distance_holds_in_numpy():
    generator, proved = np.random.default_rng(0), 0
    x = generator.integers(-(1 << 31), 1 << 31, 500, np.int32)
    t, K = generator.integers(0, 1 << 31, 500, np.int32), 256 * generator.integers(1, 6, 500, np.int32)
    for seed in range(120):
        algebra, values = analyse(random_family(seed))
        for (a, first), (b, second) in combinations(
            zip(values, random_family(seed)(x, t, K), strict=True), 2
        ):
            if (distance := algebra.distance(a, b)) is not None:
                proved += 1
                assert (second - first == distance).all(), seed
    assert proved > 500
