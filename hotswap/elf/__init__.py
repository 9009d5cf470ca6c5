"""Reads and edits linked gfx1250 code objects."""

from hotswap.elf.code_map import CodeMap
from hotswap.elf.code_object import CodeObject
from hotswap.elf.editor import Editor
from hotswap.elf.kernels import Descriptor, Kernels
from hotswap.elf.layout import Room
from hotswap.elf.records import Section, Segment
from hotswap.elf.symbols import Functions

__all__ = [
    "CodeMap",
    "CodeObject",
    "Descriptor",
    "Editor",
    "Functions",
    "Kernels",
    "Room",
    "Section",
    "Segment",
]
