"""Follows an address of code through registers and memory, to the loads that read through it.

Invariant: a load whose place is not known may read from the address to the end of its function. Once the
address is stored, whatever is fetched from that kind of memory may be it. A compiled function's address is
followed through registers alone, since C keeps such pointers among its others, in order to call them.

Each holder of an address leads to its loads whatever the others are. So what one search has found to lead to
none, no other follows again.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hotswap.isa import NULL, Effects, Instruction, Sgpr, Unit, Vgpr, opcode_mask
from hotswap.isa.hardware import CALLEE_SAVED_SGPRS, EVERY_SGPR
from hotswap.rewriter.analysis.control.destinations import Destinations
from hotswap.rewriter.analysis.control.listing import Listing
from hotswap.rewriter.analysis.control.pc_values import (
    ADDRESS_SPACE,
    PcValue,
    constant_value,
    decoded,
    loaded_range,
)
from hotswap.rewriter.analysis.control.transfers import Transfer
from hotswap.rewriter.arrays import Indices, indices

OWN_STEPS = 2000  # instructions that the search from each address may visit
SHARED_STEPS = 200_000  # and those that all the searches may visit beyond their own, in a small object
VECTORS = 128  # in a set of registers, the VGPRs come above the scalars
CALLEE_SAVED = CALLEE_SAVED_SGPRS | sum(0xFF << VECTORS + first for first in range(40, 256, 16))
LOADS = opcode_mask("(s|global|flat|cluster)_load_.*")
STORES = opcode_mask("(ds|global|flat|scratch|buffer)_(store|cmpstore|atomic_swap|atomic_cmpswap).*")
FETCHES = opcode_mask("(s|s_buffer|ds|global|flat|scratch|buffer|cluster)_(load|atomic|storexchg).*")
COPIES_OR_ADDS = opcode_mask("[sv]_(mov_b32|mov_b64|add_nc_u64|lshl_add_u64|add_co_u32|add_co_ci_u32)")
CARRIERS = opcode_mask(
    "[sv]_(dual_)?(mov|add|sub|x?or|and_b|lshl_add|lshl_or|mad|cndmask|cselect|read|writelane|swap_b).*"
)


class Holders(NamedTuple):
    """Where the address, or something made from it, may be."""

    registers: int
    pairs: frozenset[tuple[Sgpr, int]]  # those whose value is known, each with it
    memories: frozenset[str] = frozenset()

    def joined(self, other: "Holders") -> "Holders":
        registers = self.registers | other.registers
        return Holders(registers, self.pairs & other.pairs, self.memories | other.memories)

    def is_within(self, other: "Holders") -> bool:
        return not self.registers & ~other.registers and self.memories <= other.memories


class Fan(NamedTuple):
    """Stands for the places to which many transfers of unknown destination may lead."""

    kind: Literal["callees", "resumptions", "cases"]
    function: int = -1  # whose cases


NOWHERE = Holders(0, frozenset())
Node = int | Fan


class CodeLoads:
    def __init__(self, listing: Listing, destinations: Destinations, wild: Indices) -> None:
        self._listing, self._stops, self._wild = listing, destinations.stops, set(wild.tolist())
        self._falls, self._shared_steps = destinations.falls, max(SHARED_STEPS, 2 * len(listing.code))
        transfers, targets = destinations.transfers.tolist(), destinations.instructions.tolist()
        self._targets = dict(zip(transfers, targets, strict=True))
        self._resumptions: list[int] = (listing.of_kind(Transfer.CALL, Transfer.SWAP_PC) + 1).tolist()
        self._callees: list[int] = listing.functions.firsts[~listing.functions.is_kernel].tolist()
        # For a compiled function's address and for any other: the holders that lead to no load from a node.
        self._harmless: dict[bool, dict[Node, Holders]] = {True: {}, False: {}}

    def through(self, value: PcValue, is_compiled: bool) -> Iterator[range]:
        """The addresses that each load reads. Where that is not known, the range is empty, at its base."""
        first = max(value.steps, default=value.start) + 1
        stack: list[tuple[Node, Holders]] = [
            (first, Holders(value.pair.mask, frozenset({(value.pair, value.address)})))
        ]
        seen: dict[Node, Holders] = {}
        steps, code, harmless, meets_load = 0, self._listing.code, self._harmless[is_compiled], False
        while stack and steps < OWN_STEPS + self._shared_steps:
            node, holders = stack.pop()
            steps += 1
            if holders.is_within(harmless.get(node, NOWHERE)):
                continue
            if node in seen and (holders := holders.joined(seen[node])) == seen[node]:
                continue
            seen[node] = holders
            if isinstance(node, Fan):
                stack += [(each, holders) for each in self._places(node)]
            elif node < len(code):
                instruction, effect = decoded(code.words_of(node))
                if LOADS[instruction.opcode.id] and _address_registers(instruction) & holders.registers:
                    meets_load = True
                    yield from self._read(value, node, holders)
                stack += self._following(node, _after(holders, instruction, effect, is_compiled), is_compiled)
        self._shared_steps = max(0, self._shared_steps - max(0, steps - OWN_STEPS))
        if stack:  # at the limit, a load may lie beyond
            yield range(value.address, value.address)
        elif not meets_load:
            for node, holders in seen.items():
                harmless[node] = holders.joined(harmless.get(node, NOWHERE))

    def _read(self, value: PcValue, index: int, holders: Holders) -> Iterator[range]:
        code = self._listing.code
        load = decoded(code.words_of(index))[0]
        base = next((known for pair, known in holders.pairs if pair in load.operands[1:]), None)
        address = value.address if base is None else base
        read = loaded_range(code, value._replace(address=address, load=index, is_variable=base is None))
        # A bare program counter plus an unknown distance says nothing of the code that lies at it.
        if read or value.steps or (base is not None and read.start != value.address):
            yield read

    def _following(self, index: int, holders: Holders, is_compiled: bool) -> list[tuple[Node, Holders]]:
        kind, target = self._listing.kinds[index], self._targets.get(index, -1)
        following: list[Node] = [index + 1] if self._falls[index] else []
        is_call = kind in (Transfer.CALL, Transfer.SWAP_PC)
        if is_call and is_compiled:
            pairs = frozenset(each for each in holders.pairs if not each[0].mask & ~CALLEE_SAVED)
            holders = Holders(holders.registers & CALLEE_SAVED, pairs)
        elif target >= 0:
            following.append(target)
        elif is_call:
            following.append(Fan("callees"))
        elif index in self._wild:
            following.append(Fan("cases", int(self._listing.functions.of(indices([index]))[0])))
        elif kind == Transfer.SET_PC and not is_compiled:
            following.append(Fan("resumptions"))
        return [(each, holders) for each in following]

    def _places(self, fan: Fan) -> list[int]:
        """A function's cases are the instructions that control cannot fall into."""
        if fan.kind == "callees":
            return self._callees
        if fan.kind == "resumptions":
            return self._resumptions
        functions, owner = self._listing.functions, fan.function
        low, high = self._stops.searchsorted([functions.firsts[owner], functions.ends[owner] - 1])
        return [stop + 1 for stop in self._stops[low:high].tolist()]


