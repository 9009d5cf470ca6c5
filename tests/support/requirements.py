"""What a test may need from the machine. Each need is tried, and a test skips for the first that is lacking.

A test that starts one of `PROGRAMS` itself need say nothing. Other needs, such as headers, are named with
`@pytest.mark.needs("hsa")`, or with `require("hsa")` in a fixture.
"""

import functools
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import pytest

from hotswap import runtime
from support.encodings import ROOT

HSA_FLAGS = ["-std=gnu++17", "-DAMD_INTERNAL_BUILD", "-isystem", "/usr/include/hsa"]
DEVICE_HEADER = "#include <hsa/hsa.h>\n#include <libdrm/drm.h>"
COMGR_HEADER = """
#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
#else
#include <amd_comgr.h>
#endif
amd_comgr_data_t data;
"""
HIP_LIBRARIES = Path(os.environ.get("HOTSWAP_TEST_HIP_PREFIX") or ROOT / ".rocm", "lib").resolve()
INSTALL_HIP = f"micromamba create -p {ROOT / '.rocm'} -c conda-forge rocr-runtime=6.3.3 hip-runtime-amd=6.3.3"
PYTHON_LIBRARY = Path(
    sysconfig.get_config_var("LIBDIR"), f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
)


def _links(compiler, *flags, language="c", header=""):
    if not shutil.which(compiler):
        return False
    with tempfile.TemporaryDirectory() as directory:
        command = [shutil.which(compiler), "-x", language, "-", *flags, "-o", Path(directory, "program")]
        source = f"#include <stdio.h>\n{header}\nint main(void) {{ return 0; }}\n"
        return subprocess.run(command, input=source, capture_output=True, text=True).returncode == 0


def _has_llvm_headers():
    if not shutil.which("llvm-config-22"):
        return False
    directory = subprocess.check_output(["llvm-config-22", "--includedir"], text=True).strip()
    return Path(directory, "llvm/MC/MCInst.h").exists()


def _has_lld():
    """Clang prints the bare name of a program that it cannot find."""
    command = [shutil.which("clang-22"), "-print-prog-name=ld.lld"]
    return os.path.isabs(subprocess.check_output(command, text=True))


# What to install, and how to tell that it is there. Any other need is the name of a program.
PROBES = {
    "c": ("a C compiler", lambda: _links("cc") and _links("gcc")),
    "c++": ("g++", lambda: _links("g++", language="c++")),
    "sanitizers": ("gcc with libasan and libubsan", lambda: _links("gcc", "-fsanitize=address,undefined")),
    "hsa": (
        "libhsa-runtime-dev",
        lambda: _links("g++", *HSA_FLAGS, language="c++", header="#include <hsa_api_trace.h>"),
    ),
    "device": (
        "libhsa-runtime-dev 5.2.3 with libdrm-dev and libelf-dev",
        lambda: _links("gcc", "-l:libhsa-runtime64.so.1.5.0", "-lelf", header=DEVICE_HEADER),
    ),
    "comgr": ("libamd-comgr-dev", lambda: _links("gcc", "-lamd_comgr", header=COMGR_HEADER)),
    "hip": (f"HIP (`{INSTALL_HIP}`)", lambda: any(HIP_LIBRARIES.glob("libamdhip64.so.6.3.*"))),
    "libpython": ("this Python's shared library (libpython3-dev)", PYTHON_LIBRARY.exists),
    "llvm-headers": ("llvm-22-dev", _has_llvm_headers),
    "lld": ("lld-22", _has_lld),
    "library": ("libhotswap.so", lambda: Path(runtime.HOME, "libhotswap.so").exists()),
}

# The needs of each program that tests start by name. The probes start them by path, and so do not recur.
PROGRAMS = {
    "cc": ["c"],
    "gcc": ["c"],
    "g++": ["c++"],
    "git": ["git"],
    "strip": ["strip"],
    "clang-22": ["clang-22", "lld"],
    "clang-offload-bundler-22": ["clang-offload-bundler-22"],
    "llc-22": ["llc-22"],
} | {
    f"llvm-{tool}-22": [f"llvm-{tool}-22"]
    for tool in ("ar", "dwarfdump", "mc", "objcopy", "objdump", "offload-binary", "readelf", "symbolizer")
}
PROGRAMS |= {tool: [tool] for tool in ("ar", "bzip2", "gzip", "tar", "unzip", "xz", "zip", "zstd")}


@functools.cache
def has(need):
    if need in PROBES:
        return PROBES[need][1]()
    return shutil.which(need) is not None


def require(*needs):
    for need in needs:
        if not has(need):
            name = PROBES[need][0] if need in PROBES else need
            pytest.skip(f"{name} is not installed", allow_module_level=True)


def require_started_program(event, arguments):
    """An audit hook: Python calls it just before it starts a process."""
    if event == "subprocess.Popen":
        require(*PROGRAMS.get(arguments[0], ()))
