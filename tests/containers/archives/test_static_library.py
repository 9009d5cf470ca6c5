import os
import subprocess

import pytest
from containers.formats import B0, alone, faults

import hotswap

LONG = "a_code_object_with_a_long_name.co"


@pytest.mark.parametrize(
    ("tool", "threshold", "index"),
    [
        (["ar"], {}, b"/  "),
        (["llvm-ar-22"], {"SYM64_THRESHOLD": "0"}, b"/SYM64/"),
        (["llvm-ar-22", "--format=bsd"], {}, b"__.SYMDEF"),
    ],
)
def test_a_rewritten_library_is_what_ar_would_make_and_links(tmp_path, tool, threshold, index):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | threshold, **options)

    def library(code_object):
        (tmp_path / LONG).write_bytes(code_object)
        (tmp_path / "lib.a").unlink(missing_ok=True)
        run(*tool, "rcsD", "lib.a", "odd", LONG, "answer.o")
        return (tmp_path / "lib.a").read_bytes()

    (tmp_path / "odd").write_bytes(b"odd")
    run("cc", "-xc", "-c", "-", "-o", "answer.o", input=b"int answer(void) { return 42; }")
    original = library(B0)
    assert index in original[:100]
    rewritten = hotswap.rewrite(original).data
    assert faults(original, rewritten) == []
    (tmp_path / "new.a").write_bytes(rewritten)
    assert run("llvm-ar-22", "p", "new.a", LONG, capture_output=True).stdout == alone(B0)
    if index != b"__.SYMDEF":  # which llvm-ar pads in its own way, and GNU ld does not read
        assert rewritten == library(alone(B0))
    main = b"int answer(void); int main(void) { return answer() - 42; }"
    linker = ["clang-22", "-fuse-ld=lld", "-w"] if index == b"__.SYMDEF" else ["cc"]
    run(*linker, "-xc", "-", "-xnone", "new.a", "-o", "program", input=main)
    run("./program")
    with pytest.raises(hotswap.BadInput, match="the static library is cut short"):
        hotswap.rewrite(original[:-9])


def test_a_thin_archive_is_left_and_the_files_that_it_names_are_found(tmp_path):
    (tmp_path / "a.co").write_bytes(B0)
    subprocess.run(["llvm-ar-22", "rc", "--thin", "thin.a", "a.co"], cwd=tmp_path, check=True)
    assert list(hotswap.scan_tree(tmp_path)) == ["a.co"]


def test_a_debian_package_is_refused(tmp_path):
    for name, contents in {"debian-binary": b"2.0\n", "a.co": B0}.items():
        (tmp_path / name).write_bytes(contents)
    subprocess.run(["ar", "rcS", "a.deb", "debian-binary", "a.co"], cwd=tmp_path, check=True)
    with pytest.raises(hotswap.Refused, match="Debian package"):
        hotswap.rewrite((tmp_path / "a.deb").read_bytes())
