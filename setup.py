"""Builds libhotswap.so, a plain C library and no Python extension. All else is in pyproject.toml."""

import os
import sys
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname):
        return os.path.join(*fullname.split(".")) + ".so"


# An editable install leaves the library in the checkout, whose place does not say which Python is its own.
python = '"{}"'.format("".join(f"\\{byte:03o}" for byte in os.fsencode(sys.executable)))
library = Extension(
    "hotswap.runtime.libhotswap",
    sorted(glob("hotswap/runtime/c/*.c")),
    depends=sorted(glob("hotswap/runtime/*/*.h")),
    include_dirs=["hotswap/runtime/include"],
    define_macros=[("HOTSWAP_BUILD_PYTHON", python)],
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-pthread"],
    # The runtime and profilers may read rewritten bytes until the very end, so it is never unloaded.
    extra_link_args=["-pthread", "-Wl,-soname,libhotswap.so", "-Wl,-z,nodelete"],
    libraries=["dl"],
    optional=True,  # without a C compiler, the rest still installs
)
setup(ext_modules=[library], cmdclass={"build_ext": BuildLibrary})
