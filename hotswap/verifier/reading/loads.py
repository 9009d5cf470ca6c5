"""Finds the loads whose address is made from one that points among the code.

Invariant: memory is one place. Once the address is stored, whatever is loaded afterwards may be it.

Each step treats the registers of a state one by one. So what has led to no finding from some node leads to
none in a later search either, and is followed only once for all addresses.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from hotswap.isa import Constant, Effects, Instruction, Literal, Sgpr, Unit, Vgpr, opcode_mask
from hotswap.isa.hardware import CALLEE_SAVED_SGPRS, EVERY_SGPR, RETURN_ADDRESS
from hotswap.verifier.reading.addresses import Computed, Use
from hotswap.verifier.reading.image import Image, Kind, decoded
from hotswap.verifier.reading.tables import STOPS, opens_function

if TYPE_CHECKING:
    from hotswap.verifier.reading.control import Control

OWN_STEPS = 2000  # that the search from each address may take
SHARED_STEPS = 200_000  # that all the searches of one kind may take beyond their own, on paths to a finding
SHARE_SIZE = 50_000  # an object has the shared steps again for each so many instructions
ANY_CALLEE, ANY_CALLER = -1, -2
VECTORS = 128  # in a set of registers, the VGPRs come above the scalars
_CARRIES_ADDRESS = opcode_mask(
    "[sv]_(dual_)?(mov|add|sub|x?or|and_b|lshl_add|lshl_or|mad|cndmask|cselect|read|writelane|swap_b).*"
)
_COPIES_OR_ADDS = opcode_mask("[sv]_(mov_b32|mov_b64|add_nc_u64|lshl_add_u64)")
_COPIES = opcode_mask("[sv]_mov_b(32|64)|v_readfirstlane_b32")
_STORES = opcode_mask("(ds|global|flat|scratch|buffer)_(store|atomic_swap|atomic_cmpswap|cmpstore).*")
_FETCHES = opcode_mask("(s|s_buffer|ds|global|flat|scratch|buffer|cluster)_(load|atomic|storexchg).*")

# An instruction, or a hub that joins many transfers to many targets. A range is the cases of that function.
_Node = int | range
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


class _Carried(NamedTuple):
    held: int = 0  # the registers that are made from the address
    reloaded: int = 0  # and those that are made from what memory gave after it was stored
    is_stored: bool = False

    def joined(self, other: "_Carried") -> "_Carried":
        return _Carried(
            self.held | other.held, self.reloaded | other.reloaded, self.is_stored | other.is_stored
        )


class _State(NamedTuple):
    before: _Node
    carried: _Carried
    is_exact: bool = False  # whether the pair itself still holds the address


class _Searches:
    """Those of one kind, which share their steps and what they have found to be barren."""

    def __init__(self, control: "Control") -> None:
        self._control = control
        self.shared_steps = SHARED_STEPS * (1 + len(control.image) // SHARE_SIZE)
        self._barren: dict[_Node, _Carried] = defaultdict(_Carried)
        self._graph = self._graph_size()

    def is_barren(self, node: _Node, carried: _Carried) -> bool:
        if self._graph != self._graph_size():
            self._graph = self._graph_size()
            self._barren.clear()
        return self._barren[node].joined(carried) == self._barren[node]

    def run(self, found: Computed, step: Callable[[int, _State], tuple[bool, list[_State]]]) -> bool:
        """Whether the search is complete. `step` gives whether it has a finding, and the next states."""
        stack, steps, findings = [_State(found.user, _Carried(found.pair.mask), True)], 0, set()
        seen: dict[_Node, _Carried] = defaultdict(_Carried)
        sources: dict[_Node, list[_Node]] = defaultdict(list)
        while stack and steps < OWN_STEPS + self.shared_steps:
            node, carried, _ = state = stack.pop()
            if self.is_barren(node, carried) or seen[node].joined(carried) == seen[node]:
                continue
            seen[node] = seen[node].joined(carried)
            if isinstance(node, range) or node < 0:
                following = [state._replace(before=goal) for goal in _goals(self._control, node)]
            else:
                is_finding, following = step(node, state)
                findings.update([node] if is_finding else [])
            for each in following:
                if not self.is_barren(each.before, each.carried):
                    sources[each.before].append(node)
                    stack.append(each)
            steps += len(following)
        if not stack:
            fruitful = _upstream(findings, sources)
            for node in seen.keys() - fruitful:
                self._barren[node] = self._barren[node].joined(seen[node])
            steps = sum(source in fruitful for each in sources.values() for source in each)
        self.spend(steps)
        return not stack

    def spend(self, steps: int) -> None:
        self.shared_steps = max(0, self.shared_steps - max(0, steps - OWN_STEPS))

    def _graph_size(self) -> int:
        """It grows whenever a path is found that earlier searches could not take."""
        control = self._control
        return len(control.resolved) + len(control.callees) + len(control.taken)


def _upstream(nodes: Iterable[_Node], sources: Mapping[_Node, list[_Node]]) -> set[_Node]:
    found = set(nodes)
    stack = list(found)
    while stack:
        fresh = set(sources.get(stack.pop(), ())) - found
        found |= fresh
        stack += fresh
    return found


class LoadSearch:
    def __init__(self, control: "Control") -> None:
        self._control, self._image = control, control.image
        self._for_loads, self._for_all_uses = _Searches(control), _Searches(control)
        self._in_registers = _Searches(control)

    def trace(self, found: Computed, *, only_loads: bool) -> Trace:
        """With `only_loads`, a jump to the address or a store of it may go unreported."""
        image, loads, reloads = self._image, list[Load](), list[Load]()
        jumps, stores = list[int](), list[int]()

        def step(index: int, state: _State) -> tuple[bool, list[_State]]:
            held, reloaded, _ = state.carried
            instruction, effects = decoded(image.words(index))
            if used := _address_registers(instruction) & (held | reloaded):
                is_fixed = (
                    state.is_exact and effects.scalar_reads == found.pair.mask and not effects.vector_reads
                )
                size = 4 * effects.scalar_writes.bit_count() if is_fixed else None
                load = Load(index, found.address + instruction.modifier("offset"), size)
                (loads if used & held else reloads).append(load)
            is_jump = image.kinds[index] in (Kind.SET_PC, Kind.SWAP_PC) and effects.scalar_reads & (
                held | reloaded
            )
            is_store = _STORES[image.opcodes[index]] and effects.vector_reads << VECTORS & held
            jumps.extend([index] if is_jump else [])
            stores.extend([index] if is_store else [])
            after = _after(state.carried, image.opcodes[index], effects, is_store=bool(is_store))
            is_exact = state.is_exact and not effects.scalar_writes & found.pair.mask
            following = [_State(each, after, is_exact) for each in _following(self._control, index)]
            return bool(used or (not only_loads and (is_jump or is_store))), following

        is_complete = (self._for_loads if only_loads else self._for_all_uses).run(found, step)
        return Trace(loads, reloads, bool(jumps), bool(stores), is_complete)

    def plain_loads(self, found: Computed) -> Trace:
        """Only those that copies and sums reach within the function, by way of registers."""
        image, loads = self._image, []

        def step(index: int, state: _State) -> tuple[bool, list[_State]]:
            instruction, effects = decoded(image.words(index))
            if used := _address_registers(instruction) & state.carried.held:
                loads.append(Load(index, found.address + instruction.modifier("offset"), None))
            held = _carried(state.carried.held, effects, is_carrier=_COPIES_OR_ADDS[image.opcodes[index]])
            if image.kinds[index] in (Kind.CALL, Kind.SWAP_PC):
                held &= CALLEE_SAVED_SGPRS
            return bool(used), [_State(each, _Carried(held)) for each in self._following_within(index)]

        return Trace(loads, [], is_complete=self._in_registers.run(found, step))

    def counter_loads(self, found: Computed) -> Trace:
        """Those whose base is a copy of a bare program counter, with only constants added."""
        image, loads = self._image, []
        stack: list[tuple[_Node, _Halves]] = [
            (found.user, {found.pair.index: (found.address, 0), found.pair.index + 1: (found.address, 1)})
        ]
        seen: set[_Node] = set()
        while stack and len(seen) < OWN_STEPS + self._in_registers.shared_steps:
            index, halves = stack.pop()
            # `trace` follows all that this does, and more.
            carried = _Carried(sum(1 << register for register in halves))
            if index in seen or any(
                each.is_barren(index, carried) for each in (self._for_loads, self._for_all_uses)
            ):
                continue
            seen.add(index)
            if isinstance(index, range) or index < 0:
                stack += [(goal, halves) for goal in _goals(self._control, index)]
                continue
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
        self._in_registers.spend(len(seen))
        return Trace(loads, [], is_complete=not stack)

    def _following_within(self, index: int) -> list[_Node]:
        """Calls are passed over, and jumps through a pair are followed only within the function."""
        control, image = self._control, self._image
        if image.kinds[index] in (Kind.CALL, Kind.SWAP_PC):
            return [index + 1]
        if image.kinds[index] == Kind.SET_PC:
            if index not in control.resolved:
                return _case_hub(control, index)
            if image.containing(control.resolved[index]) not in image.function_span(index):
                return []
        return _following(control, index)


def _after(carried: _Carried, opcode: int, effects: Effects, *, is_store: bool) -> _Carried:
    reloaded = _carried(carried.reloaded, effects, is_carrier=_CARRIES_ADDRESS[opcode])
    if carried.is_stored and _FETCHES[opcode]:
        reloaded |= _written(effects)
    held = _carried(carried.held, effects, is_carrier=_CARRIES_ADDRESS[opcode])
    return _Carried(held, reloaded, carried.is_stored or is_store)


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


def _following(control: "Control", index: int) -> list[_Node]:
    image, kind = control.image, control.image.kinds[index]
    found: list[_Node] = (
        [] if kind in (Kind.JUMP, Kind.SET_PC, Kind.ADD_PC, Kind.END, Kind.PADDING) else [index + 1]
    )
    is_short = kind in (Kind.BRANCH, Kind.JUMP, Kind.CALL)
    address = image.short_target(index) if is_short else control.resolved.get(index)
    if kind == Kind.ADD_PC and (jump := control.addresses.jump(index)):
        address = jump.address
    target = None if address is None else image.index_at(address)
    if target is None and kind == Kind.SWAP_PC:
        return [ANY_CALLEE, *found]
    if target is None and kind == Kind.SET_PC:
        return [ANY_CALLER, *_case_hub(control, index)]
    if target is None and kind == Kind.ADD_PC:
        return _case_hub(control, index)
    return found if target is None else [*found, target]


def _case_hub(control: "Control", jump: int) -> list[_Node]:
    """For a jump that may be no return."""
    span = control.image.function_span(jump)
    is_return = RETURN_ADDRESS in control.image.instruction(jump).operands and span[0] not in control.kernels
    return [] if is_return else [span]


def _goals(control: "Control", hub: _Node) -> Iterable[int]:
    if isinstance(hub, range):
        return _cases(control, hub)
    return (
        control.functions - control.kernels if hub == ANY_CALLEE else (call + 1 for call in control.callees)
    )


def _cases(control: "Control", span: range) -> list[int]:
    """What is pointed to in a function, or cannot be fallen into."""
    image = control.image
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
