import os
import re
import subprocess
import sys
from pathlib import Path

from support import FIXTURES


def test_the_tour_faults_as_a0_and_is_right_once_rewritten(tmp_path):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    tour = (FIXTURES.parent / "README.md").read_text().split("## A tour")[1].split("```")[1]
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in re.findall(r"^\$ (.*)", tour, re.MULTILINE):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        if "# faults" in command:
            assert done.returncode == 1
            assert "on A0" in done.stderr
        else:
            assert done.returncode == 0, done.stderr
    assert done.stdout.strip() == tour.splitlines()[-1] == "[128.]"  # 128 products of 1.0
