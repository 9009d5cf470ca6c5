"""The real ROCm runtime on a pretend GPU, whose sources are in `tests/runtime/device`.

    device = Device(directory, DEBIAN)
    subprocess.run([program], env=device.environment(A0, B0))

Neither runtime knows gfx1250, so a target that it does know is renamed in a copy of its library.
"""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from support.encodings import ROOT

SOURCES = ROOT / "tests" / "runtime" / "device"
FLAGS = ["-std=gnu2x", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]
LIBRARY = "libhsa-runtime64.so.1"
A0, B0 = 0, 1  # ASIC revisions
STORE_ON_STACK = bytes.fromhex("c7442463")


class Runtime(NamedTuple):
    """A build of ROCr, and the target of its that stands for gfx1250."""

    mach: int
    target_version: int
    newest_abi_version: int
    renamings: dict


# 5.2.3 lends gfx1035. 6.3.3 lends gfx1201, whose digits are also an immediate in its code.
DEBIAN = Runtime(0x3D, 100305, 2, {b"gfx1035\0": b"gfx1250\0"})
CONDA = Runtime(
    0x4E,
    120001,
    4,
    {b"gfx1200\0gfx1201\0": b"gfx1200\0gfx1250\0", STORE_ON_STACK + b"1201": STORE_ON_STACK + b"1250"},
)


def copy_renamed(library, directory, renamings):
    data = library.read_bytes()
    for old, new in renamings.items():
        assert data.count(old) == 1, f"{library} is not the expected build: it should hold {old} once"
        data = data.replace(old, new)
    (directory / library.name).write_bytes(data)


class Device:
    """Builds all that is needed in `directory`.

    `libraries` is the directory of a runtime other than the system's. `extra` holds more sources and flags
    for the preloaded library, such as a definition of `serve_dispatch`.
    """

    def __init__(self, directory, runtime=DEBIAN, libraries=None, extra=()):
        self.directory, self.runtime, self.libraries = directory, runtime, libraries
        self.preloaded = directory / "libdevice.so"
        copy_renamed(libraries / LIBRARY if libraries else _system_runtime(), directory, runtime.renamings)
        # linux/kfd_ioctl.h looks for libdrm's headers under another name.
        (directory / "drm").symlink_to("/usr/include/libdrm")
        includes = [f"-I{SOURCES}", f"-I{directory}", "-isystem", "/usr/include/libdrm"]
        target = [f"-DBORROWED_MACH={runtime.mach}", f"-DNEWEST_ABI_VERSION={runtime.newest_abi_version}"]
        sources = sorted(SOURCES.glob("*.c"))
        command = ["gcc", *FLAGS, "-shared", "-fPIC", *includes, *target, *sources, *extra]
        subprocess.run([*command, "-o", self.preloaded], check=True)

    def environment(self, *revisions):
        """The variables under which a program finds one gfx1250 of each of these revisions."""
        topology = self.directory / "-".join(["topology", *map(str, revisions)])
        if not topology.exists():
            _write_topology(topology, self.runtime, revisions)
        return {
            "LD_PRELOAD": str(self.preloaded),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, [self.directory, self.libraries]))),
            "PRETEND_TOPOLOGY": str(topology),
            "HSA_DISABLE_IMAGE": "1",  # the runtime's support for images does not know the target
        }


def _system_runtime():
    return Path(subprocess.check_output(["gcc", f"-print-file-name={LIBRARY}"], text=True).strip())


def _write_topology(directory, runtime, revisions):
    """What the driver would show in sysfs: a CPU, then the GPUs, each with one link to the CPU."""
    gpus = range(1, len(revisions) + 1)
    _write_properties(directory / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    (directory / "generation_id").write_text("1\n")
    _write_node(directory, 0, heap_type=0, links=gpus, cpu_cores_count=1, simd_count=0, caches_count=0)
    for node, revision in zip(gpus, revisions, strict=True):
        _write_node(directory, node, heap_type=1, links=[0], **_gpu_properties(node, runtime, revision))
        cache = {"processor_id_low": 0, "level": 1, "size": 32, "cache_line_size": 128, "type": 0b1001}
        _write_properties(directory / f"nodes/{node}/caches/0/properties", **cache)


def _gpu_properties(node, runtime, revision):
    doorbell_type, shares_virtual_memory = 2 << 12, 1 << 27
    return {
        "capability": doorbell_type | revision << 22 | shares_virtual_memory,
        "gfx_target_version": runtime.target_version,
        "vendor_id": 0x1002,
        "device_id": 0xFFFF,
        "location_id": node << 8,
        "drm_render_minor": 127 + node,
        "cpu_cores_count": 0,
        "simd_count": 8,
        "array_count": 2,
        "simd_arrays_per_engine": 2,
        "cu_per_simd_array": 2,
        "simd_per_cu": 2,
        "max_waves_per_simd": 16,
        "max_slots_scratch_cu": 32,
        "wave_front_size": 32,
        "lds_size_in_kb": 320,
        "caches_count": 1,
        "num_cp_queues": 8,
        "num_sdma_engines": 0,  # so that copies go through a queue
        "max_engine_clk_fcompute": 1000,
        "fw_version": 1000,
    }


def _write_node(topology, node, heap_type, links, **properties):
    directory = topology / "nodes" / str(node)
    _write_properties(directory / "properties", mem_banks_count=1, io_links_count=len(links), **properties)
    (directory / "gpu_id").write_text(f"{node}\n")
    _write_properties(directory / "mem_banks/0/properties", heap_type=heap_type, size_in_bytes=4 << 30)
    for index, other in enumerate(links):
        pcie = {"type": 2, "node_from": node, "node_to": other, "weight": 20, "flags": 1}
        _write_properties(directory / f"io_links/{index}/properties", **pcie)


def _write_properties(path, **properties):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{name} {value}\n" for name, value in properties.items()))
