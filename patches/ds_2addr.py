"""A0 corrupts a two-address DS access that is not aligned. Addresses are not known, so all are split.

Invariant: only the original's own results are left in flight. DS operations finish in order, so a later wait
that counts one operation here covers all that it did before, and is left as it is.
"""

from functools import cache
from typing import NamedTuple

from hotswap.isa import decode, encode
from hotswap.plugin import Instruction, Refusal, Site, Vgpr, op, rule
from hotswap.rewriter.rule import Shortcut

REACH = 0x10000  # of a single-address offset, in bytes
BANK = 256  # VGPRs


class Half(NamedTuple):
    result: Vgpr | None
    address: Vgpr
    data: Vgpr | None
    offset: int


@rule(
    "ds-2addr",
    opcodes="ds_(load|store|storexchg)_2addr_.*",
    summary="Splits a two-address DS instruction, which A0 gets wrong when it is not aligned",
    exact=True,
    evidence="Both of AMD's rewriters, and LLVM's target for A0",
)
def _split(site: Site) -> list[Instruction]:
    first, second = (_half(site.instruction, half) for half in (0, 1))
    if _stores_two_values_at_one_address(site.instruction):
        site.warn("a two-address DS store has equal offsets, and which value B0 keeps is not confirmed")
    afterwards = []
    # The original reads all its inputs before it writes.
    if first.result and any(map(first.result.overlaps, (second.address, second.data))):
        if first.data:  # One lane's first address may be another's second, so an exchange keeps its order.
            held = site.scratch_vgprs(first.result.count)
            afterwards = [op[f"v_mov_b{32 * held.count}"](first.result, held)]
            first = first._replace(result=held)
        else:
            first, second = second, first
    waits = []
    if site.policy == "cautious":
        waits = [op.s_wait_dscnt(0)]
    elif afterwards:
        waits = [op.s_wait_dscnt(1)]  # The move reads the first half's result.
    return [*_access(site, first), *_access(site, second), *waits, *afterwards]


def _width(original: Instruction) -> int:
    return 2 if original.name.endswith("b64") else 1


def _stride(original: Instruction) -> int:
    return 4 * _width(original) * (64 if "stride64" in original.name else 1)


def _single_name(original: Instruction) -> str:
    return original.name.replace("_2addr", "").replace("_stride64", "")


def _half(original: Instruction, half: int) -> Half:
    width = _width(original)
    return Half(
        original.vgpr("vdst").part(half * width, width) if "vdst" in original else None,
        original.vgpr("addr"),
        original.vgpr(f"data{half}") if "data0" in original else None,
        original.modifier(f"offset{half}") * _stride(original),
    )


def _access(site: Site, half: Half) -> list[Instruction]:
    def through(address: Vgpr) -> Instruction:
        single = _single_name(site.instruction)
        return op[single](*filter(None, (half.result, address, half.data)), offset=half.offset % REACH)

    if half.offset < REACH:
        return [through(half.address)]
    if half.result and not half.result.overlaps(half.data):
        address = half.result.part(0)
    else:
        try:
            address = site.scratch_vgprs(1)
        except Refusal:
            if any(map(half.address.overlaps, (half.result, half.data))):
                raise
            return _with_address_raised(half.address, through(half.address))
    return [op.v_add_nc_u32(address, REACH, half.address), through(address)]


def _with_address_raised(address: Vgpr, access: Instruction) -> list[Instruction]:
    return [
        op.s_wait_xcnt(0),  # an earlier access through the register may yet be replayed
        op.v_add_nc_u32(address, REACH, address),
        access,
        op.v_subrev_nc_u32(address, REACH, address),
    ]


def _stores_two_values_at_one_address(original: Instruction) -> bool:
    is_one_address = original.modifier("offset0") == original.modifier("offset1")
    return is_one_address and "data0" in original and original["data0"] != original["data1"]


class Form(NamedTuple):
    """A two-address load or store, and the single-address one that each half becomes."""

    is_load: bool
    width: int  # of a half, in registers
    stride: int  # in bytes
    single: int  # the opcode's id
    first_word: int  # with no offset


@cache
def _form(first_word: int) -> Form | None:
    """Of a first word with no offsets. None for an exchange, or if a bit is set that means nothing."""
    original = decode((first_word, 0))
    if "storexchg" in original.name or encode(original)[0] != first_word:
        return None
    half, width = _half(original, 0), _width(original)
    single = op[_single_name(original)](*filter(None, (half.result, half.address, half.data)))
    return Form(bool(half.result), width, _stride(original), single.opcode.id, encode(single)[0])


def _split_words(words: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """Compiled code has thousands of different loads and stores that need nothing but the two halves."""
    offset0, offset1 = words[0] & 0xFF, words[0] >> 8 & 0xFF
    address, data0, data1, vdst = words[1].to_bytes(4, "little")
    form = _form(words[0] & ~0xFFFF)
    if not form or offset0 == offset1 or max(offset0, offset1) * form.stride >= REACH:
        return None
    if form.is_load:
        if data0 or data1 or vdst % 2 or vdst + 2 * form.width > BANK:
            return None
        first, second = address | vdst << 24, address | vdst + form.width << 24
        if vdst <= address < vdst + form.width:
            first, second, offset0, offset1 = second, first, offset1, offset0
    else:
        if vdst or data0 % form.width or data1 % form.width:
            return None
        first, second = address | data0 << 8, address | data1 << 8
    halves = form.first_word | offset0 * form.stride, first, form.first_word | offset1 * form.stride, second
    return (form.single, form.single), halves


split = _split._replace(shortcut=Shortcut(_split.patch, _split_words))
