"""What to do after a refusal."""

import re
from collections.abc import Iterable

from hotswap.errors import RefusedSite

REBUILD = "build the kernel for gfx1250-strict, which needs no rewrite"
AT_LOAD_TIME = "run the program under `hotswap exec`, which rewrites code as it loads"
UNSUPPORTED = f"{AT_LOAD_TIME}, and acknowledge the file with --exclude"
NOT_VERIFIED = (
    "if a rule is disabled, turn it on; otherwise try --policy cautious or --placement trampoline, "
    "and report the failure as a fault of hotswap"
)
# A pattern for the rule, one for the reason, and the step. The first row that matches is taken.
STEPS = (
    (
        "placement",
        "cannot be laid out in line",
        "use --placement auto, which gives that function trampolines",
    ),
    ("placement", "", f"link the code into smaller objects, with their symbols, or {REBUILD}"),
    ("control-flow", "as data", f"move the data to .rodata or give it a symbol with a size, or {REBUILD}"),
    ("control-flow", "", f"use an unstripped build whose functions and data have symbols, or {REBUILD}"),
    ("container", "would go stale", ""),  # The reason has the step.
    ("container", "unlinked object", "link it, and rewrite the program or library"),
    ("container", "already has an object for gfx1250-strict", "leave out --target gfx1250-strict"),
    ("container", "", f"leave the file as it is, and {AT_LOAD_TIME}"),
    ("unsupported", "", UNSUPPORTED),
    (".*", r"scratch SGPR", f"compile the kernel to use fewer SGPRs, or {REBUILD}"),
    (".*", r"scratch VGPR", f"compile the kernel to use fewer VGPRs, as with smaller tiles, or {REBUILD}"),
    (".*", "bank mode, which is not known", f"put an s_set_vgpr_msb before the instruction, or {REBUILD}"),
    (
        ".*",
        "cannot build its replacement|its own replacement",
        "report this to the author of the rule {rule}",
    ),
    ("block16-convert", "", "change the source to use scales for blocks of 32, which A0 has"),
    (
        "barrier-isfirst",
        "",
        "change the source to choose a wave by its id, not by which is first at the barrier",
    ),
    ("scale16", "", "leave out --enable scale16, unless your A0 is known to lack that instruction"),
    (".*", "", f"change the source to avoid what `hotswap rules {{rule}}` says is refused, or {REBUILD}"),
)


def next_steps(sites: Iterable[RefusedSite]) -> list[str]:
    """Each step once, however many sites it serves."""
    causes = dict.fromkeys((site.rule, site.reason) for site in sites)
    return list(dict.fromkeys(step for rule, reason in causes if (step := _step(rule, reason))))


def _step(rule: str, reason: str) -> str:
    matching = (
        step for rules, words, step in STEPS if re.fullmatch(rules, rule) and re.search(words, reason)
    )
    return next(matching, "").format(rule=rule)
