from pathlib import Path
from typing import NamedTuple

import pytest

import support
from hotswap import cli
from hotswap.cli import comgr_driver


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    """A working directory with an object to rewrite, one with nothing to do, and one that is refused."""
    monkeypatch.chdir(tmp_path)
    two_address = "ds_load_2addr_b32 v[2:3], v0 offset1:8\ns_wait_dscnt 0x0\n"
    kernels = f".kernel one\n{two_address}s_endpgm\n.kernel two\n{two_address * 2}s_endpgm"
    Path("in.co").write_bytes(support.build(kernels))
    Path("clean.co").write_bytes(support.fixture("clean"))
    block16 = "v_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8"
    Path("refused.co").write_bytes(support.build(f".rept 23\n{block16}\n.endr\ns_endpgm"))
    return tmp_path


def command(run, capsys):
    def invoke(*arguments):
        try:
            status = run(arguments)
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return invoke


@pytest.fixture
def run(capsys):
    """Runs `hotswap` in this process."""
    return command(cli.run, capsys)


@pytest.fixture
def driver(capsys):
    """Runs `hotswap-rewrite` in this process."""
    return command(comgr_driver.run, capsys)
