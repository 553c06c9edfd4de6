"""The call, and the intervals of its shares."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from whatmatters.arguments import Features, whole_number
from whatmatters.arrays import Floats
from whatmatters.engines.base import Engine
from whatmatters.errors import Unavailable
from whatmatters.importance.tunny import forest_anova
from whatmatters.importance.variance.region import (
    Direction,
    DiscreteInput,
    Over,
    Region,
    find_region,
    near_the_best,
)
from whatmatters.importance.variance.sobol import Changes, on_grid, uniform
from whatmatters.results.importance import VarianceImportance
from whatmatters.source import Source
from whatmatters.statistics.replicates import Replicates, jackknife_factor, spread

MAX_FEATURES, MAX_PAIRED, MAX_CELLS = 10_000, 500, 1 << 24

_FEW_POINTS = 128  # enough to order the features, and to see how far the folds' models differ


def variance_importance(
    source: Source,
    *,
    features: Features = None,
    over: Over | None = None,
    pairs: bool = False,
    direction: Direction | None = None,
    n_points: int | None = None,
) -> VarianceImportance:
    """The share of the prediction's variance that is due to each feature (Sobol indices).

    With the features varying independently, ``main`` is Var(E[f | feature]) / Var(f), what the
    feature explains alone, and ``total`` adds all of its interactions. Neither is rescaled.
    Where features are strongly correlated, independence asks about rows that never occur.

    Parameters
    ----------
    features : str or list of str, optional
        Those to list; all by default. The others still vary.
    over : {"space", "data", "best"}, optional
        Where the features vary: over a study's declared ranges (the default where there are
        any), over each column's own values (the default otherwise), or over the values of the
        best tenth of the rows. A conditional parameter is in use where its parents allow it.
    pairs : bool
        Give each pair's share beyond the two main effects, instead of each feature's.
    direction : {"minimize", "maximize"}, optional
        Which rows are best, where no study says.
    n_points : int, optional
        Quasi-random points, rounded up to a power of two. Each costs 2 * (features + 1)
        predictions. By default up to 8,192 for your own model and 1,024 for a surrogate.
        Where the features have few enough combinations, all are tried and the shares are exact.

    Returns
    -------
    VarianceImportance
        Its 95% intervals cover the error of integration and, for a surrogate, how the shares
        move with the trials that it is fitted on. They do not cover what it cannot learn.

    References
    ----------
    Sobol (2001); Hutter, Hoos and Leyton-Brown (2014). The estimator is the symmetric one of
    Azzini, Mara and Rosati (2021), under which ``main`` never exceeds ``total``.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.random.default_rng(0).uniform(size=(5000, 2))
    >>> ex = wm.explain(lambda X: X[:, 0] + 2 * X[:, 1], X)
    >>> ex.variance_importance().to_frame()["main"].round(1).tolist()
    [0.8, 0.2]
    """
    if source.origin.is_recipe:
        if over or pairs or direction or n_points:
            raise ValueError(
                'recipe="tunny" gives only main effects over the observed ranges. '
                "Leave out the options, or the recipe."
            )
        return forest_anova(source.stand_in("variance"))[features]
    source, refitted = _near_the_best(source, direction) if over == "best" else (source, ())
    if over is None:
        over = "space" if source.study and source.study.distributions else "data"
    n_points = _count_points(source, n_points, pairs)
    region = find_region(source, over, direction)
    rivals = source.models.rivals if over == "space" else ()
    shares, margin = _estimate(source, rivals, region, n_points, pairs)
    notes = region.notes
    if not pairs and not shares.any():
        notes += ("The prediction does not vary there, so every share is 0.",)
    if source.origin.cross_fitted and source.fit and source.fit.score <= 0:
        notes += ("The model does no better than a constant, so do not trust these shares.",)
    names, outputs = source.features, source.engine.predictor.outputs("response")
    return VarianceImportance.of(
        names, outputs, shares, margin, pairs, over=over, fit=source.fit, notes=(*notes, *refitted)
    )[features]


def _near_the_best(source: Source, direction: Direction | None) -> tuple[Source, tuple[str, ...]]:
    """With a surrogate that the far worse rows do not distract, and a note on that."""
    if not source.origin.is_surrogate or source.sheet is not None:
        return source, ()
    from whatmatters.sources.surrogate import fitted_again  # which `explain` need not wait for

    near = near_the_best(source, direction)
    if near.all() or not np.ptp(source.data.in_memory().target[near]):
        return source, ()
    note = f"The surrogate was fitted again without the far worse rows ({(~near).sum():,})."
    return fitted_again(source, np.flatnonzero(near), "far worse than the best"), (note,)


def _estimate(
    source: Source, rivals: Sequence[Engine], region: Region, n_points: int, pairs: bool
) -> tuple[Floats, Floats]:
    """The shares, and half the width of their intervals."""
    engine, table, count = source.engine, source.data.like, len(source.features)
    replicates = source.replicates or Replicates([], 0)

    def doubt(shares_of: Callable[[Engine], Floats], whole: Floats) -> Floats:
        """Where no trial went, models of one kind guess alike, so other kinds are asked too."""
        apart = np.max([0 * whole, *(np.abs(shares_of(e) - whole) for e in rivals)], axis=0)
        own = _margin(list(map(shares_of, replicates.engines)), whole, replicates.factor)
        return np.hypot(own, apart)

    grid = [levels for levels in region.inputs.values() if isinstance(levels, DiscreteInput)]
    size = math.prod(len(levels.mass) for levels in grid)
    if len(grid) == count and size <= n_points * min(count, 16):
        shares = on_grid(engine, table, region, grid, pairs)
        return shares, doubt(lambda e: on_grid(e, table, region, grid, pairs), shares)
    u = uniform(count, n_points, source.seed)
    # The models share the pilot's points, so that nothing else tells them apart.
    pilot = Changes.of(engine, table, region, few := u[..., :_FEW_POINTS])
    of_model = doubt(lambda e: Changes.of(e, table, region, few).shares(pairs), pilot.shares(pairs))
    totals = pilot.shares(False)[1].max(axis=0).round(6)
    u = u[np.argsort(-totals, kind="stable").argsort()]  # the evenest draws go where they count
    changes = Changes.of(engine, table, region, u)
    shares = changes.shares(pairs)
    blocks = changes.without_each_block(pairs)
    return shares, np.hypot(_margin(blocks, shares, jackknife_factor(len(blocks))), of_model)


def _margin(estimates: list[Floats], whole: Floats, factor: float) -> Floats:
    return factor * spread(estimates, whole) if estimates else np.zeros(())


def _count_points(source: Source, n_points: Any, pairs: bool) -> int:
    count, limit = len(source.features), MAX_PAIRED if pairs else MAX_FEATURES
    if count > limit or (pairs and count < 2):
        raise Unavailable(
            f"Variance importance{' of pairs' * pairs} takes from {1 + pairs} to {limit:,} "
            f"features; there are {count:,}."
        )
    if n_points is None:
        n_points = int(
            np.clip((1 << 17) // count, 256, 1024 if source.origin.cross_fitted else 8192)
        )
    return 1 << (whole_number(n_points, "n_points", 64, MAX_CELLS // count) - 1).bit_length()
