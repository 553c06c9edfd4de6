"""Permutation importance (Breiman 2001; Fisher, Rudin and Dominici 2019)."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Features
from whatmatters.engines.base import Groups
from whatmatters.importance.judged import Grouping, choose_groups, judged
from whatmatters.importance.shuffles import POOLED_ROWS, Shuffle
from whatmatters.results.importance import Importance, shares
from whatmatters.statistics.catalogue import as_loss
from whatmatters.statistics.losses import EPSILON, RowLoss
from whatmatters.subject import Part, Subject
from whatmatters.surrogate.recipes import for_method

MAX_REPEATS = 50_000
_TUNNY_REPEATS, _TUNNY_SEED = 5, 42


def permutation_importance(
    subject: Subject,
    *,
    loss: Any = None,
    features: Features = None,
    groups: Grouping = None,
    conditional: bool = False,
    n_repeats: int | str = 10,
) -> Importance:
    """How much the loss on held-out rows grows when a feature takes its values from other rows.

    The model is not refitted, so this says what the model relies on, and not what could be
    learnt without the feature. Correlated features stand in for each other: see `groups` and
    `conditional`.

    Parameters
    ----------
    loss : str, scorer or callable, optional
        ``"squared_error"`` (the default for numbers), ``"brier"`` (for classes; the error rate
        where there are no probabilities), ``"log_loss"``, ``"absolute_error"``,
        ``"poisson_deviance"``, ``"gamma_deviance"``, a scikit-learn scorer or its name, or
        ``f(y, prediction)`` giving one loss a row. Larger always means more important.
    features : str or list of str, optional
        The features or groups to measure; all by default.
    groups : dict or "auto", optional
        Columns that take their values from one donor together, as ``{name: [columns]}``.
        ``"auto"`` groups correlated columns. The other columns stay single.
    conditional : bool, default False
        Take donors from rows that are alike in the other features, which measures what a
        feature adds to them.
    n_repeats : int or "all", default 10
        Donors for each row, at most 50,000. ``"all"`` is every other row.

    Returns
    -------
    Importance
        `to_frame()` has feature, importance, low and high (a 95% interval for the value on
        endless rows), std (over the repeats), p_value (one-sided, before Holm's correction),
        share, verdict, train_importance (given ``train``), rank_low and rank_high (the best and
        worst rank that the intervals allow) and few_rows.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> ex = wm.explain(lambda X: X[:, 0], X, X[:, 0])
    >>> ex.permutation_importance().to_frame()["verdict"].tolist()
    ['matters', 'unused']
    """
    chosen = choose_groups(subject, features, groups)
    subject = for_method(subject, "permutation")
    parts = subject.judges("Permutation importance")
    n_rows = sum(len(part.sample) for part in parts)
    shuffle = Shuffle(
        as_loss(loss, parts[0].engine.predictor, parts[0].sample),
        list(chosen.values()),
        _count(n_repeats, max(len(part.sample) for part in parts), conditional),
        partial(_alike, subject.seed) if conditional else None,
    )
    if subject.recipe == "tunny" and not conditional:
        return _tunny(subject, shuffle, chosen)
    if n_rows < 2:
        raise ValueError("Permutation importance needs at least 2 rows, so that one can donate.")

    moments, order = shuffle.measure(parts, subject.seed), None
    if ranked := subject.ranked:
        plain = as_loss(None, ranked[0].engine.predictor, ranked[0].sample)
        order = replace(shuffle, loss=plain).measure(ranked, subject.seed)
    extra: dict[str, Any] = {"std": moments.repeats.std(axis=1)}
    if not subject.cross_fitted and (train := parts[0].train) is not None:
        seen = replace(shuffle, n_repeats=_count(n_repeats, len(train), conditional))
        extra["train_importance"] = seen.measure([Part(parts[0].engine, train)], subject.seed).mean

    drawn = n_rows > POOLED_ROWS and not isinstance(shuffle.loss, RowLoss)
    notes = [f"This metric was measured on {POOLED_ROWS:,} random rows."] * drawn
    measure = "Conditional permutation importance" if conditional else "Permutation importance"
    return judged(subject, measure, shuffle.loss, chosen, moments, order, notes, **extra)


def _count(n_repeats: Any, n_rows: int, conditional: bool) -> int:
    if isinstance(n_repeats, str) and n_repeats == "all":
        if conditional:
            raise ValueError('n_repeats="all" is not for conditional=True. Give a number.')
        n_repeats = n_rows
    if not isinstance(n_repeats, Integral) or isinstance(n_repeats, bool) or n_repeats < 1:
        raise ValueError(f'n_repeats must be a whole number from 1, or "all"; got {n_repeats!r}.')
    count = max(1, min(int(n_repeats), n_rows - 1))
    if count > MAX_REPEATS:
        raise ValueError(
            f"n_repeats asks for {count:,} donors a row, and the limit is {MAX_REPEATS:,}. "
            "With so many rows, 10 is plenty."
        )
    return count


def _alike(seed: int, piece: Sample, groups: Groups, repeats: range) -> Ints:
    from whatmatters.importance.donors import alike

    return alike(piece, groups, len(repeats), seed + repeats.start)


def _seeded(piece: Sample, groups: Groups, repeats: range) -> Ints:
    seeds = [[_TUNNY_SEED + _TUNNY_REPEATS * group[0] + r for r in repeats] for group in groups]
    orders = [[np.random.default_rng(s).permutation(len(piece)) for s in row] for row in seeds]
    return np.swapaxes(orders, 1, 2)


def _tunny(subject: Subject, shuffle: Shuffle, chosen: dict[str, list[int]]) -> Importance:
    """Tunny Dashboard's procedure: five seeded shuffles a feature, each rise clipped at 0."""
    shuffle = replace(shuffle, n_repeats=_TUNNY_REPEATS, donors=_seeded)
    moments = shuffle.measure(subject.held_out, None)
    rises = np.maximum(moments.repeats - max(EPSILON - abs(moments.base), 0), 0)
    importance = rises.mean(axis=1)
    note = (
        "Tunny's recipe always takes 5 repeats and clips each at 0, which flatters features that "
        "do nothing. The interval and the verdict use the rises as they are."
    )
    return judged(
        subject,
        "Permutation importance",
        shuffle.loss,
        chosen,
        moments,
        notes=[*subject.notes, note],
        importance=importance,
        std=rises.std(axis=1),
        share=shares(importance) * (importance.sum() >= EPSILON),
    )
