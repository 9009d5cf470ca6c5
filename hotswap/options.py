"""The options that bear on the result of a rewrite.

A new option is one field of `Options`. The library's keywords, the commands' flags, HOTSWAP_OPTIONS and so
the cache's keys all follow from it. Parsing a command line must stay quick, so this module imports neither
NumPy nor the rules: `registry.choose` checks the names of rules.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_type_hints

from hotswap.errors import BadInput, printable

if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace


class OneOf(NamedTuple):
    """An option with one value. If it is given twice, the last counts."""

    choices: tuple[str, ...]
    meaning: str


class RuleNames(NamedTuple):
    """An option that names one more rule each time it is given."""

    meaning: str


class Options(NamedTuple):
    placement: Annotated[str, OneOf(("auto", "trampoline", "inline"), "where replacement code goes")] = "auto"
    k128: Annotated[str, OneOf(("split", "fused"), "the form that a K=128 fp8 or bf8 WMMA takes")] = "split"
    enable: Annotated[tuple[str, ...], RuleNames("turn on an opt-in rule")] = ()
    disable: Annotated[tuple[str, ...], RuleNames("turn off a rule")] = ()
    target: Annotated[
        str, OneOf(("gfx1250", "gfx1250-strict"), "the name by which the runtime knows an A0 device")
    ] = "gfx1250"
    policy: Annotated[
        str,
        OneOf(("compiler", "cautious"), "add only the waits that A0 needs, or also those of AMD's rewriters"),
    ] = "compiler"


KINDS: dict[str, OneOf | RuleNames] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(Options, include_extras=True).items()
}


def from_keywords(**given: Any) -> Options:
    """The options as the library takes them."""
    for name, value in given.items():
        kind = KINDS.get(name)
        if kind is None:
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {', '.join(KINDS)}")
        if isinstance(kind, RuleNames):
            given[name] = (value,) if isinstance(value, str) else tuple(value)
        elif value not in kind.choices:
            raise BadInput(f"{name} must be one of {', '.join(kind.choices)}, not {printable(str(value))}")
    return Options(**given)


def add_arguments(parser: "ArgumentParser", names: Iterable[str] = KINDS) -> None:
    """A flag that is not given is None, so that `to_text` can tell it from one that names the default."""
    for name in names:
        kind = KINDS[name]
        if isinstance(kind, RuleNames):
            meaning = f"{kind.meaning}; repeatable"
            parser.add_argument(_flag(name), action="append", metavar="RULE", help=meaning)
        else:
            meaning = f"{kind.meaning} (default: {Options._field_defaults[name]})"
            parser.add_argument(_flag(name), choices=kind.choices, help=meaning)


def from_arguments(arguments: "Namespace") -> Options:
    return from_keywords(**_given(arguments))


def to_text(arguments: "Namespace") -> str:
    """The flags that were given, for HOTSWAP_OPTIONS. Its form is fixed: it is part of a cache key."""
    words = []
    for name, value in _given(arguments).items():
        for each in value if isinstance(KINDS[name], RuleNames) else [value]:
            words += [_flag(name), each]
    return " ".join(words)


def spelled_out(options: Options) -> str:
    """Every option as a flag, defaults included, in a form that does not depend on how they were given."""
    words = []
    for name, value in options._asdict().items():
        for each in sorted(set(value)) if isinstance(KINDS[name], RuleNames) else [value]:
            words += [_flag(name), each]
    return " ".join(words)


def from_text(text: str) -> Options:
    """The value of HOTSWAP_OPTIONS, such as `--k128 fused --enable=entry-prologue`."""
    names = {_flag(name): name for name in KINDS}
    words = iter(text.replace("=", " ").split())
    given: dict[str, Any] = {}
    for flag in words:
        name, value = names.get(flag), next(words, None)
        if name is None or value is None:
            known = ", ".join(names)
            raise BadInput(f"HOTSWAP_OPTIONS has {printable(flag)}; it takes {known}, each with a value")
        if isinstance(KINDS[name], RuleNames):
            given.setdefault(name, []).append(value)
        else:
            given[name] = value
    return from_keywords(**given)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _given(arguments: "Namespace") -> dict[str, Any]:
    return {name: value for name in KINDS if (value := getattr(arguments, name, None)) is not None}
