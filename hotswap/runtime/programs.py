"""What can be seen, before a program runs, of whether it will keep the hook."""

import os
import re
import shutil
import stat

MOST_SCRIPT_BYTES = 1 << 20
_UNSETS_TOOLS = re.compile(r"(?<![\w-])(unset +|-u *|--unset[ =])HSA_TOOLS_LIB\b")
_SETS_TOOLS = re.compile(r"\bHSA_TOOLS_LIB=")
_KEEPS_HOOK = re.compile(r"\$\{?HSA_TOOLS_LIB\b|libhotswap|hotswap exec|hotswap config")


def why_hook_may_be_lost(command: list[str], environment: dict[str, str]) -> str | None:
    """None promises nothing: what a program does once it runs cannot be seen from here."""
    if _drops_hook(" ".join(command)):
        return "the command replaces HSA_TOOLS_LIB, which names the hook"
    path = shutil.which(command[0], path=os.pathsep.join(os.get_exec_path(environment)))
    if path is None or not os.path.isfile(path):
        return None
    if script := _script(path):
        return f"{path} replaces HSA_TOOLS_LIB, which names the hook" if _drops_hook(script) else None
    if privilege := _privilege(path):
        return f"{path} {privilege}, so it ignores hotswap's settings and may not load the hook"
    return None


def _drops_hook(text: str) -> bool:
    for line in text.splitlines():
        if line.lstrip().startswith("#") or _KEEPS_HOOK.search(line):
            continue
        if _SETS_TOOLS.search(line) or _UNSETS_TOOLS.search(line):
            return True
    return False


def _script(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            start = file.read(2)
            return os.fsdecode(start + file.read(MOST_SCRIPT_BYTES)) if start == b"#!" else None
    except OSError:  # A program need not be readable.
        return None


def _privilege(path: str) -> str | None:
    """What makes Linux run the program in secure-execution mode."""
    status = os.stat(path)
    if status.st_mode & stat.S_ISUID and status.st_uid != os.getuid():
        return "is setuid"
    if status.st_mode & stat.S_ISGID and status.st_gid != os.getgid():
        return "is setgid"
    try:
        return (
            "has file capabilities" if os.getuid() and "security.capability" in os.listxattr(path) else None
        )
    except OSError:  # The file system has no extended attributes.
        return None
