"""The project as users get it: installed outside the checkout, in an environment of its own."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

import hotswap
import support
from support.requirements import has

SOURCES = ("hotswap", "patches")
needs_compiler = pytest.mark.needs("c")

PLUGIN_PROJECT = """
[project]
name = "no-sleep"
version = "1"
entry-points."hotswap.rules" = { no-sleep = "no_sleep:no_sleep" }
"""
PLUGIN = """
from hotswap.plugin import op, rule

@rule("no-sleep", opcodes="s_sleep", summary="Never sleeps.", exact=True, evidence="None needed.")
def no_sleep(site):
    return [op.s_nop(0)]
"""


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A virtual environment that borrows the running one's libraries, so that nothing is downloaded.

    A directory that a .pth file names has its own .pth files ignored, so the checkout's editable
    install stays out of sight.
    """

    def __init__(self, path):
        self.path = path
        venv.create(path, symlinks=True)
        libraries = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
        (next(path.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(libraries))

    def run(self, program, *arguments):
        return call(self.path / "bin" / program, *arguments, cwd=self.path)

    def install(self, requirement):
        offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
        quick = "--ignore-installed", "--no-compile", "--no-cache-dir"
        self.run("python", "-m", "pip", "install", *offline, *quick, requirement)

    def rewrite(self, data):
        (self.path / "in.co").write_bytes(data)
        self.run("hotswap", "rewrite", "in.co", "-o", "out.co")
        return (self.path / "out.co").read_bytes()

    def rewrite_in_c(self, data):
        """The output, and whether it was a "hit" or a "miss"."""
        if not (self.path / "host").exists():
            flags = shlex.split(self.run("hotswap", "config", "--cflags", "--libs"))
            call("gcc", support.ROOT / "tests/runtime/rewrite_host.c", "-o", "host", *flags, cwd=self.path)
        (self.path / "in.co").write_bytes(data)
        outcome = call(self.path / "host", "in.co", "from-c.co", cwd=self.path)
        return (self.path / "from-c.co").read_bytes(), outcome.strip()

    def assert_works_at_load_time(self):
        library = self.run("hotswap", "config", "--library").strip()
        assert library.startswith(str(self.path))
        original, other = support.fixture("gemm_fp8_16"), support.build("s_endpgm")
        expected = hotswap.rewrite(original).data
        assert self.rewrite_in_c(original) == (expected, "miss")
        assert self.rewrite_in_c(original) == (expected, "hit")
        (self.path / "other.co").write_bytes(other)
        self.run("hotswap", "cache", "fill", "other.co")
        assert self.rewrite_in_c(other) == (hotswap.rewrite(other).data, "hit")
        assert library in self.run("hotswap", "exec", "--", "printenv", "HSA_TOOLS_LIB")

    def assert_rewrites_a_fixture(self):
        location = self.run("python", "-c", "import hotswap.patches; print(hotswap.patches.__file__)")
        assert location.startswith(str(self.path))
        original = support.fixture("gemm_fp8_16")
        assert original != self.rewrite(original) == hotswap.rewrite(original).data


def copy_checkout(directory):
    """A copy to build from, since building leaves files beside the sources."""
    copy = directory / "checkout"
    for name in SOURCES:
        shutil.copytree(
            support.ROOT / name,
            copy / name,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__", "*.so"),
        )
    shutil.copytree(support.ROOT / "docs", copy / "docs")
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(support.ROOT / name, copy)
    return copy


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("HOTSWAP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOTSWAP_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of a source distribution, and by another environment than the one that installs it."""
    directory = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, cwd=copy_checkout(directory))
    return next(directory.glob("*.whl"))


def test_wheel_holds_every_source_file_under_the_one_name_hotswap(checkout, wheel):
    files = [path.relative_to(checkout) for name in SOURCES for path in (checkout / name).rglob("*.*")]
    expected = {f"hotswap/{file.as_posix().removeprefix('hotswap/')}" for file in files}
    expected = {name for name in expected if not name.startswith("hotswap/runtime/c/")}
    expected |= {"hotswap/runtime/libhotswap.so"} if has("c") else set()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_installed_wheel_rewrites_a_fixture(environment, wheel):
    environment.install(wheel)
    environment.assert_rewrites_a_fixture()
    assert environment.run("hotswap-rewrite") == "NULL_ARGS: INVALID_ARGUMENT\n"
    assert "scheduling hint" in environment.run("hotswap", "rules", "clause")
    assert (
        environment.run("python", "-c", "import importlib.util as u; print(u.find_spec('patches'))")
        == "None\n"
    )


def test_install_from_a_git_url_rewrites_a_fixture(environment, checkout):
    settings = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Everything"]):
        call("git", *settings, *step, cwd=checkout)
    environment.install(f"git+{checkout.as_uri()}")
    environment.assert_rewrites_a_fixture()
    if has("c"):
        environment.assert_works_at_load_time()


@needs_compiler
def test_installed_wheel_works_at_load_time(environment, wheel):
    environment.install(wheel)
    environment.assert_works_at_load_time()


def test_without_a_c_compiler_the_rest_installs_and_says_what_is_missing(environment, checkout, monkeypatch):
    monkeypatch.setenv("CC", "/nonexistent")
    environment.install(checkout)
    environment.assert_rewrites_a_fixture()
    for arguments in (["config", "--libs"], ["exec", "--", "true"]):
        done = subprocess.run([environment.path / "bin/hotswap", *arguments], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (2, "")
        assert "install a C compiler" in done.stderr


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "plugin"
    package.mkdir()
    (package / "pyproject.toml").write_text(PLUGIN_PROJECT)
    (package / "no_sleep.py").write_text(PLUGIN)
    return package


def assert_sleep_is_gone(rewritten):
    expected = support.build("s_nop 0\ns_endpgm", revision=None)
    assert support.sections(rewritten) == support.sections(expected)


def test_rule_from_another_package_is_listed_and_applied(environment, wheel, package):
    environment.install(wheel)
    environment.install(package)
    rules = json.loads(environment.run("hotswap", "rules", "--json"))["rules"]
    assert "no-sleep" in [rule["name"] for rule in rules]
    rewritten = environment.rewrite(support.build("s_sleep 1\ns_endpgm", revision=None))
    assert_sleep_is_gone(rewritten)


@needs_compiler
def test_c_library_notices_a_rule_installed_in_its_own_environment(environment, wheel, package):
    """The Python that built the wheel cannot see the rule."""
    original = support.build("s_sleep 1\ns_endpgm", revision=None)
    environment.install(wheel)
    assert environment.rewrite_in_c(original) == (original, "miss")
    environment.install(package)
    rewritten, outcome = environment.rewrite_in_c(original)
    assert outcome == "miss"
    assert_sleep_is_gone(rewritten)
