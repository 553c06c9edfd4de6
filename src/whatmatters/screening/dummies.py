"""A table's dummy columns as the features that they code."""

from __future__ import annotations

import pandas as pd

from whatmatters.arguments import as_list
from whatmatters.data.dummies import Dummies, find_dummies
from whatmatters.data.table import as_table
from whatmatters.screening.selection import Selection


def fold_dummies(selection: Selection) -> Dummies | None:
    """Put one column in the place of each set. A study says itself what its parameters are."""
    columns = selection.columns
    flags = {name: c for name, c in columns.items() if c.dtype.kind in "biuf"}
    flags.pop(selection.cluster_column or "", None)
    if selection.study is not None or len(flags) < 2:
        return None
    table = as_table(pd.DataFrame(flags, copy=False))
    if (found := find_dummies(table, taken_names=[*columns, selection.name])) is None:
        return None
    folded = found.fold(table).native
    names = (found.owners.get(name, name) for name in columns)
    selection.columns = {name: columns[name] if name in columns else folded[name] for name in names}
    if selection.wanted is not None:
        selection.wanted = [found.owners.get(name, name) for name in as_list(selection.wanted)]
    selection.notes.append(found.note)
    return found
