"""The memory instructions that new code may add, because they change nothing that a program computes."""

from hotswap.verifier.reading.control import Control

# global_wb of device and of system scope
WRITE_BACKS = {(0xEE0B007C, 0x00080000, 0), (0xEE0B007C, 0x000C0000, 0)}
# s_mov_b64 s[64:65], 0; v_nop; a prefetch through that pair
PROLOGUE = [(0xBEC00180,), (0x7E000000,), (0xEE174040, 0x00040000, 0)]


def harmless_additions(control: Control) -> set[int]:
    """Write-backs, and prologues that run only as a wave starts, when their pair holds nothing yet."""
    image = control.image
    found = {index for index in control.reachable("global_wb") if image.words(index) in WRITE_BACKS}
    for entry in control.kernels:
        start = control.land(entry, ()).target
        if start is None or start + len(PROLOGUE) > len(image):
            continue
        members = range(start, start + len(PROLOGUE))
        if [image.words(index) for index in members] == PROLOGUE and _runs_once(control, entry, start):
            found.update(members)
    return found


def _runs_once(control: Control, entry: int, start: int) -> bool:
    """Whether the only way to `start` is from the dispatch, through the jumps at `entry`."""
    index, passed = start, set()
    while index != entry:
        earlier = control.predecessors(index)
        if len(earlier) != 1 or index in passed or index >= len(control.image):
            return False
        passed.add(index)
        index = earlier[0]
    return not control.predecessors(entry)
