import subprocess

import pytest

from support import requirements


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(requirements, "has", requirements.has.__wrapped__)


@pytest.mark.parametrize(("program", "lack"), [("clang-22", "clang-22"), ("gcc", "a C compiler")])
def test_starting_a_missing_tool_skips(bare_path, program, lack):
    with pytest.raises(pytest.skip.Exception, match=f"{lack} is not installed"):
        subprocess.run([program, "--version"])


def test_any_other_missing_program_is_still_an_error(bare_path):
    with pytest.raises(FileNotFoundError):
        subprocess.run(["hotswap"])