def _after(holders: Holders, instruction: Instruction, effect: Effects, is_compiled: bool) -> Holders:
    opcode, memories = instruction.opcode.id, holders.memories
    is_read = (effect.scalar_reads | effect.vector_reads << VECTORS) & holders.registers
    registers = holders.registers & ~(effect.scalar_writes | effect.vector_kills << VECTORS)
    is_carried = is_read and (COPIES_OR_ADDS if is_compiled else CARRIERS)[opcode]
    if is_carried or (FETCHES[opcode] and memories & _memories(instruction)):
        registers |= effect.scalar_writes & EVERY_SGPR | effect.vector_writes << VECTORS
    if is_read and STORES[opcode] and not is_compiled:
        memories |= _memories(instruction)
    pairs = {each for each in holders.pairs if not each[0].mask & effect.scalar_writes}
    if instruction.name in ("s_mov_b64", "s_add_nc_u64"):
        result, source, *added = instruction.operands
        known, distance = dict(holders.pairs), constant_value(added[0], 2) if added else 0
        if isinstance(result, Sgpr) and isinstance(source, Sgpr) and source in known and distance is not None:
            pairs.add((result, (known[source] + distance) % ADDRESS_SPACE))
    return Holders(registers, frozenset(pairs), memories)


def _memories(access: Instruction) -> set[str]:
    if access.name.startswith("flat_"):
        return {"lds", "other"}
    return {"lds" if access.name.startswith("ds_") else "other"}


def _address_registers(load: Instruction) -> int:
    registers = 0
    for operand in load.operands[1:2] if load.opcode.unit == Unit.SMEM else load.operands[1:]:
        if isinstance(operand, Sgpr) and operand != NULL:
            registers |= operand.mask
        elif isinstance(operand, Vgpr):
            registers |= operand.mask << VECTORS
    return registers
