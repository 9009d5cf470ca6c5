"""Decides whether an address within a code section, held as a value, leads to code or to data.

Invariant: words that no jump reaches count as code only if nothing is seen to load from them, and either they
open as a function does, or they are well formed and some transfer of unknown target could run them. All other
words that the program points to are a table, which a rewrite must leave as it is.
"""

from typing import TYPE_CHECKING, NamedTuple

from hotswap.isa import Sgpr
from hotswap.verifier.reading.addresses import Computed, Use
from hotswap.verifier.reading.loads import Load, LoadSearch, loaded_pointers
from hotswap.verifier.reading.tables import Table, opens_function, reads_as_code, unreached_words

if TYPE_CHECKING:
    from hotswap.verifier.reading.control import Control

AT_LIMIT = "the search for loads through the address met its limit"


class Pointer(NamedTuple):
    address: int
    origin: Computed | None  # None if the loader supplies it


class Doubt(NamedTuple):
    """Words that count as code, though a load that the search could not settle may read them."""

    words: Table
    reason: str


class Pointers:
    def __init__(self, control: "Control") -> None:
        self._control, self._image, code_object = control, control.image, control.image.object
        self.named: dict[int, int] = {}  # the addresses that instructions compute, other than to go there
        self.tables: list[Table] = []
        self.doubts: list[Doubt] = []
        self._search = LoadSearch(control)
        self.pending = [Pointer(address, None) for address in code_object.code_pointers.tolist()]
        slots = code_object.relocations[code_object.relocations["defined"]][["offset", "value"]].tolist()
        self._slots = {slot: value for slot, value in slots if not self._image.is_data(value)}

    def note(self, index: int, found: Computed) -> None:
        image = self._image
        self.named[index] = found.address
        if found.prefetches or (found.use == Use.READ and "prefetch" in image.name(found.user)):
            return
        if not image.is_data(found.address & ~3) or self._ends_code(found.address):
            self.pending.append(Pointer(found.address, found))
        elif found.use == Use.READ:
            loaded = loaded_pointers(image, found, self._slots)
            self.pending += [Pointer(each.address, each) for each in loaded]

    def note_calls(self, calls: list[Computed]) -> None:
        """The pair that a call goes through may outlive it, and be loaded from."""
        image = self._image
        for reader, address, _ in (load for found in calls for load in self._plain_loads(found)):
            if image.is_code(address & ~3):
                end = image.end_of(image.function_span(image.containing(address))[-1])
                self.tables.append(Table(address, end, reader))

    def note_link(self, call: int, observer: int, copy: Sgpr | None) -> None:
        """A link that is read is an address like any other. What is loaded from just there is an argument."""
        if copy and (copied := self._control.addresses.link(call, observer, copy)).use == Use.READ:
            self.note(call, copied)
            if not self._image.is_code(copied.address & ~3):
                return
        found = self._control.addresses.link(call, observer)
        self.note(call, found._replace(use=Use.KEPT) if found.use == Use.TRANSFER else found)
        for reader, address, size in self._search.trace(found, only_loads=True).loads:
            if size and address == self._image.end_of(call) and self._image.is_code(address):
                self._note_table(Table(address, address + size, reader))
                self.pending.append(Pointer(address + size, None))

    def is_function(self, address: int) -> bool:
        index = self._image.index_at(address)
        if index is None:
            return False
        return (
            index in self._control.functions
            or index in self._control.called
            or opens_function(self._image, index)
        )

    def is_added_to(self, found: Computed) -> bool:
        name = self._image.name(found.user)
        return found.use == Use.MIXED and any(word in name for word in ("_add", "_sub", "_mad"))

    def is_loaded(self, pointer: Pointer) -> bool:
        """Whether the pointer serves to load from, and not to call. Notes the tables that it reaches."""
        image, visited, found = self._image, self._control.visited, pointer.origin
        if not found:
            return False
        loads = self._loads(found)
        if not found.steps:
            self._note_counter_loads(found)
        for reader, address, size in loads:
            if self._ends_code(address):
                address -= 4
            if not image.is_code(address & ~3):
                continue
            index = image.containing(address)
            if size:
                self.tables.append(Table(address, address + size, reader))
            elif visited[index] and found.steps:
                self.tables.append(Table(address, image.end_of(image.function_span(index)[-1]), reader))
            if not image.is_data(address & ~3) and not (size and visited[index]):
                self._note_table(unreached_words(self._control, address, reader))
        if self.is_function(pointer.address) and found.use != Use.READ:
            return False
        return bool(loads) and not visited[image.containing(pointer.address)]

    def leads_to_code(self, pointer: Pointer, *, is_callable: bool) -> bool:
        """For one that is not loaded from. If it does not, notes the table that it leads to."""
        image, index = self._image, self._image.containing(pointer.address)
        if self._control.visited[index] or self.is_function(pointer.address):
            return True
        # Another object may call what the loader points to, and only this one's code can read its slot.
        must_return = not is_callable and bool(self.named)
        if (is_callable or not pointer.origin) and reads_as_code(image, index, must_return=must_return):
            return True
        reader = pointer.origin.user if pointer.origin else index
        self._note_table(unreached_words(self._control, pointer.address, reader))
        return False

    def _plain_loads(self, found: Computed) -> list[Load]:
        trace = self._search.plain_loads(found)
        if not trace.is_complete and self._image.is_code(found.address & ~3):
            self._note_doubt(found, found.user, AT_LIMIT)
        return trace.loads

    def _note_counter_loads(self, found: Computed) -> None:
        image, trace = self._image, self._search.counter_loads(found)
        if not trace.is_complete:  # any constant may yet be added
            sections = image.object.code_sections
            self.doubts += [Doubt(Table(each.address, each.end, found.user), AT_LIMIT) for each in sections]
        for reader, address, size in trace.loads:
            if image.is_code(address & ~3) and self._control.visited[index := image.containing(address)]:
                end = address + size if size else image.end_of(image.function_span(index)[-1])
                self.tables.append(Table(address, end, reader))

    def _ends_code(self, address: int) -> bool:
        return any(address == section.end for section in self._image.object.code_sections)

    def _loads(self, found: Computed) -> list[Load]:
        """Those that are shown to use the address. Notes a doubt if there may be others."""
        image, index = self._image, self._image.containing(found.address)
        if found.use != Use.READ and opens_function(image, index):
            # Compiled code keeps its function pointers among its other pointers, and C may only call them.
            return self._plain_loads(found)
        is_known = bool(self._control.visited[index]) or self.is_function(found.address)
        trace = self._search.trace(found, only_loads=is_known)
        if trace.reloads and trace.is_complete and not (is_known or trace.is_jumped_to):
            return trace.loads + trace.reloads
        if trace.reloads:
            self._note_doubt(found, trace.reloads[0].instruction, "its address may have come through memory")
        elif not trace.is_complete:
            self._note_doubt(found, found.user, AT_LIMIT)
        elif trace.is_stored and not (is_known or trace.is_jumped_to):
            self._note_doubt(found, found.user, "the address is left in memory")
        return trace.loads

    def _note_doubt(self, found: Computed, reader: int, reason: str) -> None:
        image = self._image
        address = found.address - 4 if self._ends_code(found.address) else found.address & ~3
        span = image.function_span(image.containing(address))
        self.doubts.append(Doubt(Table(address, image.end_of(span[-1]), reader), reason))

    def _note_table(self, table: Table) -> None:
        if table.start < table.end:
            self.tables.append(table)
            self._image.mark_data(table.start, table.end)
