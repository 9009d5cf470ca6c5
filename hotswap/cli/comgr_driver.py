"""`hotswap-rewrite`, which takes the arguments and prints the results of COMGR's test driver of that name.

Its habits are COMGR's, not hotswap's: above all, INVALID_ARGUMENT exits with 0.
"""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import NamedTuple

import hotswap
from hotswap import lazy
from hotswap.cli import files, process
from hotswap.errors import BadInput, Refused, unexpected

SUCCESS, ERROR, INVALID_ARGUMENT, OUT_OF_RESOURCES = (
    "SUCCESS",
    "ERROR",
    "INVALID_ARGUMENT",
    "OUT_OF_RESOURCES",
)
TRIPLE = "amdgcn-amd-amdhsa--"
STRICT = "gfx1250-strict"
# Each processor, and the architecture that names it alone in a triple.
PROCESSORS = {"gfx1250": "amdgpu12.50", STRICT: "amdgpu12.50s", "gfx1251": "amdgpu12.51"}
FAMILIES = ("amdgcn", "amdgpu", "amdgpu12.5")
ISA_NAME = re.compile(r"([^-]*)-amd-amdhsa-(?:unknown)?-(.*)")
STEPPING = "gfx1250-b0-specific"


class InvalidArgument(BadInput):
    """What COMGR rejects before it looks at any code."""


class Isa(NamedTuple):
    processor: str
    is_b0: bool


def main() -> int:
    return process.enter(run)


def run(arguments: Sequence[str]) -> int:
    if not arguments:
        print(f"NULL_ARGS: {INVALID_ARGUMENT}")
        return process.DONE
    options = _parser().parse_args(arguments)
    return process.guard(lambda: _drive(options))


def _parser() -> ArgumentParser:
    parser = process.Parser(
        prog="hotswap-rewrite", description="Rewrite a code object as COMGR's driver does."
    )
    add = parser.add_argument
    add("input", metavar="ELF", help="a code object")
    add(
        "source", metavar="SOURCE_ISA", help=f"{TRIPLE}gfx1250, which counts as B0, or with :{STEPPING}+ or -"
    )
    add("target", metavar="TARGET_ISA", help="the same, but counts as A0 without the feature")
    add("--output", metavar="PATH", help="write the result")
    add("--dump", metavar="PATH", help="write the result, and report as --check-idempotent does")
    add("--check-idempotent", action="store_true", help="rewrite the result again and compare")
    add("--expect-status", metavar="NAME", help="only compare the status with NAME")
    add("--entry-trampolines", action="store_true", help="turn on the rule entry-prologue")
    add("--strict-mode", action="store_true", help="for a B0 target, fail if there is a tensor load to mask")
    add("--zero-size", action="store_true", help="pass no bytes")
    add("--bad-options-size", action="store_true", help="pass options of size 0")
    add("--bad-options-flags", action="store_true", help="pass an unknown flag")
    return parser


def _drive(options: Namespace) -> int:
    data = files.read(options.input)
    status, output = _attempt(b"" if options.zero_size else data, options)
    if options.expect_status is not None:
        print(f"RESULT: {status}")
        return process.DONE if status == options.expect_status else _fail(f"expected {options.expect_status}")
    if status == INVALID_ARGUMENT:
        print(f"RESULT: {status}")
    elif status != SUCCESS:
        return _fail(f"the rewrite failed with status {status}")
    elif options.output is not None:
        _save(options.output, output, options)
        print(f"RESULT: {SUCCESS}")
    elif options.dump is not None or options.check_idempotent:
        return _dump_and_check(output, options)
    elif output == data:
        print(f"RESULT: {SUCCESS}")
    else:
        return _fail("the result differs from the input; use --output to keep it")
    return process.DONE


def _dump_and_check(output: bytes, options: Namespace) -> int:
    if options.dump is not None:
        _save(options.dump, output, options)
    print(f"REWRITE: {SUCCESS}")
    if options.check_idempotent:
        status, again = _attempt(output, options)
        if status != SUCCESS:
            return _fail(f"the second rewrite failed with status {status}")
        print("IDEMPOTENT:", "YES" if again == output else f"NO ({len(again)} vs {len(output)})")
    return process.DONE


