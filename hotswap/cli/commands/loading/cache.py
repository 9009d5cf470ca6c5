"""Show, prune or fill the cache of load-time rewrites."""

import json
import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hotswap import containers, lazy
from hotswap.cli import files, process
from hotswap.errors import BadInput, printable
from hotswap.options import from_text
from hotswap.runtime import binding

if TYPE_CHECKING:
    from hotswap.runtime.cache import Cache

EXAMPLES = ["hotswap cache", "hotswap cache prune --to 500M"]


def configure(parser: ArgumentParser) -> None:
    parser.set_defaults(action=_show)
    parser.add_argument("--json", action="store_true", help="show it as JSON")
    actions = parser.add_subparsers(metavar="ACTION")
    show = actions.add_parser("show", help="say where it is and how full (the default)")
    show.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")
    prune = actions.add_parser("prune", help="remove the entries that were used least recently")
    prune.add_argument(
        "--to", metavar="SIZE", help="how much to keep, such as 500M or 0 (default: the limit)"
    )
    prune.set_defaults(action=_prune)
    fill = actions.add_parser("fill", help="rewrite ahead of time, with the options in HOTSWAP_OPTIONS")
    fill.add_argument("inputs", nargs="+", metavar="INPUT", help=files.INPUT_HELP)
    fill.set_defaults(action=_fill)


def run(options: Namespace) -> int:
    status: int = options.action(
        lazy.cache.Cache(lazy.cache.default_root(), lazy.cache.size_limit()), options
    )
    return status


def _show(cache: "Cache", options: Namespace) -> int:
    problem = cache.problem()
    entries = cache.entries() if cache.root else []
    size = sum(entry.size for entry in entries)
    if options.json:
        totals = {"entries": len(entries), "bytes": size, "limit": cache.limit}
        print(
            json.dumps(
                {"directory": cache.root, "format": lazy.cache.FORMAT, **totals, "problem": problem}, indent=1
            )
        )
        return process.DONE
    print(f"directory  {printable(cache.root or 'none')}\nformat     {lazy.cache.FORMAT}")
    print(f"entries    {len(entries):,}\nbytes      {size:,} of {cache.limit:,}")
    if problem:
        print(f"not in use: {problem}")
    return process.DONE


def _check_writable(cache: "Cache") -> None:
    if problem := cache.problem():
        raise BadInput(f"the cache cannot be used: {problem}")
    if not os.access(cache.directory, os.W_OK):
        raise BadInput(f"the cache cannot be written: {printable(cache.directory)}")


def _prune(cache: "Cache", options: Namespace) -> int:
    limit = cache.limit if options.to is None else lazy.cache.parse_size(options.to)
    _check_writable(cache)
    removed = cache.prune(limit)
    noun = "entry" if len(removed) == 1 else "entries"
    print(f"removed {len(removed):,} {noun}, {sum(entry.size for entry in removed):,} bytes")
    return process.DONE


def _objects(inputs: list[str]) -> Iterator[tuple[str, bytes | BadInput]]:
    """A runtime takes containers apart itself, so what is cached is each bare object."""
    for path, data in (each for name in inputs for each in files.read_each(name)):
        try:
            if isinstance(data, BadInput) or not containers.recognises(data):
                yield printable(path), data
            else:
                yield from containers.objects(data, printable(path))
        except BadInput as error:
            yield printable(path), BadInput(str(error).removeprefix(f"{printable(path)}: "))


def _fill(cache: "Cache", options: Namespace) -> int:
    answers = lazy.answers
    lazy.registry.choose(from_text(os.environ.get("HOTSWAP_OPTIONS", "")))  # fails once, not for each object
    cache.share()
    _check_writable(cache)
    outcomes, total = Counter[int](), 0
    for place, data in _objects(options.inputs):
        status, size, message = (
            (answers.BAD_INPUT, 0, str(data)) if isinstance(data, BadInput) else binding.load(data)
        )
        outcomes[status] += 1
        total += size
        label = f"{place}: warning" if status == answers.DONE else place
        for line in message.splitlines():
            process.complain(f"{label}: {line}")
    if total > cache.limit:
        process.complain(f"warning: {total:,} bytes do not all fit within HOTSWAP_CACHE_LIMIT")
    done, refused = outcomes[answers.DONE], outcomes[answers.REFUSED]
    failed = outcomes.total() - done - refused
    print(f"{process.counted(done, 'object')} ready, {refused:,} refused, {failed:,} failed")
    return process.BAD_INPUT if failed else process.REFUSED if refused else process.DONE
