import numpy as np
import pytest

from hotswap import isa
from hotswap.isa import bulk


@pytest.fixture
def code(noise, monkeypatch):
    monkeypatch.setattr(bulk, "_CHUNK", 5000)
    return isa.scan(noise)


def test_scalar_effects_are_those_of_the_records(code):
    indices = np.arange(len(code))[::-1]
    reads, writes = (
        [low | high << 64 for low, high in each.tolist()] for each in isa.scalar_effects(code, indices)
    )
    expected = [isa.effects(isa.decode(code.words_of(index)))[:2] for index in indices]
    assert list(zip(reads, writes, strict=True)) == expected


def test_vector_operands_are_those_of_the_records(code):
    mode, indices = 0b01_00_11_10, np.flatnonzero(code.opcodes)
    found = np.stack(isa.vector_operands(code, indices), axis=2).tolist()
    for index, slots in zip(indices, found, strict=True):
        masks = dict.fromkeys((isa.READ, isa.WRITE, isa.KILL), 0)
        for first, count, role, access in slots:
            for bit in masks:
                masks[bit] |= isa.Vgpr(first + 256 * (mode >> 2 * role & 3), count).mask * bool(access & bit)
        assert tuple(masks.values()) == isa.effects(isa.decode(code.words_of(index), mode))[2:]


def test_no_indices_give_empty_results(code):
    assert isa.scalar_effects(code, [])[0].shape == (0, 2)
    assert isa.vector_operands(code, []).first.shape == (0, bulk.VECTOR_SLOTS)


def test_what_is_ruled_out_touches_no_scalar_but_exec(code):
    ruled_out = np.flatnonzero(~bulk.may_touch_scalars(code, np.arange(len(code))))
    assert len(ruled_out) > 100
    for index in ruled_out:
        effect = isa.effects(isa.decode(code.words_of(index)))
        assert (effect.scalar_reads | effect.scalar_writes) & ~isa.Sgpr(126, 2).mask == 0
