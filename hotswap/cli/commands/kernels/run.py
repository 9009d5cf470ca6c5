"""Run a kernel in the emulator."""

from argparse import ArgumentParser, Namespace

from hotswap import lazy
from hotswap.cli import files, process
from hotswap.cli.emulation import launching
from hotswap.cli.process import counted
from hotswap.errors import printable

EXAMPLES = [
    "hotswap run gemm.co random:fp8:32x128 random:fp8:32x128 zeros:f32:32x32 32 32 128",
    "hotswap run libkernels.so --kernel scale --grid 4 values.npy 2.0",
]


def configure(parser: ArgumentParser) -> None:
    launching.add_arguments(parser)
    parser.add_argument("--stepping", choices=("a0", "b0"), default="a0", help="what to run as (a0)")
    parser.description = f"{__doc__} A .npy file that the kernel changes is saved again."


def run(options: Namespace) -> int:
    try:
        kernel = lazy.finding.find(options.object, options.kernel, options.member)
    except lazy.finding.NotOne as error:
        return error.complain()
    arguments = lazy.arguments.Arguments(options.arguments, options.seed)
    paths = launching.paths_to_save(options.save, arguments, "", [options.object])
    contents = arguments.fresh_contents()
    try:
        result = launching.launch(
            options, options.object, kernel, arguments.holding(contents), options.stepping
        )
    except lazy.wave.Fault as fault:
        process.complain(f"{launching.source(options.object, kernel)}: {fault}")
        return process.REFUSED
    changed = [
        each for each in arguments.arrays if lazy.differences.changed_count(each, contents[each.position])
    ]
    outputs = {each.path: lazy.arguments.as_file(contents[each.position]) for each in changed if each.path}
    outputs |= launching.files_to_save(paths, contents)
    files.write(outputs)
    print(f"ran {counted(result.instructions, 'instruction')} and took {counted(result.jumps, 'jump')}")
    for array in changed:
        if array.path is None:
            print(f"{array.label}: {lazy.differences.change_text(array, contents[array.position])}")
            print(f"  {lazy.differences.first_values(array, contents[array.position])}")
    for path in outputs:
        print(f"wrote {printable(path)}")
    return process.DONE
