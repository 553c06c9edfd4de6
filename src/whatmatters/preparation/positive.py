"""Choosing which of a table's two classes is the output."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import pandas as pd

from whatmatters.data.sample import Sample
from whatmatters.data.target import Target
from whatmatters.preparation.selection import Selection


@dataclass(eq=False, kw_only=True)
class _WithPositive(Selection):
    positive: Any

    def sample(self, frame: pd.DataFrame) -> tuple[Target, Sample]:
        found, rows = super().sample(frame)
        target = found.with_positive(self.positive)
        assert rows.y is not None
        return target, rows if target.classes == found.classes else replace(rows, y=1 - rows.y)


def with_positive(selection: Selection, positive: Any) -> Selection:
    if positive is None:
        return selection
    known = {field.name: getattr(selection, field.name) for field in fields(selection)}
    return _WithPositive(**known, positive=positive)
