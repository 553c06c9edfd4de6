"""The self-check: a model as we read it, against its own predictions.

Two things are proved. The answers agree, on real rows and on made-up ones. And each input of the
model is made from the column that will get its credit, which moving columns between rows shows.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.table import Table, as_table
from whatmatters.engines.base import Engine
from whatmatters.engines.predict import ModelFingerprint
from whatmatters.engines.probes import (
    CELLS,
    ROWS,
    SEARCHED_ROWS,
    moves_in_halves,
    on_thresholds,
    pieced,
    swap_probes,
)
from whatmatters.engines.stages.engine import StagesEngine
from whatmatters.engines.stages.runner import RowPool, SwapJob, feeds
from whatmatters.engines.threads import spans
from whatmatters.engines.trees import TreesEngine
from whatmatters.models import chain
from whatmatters.models.feeding import take
from whatmatters.models.predictor import Predictor
from whatmatters.models.read_chain import read_chain
from whatmatters.models.trees import TreeModel, Trees, Unreadable

_POOL_ROWS = 128  # that columns are moved between
_TOLERANCE = 2e-5  # of the predictions' range; XGBoost's float32 sums come to about a tenth of it
_PARTS = {
    chain.Linear: "a linear model",
    chain.Units: "a layer of units",
    chain.Tables: "tables of scores",
    chain.TreeSum: "trees",
    chain.Statistics: "trees over target statistics",
    chain.Called: "a part that is called",
}


def verify(engine: TreesEngine, table: Table) -> bool:
    """Raise `Unreadable` unless the trees, and the columns that they read, are the model's.

    Returns False if they are right, but rounding errors would show in the engine's answers.
    """
    rng, model = np.random.default_rng(0), engine.trees
    pool = table.take(rng.choice(len(table), min(len(table), _POOL_ROWS), replace=False))
    real = pool.take(np.arange(min(len(pool), ROWS)))
    with warnings.catch_warnings(action="ignore"):  # about rows that the user never made
        encoded = _encoded(engine, pool)
        if model.credit is None:  # or else the stages prove the inputs' columns
            _verify_sources(model, table, pool, encoded, rng)
        probes, answers = _accepted(engine, real, encoded[: len(real)], rng)
        forest = engine.forest(probes)
        exact = not forest.is_coarse
        sums = engine.sums(probes) if exact else _walked(model.trees, model.encode(probes.native))
    # A handful of rows say little about the predictions' range, so take it from the leaves.
    reach = _typical_reach(model.trees) if len(real) < ROWS else 0.0
    sizes = np.abs(sums) + (np.abs(forest.base) + forest.typical)[:, None]
    rounding = 1e-15 * len(model.trees.output) ** 0.5 * sizes
    for scale, theirs in answers.items():
        ours = engine.link(sums, scale)
        if scale == "label" and ours.shape == theirs.shape and (ours != theirs).any():
            ours = _with_ties_broken(engine, sums, ours, theirs)
        least = np.abs(engine.link(sums + reach, scale) - ours).max() if reach else 0.0
        rounded = partial(engine.link, sums + rounding, scale)
        exact &= _compare(engine, ours, theirs, scale, least, rounded)
    return exact


def _compare(
    engine: Engine, ours: Floats, theirs: Floats, scale: str, least: float = 0, rounded: Any = None
) -> bool:
    """Raise unless the answers agree. False if they do only as far as rounding allows.

    `least` is the range that the predictions are known to have, whatever these rows show.
    `rounded()` gives our answers with the largest rounding error that their sums may have.
    """
    if ours.shape != theirs.shape:
        raise Unreadable(f"We read {len(ours)} outputs, but the model gives {len(theirs)}.")
    bounded = engine.predictor.is_classifier and scale in ("response", "label")
    excess = np.abs(ours - theirs) - _allowed(theirs, least, bounded)
    if (excess <= 0).all():
        return True
    if bounded or rounded is None or not (excess <= np.abs(rounded() - ours)).all():
        raise Unreadable(
            f"The {engine.name} engine differs from the model's own {scale} by up to "
            f"{np.abs(ours - theirs).max():.3g}, on predictions that range over "
            f"{np.ptp(theirs, axis=1).max():.3g}."
        )
    return False


def _allowed(theirs: Floats, least: float, bounded: bool) -> Floats:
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
        # If the rows are at fault, the model's own error says it best.
        engine.predictor.answers(rows.native)
        raise Unreadable(f"These rows could not be encoded for the trees: {error}") from error


def _accepted(
    engine: TreesEngine, real: Table, encoded: Floats, rng: np.random.Generator
) -> tuple[Table, Mapping[str, Floats]]:
    """The real rows with the most searching probes that the model accepts, and its answers."""
    ask = engine.predictor.answers
    for edges in on_thresholds(engine.trees, real, encoded, rng):
        probes = real.stack(edges)
        with suppress(Exception):  # each library has its own class for values that it refuses
            return probes, ask(probes.native)
    return real, ask(real.native)


def _verify_sources(
    model: TreeModel, table: Table, pool: Table, encoded: Floats, rng: np.random.Generator
) -> None:
    """Each input is made from its `source` alone. `pool` is some of the rows, `encoded`."""
    source = model.source
    if not ((source >= 0) & (source < len(table.names))).all():
        raise Unreadable("The model reads a column that X does not have.")
    room = CELLS // max(len(source), 0 if sparse.issparse(table.native) else len(table.names))
    size = min(len(table), SEARCHED_ROWS, room)
    varies = _differ(encoded, encoded[0])
    if not varies.any(axis=0).all() and size > len(pool):  # such as a rare level's indicator
        more = table.take(np.sort(rng.choice(len(table), size, replace=False)))
        with suppress(Exception):  # a row that the model refuses is for the methods to report
            pool, encoded = more, model.encode(more.native)
        varies = _differ(encoded, encoded[0])

    columns, owner = np.unique(source, return_inverse=True)
    givers = moves_in_halves(varies, owner, room, rng)
    try:
        moved = model.encode(pieced(pool, givers[:, -1], columns, givers[:, :-1]))
    except Exception as error:
        raise Unreadable(f"Rows with moved columns could not be encoded: {error}") from error
    _compare_inputs(moved, encoded, givers[:, owner], source, table)


def _compare_inputs(moved: Floats, own: Floats, givers: Ints, source: Ints, table: Table) -> None:
    """In a row pieced together, each input must be as it was in the row that gave its column."""
    if (wrong := _differ(moved, np.take_along_axis(own, givers, axis=0)).any(axis=0)).any():
        name = table.names[source[wrong.argmax()]]
        raise Unreadable(f"An input of the model does not follow {name!r} alone, as we read it to.")


def _differ(a: Floats, b: Floats) -> Bools:
    """By more than the last digit, which can depend on a value's place in a vector."""
    with np.errstate(invalid="ignore", over="ignore"):
        close = np.abs(a - b) <= 2 * np.finfo(a.dtype).eps * np.minimum(np.abs(a), np.abs(b))
    return ~(close | (a == b) | (np.isnan(a) & np.isnan(b)))


