"""The self-check: the trees as we read them, against the model's own predictions."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.trees import TreeModel, Trees, Unreadable

_ROWS = 32  # of each kind: real, on thresholds, with gaps
_TOLERANCE = 2e-5  # of the predictions' range; XGBoost's float32 sums come to about a tenth of it


def verify(engine: TreesEngine, table: Table) -> None:
    """Raise `Unreadable` unless the engine reproduces the model on every scale."""
    rng = np.random.default_rng(0)
    real = table.take(rng.choice(len(table), min(len(table), _ROWS), replace=False))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about rows that the user never made
        probes, answers = _accepted(engine, real, rng)
        sums = engine.sums(probes)
    # A handful of rows say little about how far the predictions range; the leaves know.
    reach = _typical_reach(engine.trees.trees) if len(real) < _ROWS else 0.0
    for scale, theirs in answers.items():
        ours = engine.link(sums, scale)
        if scale == "label" and ours.shape == theirs.shape and (ours != theirs).any():
            ours = _with_ties_broken(engine, sums, ours, theirs)
        _compare(ours, theirs, scale, np.abs(engine.link(sums + reach, scale) - ours).max())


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


def _accepted(
    engine: TreesEngine, real: Table, rng: np.random.Generator
) -> tuple[Table, Mapping[str, Floats]]:
    """The hardest rows that the model takes, and its answers."""
    ask = engine.predictor.answers
    try:
        encoded = engine.trees.encode(real.native)
    except Exception as error:
        ask(real.native)  # if the rows are at fault, the model's own error says it best
        raise Unreadable(f"These rows could not be encoded for the trees: {error}") from error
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
        if dtype.kind not in "fiu":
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


def _compare(ours: Floats, theirs: Floats, scale: str, least: float) -> None:
    if ours.shape != theirs.shape:
        raise Unreadable(f"The trees give {len(ours)} outputs, but the model gives {len(theirs)}.")
    spread = max(float(np.ptp(theirs, axis=1).max()), least)
    size = np.abs(theirs).max()
    allowed = _TOLERANCE * spread + 1e-12 * size if spread else 1e-6 * size
    worst = np.abs(ours - theirs).max()
    if not worst <= allowed:
        raise Unreadable(
            f"The sum of the trees differs from the model's own {scale} by up to {worst:.3g}, "
            f"on predictions that range over {spread:.3g}."
        )
