"""The cache, as the C library and `hotswap cache` use it."""

import compileall
import hashlib
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

import hotswap
from hotswap.runtime.cache import Cache, parse_size
from hotswap.runtime.manifest import Manifest
from support import ROOT, build

B0, SECOND = (ROOT / "fixtures" / "objects" / f"{name}.co" for name in ("reverse", "handwritten"))
STORED = Path(__file__).with_name("v1.entry").read_bytes()
STORED_BUILD = "0" * 64
SLEEPS = "s_sleep 1\ns_endpgm"
REFUSES = "v_cvt_scale_pk8_f16_fp8 v[4:7], v[0:1], v2 scale_sel:8\ns_endpgm"


def rewritten(path, **options):
    return 0, hotswap.rewrite(path.read_bytes(), **options).data, ""


def command(core, *arguments, **environment):
    return core.run_python("-m", "hotswap", "cache", *arguments, **environment)


def test_hit_starts_no_python(core):
    assert core.load(B0) == core.load(B0) == rewritten(B0)
    assert len(core.workers()) == 1


def test_refusal_is_remembered_with_its_reason(core):
    path = core.file(build(REFUSES))
    first = core.load(path)
    assert first.status == 1 and "v_cvt_scale_pk8_f16_fp8" in first.message
    assert core.load(path) == first and len(core.workers()) == 1


def test_options_are_in_the_key(core):
    strict = rewritten(B0, target="gfx1250-strict")
    assert core.load(B0) == rewritten(B0) != strict
    assert [core.load(B0, HOTSWAP_OPTIONS="--target gfx1250-strict") for _ in range(2)] == [strict] * 2
    assert len(core.workers()) == 2


def test_simultaneous_loads_do_the_work_once(core):
    core.install_rule("time.sleep(0.5)")
    path, hosts = core.file(build(SLEEPS)), [core.start(4) for _ in range(3)]
    for host in hosts:
        host.send(path)
    (loaded,) = {host.receive() for host in hosts for _ in range(4)}
    together = len(core.patchers())
    assert loaded.status == 0 and core.load(path, HOTSWAP_CACHE_DIR=core.directory / "other") == loaded
    assert together == len(core.patchers()) - together > 0


def test_damaged_entry_or_manifest_is_rebuilt(core):
    host, expected = core.start(), rewritten(B0)
    host.load(B0)
    for path in (*core.entries(), *core.cache.glob("v1/*.manifest")):
        whole = path.read_bytes()
        places = 0, 32, 64, 96, 104, 111, 112, 119, 120, len(whole) - 1
        flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
        for damaged in (b"", whole[:50], whole[:-1], whole + b"x", *flipped):
            path.write_bytes(damaged)
            next(core.cache.glob("v1/*.inventory")).unlink()  # it would stand in for the manifest
            assert host.load(B0) == expected
            assert path.read_bytes() == whole
    host.finish()


def plant_stored_entry(core):
    """With a manifest that lists no files, and so is always current."""
    core.cache.mkdir(0o700)
    (directory := core.cache / "v1").mkdir(0o700)
    name, body = hashlib.sha256(f"{core.runtime}\n{core.python}".encode()).hexdigest(), f"{STORED_BUILD}\n"
    (directory / f"{name}.manifest").write_text(f"{hashlib.sha256(body.encode()).hexdigest()}\n{body}")
    (directory / f"{STORED[:32].hex()}.entry").write_bytes(STORED)
    for path in directory.iterdir():
        path.chmod(0o644)


def test_stored_v1_entry_opens_in_c_and_python(core):
    plant_stored_entry(core)
    assert core.load(core.file(b"input")) == (0, b"output", "a warning")
    found = Cache(str(core.cache), 1000).rewrite(b"input", "", Manifest(STORED_BUILD, b""))
    assert found == ((0, b"output", b"a warning"), True)


@pytest.mark.parametrize(
    ("pattern", "bit"), [("cache", 0o002), ("cache/v1", 0o020), ("cache/v1/*.entry", 0o002)]
)
def test_what_others_can_write_is_not_trusted(core, pattern, bit):
    plant_stored_entry(core)
    (path,) = core.directory.glob(pattern)
    path.chmod(path.stat().st_mode | bit)
    assert Cache(str(core.cache), 1000).rewrite(b"input", "", Manifest(STORED_BUILD, b""))[0].status == 2
    assert core.load(core.file(b"input")).status == 2


