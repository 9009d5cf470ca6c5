import os
import zipfile
from pathlib import Path

import pytest

import support
from support.trees import bundle

FIRST, SECOND = support.fixture("reverse"), support.fixture("clean")


def extracted():
    return [path.read_bytes() for path in sorted(Path("out").iterdir())]


def test_each_object_of_a_tree_is_written_as_it_is_and_a_bad_file_stops_no_other(run):
    Path("tree/lib").mkdir(parents=True)
    Path("tree/bad").write_bytes(bundle(FIRST)[:60])
    Path("tree/lib/both").write_bytes(bundle(FIRST, SECOND))
    Path("tree/one.co").write_bytes(FIRST)
    Path("tree/text").write_text("no code")
    status, out, err = run("extract", "tree", "-o", "out")
    assert (status, extracted()) == (2, [FIRST, SECOND, FIRST])
    assert out.splitlines()[-1] == "out/0003-one_co.co: from tree/one.co"
    assert err.startswith("hotswap: tree/bad: ")


def test_names_stay_inside_short_and_apart(run, directory):
    names = ["../up.co", f"{directory}/root.co", "a/b", "a_b", "A_B", "1" + "é" * 300, "2" + "é" * 300]
    names += ["1" + "x" * 300, "2" + "x" * 300, "\x1b[2J\n"]
    with zipfile.ZipFile("odd.whl", "w") as archive:
        for name in names:
            archive.writestr(name, FIRST)
        archive.writestr("odd-1.dist-info/WHEEL", "")
        archive.writestr("odd-1.dist-info/RECORD", "")
    before = set(os.listdir())
    status, out, _ = run("extract", "odd.whl", "-o", "out")
    assert (status, extracted(), set(os.listdir()) - before) == (0, [FIRST] * len(names), {"out"})
    assert len(out.splitlines()) == len({name.lower() for name in os.listdir("out")}) == len(names)
    assert all(name.isascii() and name.isprintable() and len(name) <= 143 for name in os.listdir("out"))


@pytest.mark.parametrize("linked", [None, "kept", "absent"])
def test_nothing_is_replaced_or_written_through(run, linked):
    Path("out").mkdir()
    taken = Path("out/0001-in_co.co")
    kept = Path("kept") if linked else taken
    kept.write_text("mine")
    if linked:
        taken.symlink_to(f"../{linked}")
    status, _, err = run("extract", "in.co", "-o", "out")
    assert (status, kept.read_text(), Path("absent").exists()) == (2, "mine", False)
    assert f"{taken} already exists" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("text", "-o", "out"), "not an ELF file"),
        (("absent", "-o", "out"), "No such file"),
        (("in.co", "-o", "text"), "File exists"),
        (("in.co", "-o", "-"), "must be a directory"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(run, arguments, cause):
    Path("text").write_text("no code")
    status, _, err = run("extract", *arguments)
    assert (status, cause in err, Path("out").exists()) == (2, True, False)


@pytest.mark.parametrize("source", ["tree", "tree/blob"])
def test_objects_that_only_the_search_finds_are_written_too(run, source):
    Path("tree").mkdir()
    Path("tree/blob").write_bytes(b"any header" + FIRST + b"and more" + SECOND)
    assert (run("extract", source, "-o", "out").status, extracted()) == (0, [FIRST, SECOND])


def test_an_object_that_is_cut_short_is_named(run):
    Path("blob").write_bytes(b"any header" + FIRST[:-100])
    status, _, err = run("extract", "blob", "-o", "out")
    assert (status, "blob: offset 0xa: it is a gfx1250 object that is cut short" in err) == (2, True)
