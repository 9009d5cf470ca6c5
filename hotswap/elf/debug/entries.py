"""Reads the abbreviations and the attributes of debugging information entries."""

from hotswap.elf.debug.reader import Reader, Unsupported

ADDR, DATA2, DATA4, DATA8, STRING, DATA1, UDATA, REF_ADDR = 0x01, 0x05, 0x06, 0x07, 0x08, 0x0B, 0x0F, 0x10
INDIRECT, SEC_OFFSET, IMPLICIT_CONST, LOCLISTX, RNGLISTX = 0x16, 0x17, 0x21, 0x22, 0x23
ADDRX_FORMS = {0x1B, 0x29, 0x2A, 0x2B, 0x2C}
FIXED_SIZES = {
    ADDR: 8, DATA2: 2, DATA4: 4, DATA8: 8, DATA1: 1, 0x0C: 1, 0x0E: 4, REF_ADDR: 4, 0x11: 1, 0x12: 2, 0x13: 4,
    0x14: 8, SEC_OFFSET: 4, 0x19: 0, 0x1E: 16, 0x1F: 4, 0x20: 8, IMPLICIT_CONST: 0, 0x25: 1, 0x26: 2, 0x27: 3,
    0x28: 4, 0x29: 1, 0x2A: 2, 0x2B: 3, 0x2C: 4,
}  # fmt: skip
LEB128_FORMS = {0x0D, UDATA, 0x15, 0x1A, 0x1B, LOCLISTX, RNGLISTX}
BLOCK_LENGTH_SIZES = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: 0, 0x18: 0}  # 0 is a LEB128 length

# An attribute's name and form, and where that pair starts and ends in `.debug_abbrev`.
Specification = tuple[int, int, int, int]


class Attribute:
    """A value, and the bytes of `.debug_info` that hold it. Strings and blocks have the value 0."""

    __slots__ = ("end", "form", "start", "value")

    def __init__(self, reader: Reader, form: int, version: int) -> None:
        if form == INDIRECT:
            form = reader.uleb()
        self.form, self.start, self.value = form, reader.position, 0
        if form in FIXED_SIZES:
            self.value = reader.fixed(8 if form == REF_ADDR and version == 2 else FIXED_SIZES[form])
        elif form in LEB128_FORMS:
            self.value = reader.uleb()
        elif form in BLOCK_LENGTH_SIZES:
            reader.take(reader.fixed(size) if (size := BLOCK_LENGTH_SIZES[form]) else reader.uleb())
        elif form == STRING:
            reader.string()
        else:
            raise Unsupported(f"attribute form {form:#x} is not known")
        self.end = reader.position


def read_abbreviations(reader: Reader) -> dict[int, list[Specification]]:
    table: dict[int, list[Specification]] = {}
    while code := reader.uleb():
        _tag, _has_children, specifications = reader.uleb(), reader.byte(), []
        while True:
            start, name, form = reader.position, reader.uleb(), reader.uleb()
            if form == IMPLICIT_CONST:
                reader.sleb()
            if not name and not form:
                break
            specifications.append((name, form, start, reader.position))
        table.setdefault(code, specifications)
    return table
