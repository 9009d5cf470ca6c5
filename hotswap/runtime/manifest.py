"""Identifies the rewriter's build, in a way that C can check again without starting Python.

The *build* is a digest of all the code that a rewrite depends on, plugins included. The *manifest* gives it
with the times and sizes of those files, and of each directory where a new plugin could be installed. Its
lines are: the SHA-256 of the rest; the build; then `MODIFIED CHANGED SIZE PATH`, with zeros if absent.

Times and paths do not survive a copy, so the *inventory* gives the build by contents, which take longer to
check. Its lines are: the SHA-256 of the rest; the build; the library's directory below the installation's
root; then any of these, where a PATH starts with `/`, with `.` for the root, or with `~` for the user's home:

    python - PATH           the worker's
    directory COUNT PATH    holds so many plugins and `.pth` files
    file SHA-256 PATH
"""

import hashlib
import os
import site
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from hotswap.api.registry import GROUP, all_rules
from hotswap.runtime import HOME

# No rewrite runs these, and a hit looks at every file that is listed.
UNUSED = ("__pycache__", "cli", "compiler", "emulator", "verifier")
RECORDS = ("entry_points.txt", "METADATA", "RECORD")


class Manifest(NamedTuple):
    build: str
    text: bytes
    inventory: bytes = b""


def _stamp(path: str) -> bytes:
    try:
        status = os.stat(path)
    except OSError:
        return b"0 0 0 %s\n" % os.fsencode(path)
    return b"%d %d %d %s\n" % (status.st_mtime_ns, status.st_ctime_ns, status.st_size, os.fsencode(path))


def _sources(package: str) -> Iterator[str]:
    module = import_module(package)
    if not hasattr(module, "__path__"):
        yield module.__file__ or ""
    for root in getattr(module, "__path__", ()):
        for directory, inner, names in os.walk(root):
            is_ours = package == "hotswap" and directory == root
            inner[:] = sorted(set(inner) - ({*UNUSED, "patches"} if is_ours else {"__pycache__"}))
            # A plugin's data may bear on its rules too.
            kinds = (".py", ".txt") if package.partition(".")[0] == "hotswap" else ""
            yield from (os.path.join(directory, name) for name in sorted(names) if name.endswith(kinds))


def _foreign_files(modules: set[str]) -> Iterator[str]:
    for name in sorted(modules):
        is_foreign = name.partition(".")[0] not in {*sys.stdlib_module_names, "hotswap", "numpy", "msgpack"}
        if is_foreign and (path := getattr(sys.modules[name], "__file__", None)):
            yield path


def _names(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []


def _plugins(directory: str) -> list[str]:
    records = (name for name in _names(directory) if name.lower().endswith((".dist-info", "egg-info")))
    paths = (os.path.join(directory, name) for name in records)
    return [path for path in paths if GROUP.encode() in _contents(os.path.join(path, "entry_points.txt"))]


def _contents(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _digest(path: str) -> bytes:
    return hashlib.sha256(_contents(path)).digest()


def _with_checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode() + b"\n" + body


def _inventory(build: str, python: str, plugins: dict[str, list[str]], digests: dict[str, bytes]) -> bytes:
    # What moves as one: the environment, or else the directory that holds the package.
    prefix = os.path.realpath(sys.prefix)
    root = prefix if HOME.startswith(prefix + "/") else os.path.dirname(os.path.dirname(HOME))
    user_site, user_home = site.getusersitepackages(), os.path.expanduser("~").rstrip("/")

    def portable(path: str) -> str:
        # The last name may be a link that leads out, as an environment's Python is.
        real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        return "." + real.removeprefix(root) if f"{real}/".startswith(f"{root}/") else os.path.abspath(path)

    lines = [build, HOME.removeprefix(root), f"python - {portable(python)}"]
    for directory, installed in plugins.items():
        extensions = [os.path.join(directory, name) for name in _names(directory) if name.endswith(".pth")]
        digests = digests | {path: _digest(path) for path in extensions}
        is_users = directory == user_site and directory.startswith(f"{user_home}/")
        place = "~" + directory.removeprefix(user_home) if is_users else portable(directory)
        lines.append(f"directory {len(installed) + len(extensions)} {place}")
    lines += [f"file {digest.hex()} {portable(path)}" for path, digest in digests.items()]
    return _with_checksum(os.fsencode("\n".join(lines) + "\n"))


def current(python: str = sys.executable) -> Manifest:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    directories = list(dict.fromkeys(os.path.abspath(each) for each in (*sys.path, *user)))
    # Stamped before they are read, so that a change in between is noticed later.
    stamps = list(map(_stamp, directories))
    before, rules = set(sys.modules), all_rules()
    imported = list(_foreign_files(sys.modules.keys() - before))
    modules = (rule.patch.__module__ for rule in rules if rule.patch)
    plugins = sorted({name.partition(".")[0] for name in modules} - {"hotswap"})
    hasher = hashlib.sha256(" ".join(rule.name for rule in rules).encode())
    sources = (path for package in ("hotswap", "hotswap.patches", *plugins) for path in _sources(package))
    installed = {directory: _plugins(directory) for directory in directories}
    records = (os.path.join(each, name) for found in installed.values() for each in found for name in RECORDS)
    digests = {}
    for path in dict.fromkeys((*sources, *imported, *records)):
        stamps.append(_stamp(os.path.abspath(path)))
        digests[path] = _digest(path)
        hasher.update(digests[path])
    build = hasher.hexdigest()
    text = _with_checksum(b"".join([build.encode(), b"\n", *stamps]))
    return Manifest(build, text, _inventory(build, python, installed, digests))
