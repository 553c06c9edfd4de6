"""The rows on which the self-check compares an engine with the model."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.table import Table, as_table
from whatmatters.engines.predict import value_codes
from whatmatters.engines.stages.runner import RowPool, SwapJob
from whatmatters.models.trees import TreeModel

ROWS = 32  # of each kind for the trees: real, on thresholds, with gaps
CELLS = 1 << 20  # encoded or compared at once
SEARCHED_ROWS = 1 << 14  # for rare values

_SWAPPED_ROWS, _MOVED_ROWS = 24, 96  # for the stages: predicted; only taken through the steps
_SEARCHED_COLUMNS, _LEVELS, _UNUSUAL_ROWS = 256, 64, 1024
_RANDOM_ROWS = 16  # with every column from another row, which show an input that mixes columns


def _unusual_rows(table: Table, rng: np.random.Generator) -> Ints:
    """Rows that show the values which steps single out: levels, extremes and missing values."""
    size = min(len(table), SEARCHED_ROWS)
    if size <= _LEVELS or len(table.names) > _SEARCHED_COLUMNS or sparse.issparse(table.native):
        return np.empty(0, np.intp)
    rows = np.arange(size) if size == len(table) else np.sort(rng.choice(len(table), size, False))
    some, found = table if size == len(table) else table.take(rows), []
    for j in range(len(table.names)):
        if isinstance(dtype := some.dtype(j), np.dtype) and dtype.kind == "f":
            values = some.values(j)  # of which a missing one counts as either extreme
            found.append([values.argmin(), values.argmax()])
            if len(np.unique(values[:_LEVELS])) > _LEVELS // 4:
                continue
        codes = value_codes(some, [j])  # numbered as they first appear, and 0 where missing
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=0))
        found.append([*firsts[:_LEVELS], codes.argmin()])
    return rows[np.unique(np.concatenate(found))[:_UNUSUAL_ROWS]]


def moves_in_halves(varies: Bools, owner: Ints, n_rows: int, rng: np.random.Generator) -> Ints:
    """(rows, columns + 1): the row that gives each column, and last the one that gives the rest.

    Columns move in halves, by each bit of their number, so in few rows any column moves while any
    other stays. `varies` is where each input is not as in row 0, and `owner` is its column. A
    column that makes several inputs may need several such rows, and takes one in each layer.
    """
    telling = varies.argmax(axis=0)
    n_columns, n_pool = owner.max() + 1, telling.max() + 1
    column, row = np.divmod(np.unique(owner * n_pool + telling), n_pool)
    layer = np.arange(len(column)) - np.searchsorted(column, column)
    layers = np.zeros((layer.max() + 1, n_columns + 1), np.intp)
    layers[layer, column] = row
    bits = np.arange(n_columns + 1) >> np.arange(int(n_columns).bit_length())[:, None] & 1
    halves = np.vstack([bits, 1 - bits])
    designed = (layers[: max(1, n_rows // len(halves)), None] * halves).reshape(-1, n_columns + 1)
    return np.vstack([designed, rng.integers(len(varies), size=(_RANDOM_ROWS, n_columns + 1))])


def pieced(pool: Table, rest: Ints, columns: Ints, givers: Ints) -> object:
    """The rows `rest`, with `columns` from the rows `givers`."""
    X = pool.native
    if not sparse.issparse(X):
        return pool.take(rest, dict(zip(columns.tolist(), givers.T, strict=True))).native
    # All columns at once, since a sparse matrix may have thousands. Stored zeros stay stored.
    X = X.copy()
    X.sum_duplicates()
    entry = sparse.csr_array((np.arange(1, X.nnz + 1), X.indices, X.indptr), X.shape)
    given = entry[:, columns].toarray()[givers, np.arange(len(columns))]
    others, (i, j) = entry[rest].tocoo(), given.nonzero()
    kept = ~np.isin(others.col, columns)
    places = np.r_[others.row[kept], i], np.r_[others.col[kept], columns[j]]
    data = X.data[np.r_[others.data[kept], given[i, j]] - 1]
    places = tuple(place.astype(X.indices.dtype) for place in places)
    return type(X)((data, places), (len(rest), X.shape[1]))


def on_thresholds(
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
    picks = first[:, None] + rng.integers(counts[:, None], size=(len(inputs), 2 * ROWS))
    cuts = _beside(trees.threshold[nodes[picks]], rng)
    is_gap = (rng.random(cuts.shape) < 0.25) & (np.arange(2 * ROWS) >= ROWS)
    gappy = np.where(is_gap, np.nan, cuts)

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
            whole, limits = np.floor(cuts[i]) + rng.integers(2, size=2 * ROWS), np.iinfo(dtype)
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


def swap_probes(table: Table, rng: np.random.Generator) -> tuple[RowPool, Ints, SwapJob]:
    """For the stages: rows to check on, the real one that gave each cell, and swaps among them.

    They are real rows, as many with each column in an order of its own, and a few with groups
    swapped. Each call of a Pipeline's steps takes milliseconds, so all go through them together.
    """
    n_columns = len(table.names)
    size = min(len(table), np.clip(CELLS // n_columns, _SWAPPED_ROWS, _MOVED_ROWS))
    drawn = rng.choice(len(table), size, replace=False)
    real = table.take(np.r_[drawn, np.setdiff1d(_unusual_rows(table, rng), drawn)])
    own, n_rows = np.tile(np.arange(len(real))[:, None], n_columns), min(size, _SWAPPED_ROWS)
    groups = [g.tolist() for g in np.array_split(rng.permutation(n_columns), min(3, n_columns))]
    index = rng.integers(len(real), size=(len(groups), n_rows, 1))
    swapped = np.tile(own[:n_rows], (len(groups), 1, 1))
    for rows, group, donors in zip(swapped, groups, index, strict=True):
        rows[:, group] = donors
    givers = np.vstack([own, rng.permuted(own, axis=0), *swapped])
    pool = RowPool(as_table(pieced(real, givers[:, 0], np.arange(n_columns), givers)))
    pool.n_rows = n_rows
    return pool, givers, SwapJob(pool, slice(0, n_rows), index, groups)
