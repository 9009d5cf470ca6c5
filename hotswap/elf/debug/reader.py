"""DWARF's encodings of numbers, read with every bound checked."""

LONGEST_LEB128 = 19  # bytes, enough for 128 bits
DWARF64 = 0xFFFFFFFF
ALL_ONES = (1 << 64) - 1


class Unsupported(Exception):
    """Debug information is malformed, or is of a kind that cannot be updated."""


class Reader:
    """A position in a section, and the end of the record that is being read."""

    def __init__(self, data: bytes, position: int = 0, end: int | None = None) -> None:
        self.data, self.position = data, position
        self.end = len(data) if end is None else end

    def __bool__(self) -> bool:
        return self.position < self.end

    def take(self, size: int) -> bytes:
        start = self.position
        self.position += size
        if self.position > self.end:
            raise Unsupported("a record is cut short")
        return self.data[start : self.position]

    def byte(self) -> int:
        if self.position >= self.end:
            raise Unsupported("a record is cut short")
        self.position += 1
        return self.data[self.position - 1]

    def fixed(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def uleb(self) -> int:
        value = self.byte()
        if value < 0x80:
            return value
        value &= 0x7F
        for shift in range(7, 7 * LONGEST_LEB128, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Unsupported("a number is too long")

    def sleb(self) -> int:
        start, value = self.position, self.uleb()
        bits = 7 * (self.position - start)
        return value - (value >> bits - 1 << bits)

    def string(self) -> bytes:
        end = self.data.find(0, self.position, self.end)
        if end < 0:
            raise Unsupported("a string has no end")
        return self.take(end + 1 - self.position)[:-1]

    def record(self) -> "Reader":
        """Step over a record that starts with its length, and return a reader of what is in it."""
        length = self.fixed(4)
        if length == DWARF64:
            raise Unsupported("it is 64-bit DWARF")
        if self.position + length > self.end:
            raise Unsupported("a record is cut short")
        self.position += length
        return Reader(self.data, self.position - length, self.position)


def fixed(value: int, size: int) -> bytes:
    if value >> 8 * size:
        raise Unsupported("a value does not fit its field")
    return value.to_bytes(size, "little")


def address(value: int) -> bytes:
    """Offsets from the all-ones address of discarded code wrap around."""
    return fixed(value & ALL_ONES, 8)


def record(contents: bytes | bytearray) -> bytes:
    return fixed(len(contents), 4) + contents


def uleb(value: int, least_size: int = 1) -> bytes:
    encoded = bytearray()
    while value > 0x7F or len(encoded) + 1 < least_size:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def sleb(value: int) -> bytes:
    size = max(value, ~value).bit_length() // 7 + 1
    return uleb(value & (1 << 7 * size) - 1, size)
