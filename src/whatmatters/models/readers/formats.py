"""The binary formats of saved models: CatBoost's FlatBuffers and XGBoost's binary JSON."""

from __future__ import annotations

import re
from dataclasses import dataclass
from struct import Struct, calcsize, iter_unpack, unpack_from
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Ints
from whatmatters.models.trees import Unreadable

_NUMBERS = {
    ord(marker): Struct(f">{code}") for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)
}
_CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}
_UNKNOWN = "This version of XGBoost saves its trees in a format that we do not know."


class FlatTable:
    """A FlatBuffers table, read in place. Its fields are known by their places in the schema."""

    def __init__(self, raw: bytes, at: int) -> None:
        index = at - unpack_from("<i", raw, at)[0]
        n_fields = unpack_from("<H", raw, index)[0] // 2 - 2
        self.raw, self.at, self._offsets = raw, at, unpack_from(f"<{n_fields}H", raw, index + 4)

    @classmethod
    def behind(cls, raw: bytes, pointer: int) -> FlatTable:
        return cls(raw, _follow(raw, pointer))

    def number(self, field: int, code: str, default: int) -> Any:
        at = self._find(field)
        return unpack_from(f"<{code}", self.raw, at)[0] if at else default

    def record(self, field: int) -> FlatTable:
        return FlatTable.behind(self.raw, self._find(field))

    def array(self, field: int, dtype: str) -> Array:
        at, count = self._vector(field)
        return np.frombuffer(self.raw, f"<{dtype}", count, at).copy()  # which aligns it

    def structs(self, field: int, codes: str) -> list[tuple[Any, ...]]:
        at, count = self._vector(field)
        return list(iter_unpack(f"<{codes}", self.raw[at : at + count * calcsize(f"<{codes}")]))

    def records(self, field: int) -> list[FlatTable]:
        at, count = self._vector(field)
        return [FlatTable.behind(self.raw, at + 4 * i) for i in range(count)]

    def _find(self, field: int) -> int:
        """Where the field lies; 0 if it was left out."""
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self.at + offset

    def _vector(self, field: int) -> tuple[int, int]:
        if not (pointer := self._find(field)):
            return 0, 0
        at = _follow(self.raw, pointer)
        return at + 4, unpack_from("<I", self.raw, at)[0]


def _follow(raw: bytes, pointer: int) -> int:
    return pointer + unpack_from("<I", raw, pointer)[0]


@dataclass(frozen=True, eq=False)
class Field:
    """Where one array lies in each of the trees."""

    raw: bytes
    dtype: str
    begin: Ints
    count: Ints

    def join(self, n_trees: int) -> Array:
        """The arrays of the first trees, end to end."""
        end = self.begin + self.count * np.dtype(self.dtype).itemsize
        spans = map(slice, self.begin[:n_trees].tolist(), end.tolist())
        joined = np.frombuffer(b"".join(map(self.raw.__getitem__, spans)), self.dtype)
        return joined.astype(joined.dtype.newbyteorder("="))


def read_ubjson(raw: bytes) -> dict[str, Any]:
    """The document, in which "trees" maps each array's name to a `Field` of all the trees."""
    return _value(raw, 0)[0]


def _value(raw: bytes, at: int) -> tuple[Any, int]:
    """The value that begins at `at`, and where it ends."""
    marker, at = raw[at], at + 1
    if number := _NUMBERS.get(marker):
        return number.unpack_from(raw, at)[0], at + number.size
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at
    if marker == ord("S"):
        return _text(raw, at)
    if marker == ord("{"):
        members = {}
        while raw[at] != ord("}"):
            key, at = _text(raw, at)
            members[key], at = (_trees if key == "trees" else _value)(raw, at)
        return members, at + 1
    if raw.startswith(b"[$", at - 1):
        number = _NUMBERS[raw[at + 1]]
        count, at = _value(raw, at + 3)
        return np.frombuffer(raw, number.format, count, at), at + count * number.size
    if raw.startswith(b"[#", at - 1):
        count, at = _value(raw, at + 1)
        items = [None] * count
        for i in range(count):
            items[i], at = _value(raw, at)
        return items, at
    raise Unreadable(_UNKNOWN)


def _text(raw: bytes, at: int) -> tuple[str, int]:
    length, at = _value(raw, at)
    return raw[at : at + length].decode(errors="replace"), at + length


def _trees(raw: bytes, at: int) -> tuple[dict[str, Any], int]:
    """Trees have the same fields in the same order, so step through all of them at once."""
    n_trees, at = _value(raw, at + 2)
    if not n_trees:
        raise Unreadable("The model has no trees.")
    opening = re.compile(re.escape(raw[at : _text(raw, at + 1)[1]]))
    cursor = np.array([match.start() + 1 for match in opening.finditer(raw, at)])
    if len(cursor) != n_trees:
        raise Unreadable(_UNKNOWN)
    octets = np.frombuffer(raw, np.uint8)
    fields: dict[str, Any] = {}
    while True:
        key, at = _text(raw, int(cursor[-1]))
        cursor = cursor + (at - cursor[-1])
        if key == "tree_param":  # the last field, and the same in all that we need of it
            fields[key], at = _value(raw, at)
            return fields, at + 1
        if key == "id":
            markers = octets[cursor]
            cursor += 1 + sum((markers == m) * number.size for m, number in _NUMBERS.items())
            continue
        header = octets.take(cursor[:, None] + np.arange(13), mode="clip")  # [$t#L and a count
        if not raw.startswith(b"[$", at) or (header[:, :5] != header[-1, :5]).any():
            raise Unreadable(_UNKNOWN)
        number, count = _NUMBERS[raw[at + 2]], header[:, 5:].copy().view(">i8")[:, 0].astype(int)
        fields[key] = Field(raw, number.format, cursor + 13, count)
        cursor = cursor + 13 + count * number.size
