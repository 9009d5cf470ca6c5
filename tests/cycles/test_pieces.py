"""A long pass is read in pieces, whose seams must not show."""

from hotswap import cycles
from hotswap.cycles.steps import PIECE
from support import build


def cycles_of_chain(length):
    (kernel,) = cycles.estimate(build(f".rept {length}\nv_add_f32 v70, v70, v72\n.endr\ns_endpgm"))
    return kernel.main.original.cycles.factor_1


def test_every_link_of_a_long_chain_waits_for_the_one_before():
    link = cycles_of_chain(11) - cycles_of_chain(10)
    assert link > 1
    assert cycles_of_chain(10 + 2 * PIECE) == cycles_of_chain(10) + 2 * PIECE * link
