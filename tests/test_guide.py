"""The guide to an installation works as typed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT, fixture
from support.trees import bundle, contents, record_row


def test_the_guide_takes_an_installation_to_a0_and_back(tmp_path):
    packages = tmp_path / "venv/lib/site-packages"
    files = {
        "kernels/__init__.py": b"",
        "kernels/gemm.hsaco": fixture("gemm_fp8_16"),
        "kernels/others.bundle": bundle(fixture("reverse")),
    }
    files["kernels-1.0.dist-info/RECORD"] = b"".join(record_row(*each) for each in files.items())
    for name, data in files.items():
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / name).write_bytes(data)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    said, changed = {}, {}
    for command in re.findall(r"^\$ (.*)", (ROOT / "docs/installations.md").read_text(), re.MULTILINE):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == (1 if "# exits with 1" in command else 0), done.stderr
        assert "warning" not in done.stderr
        step = command.split()[1]
        said[step] = done.stdout
        changed[step] = {name for name, data in contents(packages).items() if data != files[name]}

    assert changed["rewrite"] == files.keys() - {"kernels/__init__.py"}
    sites = sum(json.loads((tmp_path / "report.json").read_text())["counts"].values())
    assert re.search(rf"verified: {sites} replacements|  {sites} sites in all", said["verify"])
    assert "estimate" in said["cost"] and "gemm" in said["cost"]
    assert contents(packages) == files