def _save(path: str, output: bytes, options: Namespace) -> None:
    if files.same_file(path, options.input):
        raise BadInput(f"{path} is the input; use `hotswap rewrite --in-place` to replace it")
    files.write({path: output})


def _fail(message: str) -> int:
    process.complain(message)
    return process.REFUSED


def _attempt(data: bytes, options: Namespace) -> tuple[str, bytes]:
    """COMGR's status and output for `data`. The cause of a failure goes to standard error."""
    try:
        return SUCCESS, _rewrite(data, options)
    except BadInput as error:
        process.complain(str(error))
        return INVALID_ARGUMENT if isinstance(error, InvalidArgument) else ERROR, b""
    except Refused as refusal:
        process.complain_of_refusal(refusal.sites)
        return ERROR, b""
    except Exception as error:
        process.complain(unexpected(error))
        return OUT_OF_RESOURCES if isinstance(error, MemoryError) else ERROR, b""


def _rewrite(data: bytes, options: Namespace) -> bytes:
    if options.bad_options_size or options.bad_options_flags:
        raise InvalidArgument("the options have a bad size or an unknown flag")
    if not data:
        raise InvalidArgument("the input is empty")
    source, target = _parse_isa(options.source, is_b0=True), _parse_isa(options.target, is_b0=False)
    retargets = (source.processor, target.processor) == ("gfx1250", STRICT)
    if source.processor != target.processor and not retargets:
        raise InvalidArgument(f"cannot rewrite {source.processor} code for {target.processor}")
    for_a0 = retargets or (source.is_b0 and not target.is_b0)
    strict_b0 = options.strict_mode and target.is_b0
    if not (for_a0 or strict_b0 or options.entry_trampolines):
        return data
    if source.processor != "gfx1250":
        raise BadInput(f"entry trampolines for {source.processor} are not supported")
    _require_code_section(data)
    if strict_b0 and hotswap.scan(data).counts.get("tensor-mask"):
        # The A0 rule is no substitute: it would also clear the mask of a wave that is in a cluster.
        raise BadInput("the tensor mask workaround for a B0 target is not supported")
    if not (for_a0 or options.entry_trampolines):
        return data
    enable = ["entry-prologue"] if options.entry_trampolines else []
    result = hotswap.rewrite(
        data,
        placement="trampoline",
        policy="cautious",
        target=target.processor,
        enable=enable,
        disable=[] if for_a0 else _a0_rules(),
    )
    for warning in result.warnings if for_a0 else ():
        process.complain(f"warning: {warning}")
    return result.data


def _require_code_section(data: bytes) -> None:
    try:
        sections = lazy.headers.read_sections(data, lazy.headers.read_header(data))
    except BadInput as error:
        raise InvalidArgument(str(error)) from error
    if not any(section.name == ".text" for section in sections):
        raise InvalidArgument("the input has no .text section")


def _a0_rules() -> list[str]:
    return [rule.name for rule in lazy.registry.all_rules() if rule.default]


def _processor(target: str) -> str | None:
    """The triple and the processor must agree. A triple that names one needs none after it."""
    if match := ISA_NAME.fullmatch(target):
        architecture, named = match.groups()
        for processor, own in PROCESSORS.items():
            if (architecture == own and named in (processor, "")) or (
                architecture in FAMILIES and named == processor
            ):
                return processor
    return None


def _parse_isa(name: str, *, is_b0: bool) -> Isa:
    """`is_b0` is the stepping that a name without the stepping feature has."""
    target, *features = name.split(":")
    if (processor := _processor(target)) is None:
        raise InvalidArgument(f"{name!r} is not a triple such as {TRIPLE} with {' or '.join(PROCESSORS)}")
    allowed = {"xnack", "sramecc", STEPPING} if processor == "gfx1250" else {"xnack", "sramecc"}
    signs = {feature[:-1]: feature[-1:] for feature in features}
    if len(signs) < len(features) or not signs.keys() <= allowed or not set(signs.values()) <= {"+", "-"}:
        raise InvalidArgument(f"{name!r} has an unknown or repeated feature")
    return Isa(processor, signs[STEPPING] == "+" if STEPPING in signs else is_b0 and processor == "gfx1250")
