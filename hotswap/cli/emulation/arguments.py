"""A kernel's arguments, from the words of a command line."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hotswap.cli import files
from hotswap.cli.emulation import generation
from hotswap.cli.emulation.elements import TYPES, ElementType, type_of
from hotswap.emulator.execution.arguments import Argument
from hotswap.emulator.number_formats import Array
from hotswap.errors import BadInput, printable

MOST_GENERATED_BYTES = 1 << 30
_TYPED_NUMBER = re.compile(r"([iu](?:8|16|32|64)|f(?:16|32|64)):(.*)")


class ArrayArgument(NamedTuple):
    position: int  # from 1, as the emulator's faults count
    text: str
    type: ElementType
    initial: Array  # which no run is given
    path: str | None = None

    @property
    def label(self) -> str:
        return f"argument {self.position} ({printable(self.text)})"

    @property
    def shape(self) -> tuple[int, ...]:
        """In elements. An item that holds several, such as a byte of fp4, widens the last extent."""
        *outer, last = self.initial.shape or (1,)
        return (*outer, last * self.initial.itemsize // self.type.storage.itemsize * self.type.packing)


Contents = Mapping[int, Array]  # of each array in one run, by position


class Arguments:
    def __init__(self, texts: Sequence[str], seed: int) -> None:
        self.arrays: list[ArrayArgument] = []
        self._seed, self._generated_bytes = seed, 0
        self._values = [self._parse(position, text) for position, text in enumerate(texts, 1)]

    def fresh_contents(self) -> Contents:
        return {array.position: array.initial.copy("K") for array in self.arrays}

    def holding(self, contents: Contents) -> list[Argument]:
        return [contents[each.position] if isinstance(each, ArrayArgument) else each for each in self._values]

    def _parse(self, position: int, text: str) -> ArrayArgument | Argument:
        if text.endswith(".npy"):
            return self._from_file(position, text)
        if text.partition(":")[0] in generation.FILLS:
            with files.about(f"argument {position} ({text[:100]})"):
                return self._generated(position, text)
        return None if text == "null" else _number(text)

    def _from_file(self, position: int, text: str) -> ArrayArgument:
        name, _, rest = text.partition(":")
        stated, path = (TYPES[name], rest) if name in TYPES else (None, text)
        for array in self.arrays:  # A file that is named twice is one array.
            if array.path is not None and files.same_file(array.path, path):
                if stated not in (None, array.type):
                    raise BadInput(f"{path} is {array.type.name} as argument {array.position}, not {name}")
                return array
        initial = _load(path)
        if stated is not None and stated.storage.itemsize != initial.itemsize:
            raise BadInput(f"{path}: holds {initial.dtype}, which is not the size of {name}")
        self.arrays.append(ArrayArgument(position, text, stated or type_of(initial.dtype), initial, path))
        return self.arrays[-1]

    def _generated(self, position: int, text: str) -> ArrayArgument:
        recipe = generation.parse(text)
        self._generated_bytes += recipe.size
        if self._generated_bytes > MOST_GENERATED_BYTES:
            raise BadInput(f"the generated arrays pass the limit of {MOST_GENERATED_BYTES >> 30} GiB in all")
        self.arrays.append(ArrayArgument(position, text, recipe.type, recipe.make(self._seed, position)))
        return self.arrays[-1]


def as_file(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def _load(path: str) -> Array:
    data = files.read(path)
    try:
        array: Array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy lets through whatever its parser of the header raises.
        raise BadInput(f"{path}: not an array of numbers in .npy format: {str(error)[:200]}") from None
    return array


def _number(text: str) -> Argument:
    try:
        if typed := _TYPED_NUMBER.fullmatch(text):
            element = TYPES[typed[1]]
            with np.errstate(over="raise"):
                number: np.generic = element.storage.type(
                    int(typed[2], 0) if element.format is None else float(typed[2])
                )
            return number
        return int(text, 0) if re.fullmatch(r"[-+]?(\d+|0x\w+)", text) else float(text)
    except (ValueError, ArithmeticError):
        raise BadInput(
            f"argument {text!r} is not a .npy file, an array such as random:f16:64x128 or zeros:f32:64, "
            "null, or a number that fits its type"
        ) from None
