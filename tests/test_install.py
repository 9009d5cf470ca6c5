"""The project as users get it: installed outside the checkout, in an environment of its own."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

import hotswap
import support

SOURCES = ("hotswap", "patches")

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

    def assert_rewrites_a_fixture(self):
        location = self.run("python", "-c", "import hotswap.patches; print(hotswap.patches.__file__)")
        assert location.startswith(str(self.path))
        original = support.fixture("gemm_fp8_16")
        assert original != self.rewrite(original) == hotswap.rewrite(original).data


@pytest.fixture
def checkout(tmp_path):
    """A copy to build from, since building leaves files beside the sources."""
    copy = tmp_path / "checkout"
    for name in SOURCES:
        shutil.copytree(support.ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(support.ROOT / name, copy)
    return copy


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


@pytest.fixture
def wheel(checkout, tmp_path):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, cwd=checkout)
    return next(tmp_path.glob("*.whl"))


def test_wheel_holds_every_source_file_under_the_one_name_hotswap(checkout, wheel):
    files = [path.relative_to(checkout) for name in SOURCES for path in (checkout / name).rglob("*.*")]
    expected = {f"hotswap/{file.as_posix().removeprefix('hotswap/')}" for file in files}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_installed_wheel_rewrites_a_fixture(environment, wheel):
    environment.install(wheel)
    environment.assert_rewrites_a_fixture()
    assert environment.run("hotswap-rewrite") == "NULL_ARGS: INVALID_ARGUMENT\n"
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


def test_rule_from_another_package_is_listed_and_applied(environment, wheel, tmp_path):
    package = tmp_path / "plugin"
    package.mkdir()
    (package / "pyproject.toml").write_text(PLUGIN_PROJECT)
    (package / "no_sleep.py").write_text(PLUGIN)
    environment.install(wheel)
    environment.install(package)
    rules = json.loads(environment.run("hotswap", "rules", "--json"))["rules"]
    assert "no-sleep" in [rule["name"] for rule in rules]
    rewritten = environment.rewrite(support.build("s_sleep 1\ns_endpgm", revision=None))
    assert rewritten == support.build("s_nop 0\ns_endpgm", revision=None)
