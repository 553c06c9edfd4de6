"""Permutation importance (Breiman 2001; Fisher, Rudin and Dominici 2019)."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Groups
from whatmatters.errors import Unavailable
from whatmatters.importance import exact
from whatmatters.importance.by_segment import by_segment
from whatmatters.importance.donors import alike, with_donors
from whatmatters.importance.in_the_data import in_the_data, suits
from whatmatters.importance.judging import (
    Grouping,
    as_importance,
    choose_groups,
    choose_loss,
    model_variance,
    with_verdicts,
)
from whatmatters.importance.segments import make_segments
from whatmatters.importance.shuffles import POOLED_ROWS, Shuffle
from whatmatters.importance.tunny import clipped_importance
from whatmatters.refits import Fold
from whatmatters.results.importance import Importance
from whatmatters.source import Source, remembered
from whatmatters.statistics.intervals import ESTABLISHED, p_by_fold
from whatmatters.statistics.losses import RowLoss
from whatmatters.statistics.metrics import Ndcg
from whatmatters.text import listed

MAX_REPEATS = 50_000

Repeats = int | Literal["all"]
_REACH_ROWS = 2000


def permutation_importance(
    source: Source,
    *,
    loss: Any = None,
    features: Features = None,
    groups: Grouping = None,
    by: Any = None,
    conditional: bool = False,
    n_repeats: Repeats = 10,
) -> Importance:
    """How much the loss on held-out rows grows when a feature takes its values from other rows.

    The model is not refitted, so this says what the model relies on, and not what could be
    learnt without the feature. Correlated features stand in for each other: see `groups` and
    `conditional`. From `analyze`, the verdict says whether a feature adds to all the others.

    Parameters
    ----------
    loss : str, scorer or callable, optional
        By default the explanation's own. Otherwise ``"squared_error"``, ``"absolute_error"``,
        ``"brier"``, ``"log_loss"``, ``"poisson_deviance"``, ``"gamma_deviance"``,
        ``"tweedie_deviance"``, ``"pinball"``, ``"concordance"``, ``"ndcg"`` (within
        ``cluster``), a scikit-learn scorer or its name, or
        ``f(y, prediction)`` giving one loss a row. Larger always means more important.
    features : str or list of str, optional
        The features or groups to measure; all by default.
    groups : dict or "auto", optional
        Columns to shuffle together, as ``{name: [columns]}``.
        ``"auto"`` groups correlated columns. The other columns stay single.
    by : str or array-like, optional
        A column's name, or one label a row. Each segment gets rows of its own in the result, from
        shuffling within it, and `differences` compares them. A number with more than 8
        values is cut at its quartiles, and missing labels are a segment.
    conditional : bool, default False
        Shuffle only among rows that are alike in the other features, which measures what a
        feature adds to them.
    n_repeats : int or "all", default 10
        Shuffles, at most 50,000. ``"all"`` gives each row the value of every other row in turn.

    Returns
    -------
    Importance
        `to_frame()` has feature, importance, low and high (a 95% interval for the value on
        endless rows), std (over the repeats), p_value (before Holm's correction),
        share, verdict, train_importance (given ``train``), rank_low and rank_high (the best and
        worst rank that the intervals allow) and few_rows. Given `by`, it has by and n_rows in
        place of the ranks and train_importance.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> ex = wm.explain(lambda X: X[:, 0], X, X[:, 0])
    >>> ex.permutation_importance().to_frame()["verdict"].tolist()
    ['matters', 'unused']
    """
    source.need_truth("Permutation importance")
    measure = "Conditional permutation importance" if conditional else "Permutation importance"
    # Which estimator runs is decided here, and nowhere else.
    if source.sheet is not None and by is None:  # a small table, by least squares
        count_repeats(n_repeats, len(source.data), conditional)  # checked, though all runs donate
        alter = exact.swapped_among_alike if conditional else exact.swapped
        return exact.exact_importance(source, measure, alter, loss, features, groups, std=0.0)
    if source.origin.is_recipe and by is None and not conditional:
        return clipped_importance(source.stand_in("permutation"), loss, features, groups)
    source = with_donors(source.stand_in("permutation"))
    chosen = choose_groups(source, features, groups)
    shuffle = Shuffle(
        choose_loss(source, loss),
        list(chosen.values()),
        count_repeats(n_repeats, max(len(fold.data) for fold in source.folds), conditional),
        partial(_alike, source.seed, source.n_threads) if conditional else None,
    )
    if sum(len(fold.data) for fold in source.folds) < 2:
        raise Unavailable("Permutation importance needs at least 2 rows, so that one can donate.")
    if by is not None:
        segments = make_segments(by, source.data, source.original_rows)
        return by_segment(source, measure, shuffle, chosen, segments)
    if not conditional and suits(source, shuffle.loss):  # of the function behind a table
        return as_importance(source, measure, shuffle.loss, chosen, in_the_data(source, shuffle))
    return _of_the_models(source, measure, shuffle, chosen, n_repeats)


def _of_the_models(
    source: Source, measure: str, shuffle: Shuffle, chosen: dict[str, list[int]], n_repeats: Repeats
) -> Importance:
    """The definition itself: the rise in the models' loss on their held-out rows."""
    moments = shuffle.measure(source.folds, source.seed)
    variance = model_variance(source, shuffle.groups, shuffle.loss)
    extra: dict[str, Any] = {
        "std": (moments.repeats / moments.magnitude).std(axis=1) * moments.magnitude
    }
    if source.timeline is not None and len(source.folds) > 2:
        with suppress(ValueError):  # a metric may have no value in a fold alone
            extra["p_other"] = p_by_fold([shuffle.measure([f], source.seed) for f in source.folds])
    train = source.train  # which has no queries to rank within
    if train is not None and train.has_truth and not isinstance(shuffle.loss, Ndcg):
        seen = replace(
            shuffle, n_repeats=count_repeats(n_repeats, len(train), bool(shuffle.donors))
        )
        extra["train_importance"] = seen.measure([Fold(source.engine, train)], source.seed).mean

    n_rows = sum(len(fold.data) for fold in source.folds)
    drawn = n_rows > POOLED_ROWS and not isinstance(shuffle.loss, RowLoss)
    notes = [f"This metric was measured on {POOLED_ROWS:,} random rows."] * drawn
    result = with_verdicts(
        source, measure, shuffle.loss, chosen, moments, notes, variance=variance, **extra
    )
    return _with_reach(source, result)


@remembered
def usual_importance(source: Source) -> Importance:
    """Permutation importance at its defaults."""
    return permutation_importance(source)


def n_established(source: Source) -> int:
    return int(usual_importance(source).table["verdict"].isin(ESTABLISHED).sum())


def count_repeats(n_repeats: Any, n_rows: int, conditional: bool) -> int:
    if isinstance(n_repeats, str) and n_repeats == "all":
        if conditional:
            raise ValueError('n_repeats="all" is not for conditional=True. Give a number.')
        n_repeats = n_rows
    if not isinstance(n_repeats, Integral) or isinstance(n_repeats, bool) or n_repeats < 1:
        raise ValueError(f'n_repeats must be a whole number from 1, or "all"; got {n_repeats!r}.')
    count = max(1, min(int(n_repeats), n_rows - 1))
    if count > MAX_REPEATS:
        raise ValueError(
            f"n_repeats asks for {count:,} shuffles, and the limit is {MAX_REPEATS:,}. "
            "With so many rows, 10 is plenty."
        )
    return count


def _alike(seed: int, n_threads: int, piece: Sample, groups: Groups, repeats: range) -> Ints:
    return alike(piece, groups, len(repeats), seed + repeats.start, n_threads)


def _with_reach(source: Source, result: Importance) -> Importance:
    """With "unclear", not "unused", for a feature that the model uses beyond these rows."""
    table = result.table
    still = table["verdict"].to_numpy() == "unused"
    if source.origin.is_surrogate or not still.any():
        return result
    names = table["feature"].to_numpy()[still]
    members = [(result.groups or {}).get(name, [name]) for name in names]
    asked = {name for group in members for name in group}
    beyond = set().union(*(_beyond_splits(source, fold, asked) for fold in source.models.scored))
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
    table = fold.data.draw(_REACH_ROWS, source.seed).table
    values = np.concatenate([model.encode(run.native)[:, inputs] for run in table.runs(256)])
    low, high = np.fmin.reduce(values)[which], np.fmax.reduce(values)[which]
    parts = (low <= trees.threshold[splits]) & (trees.threshold[splits] < high)
    if trees.level_set is not None:
        parts = np.where(trees.level_set[splits] >= 0, low < high, parts)
    columns = model.source[inputs][which]
    return {source.features[j] for j in np.setdiff1d(columns, columns[parts])}