def checked_stages(predictor: Predictor, table: Table, n_threads: int) -> StagesEngine:
    """The engine, if it reproduces the model on rows like these. Raises `Unreadable`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about rows that the user never made
            pool, givers, job = swap_probes(table, np.random.default_rng(0))
            heads, last = read_chain(predictor, pool)
            engine = StagesEngine(predictor, heads, last, "", n_threads)
            _verify_feeds(engine, pool, givers)
            _verify_trees(engine, pool)
            asked = np.r_[: pool.n_rows, len(givers) - job.index.size : len(givers)]
            _verify_swaps(engine, job, _answers(predictor, last, take(pool.native(last), asked)))
            _verify_mixing(engine, job)
    except Unreadable:
        raise
    except Exception as error:  # the model's own code ran, and the predict engine will report it
        raise Unreadable(f"The model could not be run stage by stage: {error!r}.") from error
    engine.reason = _reason(engine)
    if predictor.may_change and engine.calls_model:
        engine.fingerprint = ModelFingerprint(predictor, table)
    return engine


def _answers(predictor: Predictor, last: chain.Feed, rows: Any) -> Mapping[str, Floats]:
    """The model's own, for rows whose columns are in its order and have been through its steps."""
    *steps, first = feeds(last)
    return predictor.answers(rows, (first.transform is not None) + bool(steps))


