"""Has debug information follow moved code. What cannot follow is dropped, and a warning says so."""

from hotswap import lazy
from hotswap.elf.code_map import CodeMap
from hotswap.elf.code_object import CodeObject
from hotswap.elf.layout import Layout
from hotswap.elf.records import SHT_PROGBITS, SHT_RELA
from hotswap.errors import printable

FRAME_SECTIONS = (".eh_frame", ".debug_frame")
DWARF_PREFIXES = (".debug_", ".zdebug_", ".gdb_index", ".gnu_debuglink", ".gnu_debugdata")


def follow_code(obj: CodeObject, layout: Layout, moves: CodeMap) -> list[str]:
    """Returns the warnings."""
    warnings = []
    sections = [section for section in obj.sections if section.file_size and not section.is_code]
    frames = [section for section in sections if section.name in FRAME_SECTIONS]
    if frames:
        warnings += lazy.debug_frames.move_frames(obj, layout, moves, frames)
    dwarf = [
        section
        for section in sections
        if section.name.startswith(DWARF_PREFIXES)
        and section.name not in FRAME_SECTIONS
        and section.type == SHT_PROGBITS
        and not section.allocated
    ]
    if dwarf:
        warnings += lazy.dwarf.move_dwarf(obj, layout, moves, dwarf)
    changed = {section.number for section in (*obj.code_sections, *frames, *dwarf)}
    for section in sections:
        if section.type == SHT_RELA and section.info in changed and not section.allocated:
            layout.empty(section.number)
            warnings.append(f"dropped {printable(section.name)}: link-time relocations cannot follow code")
    return warnings
