"""The pairs of features that act together in the rows that really occur.

Friedman's H also counts two things that are no interaction. Where features go together, trees that
have learnt an exact sum stop adding up in the corners that hold no data. And a sum on one scale is
none on another.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd

from whatmatters.data.sample import Sample
from whatmatters.diagnostics.evidence import leading, ranking
from whatmatters.effects.interactions import unadded_shares
from whatmatters.effects.scales import Scale, make_scale
from whatmatters.source import Source, remembered

WEAK, STRONG = 0.01, 0.05  # of the prediction's variance
_PAIRED = 6  # leading features whose interactions are measured
_ROWS = 500  # the cost is the square of this


@remembered
def pairs(source: Source) -> pd.DataFrame:
    """feature, other, output and share (of the prediction's variance), the strongest first."""
    names, table = leading(source, _PAIRED), ranking(source)
    if source.fit is not None:  # an interaction with noise is noise
        real = set(table["feature"][table["low"] > 0])
        names = [name for name in names if name in real]
    if len(names) < 2:
        return pd.DataFrame(columns=["feature", "other", "output", "share"])
    named = np.array(list(combinations(names, 2)), object)
    columns = [(source.features.index(a), source.features.index(b)) for a, b in named]
    rows = source.data.draw(source.engine.affordable_rows(_ROWS), source.seed)
    raw = make_scale(source, "raw")
    which, share, left = unadded_shares(source, rows, columns, raw)
    if len(strong := np.flatnonzero(share >= WEAK)) and (other := _other_scale(source, rows)):
        there = unadded_shares(source, rows, [columns[p] for p in strong], other)[2]
        left[strong] = np.minimum(left[strong], there)
    share = np.where(left < share / 2, left, share)  # a little is always fitted by chance
    outputs = [raw.outputs[k] for k in which]
    found = {"feature": named[:, 0], "other": named[:, 1], "output": outputs, "share": share}
    return pd.DataFrame(found).sort_values("share", ascending=False, kind="stable")


def _other_scale(source: Source, rows: Sample) -> Scale | None:
    """The scale besides the raw one on which the effects might add up, if there is one."""
    engine = source.engine
    scale = make_scale(source, "logit" if engine.predictor.has_probabilities else "response")
    if scale.transform is None:
        one, raw = (engine.predict(rows.table, name) for name in (scale.source, "raw"))
        return None if np.array_equal(one, raw) else scale
    return scale
