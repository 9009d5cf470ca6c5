"""The contract between the rewriter and a patch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from hotswap.errors import Error
from hotswap.isa import Instruction, Sgpr, Vgpr
from hotswap.records import WithAttributes
from hotswap.rewriter.arrays import Flags, Indices, Words


class Refusal(Error):
    """Raised by a patch whose instruction needs a rewrite that it cannot make safely. Give the reason."""


class Site(Protocol):
    """One instruction, with physical registers, and what a patch may ask about its surroundings."""

    @property
    def instruction(self) -> Instruction: ...

    @property
    def k128(self) -> str:
        """The user's choice for K=128 WMMAs: "split" or "fused"."""

    @property
    def policy(self) -> str:
        """The user's choice of waits: "compiler" or "cautious"."""

    def preceding(self, count: int) -> Sequence[Instruction]:
        """Up to `count` instructions that always run just before this one, nearest first."""

    def follows(self, instruction: Instruction) -> bool:
        """Whether `preceding(1)` is that instruction. Quicker, since more sites share the answer."""

    def is_live(self, register: Sgpr) -> bool:
        """Whether anything after the instruction may read the value that the register has then."""

    def scc_is_live(self) -> bool:
        """The same for SCC."""

    def mask_may_change(self) -> bool:
        """Whether anything after the instruction may set the multicast mask in M0 before `s_wait_xcnt 0`."""

    def scratch_sgprs(self, count: int = 1) -> Sgpr:
        """Aligned registers that the replacement may overwrite. Refuses the site if there are none."""

    def scratch_vgprs(self, count: int = 1, *, low_bank: bool = False) -> Vgpr:
        """The same for VGPRs, in the active lanes. `low_bank` asks for them below v256, as scales must be."""

    def note_rounding(self, change: str) -> None:
        """Tell the user that the replacement rounds differently from the original."""

    def warn(self, message: str) -> None:
        """Tell the user something, once however many sites say it."""


Patch = Callable[[Site], Sequence[Instruction] | None]
Sieve = Callable[[Words, Words], Flags]


class StreamPass(NamedTuple):
    """How a rule works on the whole stream of instructions. `editing.workbench` has the contract."""

    stage: int
    run: Callable[[Any], Indices]  # takes a Workbench


class Shortcut(NamedTuple):
    """What `patch` makes of the usual forms of a very common instruction, worked out on its words alone.

    It serves under the policy `compiler` and, unless `in_any_mode`, only in bank mode 0 and outside expert
    mode. `run` gives the replacement's opcode ids and its words, or None to leave the site to the patch.
    """

    patch: Patch | None
    run: Callable[[tuple[int, ...]], tuple[tuple[int, ...], tuple[int, ...]] | None]
    in_any_mode: bool = False
    bystanders: tuple[Patch | None, ...] = ()  # they leave those forms and their replacements alone


class _Rule(NamedTuple):
    name: str
    summary: str
    exact: bool
    evidence: str
    default: bool = True
    # A rule has either a patch for single instructions with these opcodes, or a stream pass.
    opcodes: str = ""
    patch: Patch | None = None
    fallback: Patch | None = None
    sieve: Sieve | None = None


class Rule(WithAttributes, _Rule):
    stream_pass: StreamPass | None = None
    shortcut: Shortcut | None = None
    # Given a Program and the Options: the instructions that the policy `compiler` does not show the patch.
    spares: Callable[[Any, Any], Indices] | None = None


def rule(
    name: str,
    *,
    opcodes: str,
    summary: str,
    exact: bool,
    evidence: str,
    default: bool = True,
    fallback: Patch | None = None,
    sieve: Sieve | None = None,
) -> Callable[[Patch], Rule]:
    """Make a rule of a patch: a function that returns a replacement, returns None, or raises `Refusal`.

    `opcodes` is a regular expression for whole mnemonics. `fallback` is tried where the patch is refused,
    or where its scratch would lower occupancy.
    `sieve` saves time for common opcodes: given arrays of first and second words, it says which may match.
    A patch must depend on nothing but its site, because its answer is reused for sites that look the same.
    """
    return lambda patch: Rule(name, summary, exact, evidence, default, opcodes, patch, fallback, sieve)
