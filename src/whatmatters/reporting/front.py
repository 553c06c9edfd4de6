"""The Pareto front: the trials that no other beats in every objective."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd

from whatmatters.reporting import charts
from whatmatters.reporting.decision import trial_rows, trial_table
from whatmatters.reporting.parts import Part
from whatmatters.reporting.trials import some
from whatmatters.results.advice import Advice

_CHARTS = 6
_OPEN, _LISTED = 8, 100  # trials on the front
_DOTS = 1500  # of each kind
_REACH = 5  # times the front's own span, beyond which a trial would only squeeze the front
_LAYERS = {"infeasible": "s5", "beaten": "s0", "front": "s1 big"}


def front(advice: Advice) -> Part | None:
    names = list(advice.directions)
    if len(names) < 2 or None in advice.directions.values() or advice.best.empty:
        return None
    study = advice.study
    trials = study.trials.assign(**{n: pd.to_numeric(study.results[n], "coerce") for n in names})
    kind = study.outcomes.replace({"feasible": "beaten"})
    kind = kind.mask(trials["number"].isin(advice.best["number"]), "front")
    kind = kind[kind.isin(list(_LAYERS)) & np.isfinite(trials[names].astype(float)).all(axis=1)]
    values = trials.loc[kind.index, names].astype(float)
    log = {name: bool(0 < 1000 * x.min() < x.max()) for name, x in values.items()}
    near = pd.DataFrame({n: log[n] | _is_near(values[n], kind == "front") for n in names})
    layers = {name: some(kind.index[(kind == name) & near.all(axis=1)], _DOTS) for name in _LAYERS}

    def label(name: str) -> str:
        return (
            f"{name} ({'lower' if advice.directions[name] == 'minimize' else 'higher'} is better)"
        )

    pairs = list(combinations(names, 2))
    drawn = [
        charts.scatter(
            [(values[x][rows], values[y][rows], _LAYERS[name]) for name, rows in layers.items()],
            label(x),
            label(y),
            log=(log[x], log[y]),
        )
        for x, y in pairs[:_CHARTS]
    ]
    listed = advice.best.iloc[_spread(len(advice.best), _LISTED)]
    columns, rows = trial_rows(advice, trial_table(advice, listed))
    first = _spread(len(rows), _OPEN)
    view = {
        "charts": drawn,
        "n_pairs": len(pairs),
        "n_front": len(advice.best),
        "has_infeasible": len(layers["infeasible"]) > 0,
        "left_off": len(kind) - sum(map(len, layers.values())),
        "columns": columns,
        "open": [rows[i] for i in first],
        "folded": [row for i, row in enumerate(rows) if i not in first],
    }
    table = trial_table(advice, advice.best)
    return Part("The Pareto front", "front.html", view, table, link="Front")


def _spread(count: int, most: int) -> list[int]:
    """Places from one end of the front to the other."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _is_near(values: pd.Series, on_front: pd.Series) -> pd.Series:
    """Near the front, or within the bulk of the trials."""
    low, high = values[on_front].min(), values[on_front].max()
    reach = max(_REACH * (high - low), 2 * (values - values.clip(low, high)).abs().quantile(0.75))
    return values.between(low - reach, high + reach)