def _verify_feeds(engine: StagesEngine, pool: RowPool, givers: Ints) -> None:
    for feed in engine.feeds:
        own = np.flatnonzero(feed.source != chain.MIXED)
        for part in spans(len(own) * (feed.before is not None), CELLS // len(pool.table)):
            inputs, columns = _comparable(pool.native(feed), own[part]), feed.source[own[part]]
            _compare_inputs(inputs, inputs, givers[:, columns], columns, pool.table)


def _verify_trees(engine: StagesEngine, pool: RowPool) -> None:
    for head in (runner.head for runner in engine.fed):
        head = head.forest if isinstance(head, chain.Statistics) else head
        if isinstance(head, chain.TreeSum) and not verify(
            TreesEngine(head.predictor, head.model, "", 1), pool.fed(head.feed)
        ):
            raise Unreadable("The trees' values span too many digits for fast sums.")


def _verify_mixing(engine: StagesEngine, job: SwapJob) -> None:
    """No further column reaches an input that is made from some of them."""
    table, own, index = job.pool.table, np.arange(job.pool.n_rows), job.index[:1]
    for mixed in dict.fromkeys(feed.mixed for feed in engine.feeds):
        if mixed and (others := [j for j in range(len(table.names)) if j not in mixed]):
            givers: Ints = np.r_[own, index.ravel()]
            rows = table.take(np.r_[own, own], dict.fromkeys(others, givers))
            swaps = SwapJob(job.pool, job.rows, index, [others])
            _verify_swaps(engine, swaps, engine.predictor.answers(rows.native))


def _verify_swaps(engine: StagesEngine, job: SwapJob, answers: Mapping[str, Floats]) -> None:
    """`answers` are the model's for the job's rows as they are, and then for each swap."""
    pool, found = job.pool, {}
    for scale, theirs in answers.items():
        runner = engine.runners[scale]
        if runner not in found:
            base = runner.sums(pool)
            found[runner] = np.hstack([base, runner.swapped(job).reshape(len(base), -1)])
        _compare(engine, found[runner], theirs, scale)


def _comparable(rows: Any, inputs: Ints) -> Floats:
    """Some inputs, as numbers that are equal where their cells are."""
    if isinstance(rows, pd.DataFrame) and set(rows.dtypes) == {np.dtype(float)}:
        rows = rows.to_numpy()
    if sparse.issparse(rows) or (isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub"):
        cells = rows[:, inputs].toarray() if sparse.issparse(rows) else rows[:, inputs]
        return cells if cells.dtype.kind == "f" else cells.astype(float)
    table = as_table(rows)
    return np.column_stack([_fingerprints(table, j) for j in inputs])


def _fingerprints(table: Table, j: int) -> Floats:
    column = table.column(j)
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float32, na_value=np.nan)
    return (pd.util.hash_pandas_object(column, index=False).to_numpy() >> 44).astype(np.float32)


def _reason(engine: StagesEngine) -> str:
    parts: Mapping[str, None] = dict.fromkeys(_PARTS[type(runner.head)] for runner in engine.fed)
    calls = any(f.is_opaque for f in engine.feeds)
    steps = " A step that may mix columns is called for each altered row." * calls
    return f"The model, read as {' and '.join(parts)}, reproduces its own predictions.{steps}"
