"""Features that a model uses, although no shuffle among these rows moves a prediction."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from whatmatters.results.importance import Importance
from whatmatters.source import Fold, Source
from whatmatters.text import listed

_ROWS = 2000


def with_reach(source: Source, result: Importance) -> Importance:
    """`result`, with "unclear" in place of "unused" for such a feature."""
    table = result.table
    still = table["verdict"].to_numpy() == "unused"
    if source.origin.is_surrogate or not still.any():
        return result
    names = table["feature"].to_numpy()[still]
    members = [(result.groups or {}).get(name, [name]) for name in names]
    asked = {name for group in members for name in group}
    beyond = set().union(*(_beyond_splits(source, fold, asked) for fold in source.scored))
    is_used = np.array([not beyond.isdisjoint(group) for group in members])
    if "train_importance" in table:
        is_used |= table["train_importance"].to_numpy()[still] != 0
    if not is_used.any():
        return result
    found = names[is_used].tolist()
    note = (
        f"The model uses {listed(found, say=str)}, but does not tell the values in these rows "
        "apart, so they cannot show how much."
    )
    verdict = table["verdict"].mask(table["feature"].isin(found), "unclear")
    table = table.assign(verdict=verdict)
    return replace(result, table=table, notes=(*result.notes, note))


def _beyond_splits(source: Source, fold: Fold, names: set[str]) -> set[str]:
    """Those on which the trees split, but only where none of the rows lie on the other side."""
    if (model := fold.engine.trees) is None:
        return set()
    trees, asked = model.trees, [j for j, name in enumerate(source.features) if name in names]
    splits = np.flatnonzero(
        (trees.left >= 0) & np.isin(trees.feature, np.flatnonzero(np.isin(model.source, asked)))
    )
    if not len(splits):
        return set()
    inputs, which = np.unique(trees.feature[splits], return_inverse=True)
    table = fold.data.draw(_ROWS, source.seed).table
    values = np.concatenate([model.encode(run.native)[:, inputs] for run in table.runs(256)])
    low, high = np.fmin.reduce(values)[which], np.fmax.reduce(values)[which]
    parts = (low <= trees.threshold[splits]) & (trees.threshold[splits] < high)
    if trees.level_set is not None:
        parts = np.where(trees.level_set[splits] >= 0, low < high, parts)
    columns = model.source[inputs][which]
    return {source.features[j] for j in np.setdiff1d(columns, columns[parts])}
