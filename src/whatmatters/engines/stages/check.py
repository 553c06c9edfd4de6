"""Reading a model as stages, and the self-check: those stages against the model's own answers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Floats
from whatmatters.data.table import Table, as_table
from whatmatters.engines import check
from whatmatters.engines.attribution import verify_sources
from whatmatters.engines.stages.engine import StagesEngine
from whatmatters.engines.stages.pool import Job, Pool
from whatmatters.engines.trees import TreesEngine
from whatmatters.engines.witness import Witness
from whatmatters.models import chain
from whatmatters.models.feeding import Inputs, Swaps
from whatmatters.models.predictor import Predictor
from whatmatters.models.readers.chains import read_chain
from whatmatters.models.trees import Unreadable

_ROWS = 24  # that are predicted as they are, and with each of a few groups swapped
_POOL_ROWS = 128
_PARTS = {
    chain.Linear: "a linear model",
    chain.Units: "a layer of units",
    chain.Tables: "tables of scores",
    chain.Forest: "trees",
    chain.Statistics: "trees over target statistics",
    chain.Called: "a part that is called",
}


def checked_stages(predictor: Predictor, table: Table, n_threads: int) -> StagesEngine:
    """The engine, if it reproduces the model on rows like these. Raises `Unreadable`."""
    rng = np.random.default_rng(0)
    some = table.take(rng.choice(len(table), min(len(table), _POOL_ROWS), replace=False))
    pool = Pool(some)
    pool.n_rows = min(len(some), _ROWS)
    try:
        with warnings.catch_warnings(action="ignore"):  # about rows that the user never made
            engine = StagesEngine(predictor, read_chain(predictor, pool), "", n_threads)
            verify(engine, table, pool, rng)
    except Unreadable:
        raise
    except Exception as error:  # the model's own code ran, and the predict engine will report it
        raise Unreadable(f"The model could not be run stage by stage: {error!r}.") from error
    engine.reason = _reason(engine)
    if predictor.may_change and engine.calls_model:
        engine.witness = Witness(predictor, table)
    return engine


def verify(engine: StagesEngine, table: Table, pool: Pool, rng: np.random.Generator) -> None:
    """Raise `Unreadable` unless the inputs follow their columns, and the answers are right."""
    feeds = [f for f in engine.feeds if f.before is not None and (f.source != chain.MIXED).any()]
    if feeds:
        source = np.concatenate([feed.source[feed.source != chain.MIXED] for feed in feeds])
        encode = partial(_encode, feeds)
        verify_sources(encode, source, table, pool.table, _unmixed(feeds, pool), rng)
    for head in (runner.head for runner in engine.fed):
        head = head.forest if isinstance(head, chain.Statistics) else head
        if isinstance(head, chain.Forest) and not check.verify(
            TreesEngine(head.predictor, head.model, "", 1), pool.fed(head.feed)
        ):
            raise Unreadable("The trees' values span too many digits for fast sums.")
    _verify_swaps(engine, pool, rng)


def _verify_swaps(engine: StagesEngine, pool: Pool, rng: np.random.Generator) -> None:
    """On rows as they are, and with some of their columns from others."""
    n_columns, n_rows = len(pool.table.names), pool.n_rows
    groups = [
        part.tolist() for part in np.array_split(rng.permutation(n_columns), min(3, n_columns))
    ]
    for mixed in dict.fromkeys(feed.mixed for feed in engine.feeds):
        if 0 < len(mixed) < n_columns:  # no other column may reach a mixed input
            groups.append([j for j in range(n_columns) if j not in mixed])
    index = rng.integers(len(pool.table), size=(len(groups), n_rows, 1))
    own, stops = np.arange(n_rows), np.arange(len(groups) + 2) * n_rows
    swaps = Swaps(
        np.tile(own, len(groups) + 1), np.r_[own, index.ravel()], [[], *groups], stops.tolist()
    )
    is_frame = hasattr(pool.table.native, "columns")
    rows = swaps.of_table(pool.table).native if is_frame else swaps.of(pool.table.native)
    job, found = Job(pool, slice(0, n_rows), index, groups), {}
    for scale, theirs in engine.predictor.answers(rows).items():
        runner = engine.runners[scale]
        if runner not in found:
            base = runner.sums(pool)
            found[runner] = np.hstack([base, runner.swapped(job).reshape(len(base), -1)])
        _compare(found[runner], theirs, scale, engine.predictor)


def _compare(ours: Floats, theirs: Floats, scale: str, predictor: Predictor) -> None:
    if ours.shape != theirs.shape:
        raise Unreadable(f"The stages give {len(ours)} outputs, but the model gives {len(theirs)}.")
    bounded = predictor.is_classifier and scale in ("response", "label")
    if not (np.abs(ours - theirs) <= check.allowed(theirs, 0.0, bounded)).all():
        raise Unreadable(
            f"The stages differ from the model's own {scale} by up to "
            f"{np.abs(ours - theirs).max():.3g}, on predictions that range over "
            f"{np.ptp(theirs, axis=1).max():.3g}."
        )


def _encode(feeds: Sequence[chain.Feed], rows: Any) -> Floats:
    return _unmixed(feeds, Inputs(as_table(rows)))


def _unmixed(feeds: Sequence[chain.Feed], rows: Inputs) -> Floats:
    """The inputs that are said to be made from one column each."""
    parts = [_comparable(rows.native(feed))[:, feed.source != chain.MIXED] for feed in feeds]
    narrowest = np.float32 if any(part.dtype == np.float32 for part in parts) else float
    return np.hstack(parts, dtype=narrowest, casting="unsafe")


def _comparable(rows: Any) -> Floats:
    """Rows as numbers that are equal where their cells are."""
    if sparse.issparse(rows):
        return rows.toarray()
    if isinstance(rows, pd.DataFrame) and all(
        isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in rows.dtypes
    ):
        return rows.to_numpy(np.float32 if (rows.dtypes == np.float32).any() else float)
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub":
        return rows
    table = as_table(rows)
    return np.column_stack([_fingerprints(table, j) for j in range(len(table.names))])


def _fingerprints(table: Table, j: int) -> Floats:
    column = table.column(j)
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float32, na_value=np.nan)
    return (pd.util.hash_pandas_object(column, index=False).to_numpy() >> 44).astype(np.float32)


def _reason(engine: StagesEngine) -> str:
    parts: Mapping[str, None] = dict.fromkeys(_PARTS[type(runner.head)] for runner in engine.fed)
    calls = any(f.mixed and not isinstance(f.transform, chain.Terms) for f in engine.feeds)
    steps = " A step that may mix columns is called for each altered row." * calls
    return f"The model, read as {' and '.join(parts)}, reproduces its own predictions.{steps}"
