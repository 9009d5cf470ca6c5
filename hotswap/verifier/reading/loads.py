"""Finds the loads whose address is made from one that points among the code.

Invariant: memory is one place. Once the address is stored, whatever is loaded afterwards may be it.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from hotswap.isa import Constant, Effects, Instruction, Literal, Sgpr, Unit, Vgpr, opcode_mask
from hotswap.isa.hardware import CALLEE_SAVED_SGPRS, EVERY_SGPR, RETURN_ADDRESS
from hotswap.verifier.reading.addresses import Computed, Use
from hotswap.verifier.reading.image import Image, Kind, decoded
from hotswap.verifier.reading.tables import STOPS, opens_function

if TYPE_CHECKING:
    from hotswap.verifier.reading.control import Control

OWN_STEPS = 2000  # instructions that the search from each address may visit
SHARED_STEPS = 200_000  # and those that all the searches of one kind in an object may visit beyond their own
VECTORS = 128  # in a set of registers, the VGPRs come above the scalars
_CARRIES_ADDRESS = opcode_mask(
    "[sv]_(dual_)?(mov|add|sub|x?or|and_b|lshl_add|lshl_or|mad|cndmask|cselect|read|writelane|swap_b).*"
)
_COPIES_OR_ADDS = opcode_mask("[sv]_(mov_b32|mov_b64|add_nc_u64|lshl_add_u64)")
_COPIES = opcode_mask("[sv]_mov_b(32|64)|v_readfirstlane_b32")
_STORES = opcode_mask("(ds|global|flat|scratch|buffer)_(store|atomic_swap|atomic_cmpswap|cmpstore).*")
_FETCHES = opcode_mask("(s|s_buffer|ds|global|flat|scratch|buffer|cluster)_(load|atomic|storexchg).*")

_Halves = dict[int, tuple[int, int]]  # for each register, an address and which half of it that holds


class Load(NamedTuple):
    instruction: int
    address: int
    size: int | None  # None if it is indexed


class Trace(NamedTuple):
    loads: list[Load]
    reloads: list[Load]  # those whose address comes out of memory, after this one went in
    is_jumped_to: bool = False
    is_stored: bool = False
    is_complete: bool = True


class _State(NamedTuple):
    before: int
    held: int  # the registers that are made from the address
    reloaded: int  # and those that are made from what memory gave after it was stored
    is_stored: bool
    is_exact: bool


class LoadSearch:
    def __init__(self, control: "Control") -> None:
        self._control, self._image, self._shared_steps = control, control.image, SHARED_STEPS
        self._register_steps = SHARED_STEPS  # for the searches that leave memory out

    def trace(self, found: Computed) -> Trace:
        image, trace = self._image, Trace([], [])
        stack, steps = [_State(found.user, found.pair.mask, 0, False, True)], 0
        seen: dict[int, tuple[int, int, bool]] = {}
        while stack and steps < OWN_STEPS + self._shared_steps:
            state = stack.pop()
            index, held, reloaded, is_stored, is_exact = state
            known = seen.get(index, (0, 0, False))
            seen[index] = known[0] | held, known[1] | reloaded, known[2] | is_stored
            if seen[index] == known:
                continue
            instruction, effects = decoded(image.words(index))
            if (base := _address_registers(instruction)) & (held | reloaded):
                is_fixed = is_exact and effects.scalar_reads == found.pair.mask and not effects.vector_reads
                size = 4 * effects.scalar_writes.bit_count() if is_fixed else None
                load = Load(index, found.address + instruction.modifier("offset"), size)
                (trace.loads if base & held else trace.reloads).append(load)
            if image.kinds[index] in (Kind.SET_PC, Kind.SWAP_PC) and effects.scalar_reads & (held | reloaded):
                trace = trace._replace(is_jumped_to=True)
            state = self._after(state, found.pair)
            if state.is_stored and not trace.is_stored:
                trace = trace._replace(is_stored=True)
            following = _following(self._control, index)
            stack += [state._replace(before=each) for each in following]
            steps += len(following)
        self._shared_steps = max(0, self._shared_steps - max(0, steps - OWN_STEPS))
        return trace._replace(is_complete=not stack)

    def plain_loads(self, found: Computed) -> Trace:
        """Only those that copies and sums reach within the function, by way of registers."""
        image, loads = self._image, []
        stack = [(found.user, found.pair.mask)]
        seen: dict[int, int] = {}
        steps = 0
        while stack and steps < OWN_STEPS + self._register_steps:
            index, held = stack.pop()
            if not held & ~seen.get(index, 0):
                continue
            seen[index] = seen.get(index, 0) | held
            steps += 1
            instruction, effects = decoded(image.words(index))
            if _address_registers(instruction) & held:
                loads.append(Load(index, found.address + instruction.modifier("offset"), None))
            held = _carried(held, effects, is_carrier=_COPIES_OR_ADDS[image.opcodes[index]])
            if image.kinds[index] in (Kind.CALL, Kind.SWAP_PC):
                stack.append((index + 1, held & CALLEE_SAVED_SGPRS))
            elif image.kinds[index] == Kind.SET_PC and index not in self._control.resolved:
                stack += [(case, held) for case in _cases(self._control, index)]
            elif image.kinds[index] != Kind.SET_PC or self._stays_within(index):
                stack += [(following, held) for following in _following(self._control, index)]
        return self._ended(loads, steps, is_complete=not stack)

    def counter_loads(self, found: Computed) -> Trace:
        """Those whose base is a copy of a bare program counter, with only constants added."""
        image, loads = self._image, []
        stack = [
            (found.user, {found.pair.index: (found.address, 0), found.pair.index + 1: (found.address, 1)})
        ]
        seen: set[int] = set()
        while stack and len(seen) < OWN_STEPS + self._register_steps:
            index, halves = stack.pop()
            if not halves or index in seen:
                continue
            seen.add(index)
            instruction, effects = decoded(image.words(index))
            base = _address_registers(instruction)
            for register in halves:
                if base >> register & 3 == 3 and (address := _whole(halves, register)) is not None:
                    address += instruction.modifier("offset")
                    if base == 3 << register and not effects.scalar_reads & EVERY_SGPR & ~base:
                        loads.append(Load(index, address, 4 * _written(effects).bit_count()))
                    elif address != found.address:
                        loads.append(Load(index, address, None))
            halves = _copied(halves, instruction, effects)
            stack += [(following, halves) for following in _following(self._control, index)]
        return self._ended(loads, len(seen), is_complete=not stack)

    def _ended(self, loads: list[Load], steps: int, *, is_complete: bool) -> Trace:
        self._register_steps -= max(0, steps - OWN_STEPS)
        return Trace(loads, [], is_complete=is_complete)

    def _stays_within(self, jump: int) -> bool:
        return self._image.containing(self._control.resolved[jump]) in self._image.function_span(jump)

    def _after(self, state: _State, pair: Sgpr) -> _State:
        index, held, reloaded, is_stored, is_exact = state
        opcode, effects = self._image.opcodes[index], decoded(self._image.words(index))[1]
        reloaded = _carried(reloaded, effects, is_carrier=_CARRIES_ADDRESS[opcode])
        if is_stored and _FETCHES[opcode]:
            reloaded |= _written(effects)
        is_stored |= bool(_STORES[opcode] and effects.vector_reads << VECTORS & held)
        held = _carried(held, effects, is_carrier=_CARRIES_ADDRESS[opcode])
        return _State(index, held, reloaded, is_stored, is_exact and not effects.scalar_writes & pair.mask)


def loaded_pointers(image: Image, found: Computed, slots: Mapping[int, int]) -> Iterator[Computed]:
    """The addresses that the user of `found` fetches from slots that the loader fills."""
    load = image.instruction(found.user)
    if load.name.startswith("s_load_b") and isinstance(target := load.operands[0], Sgpr):
        for word in range(0, target.count - 1, 2):
            if (address := slots.get(found.address + load.modifier("offset") + 4 * word)) is not None:
                pair = Sgpr(target.index + word, 2)
                yield Computed(pair, address, (found.user,), Use.KEPT, found.user + 1, 0)


def _whole(halves: _Halves, register: int) -> int | None:
    address, half = halves.get(register, (0, 1))
    return address if half == 0 and halves.get(register + 1) == (address, 1) else None


def _copied(halves: _Halves, instruction: Instruction, effects: Effects) -> _Halves:
    after = {register: half for register, half in halves.items() if not _written(effects) >> register & 1}
    if not _COPIES[instruction.opcode.id] and instruction.name != "s_add_nc_u64":
        return after
    result, source, *added = instruction.operands
    if not isinstance(result, Sgpr | Vgpr) or not isinstance(source, Sgpr | Vgpr):
        return after
    to, start = (each.index + (VECTORS if isinstance(each, Vgpr) else 0) for each in (result, source))
    if not added:
        after |= {to + part: halves[start + part] for part in range(result.count) if start + part in halves}
    elif (address := _whole(halves, start)) is not None and (distance := _constant(added[0])) is not None:
        after |= {to + half: ((address + distance) % (1 << 64), half) for half in (0, 1)}
    return after


def _constant(operand: object) -> int | None:
    if isinstance(operand, Constant) and 128 <= operand.selector <= 208:
        return operand.selector - 128 if operand.selector <= 192 else 192 - operand.selector
    return operand.value if isinstance(operand, Literal) else None


def _carried(registers: int, effects: Effects, *, is_carrier: bool) -> int:
    is_read = (effects.scalar_reads | effects.vector_reads << VECTORS) & registers
    registers &= ~(effects.scalar_writes | effects.vector_kills << VECTORS)
    return registers | _written(effects) if is_read and is_carrier else registers


def _written(effects: Effects) -> int:
    return effects.scalar_writes & EVERY_SGPR | effects.vector_writes << VECTORS


def _following(control: "Control", index: int) -> list[int]:
    image, kind = control.image, control.image.kinds[index]
    found = [] if kind in (Kind.JUMP, Kind.SET_PC, Kind.ADD_PC, Kind.END, Kind.PADDING) else [index + 1]
    is_short = kind in (Kind.BRANCH, Kind.JUMP, Kind.CALL)
    address = image.short_target(index) if is_short else control.resolved.get(index)
    if kind == Kind.ADD_PC and (jump := control.addresses.jump(index)):
        address = jump.address
    target = None if address is None else image.index_at(address)
    if target is None and kind == Kind.SWAP_PC:
        return [*control.functions - control.kernels, *found]
    if target is None and kind == Kind.SET_PC:
        return [*(call + 1 for call in control.callees), *_cases(control, index)]
    if target is None and kind == Kind.ADD_PC:
        return _cases(control, index)
    return found if target is None else [*found, target]


def _cases(control: "Control", jump: int) -> list[int]:
    """Where it may land if it is no return: what is pointed to in its function, or cannot be fallen into."""
    image, span = control.image, control.image.function_span(jump)
    if RETURN_ADDRESS in image.instruction(jump).operands and span[0] not in control.kernels:
        return []
    starts = [index for index in span[1:] if image.kinds[index - 1] in STOPS or index in control.taken]
    # The s_nop that align the next function are no case, unless something points to them.
    last = next((index for index in reversed(span) if not _is_filler(image, index)), span[0])
    starts = [each for each in starts if each <= last or each in control.taken]
    return [
        each for each in starts if not (image.is_data(image.addresses[each]) or opens_function(image, each))
    ]


def _is_filler(image: Image, index: int) -> bool:
    return image.kinds[index] == Kind.PADDING or image.name(index) == "s_nop"


def _address_registers(instruction: Instruction) -> int:
    registers = 0
    if instruction.name.startswith(("s_load", "global_load", "flat_load", "cluster_load")):
        is_scalar = instruction.opcode.unit == Unit.SMEM
        for operand in instruction.operands[1:2] if is_scalar else instruction.operands[1:]:
            if isinstance(operand, Sgpr):
                registers |= operand.mask
            elif isinstance(operand, Vgpr):
                registers |= operand.mask << VECTORS
    return registers
