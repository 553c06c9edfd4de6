"""What the parts of the page share: the rows behind the curves, and names for things."""

from __future__ import annotations

from typing import Any

import pandas as pd

from whatmatters.diagnostics.evidence import nouns, some_columns
from whatmatters.source import Source, remembered
from whatmatters.text import quoted, value_text

CURVES = 12  # leading features, which get the most care
_EFFECT_ROWS = 5000


def rows_used(source: Source, count: int) -> str:
    """'all 300 rows', or '500 random rows of 2,000'."""
    rows, every = nouns(source)[0], len(source.data)
    return f"{count:,} random {rows} of {every:,}" if count < every else f"all {every:,} {rows}"


@remembered
def effect_source(source: Source) -> Source:
    """The rows over which effects are averaged."""
    return source.sampled(source.engine.affordable_rows(_EFFECT_ROWS))


def has_grid(source: Source, name: str) -> bool:
    """False for cells such as lists, which a model may use but no axis can show."""
    (column,) = some_columns(source, [name])
    return column.dtype != object or all(map(pd.api.types.is_hashable, column))


def predicted(source: Source, output: Any) -> str:
    """What a curve's height is."""
    predictor = source.engine.predictor
    if not predictor.is_classifier:
        return f"predicted {value_text(output)}"
    what = "predicted probability" if predictor.has_probabilities else "predicted share"
    target, *others = predictor.targets
    if others or target.name == "y":
        return f"{what} of class {quoted(output)}"
    return f"{what} of {value_text(target.name)} = {value_text(output)}"
