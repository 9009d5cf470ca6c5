"""Seeded ways to damage a rewritten object. Each takes a `Target` and a generator, and gives new bytes."""

import functools
import struct
from typing import NamedTuple

from hotswap.elf import CodeObject
from hotswap.isa import Constant, Instruction, Literal, Sgpr, Vgpr, decode, encode, op
from hotswap.isa.hardware import S_CODE_END

S_NOP = encode(op.s_nop(0))[0]
LITERAL_64 = 254  # as a source selector
# The bytes of a descriptor that the hardware reads.
DESCRIPTOR_BYTES = [*range(12), *range(16, 24), *range(44, 60)]


class Place(NamedTuple):
    offset: int  # in the file
    address: int
    words: tuple
    instruction: Instruction

    @property
    def end(self):
        return self.offset + 4 * len(self.words)

    @property
    def is_short_jump(self):
        return self.instruction.name.startswith(("s_branch", "s_cbranch", "s_call"))

    def __str__(self):
        return f"{self.instruction} at {self.address:#x}"


class Target(NamedTuple):
    data: bytes
    places: list
    weights: list  # new code is damaged more often than what was kept
    descriptor: int  # its offset in the file

    def choose(self, random, accepts=lambda place: True):
        weights = [weight * accepts(place) for place, weight in zip(self.places, self.weights, strict=True)]
        return random.choices(self.places, weights if any(weights) else self.weights)[0]

    def after(self, place):
        return next((each for each in self.places if each.offset == place.end), place)


def _places(code_object):
    for section in code_object.code_sections:
        words, index = code_object.words(section).tolist(), 0
        while index < len(words):
            length = 1
            if words[index] not in (0, S_CODE_END):
                instruction = decode(words[index : index + 5])
                length = len(encode(instruction))
                own = tuple(words[index : index + length])
                yield Place(section.offset + 4 * index, section.address + 4 * index, own, instruction)
            index += length


@functools.cache
def target(original, rewritten):
    code_object = CodeObject(rewritten)
    kept = {place.words for place in _places(CodeObject(original))}
    places = list(_places(code_object))
    weights = [1 if place.words in kept or place.words == (S_NOP,) else 10 for place in places]
    descriptor = rewritten.index(bytes(code_object.read(int(code_object.kernels.descriptors[0]), 64)))
    return Target(rewritten, places, weights, descriptor)


def _packed(words):
    return struct.pack(f"<{len(words)}I", *words)


def _written(data, offset, words):
    return data[:offset] + _packed(words) + data[offset + 4 * len(words) :]


def _replaced(target, place, words):
    """Longer code pushes what follows into the next padding, and short jumps are kept true."""
    growth = len(words) - len(place.words)
    if growth <= 0:
        return _written(target.data, place.offset, [*words, *[S_NOP] * -growth])
    last = place
    while (following := target.after(last)) is not last:
        last = following
    data = _written(target.data, place.offset, words)
    data = data[: place.end + 4 * growth] + target.data[place.end : last.end] + data[last.end + 4 * growth :]

    def shift(address):
        return growth * (place.address < address <= last.address)

    for jump in target.places:
        if jump.is_short_jump and jump is not place:
            distance = (jump.words[0] & 0xFFFF ^ 0x8000) - 0x8000
            distance += shift(jump.address + 4 + 4 * distance) - shift(jump.address)
            word = jump.words[0] & ~0xFFFF | distance & 0xFFFF
            data = _written(data, jump.offset + 4 * shift(jump.address), [word])
    return data


