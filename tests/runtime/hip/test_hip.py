"""An unmodified HIP program under HIP and ROCr 6.3.3, on the pretend device, with its kernels emulated."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from support.device import A0, B0, CONDA, FLAGS, SOURCES, Device, copy_renamed
from support.requirements import HIP_LIBRARIES, PYTHON_LIBRARY, require

HERE = Path(__file__).parent
HOTSWAP = [sys.executable, "-m", "hotswap"]
HIP = "libamdhip64.so.6"
# The second is the name that HIP gives to dlopen, told by the string before it. `comgr.c` takes its place.
HIP_RENAMINGS = {b"gfx1201\0": b"gfx1250\0", b"library.\0libamd_comgr": b"library.\0libour_comgr"}
COMPILE = [
    "--offload-arch=gfx1250",
    "-nogpuinc",
    "-nogpulib",
    "-fhip-new-launch-api",
    "--no-offload-new-driver",
]
PLAIN, COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB\2\0"


def expected_sums():
    words = (3 * np.arange(192) ** 2).reshape(3, 64)
    longs = words[:, :-1] + (words[:, 1:] << 32)  # the value that starts at each word
    starts = np.arange(64) % 32
    return (0x0101010101010101 + longs[:, starts] + longs[:, starts + 6]).ravel().tolist()


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    require("hip", "device", "libpython", "library")
    directory = tmp_path_factory.mktemp("hip")
    copy_renamed(HIP_LIBRARIES / HIP, directory, HIP_RENAMINGS)
    command = ["gcc", *FLAGS, "-shared", "-fPIC", f"-I{SOURCES}", f"-I{directory}", HERE / "comgr.c"]
    extra = [HERE / "dispatches.c", f'-DPYTHON_LIBRARY="{PYTHON_LIBRARY}"']
    device = Device(directory, CONDA, HIP_LIBRARIES, extra)
    command += ["-Wl,--no-as-needed", HIP_LIBRARIES / "libamd_comgr.so.2"]
    subprocess.run([*command, "-o", directory / "libour_comgr.so.2"], check=True)
    return device


def compile_program(path, *options):
    unlinked = path.with_suffix(".o")
    command = ["clang-22", *COMPILE, *options, "-O2", "-fPIC", "-c", HERE / "program.hip", "-o", unlinked]
    subprocess.run(command, check=True)
    # HIP wants the newer libstdc++ that is installed beside it.
    subprocess.run(
        ["gcc", unlinked, HIP_LIBRARIES / HIP, "-Wl,--allow-shlib-undefined", "-o", path], check=True
    )
    return path


@pytest.fixture(scope="module")
def program(device):
    return compile_program(device.directory / "program")


@pytest.fixture
def run(device, tmp_path):
    def run_on(revision, *command):
        environment = device.environment(revision) | {
            "PATH": Path(sys.executable).parent,  # by which an embedded Python finds its virtual environment
            "HSA_ENABLE_SDMA": "0",  # HIP would ask for a copy engine, though the device has none
            "PYTHONPATH": HERE,
            "PYTHONDONTWRITEBYTECODE": "1",
            "HOTSWAP_CACHE_DIR": tmp_path / "cache",
            "HOME": tmp_path,
            "TMPDIR": tmp_path,
        }
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )

    return run_on


def assert_right(result):
    assert (result.returncode, result.stderr) == (0, "")
    assert list(map(int, result.stdout.split())) == expected_sums()


def rewritten(program, directory):
    subprocess.run([*HOTSWAP, "rewrite", program, "-o", directory / "rewritten"], check=True)
    return directory / "rewritten"


def bundles(program):
    return ELFFile(io.BytesIO(program.read_bytes())).get_section_by_name(".hip_fatbin")


def test_right_as_b0(run, program):
    assert_right(run(B0, program))


def test_faults_as_a0(run, program):
    result = run(A0, program)
    assert (result.returncode, result.stdout) == (70, "")
    assert "add_pairs" in result.stderr
    assert "A0 corrupts a two-address access that is misaligned" in result.stderr


def test_right_as_a0_under_exec(run, program):
    assert_right(run(A0, *HOTSWAP, "exec", "--", program))


def test_right_as_a0_after_a_rewrite_that_compresses_the_bundle(run, program, tmp_path):
    output = rewritten(program, tmp_path)
    assert bundles(program).data().startswith(PLAIN)
    assert bundles(output).data().startswith(COMPRESSED)
    assert_right(run(A0, output))


def test_right_as_a0_after_a_rewrite_that_moves_the_bundle(run, tmp_path, monkeypatch):
    monkeypatch.setenv("COMPRESSED_BUNDLE_FORMAT_VERSION", "2")
    program = compile_program(tmp_path / "tight", "--offload-compress", "--offload-compression-level=22")
    output = rewritten(program, tmp_path)
    assert bundles(output)["sh_addr"] > bundles(program)["sh_addr"]
    assert_right(run(A0, output))


def test_failure_names_the_program_and_its_kernel_and_saves_the_object(run, program, tmp_path):
    settings = ["HOTSWAP_PYTHON=/bin/false", "HOTSWAP_SAVE_FAILED=saved"]
    result = run(A0, "/usr/bin/env", *settings, *HOTSWAP, "exec", "--", program)
    named = r"cannot load (.*) at offset (\d+) \((\d+) bytes, .*, first kernel _Z9add_pairsPKiPl\)"
    path, offset, size = re.search(named, result.stderr).groups()
    (saved,) = tmp_path.glob("saved/*")
    assert path == str(program)
    assert saved.read_bytes() == program.read_bytes()[int(offset) :][: int(size)]


@pytest.mark.parametrize(("options", "revision"), [([], A0), (["--report-b0"], B0)])
def test_hip_passes_on_the_reported_revision(run, options, revision):
    asic_revision = 10012  # hipDeviceAttributeAsicRevision
    script = (
        f"from ctypes import *; value = c_int(); hip = CDLL({HIP!r});"
        f"print(hip.hipDeviceGetAttribute(byref(value), {asic_revision}, 0), value.value)"
    )
    assert run(A0, *HOTSWAP, "exec", *options, "--", sys.executable, "-c", script).stdout == f"0 {revision}\n"
