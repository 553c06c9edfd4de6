"""The self-check: the trees as we read them, against the model's own predictions."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.engines.attribution import verify_sources
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.trees import TreeModel, Trees, Unreadable

_ROWS = 32  # of each kind: real, on thresholds, with gaps
_POOL_ROWS = 128  # that columns are moved between
_TOLERANCE = 2e-5  # of the predictions' range; XGBoost's float32 sums come to about a tenth of it


def verify(engine: TreesEngine, table: Table) -> bool:
    """Raise `Unreadable` unless the trees, and the columns that they read, are the model's.

    False if they are, but rounding, ours or the model's, would show in the engine's answers.
    """
    rng, model = np.random.default_rng(0), engine.trees
    pool = table.take(rng.choice(len(table), min(len(table), _POOL_ROWS), replace=False))
    real = pool.take(np.arange(min(len(pool), _ROWS)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about rows that the user never made
        encoded = _encoded(engine, pool)
        if model.credit is None:  # or else the stages prove the inputs' columns
            verify_sources(model.encode, model.source, table, pool, encoded, rng)
        probes, answers = _accepted(engine, real, encoded[: len(real)], rng)
        forest = engine.forest(probes)
        exact = not forest.is_coarse
        sums = engine.sums(probes) if exact else _walked(model.trees, model.encode(probes.native))
    # A handful of rows say little about how far the predictions range; the leaves know.
    reach = _typical_reach(model.trees) if len(real) < _ROWS else 0.0
    sizes = np.abs(sums) + (np.abs(forest.base) + forest.typical)[:, None]
    rounding = 1e-15 * len(model.trees.output) ** 0.5 * sizes
    for scale, theirs in answers.items():
        ours = engine.link(sums, scale)
        if ours.shape != theirs.shape:
            raise Unreadable(
                f"The trees give {len(ours)} outputs, but the model gives {len(theirs)}."
            )
        if scale == "label" and (ours != theirs).any():
            ours = _with_ties_broken(engine, sums, ours, theirs)
        least = np.abs(engine.link(sums + reach, scale) - ours).max() if reach else 0.0
        bounded = engine.predictor.is_classifier and scale in ("response", "label")
        excess = np.abs(ours - theirs) - allowed(theirs, least, bounded)
        if (excess <= 0).all():
            continue
        if bounded or not (excess <= np.abs(engine.link(sums + rounding, scale) - ours)).all():
            raise Unreadable(
                f"The sum of the trees differs from the model's own {scale} by up to "
                f"{np.abs(ours - theirs).max():.3g}, on predictions that range over "
                f"{np.ptp(theirs, axis=1).max():.3g}."
            )
        exact = False
    return exact


def allowed(theirs: Floats, least: float, bounded: bool) -> Floats:
    """How far each answer may be off. An outlier widens its own margin, and not the others'."""
    whole = max(float(np.ptp(theirs, axis=1).max()), least)
    limits = np.full(theirs.shape, _TOLERANCE * whole if whole else 1e-6 * np.abs(theirs).max())
    if bounded:
        return limits + 1e-12
    for margins, values in zip(limits, theirs, strict=True):
        if len(distinct := np.unique(values)) > 2:
            low, high = distinct[(len(distinct) - 1) * np.array([1, 3]) // 4]
            own = max(100 * (high - low), least) + np.abs(values - low)
            np.minimum(margins, _TOLERANCE * own, out=margins)
    return limits


def _walked(trees: Trees, inputs: Floats) -> Floats:
    """The sums in floating point, which keeps small leaves whatever the size of the others."""
    root = np.repeat(trees.start[:-1], len(inputs))
    row = np.tile(np.arange(len(inputs)), len(trees.output))
    node, moving = root.copy(), np.arange(len(root))
    while len(moving := moving[trees.left[node[moving]] >= 0]):
        at = node[moving]
        x = inputs[row[moving], trees.feature[at]]
        left = x <= trees.threshold[at]
        if trees.level_set is not None and trees.levels is not None:
            coded = (trees.level_set[at] >= 0) & ~np.isnan(x)
            left[coded] = trees.levels[trees.level_set[at[coded]], x[coded].astype(int)]
        left = np.where(np.isnan(x), trees.missing_left[at], left)
        node[moving] = root[moving] + np.where(left, trees.left[at], trees.right[at])
    sums = np.zeros((len(trees.base), len(inputs)))
    outputs = np.repeat(trees.output, len(inputs))[:, None] + np.arange(trees.value.shape[1])
    np.add.at(sums, (outputs, row[:, None]), trees.value[node])
    return sums / trees.divisor + trees.base[:, None]


def _typical_reach(trees: Trees) -> float:
    """About how far apart two rows' sums lie."""
    leaves = trees.value[:100_000][trees.left[:100_000] < 0]
    if not leaves.size:
        return 0.0
    return float(np.ptp(np.quantile(leaves, [0.1, 0.9])) * len(trees.output) ** 0.5 / trees.divisor)


def _with_ties_broken(engine: TreesEngine, sums: Floats, ours: Floats, theirs: Floats) -> Floats:
    """Where votes are tied, the model's own rounding picks the label, and either is right."""
    for step in np.r_[np.eye(len(sums)), -np.eye(len(sums))] * 1e-12:
        ours = np.where(engine.link(sums + step[:, None], "label") == theirs, theirs, ours)
    return ours


def _encoded(engine: TreesEngine, rows: Table) -> Floats:
    try:
        return engine.trees.encode(rows.native)
    except Exception as error:
        engine.predictor.answers(
            rows.native
        )  # if the rows are at fault, its own error says it best
        raise Unreadable(f"These rows could not be encoded for the trees: {error}") from error


def _accepted(
    engine: TreesEngine, real: Table, encoded: Floats, rng: np.random.Generator
) -> tuple[Table, Mapping[str, Floats]]:
    """The hardest rows that the model takes, and its answers."""
    ask = engine.predictor.answers
    for edges in _built(engine.trees, real, encoded, rng):
        probes = real.stack(edges)
        with suppress(Exception):  # each library has its own class for values that it refuses
            return probes, ask(probes.native)
    return real, ask(real.native)


def _built(
    model: TreeModel, real: Table, encoded: Floats, rng: np.random.Generator
) -> Iterator[Table]:
    """Rows on and beside thresholds: with gaps as well, then without.

    Random rows seldom expose a wrong cast, comparison or rule for gaps. Thresholds can be aimed at
    only in the columns that reach the trees as they are.
    """
    trees = model.trees
    nodes = rng.integers(len(trees.left), size=4096) if len(trees.left) else np.empty(0, int)
    numeric = (trees.left[nodes] >= 0) & (np.abs(trees.threshold[nodes]) < 1e30)
    if trees.level_set is not None:
        numeric &= trees.level_set[nodes] < 0
    nodes = nodes[numeric & (trees.feature[nodes] < len(model.source))]
    nodes = nodes[np.argsort(trees.feature[nodes], kind="stable")]
    inputs, first, counts = np.unique(trees.feature[nodes], return_index=True, return_counts=True)
    picks = first[:, None] + rng.integers(counts[:, None], size=(len(inputs), 2 * _ROWS))
    cuts = _beside(trees.threshold[nodes[picks]], rng)
    gappy = np.where(
        (rng.random(cuts.shape) < 0.25) & (np.arange(2 * _ROWS) >= _ROWS), np.nan, cuts
    )

    plain, with_gaps = {}, {}
    for i, j in enumerate(model.source[inputs].tolist()):
        dtype = getattr(real.dtype(j), "numpy_dtype", real.dtype(j))  # that of a nullable type
        if not isinstance(dtype, np.dtype) or dtype.kind not in "fiu":
            continue
        column = real.values(j).astype(encoded.dtype)
        if not np.array_equal(column, encoded[:, inputs[i]], equal_nan=True):
            continue
        if dtype.kind == "f":
            plain[j], with_gaps[j] = cuts[i].astype(dtype), gappy[i].astype(dtype)
        else:
            whole, limits = np.floor(cuts[i]) + rng.integers(2, size=2 * _ROWS), np.iinfo(dtype)
            whole = whole.clip(max(limits.min, -(2**62)), min(limits.max, 2**62))
            plain[j] = with_gaps[j] = whole.astype(dtype)
    if any(with_gaps[j] is not plain[j] for j in plain):
        yield real.points(with_gaps)
    if plain:
        yield real.points(plain)


def _beside(cuts: Floats, rng: np.random.Generator) -> Floats:
    """Each threshold or one of its neighbours, in float64 or in float32."""
    narrow = cuts.astype(np.float32)
    towards = rng.integers(-1, 2, cuts.shape).astype(np.float32) * np.float32(1e31)
    both = [np.nextafter(values, values + towards) for values in (cuts, narrow)]
    return np.where(rng.random(cuts.shape) < 0.5, *both)
