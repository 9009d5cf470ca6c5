"""A cache that is filled while an image is built, and used in a container."""

import os
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

from support import build

SLEEPS = "s_sleep 1\ns_endpgm"
NOBODY = 65534


def fill(core, python=sys.executable, umask=0o022):
    command = [python, "-m", "hotswap", "cache", "fill", path := core.file(build(SLEEPS))]
    subprocess.run(command, cwd=core.site, env=core.environment, umask=umask, check=True)
    return path


def move(old, new):
    """As a layer does: contents and modes stay, while paths, times and inodes change."""
    shutil.copytree(old, new, symlinks=True, copy_function=shutil.copy)
    shutil.rmtree(old)
    return new


def into_environment(core, prefix):
    """Moves the installation into a virtual environment, which borrows the libraries that it needs."""
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/python3*/site-packages")
    for each in list(core.site.iterdir()):
        each.rename(packages / each.name)
    for each in Path(sysconfig.get_path("platlib")).iterdir():
        if each.name.startswith(("numpy", "msgpack", "zstandard")):
            (packages / each.name).symlink_to(each)
    del core.environment["HOTSWAP_PYTHON"]
    return packages.relative_to(prefix)


def load(host, path, cache, **user):
    """Twice on each of two threads."""
    settings = {"input": f"{path}\n" * 2, "env": {"HOTSWAP_CACHE_DIR": cache}, "text": True}
    return subprocess.check_output([host, "2"], **settings, **user).splitlines()


@pytest.mark.parametrize("umask", [0o077, 0o000])
def test_another_user_gets_hits_from_another_path_without_python(core, umask):
    core.install_rule()
    core.environment["HOTSWAP_CACHE_DIR"] = cache = core.directory / "new" / "cache"
    host = into_environment(core, prefix := core.directory / "environment") / "hotswap/runtime/host"
    path = fill(core, prefix / "bin" / "python", umask)
    expected = load(prefix / host, path, cache)
    assert [line[:10] for line in expected] == ["0 7f454c46"] * 4
    assert {stat.S_IMODE(each.stat().st_mode) for each in (cache.parent, cache, cache / "v1")} == {0o755}
    with tempfile.TemporaryDirectory() as image:  # only its owner can enter pytest's own
        prefix, cache = move(prefix, Path(image, "opt")), move(cache, Path(image, "var"))
        path = shutil.copy(path, image)
        for python in list(prefix.glob("bin/python*")):
            python.unlink()
            python.touch(0o755)
        subprocess.run(["chmod", "-R", "a+rX", prefix, path], check=True)
        subprocess.run(["chmod", "-R", "a-w", cache], check=True)
        os.chmod(image, 0o755)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        assert load(prefix / host, path, cache, **user) == expected


def test_moved_cache_notices_each_kind_of_change(core):
    core.install_rule()
    path = fill(core)
    expected = core.load(path)
    core.site, core.cache = move(core.site, core.directory / "opt"), move(core.cache, core.directory / "var")
    core.runtime, core.environment["HOTSWAP_CACHE_DIR"] = core.site / "hotswap" / "runtime", core.cache
    core.python.write_text("#!/bin/sh\n")  # so a miss fails
    host = core.start()
    (core.site / "unrelated-1.dist-info").mkdir()
    (core.site / "other-1.dist-info").mkdir()
    (inventory,) = core.cache.glob("v1/*.inventory")
    for name in "hotswap/rewriter/pipeline.py", "hotswap/patches/__init__.py", "extra.py":
        assert host.load(path) == expected
        whole = (core.site / name).read_bytes()
        (core.site / name).write_bytes(whole[:-1] + b"#")
        assert host.load(path).status == 3
        (core.site / name).write_bytes(whole)
    for name in "other-1.dist-info/entry_points.txt", "more.pth":
        assert core.load(path) == expected
        (core.site / name).write_text("[hotswap.rules]\n")
        assert core.load(path).status == 3
        (core.site / name).unlink()
    assert core.load(path, HOTSWAP_PYTHON=shutil.which("true")).status == 3
    inventory.chmod(0o646)
    assert core.load(path).status == 3
    inventory.chmod(0o644)
    assert core.load(path) == expected
    inventory.write_bytes(b"".join(inventory.read_bytes().splitlines(keepends=True)[:-1]))
    assert core.load(path).status == 3
    host.finish()


def test_fill_does_not_open_a_directory_that_holds_other_things(core):
    core.cache.mkdir(0o700)
    (core.cache / "private").touch()
    fill(core)
    assert stat.S_IMODE(core.cache.stat().st_mode) == 0o700
