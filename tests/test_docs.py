"""The manual's commands run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return lambda command: subprocess.run(
        command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def commands(text):
    return re.findall(r"^\$ (.*)", text, re.MULTILINE)


def test_the_tour_faults_as_a0_and_is_right_once_rewritten(shell):
    tour = (ROOT / "README.md").read_text().split("## A tour")[1].split("```")[1]
    for command in commands(tour):
        done = shell(command)
        if "# faults" in command:
            assert done.returncode == 1
            assert "on A0" in done.stderr
        else:
            assert done.returncode == 0, done.stderr
    assert done.stdout.strip() == tour.splitlines()[-1] == "[128.]"  # 128 products of 1.0


@pytest.mark.parametrize("page", ["usage.md", "compiler.md"])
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
