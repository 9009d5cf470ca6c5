"""Lets a public named tuple carry more data, while its length and order stay as they were released."""

from typing import Any, Self


class WithAttributes:
    """Goes before a named tuple among the bases. Each name that the class annotates is an attribute.

    An attribute is given by keyword, and survives `_replace`, copying and pickling. It takes no part in
    unpacking, comparing, hashing or `_asdict`.
    """

    def __new__(cls, *fields: Any, **named: Any) -> Self:
        attributes = {name: named.pop(name) for name in cls.__annotations__ if name in named}
        record = super().__new__(cls, *fields, **named)
        vars(record).update(attributes)
        return record

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**super()._asdict() | vars(self) | changes)  # type: ignore[misc]

    def __repr__(self) -> str:
        attributes = "".join(f", {name}={value!r}" for name, value in vars(self).items())
        return f"{super().__repr__().removesuffix(')')}{attributes})"