def test_unwritable_cache_only_costs_time(core):
    # Permissions do not stop root, but nobody can make a directory inside a file.
    nowhere = core.file(b"") / "cache"
    assert core.load(B0, HOTSWAP_CACHE_DIR=nowhere) == rewritten(B0)
    done = command(core, "fill", B0, HOTSWAP_CACHE_DIR=nowhere)
    assert done.returncode == 2 and "Not a directory" in done.stderr


def test_upgrade_is_noticed_by_a_running_host(core):
    host = core.start()
    assert host.load(B0) == rewritten(B0)
    with (core.runtime / "answers.py").open("a") as source:
        source.write("\nanswer = lambda data, options: Answer(DONE, b'upgraded')\n")
    assert host.load(B0).output == b"upgraded"
    host.finish()


def test_newly_installed_rule_is_noticed(core):
    path = core.file(build(SLEEPS))
    before = core.load(path)
    core.install_rule()
    after = core.load(path)
    assert before.status == after.status == 0 and before.output != after.output
    assert core.load(path) == after and len(core.workers()) == 2


def test_size_limit_drops_the_least_recently_used(core):
    paths = [core.file(build(f"s_nop {count}\ns_endpgm"), f"{count}.co") for count in range(3)]
    limit = len(rewritten(paths[0])[1]) * 5 // 2
    host = core.start(HOTSWAP_CACHE_LIMIT=str(limit))
    host.load(paths[0])
    (oldest,) = core.entries()
    host.load(paths[1])
    (unused,) = set(core.entries()) - {oldest}
    os.utime(oldest, (1, 1))
    os.utime(unused, (2, 2))
    host.load(paths[0])
    host.load(paths[2])
    assert oldest.exists() and not unused.exists()
    assert sum(entry.stat().st_size for entry in core.entries()) <= limit


def test_fill_from_a_tree_with_a_container_makes_hits_that_show_counts_and_prune_removes(core):
    (tree := core.directory / "tree").mkdir()
    shutil.copy(B0, tree)
    (tree / "notes.txt").write_text("no code")
    with zipfile.ZipFile(tree / "kernels-1-py3-none-any.whl", "w") as wheel:
        wheel.write(SECOND, "kernels/second.co")
        wheel.writestr("kernels-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr("kernels-1.dist-info/RECORD", "")
    done = command(core, "fill", tree)
    assert (done.returncode, done.stdout) == (0, "2 objects ready, 0 refused, 0 failed\n"), done.stderr
    assert [core.load(B0), core.load(SECOND)] == [rewritten(B0), rewritten(SECOND)]
    assert len(core.workers()) == 1
    size, shown = sum(each.stat().st_size for each in core.entries()), command(core, "show", "--json").stdout
    totals = {"entries": 2, "bytes": size, "limit": 4 << 30}
    assert json.loads(shown) == {"directory": str(core.cache), "format": 1, "problem": None, **totals}
    assert command(core, "prune", "--to", "0").stdout == f"removed 2 entries, {size:,} bytes\n"
    assert core.entries() == []


def test_fill_goes_on_past_a_refusal_and_bad_input(core):
    done = command(core, "fill", core.file(build(REFUSES)), core.directory / "absent", B0)
    assert (done.returncode, done.stdout) == (2, "1 object ready, 1 refused, 1 failed\n")
    assert "v_cvt_scale_pk8_f16_fp8" in done.stderr and "absent: No such file" in done.stderr


def test_sizes_take_binary_units():
    assert list(map(parse_size, ["0", "12", "2k", "500M", "4 GiB"])) == [0, 12, 2048, 500 << 20, 4 << 30]
    with pytest.raises(hotswap.BadInput, match="not a size"):
        parse_size("-1")


def test_change_in_a_module_that_a_rule_imports_is_noticed(core):
    core.install_rule("return [op.s_nop(neighbour.COUNT)]")
    with open(core.site / "extra.py", "a") as rule:
        rule.write("import neighbour\n")
    (core.site / "neighbour.py").write_text("COUNT = 1")
    compileall.compile_dir(core.site, maxlevels=0, quiet=1)
    path = core.file(build(SLEEPS))
    before = core.load(path)
    (core.site / "neighbour.py").write_text("COUNT = 12")
    after = core.load(path)
    assert before.status == after.status == 0 and before.output != after.output


def test_bad_size_limit_is_named(core):
    assert "HOTSWAP_CACHE_LIMIT: lots" in core.load(B0, HOTSWAP_CACHE_LIMIT="lots").message
