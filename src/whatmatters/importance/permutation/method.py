"""The call: check, shuffle, judge."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

from whatmatters.arguments import Features
from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Groups
from whatmatters.errors import Unavailable
from whatmatters.importance.judging import (
    Grouping,
    as_importance,
    choose_groups,
    choose_loss,
    with_verdicts,
)
from whatmatters.importance.model_variance import model_variance
from whatmatters.importance.permutation.donors import alike
from whatmatters.importance.permutation.in_the_data import in_the_data, suits
from whatmatters.importance.permutation.segments import by_segment
from whatmatters.importance.permutation.shuffles import POOLED_ROWS, Shuffle
from whatmatters.importance.reach import with_reach
from whatmatters.importance.segments import make_segments
from whatmatters.results.importance import Importance
from whatmatters.source import Fold, Source, method, remembered
from whatmatters.statistics.losses import RowLoss
from whatmatters.statistics.ranking import Ndcg

MAX_REPEATS = 50_000

Repeats = int | Literal["all"]


@method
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
    chosen = choose_groups(source, features, groups)
    source.need_truth("Permutation importance")
    folds = source.folds
    n_rows = sum(len(fold.data) for fold in folds)
    shuffle = Shuffle(
        choose_loss(source, loss),
        list(chosen.values()),
        count_repeats(n_repeats, max(len(fold.data) for fold in folds), conditional),
        partial(_alike, source.seed, source.n_threads) if conditional else None,
    )
    if n_rows < 2:
        raise Unavailable("Permutation importance needs at least 2 rows, so that one can donate.")
    measure = "Conditional permutation importance" if conditional else "Permutation importance"
    if by is not None:
        segments = make_segments(by, source.data, source.original_rows)
        return by_segment(source, measure, shuffle, chosen, segments)
    if not conditional and suits(source, shuffle.loss):
        return as_importance(source, measure, shuffle.loss, chosen, in_the_data(source, shuffle))

    moments = shuffle.measure(folds, source.seed)
    variance = model_variance(source, shuffle.groups, shuffle.loss)
    extra: dict[str, Any] = {
        "std": (moments.repeats / moments.magnitude).std(axis=1) * moments.magnitude
    }
    train = source.train  # which has no queries to rank within
    if train is not None and train.has_truth and not isinstance(shuffle.loss, Ndcg):
        seen = replace(shuffle, n_repeats=count_repeats(n_repeats, len(train), conditional))
        extra["train_importance"] = seen.measure([Fold(source.engine, train)], source.seed).mean

    drawn = n_rows > POOLED_ROWS and not isinstance(shuffle.loss, RowLoss)
    notes = [f"This metric was measured on {POOLED_ROWS:,} random rows."] * drawn
    result = with_verdicts(
        source, measure, shuffle.loss, chosen, moments, notes, variance=variance, **extra
    )
    return with_reach(source, result)


@remembered
def usual_importance(source: Source) -> Importance:
    """Permutation importance at its defaults."""
    return permutation_importance(source)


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
