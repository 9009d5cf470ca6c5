"""Run a ROCm program, rewriting its gfx1250 code as it is loaded on an A0 device."""

import os
import signal
from argparse import REMAINDER, ArgumentParser, Namespace

from hotswap.cli import process, rule_options
from hotswap.errors import BadInput
from hotswap.options import KINDS, add_arguments, to_text
from hotswap.runtime import library
from hotswap.runtime.programs import why_hook_may_be_lost

# What a shell reports.
CANNOT_RUN, NOT_FOUND = 126, 127

EXAMPLES = ["hotswap exec -- python train.py"]


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    parser.add_argument(
        "--stepping", choices=("auto", "a0", "b0"), help="take every gfx1250 device for this (default: auto)"
    )
    parser.add_argument(
        "--allow-unpatched",
        action="store_true",
        help="load an object as it is if it cannot be rewritten; its results may then be wrong",
    )
    parser.add_argument(
        "--report-b0",
        action="store_true",
        help="show the program B0's ASIC revision, so that libraries choose their B0 kernels",
    )
    parser.add_argument(
        "--keep-strict",
        action="store_true",
        help="do not set HSA_DISABLE_GFX12_STRICT=1; the runtime may then call A0 gfx1250-strict",
    )
    add_arguments(parser, [name for name in KINDS if name != "target"])  # The device decides the target.
    parser.add_argument("command", nargs=REMAINDER, metavar="COMMAND", help="the program and its arguments")


def run(options: Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or not command[0]:
        raise BadInput("say what to run: hotswap exec -- COMMAND")
    rule_options.checked(options)
    environment = _inherited_environment()
    environment |= _variables(options, environment)
    environment.pop("HSA_HOTSWAP_ENABLE", None)  # It asks for the runtime's translator as well as ours.
    if reason := why_hook_may_be_lost(command, environment):
        process.complain(
            f"warning: {reason}; the runtime's own translator is off, so B0 code may run unpatched"
        )
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        # The program takes this process's place, so signals and the exit status need no relay.
        os.execvpe(command[0], command, environment)
    except OSError as error:
        process.complain(f"cannot run {command[0]}: {error.strerror}")
        return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN


def _inherited_environment() -> dict[str, str]:
    """Without what Python and hotswap have set for themselves, such as a limit on BLAS threads."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environ)
    return {name: value for name, _, value in entries if name}


def _variables(options: Namespace, inherited: dict[str, str]) -> dict[str, str]:
    variables = {
        "HSA_TOOLS_LIB": _tools(library(), inherited.get("HSA_TOOLS_LIB", "")),
        "HSA_HOTSWAP_DISABLE": "1",
        # Without this, some runtimes skip HSA_TOOLS_LIB once a profiler has registered.
        "HSA_TOOLS_ROCPROFILER_V1_TOOLS": "1",
        "HSA_TOOLS_REPORT_LOAD_FAILURE": "1",
    }
    # HIP takes no gfx1250 entry from a bundle for a device called gfx1250-strict, so the hook would see none.
    if not options.keep_strict and "HSA_DISABLE_GFX12_STRICT" not in inherited:
        variables["HSA_DISABLE_GFX12_STRICT"] = "1"
    if options.report_b0:
        variables["HOTSWAP_REPORT_B0"] = "1"
    if options.stepping:
        variables["HOTSWAP_STEPPING"] = options.stepping
    if options.allow_unpatched:
        variables["HOTSWAP_ALLOW_UNPATCHED"] = "1"
    if flags := to_text(options):
        variables["HOTSWAP_OPTIONS"] = " ".join([*inherited.get("HOTSWAP_OPTIONS", "").split(), flags])
    return variables


def _tools(library: str, others: str) -> str:
    """The first tool is nearest to the runtime, and so also sees what the other tools load."""
    if '"' in library or "\\" in library:
        raise BadInput(f"HSA_TOOLS_LIB cannot name {library}; install hotswap under a plainer path")
    name = f'"{library}"' if " " in library else library
    return others if f" {name} " in f" {others} " else f"{name} {others}".rstrip()
