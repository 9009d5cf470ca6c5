import errno
import os
import stat
from pathlib import Path

import pytest

from hotswap.cli import files
from hotswap.errors import BadInput


def test_replaced_file_keeps_its_mode():
    os.chmod("in.co", 0o750)
    files.write({"in.co": b"new"})
    assert (Path("in.co").read_bytes(), stat.S_IMODE(os.stat("in.co").st_mode)) == (b"new", 0o750)


def test_new_file_gets_the_usual_mode():
    files.write({"out.co": b"new"})
    assert os.stat("out.co").st_mode == os.stat("in.co").st_mode


def test_symbolic_link_stays_and_its_target_is_replaced():
    os.symlink("in.co", "link")
    files.write({"link": b"new"})
    assert (os.readlink("link"), Path("in.co").read_bytes()) == ("in.co", b"new")


def test_named_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    files.write({"pipe": b"new"})
    assert os.read(reader, 10) == b"new"
    assert Path("pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize("unwritable", ["missing/report.json", ".", "missing/", ""])
def test_no_file_changes_unless_all_can_be_written(unwritable):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(BadInput, match=f"^{unwritable}: "):
        files.write({"in.co": b"new", unwritable: b"{}"})
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left on device"), BadInput), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_failure_while_writing_leaves_the_old_file_and_no_draft(monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(raised):
        files.write({"in.co": b"new"})
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_input_may_be_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"piped")
    os.close(writer)
    assert files.read(f"/dev/fd/{reader}") == b"piped"
    os.close(reader)


def test_input_past_the_size_limit_is_rejected():
    os.truncate("in.co", files.MAX_INPUT_BYTES + 1)
    with pytest.raises(BadInput, match="larger than the limit of 8 GiB"):
        files.read("in.co")


def test_endless_device_is_rejected():
    with pytest.raises(BadInput, match="a device, not a file"):
        files.read("/dev/zero")


def test_the_output_of_a_program_can_be_run(run):
    os.chmod("in.co", 0o755)
    assert run("rewrite", "in.co", "-o", "out.co").status == 0
    assert os.stat("out.co").st_mode & 0o100


def test_a_tree_reports_a_host_without_sections_and_passes_text(run):
    os.mkdir("tree")
    header = b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + b"\x03\0\x3e\0"
    Path("tree/stripped.so").write_bytes(header.ljust(64, b"\0") + b"FPIH\x01\0\0\0")
    Path("tree/notes").write_text("CCOB notes")
    status, _, err = run("scan", "--check", "tree")
    assert (status, "table of sections" in err, "notes" in err) == (2, True, False)
