"""The hook in the real ROCm runtime, on a pretend device, judged by what the device's memory holds."""

import hashlib
import io
import re
import struct
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from rewriter.helpers import LABEL, SITE, nops, reads_all_but, routes

import hotswap
import support
from hotswap import runtime
from support.device import A0, B0
from support.requirements import HSA_FLAGS

HOOK = str(Path(runtime.HOME, "libhotswap.so"))
INCOMPATIBLE_ARGUMENTS, INVALID_CODE_OBJECT = 0x100D, 0x1010
R_AMDGPU_ABS64, R_AMDGPU_RELATIVE64 = 3, 13

ORIGINAL = support.fixture("gemm_fp8_16")
REFUSED = support.build("v_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8\ns_endpgm")


def elf(data):
    return ELFFile(io.BytesIO(data))


def expected_image(data, load):
    """The file's segments at their addresses, with zeros between them and the relocations applied."""
    segments = list(elf(data).iter_segments("PT_LOAD"))
    image = bytearray(max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments))
    for segment in segments:
        image[segment["p_vaddr"] : segment["p_vaddr"] + segment["p_filesz"]] = segment.data()
    for section in elf(data).iter_sections("SHT_RELA"):
        symbols = elf(data).get_section(section["sh_link"])
        for entry in section.iter_relocations() if symbols.name == ".dynsym" else ():
            assert entry["r_info_type"] in (R_AMDGPU_ABS64, R_AMDGPU_RELATIVE64)
            address = symbols.get_symbol(entry["r_info_sym"])["st_value"] + entry["r_addend"]
            struct.pack_into("<Q", image, entry["r_offset"], load.delta + address)
    return bytes(image[load.base - load.delta :])


def assert_holds(loads, *files):
    assert [load.status for load in loads] == [0] * len(files)
    for load, data in zip(loads, files, strict=True):
        assert load.image == expected_image(data, load)
        symbols = elf(data).get_section_by_name(".dynsym").iter_symbols()
        descriptors = [symbol["st_value"] for symbol in symbols if symbol.name.endswith(".kd")]
        assert sorted(address - load.delta for address in load.descriptors) == sorted(descriptors)


@pytest.fixture(scope="module")
def rewritten():
    data = hotswap.rewrite(ORIGINAL).data
    assert support.sections(data) != support.sections(ORIGINAL)
    return data


def test_without_the_hook_an_a0_gets_the_original(load_objects):
    assert_holds(load_objects(ORIGINAL, prefix=[]).loads, ORIGINAL)


@pytest.mark.parametrize("reader", ["memory", "file", "slice", "old-slice", "image"])
def test_of_mixed_agents_only_the_a0_gets_the_rewritten_object(load_objects, rewritten, reader):
    loads, err = load_objects(ORIGINAL, gpus=[B0, A0], reader=reader)
    assert_holds(loads, ORIGINAL, rewritten)
    assert err == ""


def test_lost_occupancy_draws_one_warning_in_a_process_on_a_miss_and_on_a_hit(load_objects):
    reads = "".join(f"v_cmp_eq_u32 vcc_lo, 0, v{index}\n" for index in range(64))
    objects = [support.build(f"ds_store_addtid_b32 v{n}\n{reads}s_endpgm", vgprs=64) for n in range(2)]
    for _ in ("miss", "hit"):
        loads, err = load_objects(*objects)
        (warning,) = err.splitlines()
        assert [load.status for load in loads] == [0, 0]
        assert "from 16 to 12 waves" in warning and "`hotswap rewrite`" in warning


def test_b0_alone_starts_no_rewriter(load_objects, tmp_path):
    assert_holds(load_objects(ORIGINAL, gpus=[B0], HOTSWAP_CACHE_DIR=tmp_path / "cache").loads, ORIGINAL)
    assert not (tmp_path / "cache").exists()


def test_stepping_can_be_overridden(load_objects, rewritten):
    assert_holds(load_objects(ORIGINAL, gpus=[B0], options=["--stepping", "a0"]).loads, rewritten)
    assert_holds(load_objects(ORIGINAL, gpus=[A0], options=["--stepping", "b0"]).loads, ORIGINAL)


def test_debugger_is_led_to_the_bytes_that_run(load_objects, rewritten, tmp_path):
    on_b0, on_a0 = load_objects(ORIGINAL, gpus=[B0, A0], reader="file").loads
    assert on_b0.uri == (tmp_path / "0.co").as_uri()
    assert re.fullmatch(rf"memory://\d+#offset=\w+&size={len(rewritten)}", on_a0.uri)


def test_refusal_fails_one_load_and_says_why(load_objects, rewritten):
    loads, err = load_objects(REFUSED, ORIGINAL, gpus=[A0, B0], reader="file")
    assert loads[0].status == INVALID_CODE_OBJECT
    assert_holds(loads[1:], REFUSED, rewritten, ORIGINAL)
    for part in ("0.co", hashlib.sha256(REFUSED).hexdigest()[:16], "v_cvt_scale_pk8_f16_fp8"):
        assert part in err


def test_refused_object_is_loaded_when_asked(load_objects):
    loads, err = load_objects(REFUSED, options=["--allow-unpatched"])
    assert_holds(loads, REFUSED)
    assert "UNPATCHED" in err


