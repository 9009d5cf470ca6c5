"""The options that bear on the result of a rewrite.

A new option is a field of `Options` and its entry in `FLAGS`. The library's keywords, the commands' flags,
HOTSWAP_OPTIONS and so the cache's keys all follow from those. Parsing a command line must stay quick, so
this module imports neither NumPy nor the rules: `registry.choose` checks the names of rules.
"""

from typing import NamedTuple


class Options(NamedTuple):
    placement: str = "auto"
    k128: str = "split"
    target: str = "gfx1250"
    enable: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
