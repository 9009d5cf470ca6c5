"""Identifies the rewriter's build, in a way that C can check again without starting Python.

The *build* is a digest of all the code that a rewrite depends on, plugins included. The *manifest* gives it
with the times and sizes of those files, and of each directory where a new plugin could be installed. Its
lines are: the SHA-256 of the rest; the build; then `MODIFIED CHANGED SIZE PATH`, with zeros if absent.
"""

import hashlib
import os
import site
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from hotswap.api.registry import GROUP, all_rules

# No rewrite runs these, and a hit looks at every file that is listed.
UNUSED = ("__pycache__", "cli", "compiler", "emulator", "verifier")


class Manifest(NamedTuple):
    build: str
    text: bytes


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


def _plugin_records(directories: list[str]) -> Iterator[str]:
    for directory in directories:
        for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else ():
            path = os.path.join(directory, name, "entry_points.txt")
            if name.lower().endswith((".dist-info", "egg-info")) and GROUP.encode() in _contents(path):
                yield from (path, *(os.path.join(directory, name, each) for each in ("METADATA", "RECORD")))


def _contents(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def current() -> Manifest:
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
    for path in dict.fromkeys((*sources, *imported, *_plugin_records(directories))):
        stamps.append(_stamp(os.path.abspath(path)))
        hasher.update(hashlib.sha256(_contents(path)).digest())
    body = b"".join([hasher.hexdigest().encode(), b"\n", *stamps])
    return Manifest(hasher.hexdigest(), hashlib.sha256(body).hexdigest().encode() + b"\n" + body)
