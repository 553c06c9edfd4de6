"""Just enough of the FlatBuffers format to read a CatBoost model in place."""

from __future__ import annotations

from struct import calcsize, iter_unpack, unpack_from
from typing import Any

import numpy as np

from whatmatters.arrays import Array


class Record:
    """A table, whose fields are known by their positions in the schema."""

    def __init__(self, raw: bytes, at: int) -> None:
        index = at - unpack_from("<i", raw, at)[0]
        n_fields = unpack_from("<H", raw, index)[0] // 2 - 2
        self.raw, self.at, self._offsets = raw, at, unpack_from(f"<{n_fields}H", raw, index + 4)

    @classmethod
    def behind(cls, raw: bytes, pointer: int) -> Record:
        return cls(raw, _follow(raw, pointer))

    def number(self, field: int, code: str, default: int) -> Any:
        at = self._find(field)
        return unpack_from(f"<{code}", self.raw, at)[0] if at else default

    def record(self, field: int) -> Record:
        return Record.behind(self.raw, self._find(field))

    def array(self, field: int, dtype: str) -> Array:
        at, count = self._vector(field)
        return np.frombuffer(self.raw, f"<{dtype}", count, at).copy()  # which aligns it

    def structs(self, field: int, codes: str) -> list[tuple[Any, ...]]:
        at, count = self._vector(field)
        return list(iter_unpack(f"<{codes}", self.raw[at : at + count * calcsize(f"<{codes}")]))

    def records(self, field: int) -> list[Record]:
        at, count = self._vector(field)
        return [Record.behind(self.raw, at + 4 * i) for i in range(count)]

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
