import numpy as np
import pytest

from hotswap import isa
from hotswap.isa import scanner

S_NOP, MOVE_LITERAL, GLOBAL_LOAD = 0xBF800000, 0xBE8000FF, 0xEE05407C


def scan(words, entries=()):
    return isa.scan(np.array(words, np.uint32), entries)


def rows(code):
    return list(zip(code.starts.tolist(), code.opcodes.tolist(), code.lengths.tolist(), strict=True))


def one_by_one(words, entries):
    position, found = 0, []
    while position < len(words):
        instruction = isa.decode(words[position : position + 5])
        length = len(isa.encode(instruction))
        found.append((position, instruction.opcode.id, length))
        position = min([position + length, *entries.intersection(range(position + 1, position + length))])
    return found


def test_every_opcode_has_the_length_that_llvm_gives_it(recorded):
    code = scan([word for words, _, _ in recorded for word in words])
    assert [code.words_of(index) for index in range(len(code))] == [words for words, _, _ in recorded]


@pytest.mark.parametrize("chunk", [97, 1 << 16])
def test_any_words_scan_as_they_decode(noise, chunk, monkeypatch):
    monkeypatch.setattr(scanner, "_CHUNK", chunk)
    entries = range(0, len(noise), 53)
    assert rows(scan(noise, entries)) == one_by_one(noise.tolist(), set(entries))


def test_a_literal_that_looks_like_an_instruction_is_skipped():
    assert scan([MOVE_LITERAL, GLOBAL_LOAD, S_NOP, S_NOP]).starts.tolist() == [0, 2, 3]


def test_an_entry_restarts_decoding_inside_an_instruction():
    code = scan([GLOBAL_LOAD, S_NOP, S_NOP, S_NOP], [1])
    assert (code.starts.tolist(), code.lengths.tolist()) == ([0, 1, 2, 3], [3, 1, 1, 1])


def test_an_instruction_cut_short_is_one_unknown_word():
    assert rows(scan([GLOBAL_LOAD, S_NOP])) == [(0, 0, 1), (1, isa.opcode("s_nop").id, 1)]


def test_no_words_have_no_instructions():
    assert len(scan([], [0])) == 0


def test_a_run_with_no_certain_boundary_is_followed_across_chunks():
    assert np.array_equal(scan(np.full(150_000, GLOBAL_LOAD)).starts, np.arange(0, 150_000, 3))
