"""`verify`, for a pair of code objects or of any files that hold some."""

from collections.abc import Callable

from hotswap import containers
from hotswap.api import buffers
from hotswap.containers.comparison import Pair, pairs
from hotswap.verifier.verdict import Failure, Verification
from hotswap.verifier.verify import verify as verify_object


def verify(
    original: bytes, rewritten: bytes, *, progress: Callable[[int, int], None] | None = None
) -> Verification:
    """Check, without a GPU, that `rewritten` does on A0 what `original` does on B0.

    `progress` is called now and then with how much of the current object has been compared, and its total.
    """
    original, rewritten = buffers.snapshot(original), buffers.snapshot(rewritten)
    if not containers.recognises(original):
        return verify_object(original, rewritten, progress=progress)
    failures: list[Failure] = []
    unchecked: list[Failure] = []
    sites, exemptions = 0, set()
    for each in pairs(original, memoryview(rewritten)):
        if not isinstance(each, Pair) or not containers.is_object(each.rewritten):
            reason = "it is no longer a gfx1250 code object" if isinstance(each, Pair) else each.reason
            failures.append(Failure("", 0, "", reason, each.place))
            continue
        with containers.within(each.place):
            found = verify_object(each.original, each.rewritten, progress=progress)
        failures += (failure._replace(member=each.place) for failure in found.failures)
        unchecked += (site._replace(member=each.place) for site in found.unchecked)
        sites += found.sites
        exemptions.add(found.exempt)
    return Verification(tuple(failures), tuple(unchecked), sites, exemptions == {True})
