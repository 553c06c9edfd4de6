"""Reading a model as stages, and the self-check: those stages against the model's own answers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table, as_table
from whatmatters.engines import check
from whatmatters.engines.attribution import differ, pieced, telling_rows
from whatmatters.engines.fingerprint import ModelFingerprint
from whatmatters.engines.stages.engine import StagesEngine
from whatmatters.engines.stages.pool import Job, Pool
from whatmatters.engines.stages.runner import feeds
from whatmatters.engines.threads import spans
from whatmatters.engines.trees import TreesEngine
from whatmatters.models import chain
from whatmatters.models.feeding import take
from whatmatters.models.predictor import Predictor
from whatmatters.models.readers.chains import read_chain
from whatmatters.models.trees import Unreadable

_ROWS = 24  # that are predicted as they are, and with each of a few groups swapped
_POOL_ROWS = 96
_CELLS = 1 << 20  # compared at once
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
    try:
        with warnings.catch_warnings(action="ignore"):  # about rows that the user never made
            pool, givers, job = _probes(table, rng)
            heads, last = read_chain(predictor, pool)
            engine = StagesEngine(predictor, heads, last, "", n_threads)
            _verify_sources(engine, pool, givers)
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


def _probes(table: Table, rng: np.random.Generator) -> tuple[Pool, Ints, Job]:
    """Rows to check on; the real one that gave each of their cells; and the swaps among them.

    They are real rows, as many with each column in an order of its own, and a few with groups
    swapped. Each call of a Pipeline's steps takes milliseconds, so all go through them together.
    """
    n_columns = len(table.names)
    size = min(len(table), np.clip(_CELLS // n_columns, _ROWS, _POOL_ROWS))
    drawn = rng.choice(len(table), size, replace=False)
    real = table.take(np.r_[drawn, np.setdiff1d(telling_rows(table, rng), drawn)])
    own, n_rows = np.tile(np.arange(len(real))[:, None], n_columns), min(size, _ROWS)
    groups = [g.tolist() for g in np.array_split(rng.permutation(n_columns), min(3, n_columns))]
    index = rng.integers(len(real), size=(len(groups), n_rows, 1))
    swapped = np.tile(own[:n_rows], (len(groups), 1, 1))
    for rows, group, donors in zip(swapped, groups, index, strict=True):
        rows[:, group] = donors
    givers = np.vstack([own, rng.permuted(own, axis=0), *swapped])
    pool = Pool(as_table(pieced(real, givers[:, 0], np.arange(n_columns), givers)))
    pool.n_rows = n_rows
    return pool, givers, Job(pool, slice(0, n_rows), index, groups)


def _answers(predictor: Predictor, last: chain.Feed, rows: Any) -> Mapping[str, Floats]:
    """The model's own, for rows whose columns are in its order and have been through its steps."""
    *steps, first = feeds(last)
    return predictor.answers(rows, (first.transform is not None) + bool(steps))


def _verify_sources(engine: StagesEngine, pool: Pool, givers: Ints) -> None:
    """In a row pieced together, each input has the value that it had where its column came from."""
    for feed in engine.feeds:
        own = np.flatnonzero(feed.source != chain.MIXED)
        for part in spans(len(own) * (feed.before is not None), _CELLS // len(pool.table)):
            inputs, columns = _comparable(pool.native(feed), own[part]), feed.source[own[part]]
            expected = np.take_along_axis(inputs, givers[:, columns], axis=0)
            if (wrong := differ(inputs, expected).any(axis=0)).any():
                name = pool.table.names[columns[wrong.argmax()]]
                raise Unreadable(
                    f"An input of the model does not follow {name!r} alone, as we read it to."
                )


def _verify_trees(engine: StagesEngine, pool: Pool) -> None:
    for head in (runner.head for runner in engine.fed):
        head = head.forest if isinstance(head, chain.Statistics) else head
        if isinstance(head, chain.Forest) and not check.verify(
            TreesEngine(head.predictor, head.model, "", 1), pool.fed(head.feed)
        ):
            raise Unreadable("The trees' values span too many digits for fast sums.")


def _verify_mixing(engine: StagesEngine, job: Job) -> None:
    """No further column reaches an input that is made from some of them."""
    table, own, index = job.pool.table, np.arange(job.pool.n_rows), job.index[:1]
    for mixed in dict.fromkeys(feed.mixed for feed in engine.feeds):
        if mixed and (others := [j for j in range(len(table.names)) if j not in mixed]):
            givers: Ints = np.r_[own, index.ravel()]
            rows = table.take(np.r_[own, own], dict.fromkeys(others, givers))
            swaps = Job(job.pool, job.rows, index, [others])
            _verify_swaps(engine, swaps, engine.predictor.answers(rows.native))


def _verify_swaps(engine: StagesEngine, job: Job, answers: Mapping[str, Floats]) -> None:
    """`answers` are the model's for the job's rows as they are, and then for each swap."""
    pool, found = job.pool, {}
    for scale, theirs in answers.items():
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
