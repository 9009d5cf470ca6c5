import shlex
import subprocess
from pathlib import Path

import pytest

import hotswap
import support
from hotswap import cli, runtime


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "it's a, b"
    home.mkdir()
    monkeypatch.setattr(runtime, "HOME", str(home))
    return home


@pytest.mark.needs("c", "library")
def test_flags_are_enough_to_compile_link_and_run(tmp_path, capsys):
    assert cli.run(["config", "--cflags", "--libs"]) == 0
    source, flags = Path(__file__).with_name("rewrite_host.c"), shlex.split(capsys.readouterr().out)
    subprocess.run(["gcc", "-Wall", "-Wextra", "-Werror", source, *flags], cwd=tmp_path, check=True)
    original = support.fixture("gemm_fp8_16")
    (tmp_path / "in.co").write_bytes(original)
    environment = {"HOTSWAP_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run(["./a.out", "in.co", "out.co"], cwd=tmp_path, env=environment, check=True)
    assert original != (tmp_path / "out.co").read_bytes() == hotswap.rewrite(original).data


def test_flags_are_escaped_for_a_shell_and_the_path_is_not(home, capsys):
    (home / "libhotswap.so").touch()
    assert cli.run(["config", "--libs", "--library"]) == 0
    flags, path = capsys.readouterr().out.splitlines()
    assert {f"-L{home}", str(home)} < set(shlex.split(flags))
    assert path == str(home / "libhotswap.so")


def test_missing_library_is_explained(home, capsys):
    assert cli.run(["config", "--cflags"]) == 2
    assert "install a C compiler" in capsys.readouterr().err


def test_no_flag_is_a_usage_error(capsys):
    assert cli.run(["config"]) == 2
    assert "--cflags" in capsys.readouterr().err
