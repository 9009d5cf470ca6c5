"""The manual's commands run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LEND = """
import pathlib, sys, sysconfig

lent = pathlib.Path(sysconfig.get_path("purelib"), "lent.pth")
lent.write_text("import site; site.addsitedir({packages!r})")
command = pathlib.Path(sys.prefix, "bin", "hotswap")
command.write_text('#!/bin/sh\\nexec "%s" -m hotswap "$@"' % sys.executable)
command.chmod(0o755)
"""


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return lambda command: subprocess.run(
        command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def commands(text):
    return re.findall(r"^\$ (.*)", text, re.MULTILINE)


def test_the_tour_works_as_typed_after_the_first_command(tmp_path):
    """In one shell, which finds hotswap and NumPy only if the README's own words put them on its PATH."""
    readme = (ROOT / "README.md").read_text()
    first = readme.split("```sh\n")[1].splitlines()[0]
    tour = readme.split("## A tour")[1].split("```")[1]
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    (tools := tmp_path / "tools").mkdir()
    (tools / "python3").symlink_to(Path(sys.executable).resolve())
    # Installing needs a package index, so the running environment's packages are lent instead.
    assert "pip install ." in first
    first = first.replace("-m venv", "-m venv --without-pip")
    first = re.sub(r"\S*pip install \.", ".venv/bin/python lend.py", first)
    (tmp_path / "lend.py").write_text(LEND.format(packages=sysconfig.get_path("purelib")))
    script = [f"{first} || exit 1"]
    for command in commands(tour):
        script += [command, f"[ $? = {1 if '# faults' in command else 0} ] || exit 1"]
    environment = {"PATH": f"{tools}{os.pathsep}{os.defpath}"}
    done = subprocess.run(
        "\n".join(script), shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "A0 has no fp8 or bf8 WMMA with K=128" in done.stderr
    shown = [line for line in tour.splitlines()[1:] if line != "..." and not line.startswith("$ ")]
    assert "the results are bit-identical" in shown
    assert [line for line in done.stdout.splitlines() if line in shown] == shown
    assert {path.name for path in tmp_path.glob("*.co")} == {"gemm_a0.co", "b0.co"}


@pytest.mark.parametrize("page", ["usage.md", "compiler.md", "emulator.md"])
def test_the_commands_of_a_page_succeed(shell, page):
    done = shell("\n".join(["set -e", *commands((ROOT / "docs" / page).read_text())]))
    assert done.returncode == 0, done.stderr
    assert done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
