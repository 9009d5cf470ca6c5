"""Code objects and encodings for tests, made without hotswap's own code and without running LLVM.

`build` links assembly text into a code object, `words` encodes it, and `fixture` reads a committed
object. `assembly.py` describes the text, and `encodings.py` where the encodings come from.
"""

import io
import json

from elftools.elf.elffile import ELFFile

from support.assembly import assemble
from support.encodings import FIXTURES, HAVE_LLVM, ROOT
from support.linker import Options, link

__all__ = ["FIXTURES", "HAVE_LLVM", "ROOT", "addresses", "build", "fixture", "manifest", "sections", "words"]


def build(source, **options):
    """Link `source` into a gfx1250 code object. `linker.Options` lists the options."""
    return link(assemble(source), Options(**options)).image


def addresses(source, **options):
    """The address of each label, kernel and function, and of `data` and `bss`, in what `build` returns."""
    return link(assemble(source), Options(**options)).addresses


def words(text):
    """The 32-bit words that LLVM makes of `text`."""
    program = assemble(text)
    return program.resolve(program.labels)


def fixture(name):
    """The bytes of `fixtures/objects/<name>.co`."""
    return (FIXTURES / "objects" / f"{name.removesuffix('.co')}.co").read_bytes()


def sections(data):
    """The address and contents of each section, less the note of a rewrite's options and its name."""
    left_out = (".hotswap_note", ".shstrtab")
    found = ELFFile(io.BytesIO(data)).iter_sections()
    return [(each.name, each["sh_addr"], each.data()) for each in found if each.name not in left_out]


def manifest():
    """What is known about each committed object, by name."""
    return json.loads((FIXTURES / "objects" / "manifest.json").read_text())["objects"]
