"""Columns that a run sheet has beside its factors, as Minitab, JMP and Design-Expert write them."""

import re

import pandas as pd

from whatmatters.data.columns import is_number
from whatmatters.screening.selection import Selection

_RUN = r"(std|standard|run|random|test|trial|exp|expt|experiment)"
_ORDER = re.compile(rf"{_RUN}(order|no|nr|num|number|id|index)?(stdrp)?|order")
_COUNTER = re.compile(r"(row|sample)?(id|no|nr|num|number|index|unnamed0)?")
_POINT_TYPE = re.compile(r"(center|centre|ctr)(pt|point)s?|(pt|point|space)type")
_POINT_TYPES = 6
_PATTERN = r"[-+−0-9aA]{2,}"
_BLOCK = re.compile(r"bl(oc)?ks?(no|nr|num|number|id)?")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def leave_out_bookkeeping(selection: Selection) -> None:
    """Take out the columns that only describe the sheet, unless the user has named the features."""
    for name, column in list(selection.columns.items()) if selection.wanted is None else ():
        if name != selection.cluster_column and (why := _why_bookkeeping(name, column)):
            selection.left_out[name] = why
            del selection.columns[name]


def _why_bookkeeping(name: str, column: pd.Series) -> str | None:
    """Both the name and the values must say so."""
    name = _bare(name)
    if _POINT_TYPE.fullmatch(name) and column.astype(str).nunique() <= _POINT_TYPES:
        return "point type"
    if name == "pattern":
        text = column.dropna().astype(str).str.strip()
        spelt = text.str.fullmatch(_PATTERN).all() and text.str.len().nunique() == 1
        return "run pattern" if spelt and text.nunique() >= 4 else None
    # In a longer table, the usual screening of columns finds a plain counter.
    named = _ORDER.fullmatch(name) or (len(column) <= 8 and _COUNTER.fullmatch(name))
    if named and is_number(column) and len(values := column.dropna()) > 1:
        # Runs may have been lost since the sheet was numbered.
        counts = values.is_unique and (values % 1 == 0).all() and values.min() >= 0
        return "identifier" if counts and values.max() <= 2 * len(column) else None
    return None


def is_block(name: str) -> bool:
    return _BLOCK.fullmatch(_bare(name)) is not None
