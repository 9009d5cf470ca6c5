"""`verify`, for a pair of code objects or of any files that hold some."""

from collections.abc import Callable, Iterable

from hotswap import containers, lazy
from hotswap.api import buffers, objects
from hotswap.containers.comparison import Pair, pairs
from hotswap.errors import BadInput
from hotswap.options import Options
from hotswap.verifier.verdict import UNSUPPORTED, Failure, OtherSites, Verification
from hotswap.verifier.verify import verify as verify_object


def verify(
    original: bytes,
    rewritten: bytes,
    *,
    progress: Callable[[int, int], None] | None = None,
    exclude: Iterable[str] = (),
) -> Verification:
    """Check, without a GPU, that `rewritten` does on A0 what `original` does on B0.

    `progress` is called now and then with how much of the current object has been compared, and its total.
    """
    original, rewritten = buffers.snapshot(original), buffers.snapshot(rewritten)
    if unclaimed := objects.audit_of_unclaimed(original, Options(), exclude):
        changed = (
            ()
            if original == rewritten
            else (Failure("", 0, "", "no rewrite reaches it, but it has changed"),)
        )
        return Verification((*changed, *as_failures(unclaimed.unsupported)))
    found = compare(original, rewritten, progress)
    if containers.is_lone_object(original) and containers.is_lone_object(rewritten):
        return found
    try:
        left = as_failures(
            lazy.audit.of_data(rewritten, Options(), lazy.audit.Exclusions(exclude)).unsupported
        )
    except BadInput as error:  # Damage that the comparison has met is not named twice.
        left = () if found.failures else (Failure("", 0, "", str(error)),)
    return found._replace(failures=(*found.failures, *left))


def as_failures(unsupported: Iterable[str]) -> tuple[Failure, ...]:
    return tuple(Failure("", 0, "", UNSUPPORTED + reason) for reason in unsupported)


def compare(
    original: bytes, rewritten: bytes, progress: Callable[[int, int], None] | None = None
) -> Verification:
    """`verify` for the code that a rewrite reaches."""
    if not containers.recognises(original):
        return verify_object(original, rewritten, progress=progress)
    failures: list[Failure] = []
    unchecked: list[Failure] = []
    sites, others, exemptions = 0, OtherSites(), set()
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
        others = others.plus(found.other_sites)
        exemptions.add(found.exempt)
    return Verification(tuple(failures), tuple(unchecked), sites, exemptions == {True}, other_sites=others)
