"""Fills in the template. Jinja escapes every value, and the page's policy lets only its own script run."""

import zlib
from base64 import b64encode
from collections import Counter
from hashlib import sha256
from importlib.resources import files

import jinja2

from hotswap.api.cost.records import Costs, Kernel
from hotswap.cli import cost_text
from hotswap.cli.page import charts, listing
from hotswap.cli.page.rows import Row, row, typeset
from hotswap.cli.process import counted
from hotswap.errors import printable
from hotswap.version import VERSION


def render(costs: Costs, original: str, rewritten: str | None, patterns: list[str]) -> bytes:
    """The last three are the command's INPUT, REWRITTEN and `--kernel`."""
    anchors = {_identity(each.kernel): f"kernel-{at}" for at, each in enumerate(costs.listings, 1)}
    rows = [row(kernel, original, anchors.pop(_identity(kernel), "")) for kernel in costs.kernels]
    listed = [each for each in rows if each.anchor]
    slower = [each for each in rows if each.is_slower]
    slower_loops = [each for each in slower if each.has_loop]
    script = files("hotswap.cli.page").joinpath("page.js").read_text("utf-8")
    page = _template().render(
        original=original,
        rewritten=rewritten,
        patterns=patterns,
        version=VERSION,
        costs=costs,
        omissions=_omissions(costs),
        rounding=Counter(change for kernel in costs.kernels for change in kernel.rounding).most_common(),
        cheaper=Counter(other.options for kernel in costs.kernels for other in kernel.cheaper).most_common(),
        rows=rows,
        slower=slower,
        slower_loops=slower_loops,
        bars=charts.bars([each for each in listed if each.has_loop] or listed),
        bands=charts.bands(slower_loops or slower),
        listings=list(zip(listed, costs.listings, strict=True)),
        rules=sorted({rule for each in rows for rule in each.rules}),
        table=_table(rows),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return page.encode()


def _identity(kernel: Kernel) -> tuple[str, str, int]:
    return kernel.path, kernel.member, kernel.row


def _omissions(costs: Costs) -> list[str]:
    """One line for each object or file, however many of its sites are refused."""
    refused = {(path, site.member): f"{path}: refused: {site}" for path, site in reversed(costs.refused)}
    return [
        *reversed(refused.values()),
        *(f"{path}: {text}" for path, text in costs.unsupported + costs.errors),
    ]


def _table(rows: list[Row]) -> dict[str, object]:
    """For each field, its distinct values and the one that each row has. Most values recur very often."""
    fields = {field: [getattr(each, field) for each in rows] for field in Row._fields}
    # Mangled names would be most of a library's page, and only a search or a tooltip needs them.
    symbols = b64encode(zlib.compress("\n".join(fields.pop("symbol")).encode())).decode()
    columns = {}
    for field, values in fields.items():
        distinct: dict[object, int] = {}
        picks = [distinct.setdefault(value, len(distinct)) for value in values]
        columns[field] = {"values": list(distinct), "picks": picks}
    return {"length": len(rows), "columns": columns, "symbols": symbols}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hotswap.cli", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "commas": "{:,}".format,
        "counted": counted,
        "cycles": lambda span: typeset(cost_text.cycles(span)),
        "printable": printable,
        "stretches": listing.stretches,
    }
    return environment.get_template("page.html")