def flip_bit(target, random):
    place = target.choose(random)
    words, bit = list(place.words), random.randrange(32 * len(place.words))
    words[bit // 32] ^= 1 << bit % 32
    return _replaced(target, place, words), f"bit {bit} of {place}"


def _other_operand(operand, random):
    if isinstance(operand, Vgpr | Sgpr) and random.random() < 0.8:
        near = max(operand.index + operand.count * random.choice([-2, -1, 1, 2]), 0)
        return type(operand)(random.choice([near, near, random.randrange(100) & -2]), operand.count)
    if isinstance(operand, Literal):
        value = random.choice(
            [operand.value + 1, operand.value - 1, operand.value >> 2, 2 * operand.value + 1]
        )
        return Literal(value % (1 << 32 * operand.words), operand.words)
    if isinstance(operand, int):
        return operand ^ 1 << random.randrange(16)
    return Constant(random.choice([128, 129, 130, 144, 160, 193, 242]))


def change_operand(target, random):
    while True:
        place = target.choose(random, lambda place: bool(place.instruction.operands))
        operands = list(place.instruction.operands)
        which, other = (random.randrange(len(operands)) for _ in range(2))
        if random.random() < 0.2:
            operands[which], operands[other] = operands[other], operands[which]
        else:
            operands[which] = _other_operand(operands[which], random)
        names = [spec.name for spec in place.instruction.opcode.operands]
        try:
            words = encode(place.instruction.replace(**dict(zip(names, operands, strict=True))))
        except (TypeError, ValueError):  # the operand cannot be of that kind
            continue
        return _replaced(target, place, words), f"{decode(words)} for {place}"


def widen_literal(target, random):
    place = target.choose(random, lambda place: place.instruction.name.startswith(("v_", "s_mov", "s_pack")))
    first, *rest = place.words
    is_long = place.instruction.opcode.layout.words > 1
    if is_long:
        words = [first, rest[0] & ~0x1FF | LITERAL_64]
    else:
        words = [first & ~(0x1FF if place.instruction.name.startswith("v_") else 0xFF) | LITERAL_64]
    words += [place.words[-1], random.choice([0, 1, 0xFFFFFFFF])]
    return _replaced(target, place, words), f"a 64-bit literal in {place}"


def swap(target, random):
    second = target.after(first := target.choose(random))
    words = first.words if second is first else second.words + first.words
    return _written(target.data, first.offset, words), f"{first} swapped with the next"


def drop(target, random):
    place = target.choose(random)
    return _replaced(target, place, ()), f"{place} dropped"


def duplicate(target, random):
    place = target.choose(random)
    return _replaced(target, place, place.words * 2), f"{place} twice"


def insert_move(target, random):
    place = target.choose(random)
    vector, other = (Vgpr(random.randrange(random.choice([12, 32, 256]))) for _ in range(2))
    scalar, source = (Sgpr(random.randrange(random.choice([8, 32, 106]))) for _ in range(2))
    moves = [
        op.v_mov_b32(vector, 0),
        op.v_mov_b32(vector, other),
        op.v_mov_b32(vector, source),
        op.s_mov_b32(scalar, source),
        op.v_readlane_b32(scalar, other, 0),
    ]
    code = [
        *random.choice([[], [op.s_wait_xcnt(0)], [op.s_wait_xcnt(0), op.s_wait_alu(0)]]),
        random.choice(moves),
    ]
    words = [word for each in code for word in encode(each)]
    return _replaced(target, place, [*words, *place.words]), f"{'; '.join(map(str, code))} before {place}"


def change_wait(target, random):
    place = target.choose(random, lambda place: place.instruction.name.startswith("s_wait"))
    counter = op[f"s_wait_{random.choice(['loadcnt', 'storecnt', 'dscnt', 'kmcnt', 'xcnt', 'alu'])}"]
    word = random.choice([place.words[0] ^ 1 << random.randrange(16), *encode(counter(random.randrange(2)))])
    return _written(target.data, place.offset, [word]), f"{word:#x} for {place}"


def move_jump(target, random):
    place = target.choose(
        random, lambda place: place.is_short_jump or place.instruction.name == "s_add_nc_u64"
    )
    step = random.choice([-3, -2, -1, 1, 2, 3, 8])
    words = list(place.words)
    which = min(1, len(words) - 1)
    words[which] = words[which] & ~0xFFFF | words[which] + step * (4 if which else 1) & 0xFFFF
    return _replaced(target, place, words), f"{place} moved by {step} words"


def change_descriptor(target, random):
    data, byte, bit = bytearray(target.data), random.choice(DESCRIPTOR_BYTES), random.randrange(8)
    data[target.descriptor + byte] ^= 1 << bit
    return bytes(data), f"bit {bit} of byte {byte} of the descriptor"


# How often each is chosen.
KINDS = {flip_bit: 6, change_operand: 4, swap: 2, drop: 2, duplicate: 2, insert_move: 3, change_wait: 2}
KINDS |= {move_jump: 1, change_descriptor: 1, widen_literal: 1}
