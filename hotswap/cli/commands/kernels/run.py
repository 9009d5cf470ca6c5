"""Run a kernel in the emulator."""

from __future__ import annotations

import io
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from hotswap import lazy
from hotswap.cli import files, process
from hotswap.cli.process import counted
from hotswap.errors import BadInput, printable

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TYPED_NUMBER = re.compile(r"([iu](?:8|16|32|64)|f(?:16|32|64)):(.*)")

EXAMPLES = ["hotswap run add.co x.npy y.npy sum.npy --grid 4 --block 64"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("object", metavar="OBJECT", help="a gfx1250 code object")
    arguments = parser.add_argument(
        "arguments",
        nargs="+",
        default=[],
        metavar="ARGUMENT",
        help="the kernel's arguments: FILE.npy, which is saved again if the kernel changes it; null; "
        "a number; or a number with its type, such as i32:7 or f16:0.5",
    )
    arguments.required = False  # With nargs="*", argparse would not accept them after an option.
    parser.add_argument("--kernel", metavar="NAME", help="needed if the object has more than one")
    parser.add_argument("--grid", type=_extents, default=(1,), metavar="X[,Y[,Z]]", help="in workgroups (1)")
    parser.add_argument("--block", type=_extents, default=(32,), metavar="X[,Y[,Z]]", help="in lanes (32)")
    parser.add_argument("--cluster", type=_extents, metavar="X[,Y[,Z]]", help="in workgroups (the kernel's)")
    parser.add_argument("--lds-bytes", type=int, default=0, metavar="N", help="dynamic LDS (0)")
    parser.add_argument("--stepping", choices=("a0", "b0"), default="a0", help="what to run as (a0)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="chooses the order of waves (0)")
    parser.add_argument("--step-limit", type=int, metavar="N", help="the most instructions for one wave")


def run(options: Namespace) -> int:
    data = files.read(options.object)
    arrays: dict[str, NDArray[Any]] = {}
    arguments = [_argument(text, arrays) for text in options.arguments]
    before = {path: array.tobytes() for path, array in arrays.items()}
    try:
        with files.about(options.object):
            result = lazy.launcher.launch(
                data,
                _only_kernel(data) if options.kernel is None else options.kernel,
                grid=options.grid,
                block=options.block,
                cluster=options.cluster,
                args=arguments,
                lds_bytes=options.lds_bytes,
                stepping=options.stepping,
                seed=options.seed,
                step_limit=lazy.launcher.STEP_LIMIT if options.step_limit is None else options.step_limit,
            )
    except lazy.wave.Fault as fault:
        process.complain(f"{options.object}: {fault}")
        return process.REFUSED
    changed = {path: _saved(array) for path, array in arrays.items() if array.tobytes() != before[path]}
    files.write(changed)
    print(f"ran {counted(result.instructions, 'instruction')} and took {counted(result.jumps, 'jump')}")
    for path in changed:
        print(f"wrote {printable(path)}")
    return process.DONE


def _extents(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not X, X,Y or X,Y,Z") from None


def _only_kernel(data: bytes) -> str:
    kernels = lazy.elf.CodeObject(data).kernels
    if len(kernels) != 1:
        raise BadInput(f"has {counted(len(kernels), 'kernel')}, so --kernel must name one")
    return kernels.name(0)


def _argument(text: str, arrays: dict[str, NDArray[Any]]) -> Any:
    if text.endswith(".npy"):
        # A file that is named twice is one array.
        path = next((path for path in arrays if files.same_file(path, text)), text)
        if path not in arrays:
            arrays[path] = _array(path)
        return arrays[path]
    if text == "null":
        return None
    try:
        if typed := _TYPED_NUMBER.fullmatch(text):
            kind, bits = typed[1][0], int(typed[1][1:])
            with lazy.numpy.errstate(over="raise"):
                return lazy.numpy.dtype(f"{kind}{bits // 8}").type(
                    float(typed[2]) if kind == "f" else int(typed[2], 0)
                )
        return int(text, 0) if re.fullmatch(r"[-+]?(\d+|0x\w+)", text) else float(text)
    except (ValueError, ArithmeticError):
        raise BadInput(
            f"argument {text!r} is not a .npy file, null, or a number that fits its type"
        ) from None


def _array(path: str) -> NDArray[Any]:
    data = files.read(path)
    try:
        array: NDArray[Any] = lazy.numpy.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy lets through whatever its parser of the header raises.
        raise BadInput(f"{path}: not an array of numbers in .npy format: {str(error)[:200]}") from None
    return array


def _saved(array: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    lazy.numpy.save(file, array, allow_pickle=False)
    return file.getvalue()