def test_load_that_names_no_agent_fails(load_objects):
    (load,), err = load_objects(ORIGINAL, reader="program")
    assert (load.status, "names no agent" in err) == (INCOMPATIBLE_ARGUMENTS, True)


def test_threads_load_at_once_into_an_empty_cache(load_objects, rewritten, tmp_path):
    other = support.fixture("gemm_int8_32")
    loads = load_objects(ORIGINAL, other, ORIGINAL, threads=6, HOTSWAP_CACHE_DIR=tmp_path / "cache").loads
    # Threads report in any order, so the loads are told apart by their first bytes.
    assert_holds([load for load in loads if load.image.startswith(rewritten[:512])], *[rewritten] * 12)
    others = [load for load in loads if not load.image.startswith(rewritten[:512])]
    assert_holds(others, *[hotswap.rewrite(other).data] * 6)


@pytest.mark.parametrize("reader", ["memory", "slice"])
def test_hook_works_after_a_second_hsa_init(load_objects, rewritten, reader):
    assert_holds(load_objects(ORIGINAL, starts=2, reader=reader).loads, rewritten, rewritten)


@pytest.fixture(scope="module")
def other_tool(rocr):
    source, library = Path(__file__).with_name("other_tool.cpp"), rocr.host.with_name("libother.so")
    subprocess.run(["g++", *HSA_FLAGS, "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)


@pytest.mark.parametrize("is_ours_first", [True, False])
def test_another_tool_works_beside_ours(load_objects, rewritten, other_tool, is_ours_first):
    """The tool that is named last is nearest to the program."""
    tools = other_tool if is_ours_first else f"{other_tool} {HOOK}"
    loads, err = load_objects(ORIGINAL, starts=2, HSA_TOOLS_LIB=tools)
    assert_holds(loads, rewritten, rewritten)
    sizes = [len(ORIGINAL)] if is_ours_first else [len(ORIGINAL), len(rewritten)]
    assert err.splitlines() == [*(f"reader of {size} bytes" for size in sizes), "load"] * 2


# Layouts

KEEP_PAIRS_LIVE = f"{reads_all_but()}\ns_endpgm"
FIXTURES = ["gemm_fp8_64", "gemm_mxfp4_32", "calls", "calls_debug", "globals", "handwritten", "copies_tensor"]


def text_address(data):
    return elf(data).get_section_by_name(".text")["sh_addr"]


@pytest.mark.parametrize("placement", ["trampoline", "inline"])
def test_device_holds_the_rewritten_segments(load_objects, placement):
    originals = [support.fixture(name) for name in FIXTURES]
    files = [hotswap.rewrite(data, placement=placement).data for data in originals]
    assert any(elf(data).get_section_by_name(".hotswap_note") for data in files)
    assert any(elf(data).get_section_by_name(".rela.dyn") for data in files)
    assert_holds(load_objects(*originals, options=["--placement", placement]).loads, *files)
    assert_holds(load_objects(*files, prefix=[]).loads, *files)


def test_device_holds_text_that_grew_downwards_for_a_chain_of_branches(load_objects):
    sites = f".rept 50\n{SITE}\n{LABEL}\n.endr"
    source = f"{SITE}\n{nops(33000)}\n{sites}\n{nops(70000)}\n{KEEP_PAIRS_LIVE}"
    original = support.build(source, data=b"abc", bss=64)
    result = hotswap.rewrite(original, placement="trampoline")
    assert "chain" in routes(result)
    assert text_address(result.data) < text_address(original)
    assert_holds(load_objects(original, options=["--placement", "trampoline"]).loads, result.data)


@pytest.mark.parametrize("placement", ["trampoline", "inline"])
def test_device_holds_an_appended_segment(load_objects, placement):
    original = support.build(f".rept 1000\n{SITE}\n.endr\ns_endpgm", data=b"abc", bss=64)
    data = hotswap.rewrite(original, placement=placement).data
    assert elf(data).get_section_by_name(".text.hotswap")
    assert_holds(load_objects(original, options=["--placement", placement]).loads, data)


# The pretend device itself

READS_ONLY = re.compile(
    r"(access|execve|getcwd|newfstatat|readlink|statfs|statx)\(|openat\(.*O_RDONLY(?!.*O_CREAT)"
)


@pytest.mark.needs("strace")
def test_device_touches_nothing_outside_its_process_and_directory(load_objects, tmp_path):
    trace = ["strace", "-f", "-qq", "-o", "trace", "-e", "trace=%file,%network,%ipc,%process,ioctl"]
    assert_holds(load_objects(ORIGINAL, gpus=[A0, B0], prefix=trace).loads, ORIGINAL, ORIGINAL)
    calls = [line.split(maxsplit=1)[1] for line in (tmp_path / "trace").read_text().splitlines()]
    assert any("topology-0-1/nodes/2/properties" in call for call in calls)
    assert [call for call in calls if re.search(r'"/dev/|"/sys/devices/virtual/kfd', call)] == []
    threads = re.compile(r"clone3?\(.*CLONE_THREAD|exit(_group)?\(|<\.\.\. ")
    others = [call for call in calls if not READS_ONLY.match(call) and not threads.match(call)]
    assert [call.split(",")[:2] for call in others] == [["openat(AT_FDCWD", f' "image-{n}"'] for n in (0, 1)]
