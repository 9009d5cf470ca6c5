"""The options that describe a launch, and the launch itself."""

from __future__ import annotations

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from hotswap import lazy
from hotswap.cli import files
from hotswap.errors import BadInput

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from hotswap.cli.emulation.arguments import Arguments, Contents
    from hotswap.cli.emulation.finding import Kernel
    from hotswap.emulator.execution.arguments import Argument
    from hotswap.emulator.execution.launcher import Run


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("object", metavar="OBJECT", help=files.INPUT_HELP)
    arguments = parser.add_argument(
        "arguments",
        nargs="+",
        default=[],
        metavar="ARGUMENT",
        help="the kernel's arguments: an array such as random:f16:64x128, random:i32:64:0..9, ones:fp8:128 "
        "or zeros:f32:64x64; FILE.npy, or with its type, bf16:FILE.npy; null; a number; or a number with its "
        "type, such as i32:7 or f16:0.5",
    )
    arguments.required = False  # With nargs="*", argparse would not accept them after an option.
    parser.add_argument(
        "--kernel", metavar="NAME", help="a name, or a pattern that fits one; needed if there are several"
    )
    parser.add_argument(
        "--member", type=int, metavar="N", help="which code object, if several have the kernel"
    )
    parser.add_argument("--grid", type=_extents, default=(1,), metavar="X[,Y[,Z]]", help="in workgroups (1)")
    parser.add_argument("--block", type=_extents, default=(32,), metavar="X[,Y[,Z]]", help="in lanes (32)")
    parser.add_argument("--cluster", type=_extents, metavar="X[,Y[,Z]]", help="in workgroups (the kernel's)")
    parser.add_argument("--lds-bytes", type=int, default=0, metavar="N", help="dynamic LDS (0)")
    parser.add_argument(
        "--seed", type=_seed, default=0, metavar="N", help="chooses random values and the order of waves (0)"
    )
    parser.add_argument("--step-limit", type=int, metavar="N", help="the most instructions for one wave")
    parser.add_argument(
        "--save", metavar="DIR", help="keep every array, as the kernel left it, in .npy files"
    )


def launch(
    options: Namespace,
    path: str,
    kernel: Kernel,
    values: list[Argument],
    stepping: str,
    reached: set[int] | None = None,
) -> Run:
    with files.about(source(path, kernel)):
        return lazy.launcher.run_kernel(
            lazy.elf.CodeObject(kernel.data),
            kernel.name,
            grid=options.grid,
            block=options.block,
            cluster=options.cluster,
            args=values,
            lds_bytes=options.lds_bytes,
            stepping=stepping,
            seed=options.seed,
            step_limit=lazy.launcher.STEP_LIMIT if options.step_limit is None else options.step_limit,
            reached=reached,
        )


def source(path: str, kernel: Kernel) -> str:
    return f"{path}: {kernel.place}" if kernel.place else path


def paths_to_save(
    directory: str | None, arguments: Arguments, suffix: str, objects: Iterable[str]
) -> dict[int, str]:
    """Where each array goes. This is asked before the run, so that a wrong place wastes none."""
    if directory is None:
        return {}
    if directory in ("", files.STANDARD_STREAM) or (
        os.path.exists(directory) and not os.path.isdir(directory)
    ):
        raise BadInput(f"--save takes a directory, which {directory!r} is not")
    inputs = [*objects, *(array.path for array in arguments.arrays if array.path is not None)]
    paths = {
        array.position: os.path.join(directory, f"argument-{array.position}{suffix}.npy")
        for array in arguments.arrays
    }
    for path in paths.values():
        if any(files.same_file(path, each) for each in inputs):
            raise BadInput(f"--save would replace the input {path}; name another directory")
    return paths


def files_to_save(paths: Mapping[int, str], contents: Contents) -> dict[str, bytes]:
    """Makes their directory too."""
    for directory in set(map(os.path.dirname, paths.values())):
        try:
            os.makedirs(directory, exist_ok=True)
        except OSError as error:
            raise BadInput(f"{directory}: {error.strerror}") from error
    return {path: lazy.arguments.as_file(contents[position]) for position, path in paths.items()}


def _extents(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not X, X,Y or X,Y,Z") from None


def _seed(text: str) -> int:
    if int(text) < 0:
        raise ArgumentTypeError("a seed cannot be negative")
    return int(text)
