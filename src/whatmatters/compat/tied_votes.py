"""A forest's labels as the forest itself gives them, even where its votes are tied.

Our sums are exact, so a tie stays a tie. The forest's are rounded, and where leaves hold shares
such as 1/3, that rounding picks the label. To give scikit-learn's numbers, ask it in those cases.
"""

from typing import Any

import numpy as np

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine, Groups
from whatmatters.engines.stages import StagesEngine
from whatmatters.engines.stages.forests import ForestRunner
from whatmatters.models.links import apply
from whatmatters.models.trees import TreeModel


def _voters(engine: Engine) -> TreeModel | None:
    """The trees whose sums are the response, even behind steps that mix columns."""
    last = engine.runners["response"] if isinstance(engine, StagesEngine) else None
    return last.head.model if isinstance(last, ForestRunner) else engine.trees


def rounding_decides(engine: Engine) -> bool:
    """Whether the model averages its leaves' probabilities, and adding them can round."""
    model = _voters(engine)
    if model is None or model.links["response"] is not None or len(engine.predictor.targets) > 1:
        return False
    shares = model.trees.value[model.trees.left < 0] * (1 << 20)
    return bool((shares != np.rint(shares)).any())


def _tied(probability: Floats) -> Bools:
    if len(probability) == 1:
        return np.abs(probability[0] - 0.5) < 1e-12
    return np.count_nonzero(probability > probability.max(axis=0) - 1e-12, axis=0) > 1


def own_labels(engine: Engine, table: Table, index: Ints, groups: Groups) -> tuple[Floats, Floats]:
    """The labels of the rows as they are, and as from `swapped` with single columns."""
    after = engine.swapped(table, table, index, groups, "response")
    before = engine.predict(table, "response")
    model = _voters(engine)
    assert model is not None
    link = model.links["label"]
    base, labels = apply(link, before), apply(link, after)
    tied, (group, row, repeat) = np.flatnonzero(_tied(before)), np.nonzero(_tied(after))
    moved = (after[:, group, row, repeat] != before[:, row]).any(axis=0)
    rows = np.r_[tied, row[moved]]
    if len(rows):
        donors, which = np.r_[tied, index[0, row, repeat][moved]], np.r_[0 * tied - 1, group[moved]]
        swaps: dict[int, Any] = {
            groups[g][0]: np.where(which == g, donors, rows) for g in np.unique(group[moved])
        }
        asked = engine.predictor.scales["label"](table.take(rows, swaps).native)[0]
        base[0, tied] = asked[: len(tied)]
        settled = base[0, row]
        settled[moved] = asked[len(tied) :]
        labels[0, group, row, repeat] = settled
    return base, labels
