"""Where a model is asked about rows unlike those that it learnt from."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from whatmatters.data.columns import common_codes, is_ordered, quantiles
from whatmatters.diagnostics.evidence import TOO_FEW, leading, ranking, some_columns, weighty_groups
from whatmatters.preparation.trials import crowd
from whatmatters.results.findings import Finding
from whatmatters.source import Source
from whatmatters.text import listed, percent, printable, quoted

_CHECKED = 32  # leading features
_UNSEEN, _IMPOSSIBLE = 0.05, 0.3  # of the rows
_ENOUGH_TRIALS = 20


def extrapolation(source: Source) -> list[Finding]:
    unseen = list(_unseen(source))
    return [*unseen, *_out_of_reach(source, unseen), *_impossible(source), *_crowded(source)]


def _unseen(source: Source) -> Iterator[Finding]:
    """Rows beyond what the model was trained on."""
    if (train := source.train) is None:
        return
    names = leading(source, _CHECKED)
    shares = {
        name: _share_unseen(column, train.column(source.features.index(name)))
        for name, column in zip(names, some_columns(source, names), strict=True)
    }
    # One new row in n + 1 falls beyond each end by chance alone.
    limit = _UNSEEN + 6 / len(train)
    if beyond := sorted((n for n in names if shares[n] > limit), key=shares.__getitem__)[::-1]:
        yield Finding(
            "extrapolation",
            beyond,
            "medium",
            f"The model never saw values of {listed(beyond)} like some here: "
            f"{percent(shares[beyond[0]])} of the rows lie outside the training data"
            f"{f' in {quoted(beyond[0])}' * (len(beyond) > 1)}.",
            "Distrust predictions and curves there, or train again on rows that cover them.",
        )


def _out_of_reach(source: Source, told: list[Finding]) -> Iterator[Finding]:
    """Features that the model uses, and on which it takes all these rows to be the same."""
    table = ranking(source)
    still = (table["verdict"] == "unclear") & (table["low"] == 0) & (table["high"] == 0)
    known = {name for finding in told for name in finding.features}
    names = [name for name in table["feature"][still] if name not in known]
    if names and len(source.data) >= TOO_FEW and not source.origin.is_surrogate:
        yield Finding(
            "extrapolation",
            names,
            "medium",
            f"The model uses {listed(names)}, but treats all the values in these rows alike, as "
            "trees do with dates after their training. So a score of 0 says nothing.",
            "Judge on rows that span the training range. For a trend, model the change instead.",
        )


def _impossible(source: Source) -> Iterator[Finding]:
    """Rows that shuffling or a curve makes up, and that never occur."""
    for members, _, share in weighty_groups(source)[:2]:
        made_up = _share_impossible(*some_columns(source, members[:2])) if share > 0.1 else 0
        if made_up > _IMPOSSIBLE:
            first, second = map(quoted, members[:2])
            yield Finding(
                "extrapolation",
                members[:2],
                "low",
                f"Changing {first} while {second} stays as it is gives a combination unlike any in "
                f"the data {made_up:.0%} of the time, and there the model is guessing.",
                "Read their separate scores and curves with care; trust the group's score more.",
            )


def _crowded(source: Source) -> Iterator[Finding]:
    """An optimiser's trials, which leave much of the declared space empty."""
    declared = source.study.distributions if source.study else {}
    names = [name for name in leading(source, _CHECKED) if name in declared]
    crowds = {
        name: where
        for name, column in zip(names, some_columns(source, names), strict=True)
        if column.count() >= _ENOUGH_TRIALS
        and (where := crowd(name, column.dropna(), declared[name]))
    }
    if crowds:
        yield Finding(
            "extrapolation",
            list(crowds),
            "medium",
            f"The trials are concentrated: {printable('; '.join(list(crowds.values())[:2]), 300)}.",
            "The fit holds where the trials are. Add random trials before trusting it elsewhere.",
        )


def _share_unseen(column: pd.Series, train: pd.Series) -> float:
    """The share of rows outside the training range, or at a level or gap that it lacks."""
    both = pd.concat([train, column], ignore_index=True)
    codes = common_codes(both, len(both), rare=1)
    seen, new = codes[: len(train)], codes[len(train) :]
    outside = ~np.isin(new, seen)
    if is_ordered(both) and (known := seen[seen >= 0]).size:
        outside &= (new < known.min()) | (new > known.max())
    return float(outside.mean())


def _share_impossible(first: pd.Series, second: pd.Series) -> float:
    """The share of rows that land in a nearly empty cell when one of two columns is shuffled."""
    bins = int(np.clip((len(first) / 10) ** 0.5, 2, 8))
    cells = []
    for column in first, second:
        codes = common_codes(column)
        cells.append((quantiles(codes) * bins).astype(int) if is_ordered(column) else codes)
    real = pd.crosstab(*cells, normalize=True).to_numpy()
    made = np.outer(real.sum(axis=1), real.sum(axis=0))
    return float(made[real < made / 20].sum())
