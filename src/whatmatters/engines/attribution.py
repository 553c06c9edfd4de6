"""Proving which column each input of a model is made from, by moving columns between rows.

In a row pieced together from several, each input must have the value that it had in the row which
gave its column. That takes no call of the model, and few rows: the columns move in halves, by each
bit of their number, so any column moves at least once while any other stays.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.table import Table
from whatmatters.engines.predict import value_codes
from whatmatters.models.trees import Unreadable

_CELLS = 1 << 20  # encoded in looking for rare values, and again in moving them
_SEARCHED_ROWS = 1 << 14
_SEARCHED_COLUMNS, _LEVELS, _TELLING_ROWS = 256, 64, 1024
_RANDOM_ROWS = 16  # with every column from another row, which show an input that mixes columns


def verify_sources(
    encode: Callable[[Any], Floats],
    source: Ints,
    table: Table,
    pool: Table,
    encoded: Floats,
    rng: np.random.Generator,
) -> None:
    """Raise `Unreadable` unless `source` is true. `pool` is some of the rows, `encoded`."""
    if not ((source >= 0) & (source < len(table.names))).all():
        raise Unreadable("The model reads a column that X does not have.")
    width = max(len(source), 0 if sparse.issparse(table.native) else len(table.names))
    varies = differ(encoded, encoded[0])
    size = min(len(table), _SEARCHED_ROWS, _CELLS // width)
    if not varies.any(axis=0).all() and size > len(pool):  # such as a rare level's indicator
        more = table.take(np.sort(rng.choice(len(table), size, replace=False)))
        with suppress(Exception):  # a row that the model refuses is for the methods to report
            pool, encoded = more, encode(more.native)
        varies = differ(encoded, encoded[0])

    columns, owner = np.unique(source, return_inverse=True)
    givers = _design(varies.argmax(axis=0), owner, _CELLS // width)
    givers = np.vstack([givers, rng.integers(len(pool), size=(_RANDOM_ROWS, len(columns) + 1))])
    try:
        moved = encode(pieced(pool, givers[:, -1], columns, givers[:, :-1]))
    except Exception as error:
        raise Unreadable(f"Rows with moved columns could not be encoded: {error}") from error
    wrong = differ(moved, encoded[givers[:, owner], np.arange(len(owner))]).any(axis=0)
    if wrong.any():
        name = table.names[source[wrong.argmax()]]
        raise Unreadable(f"An input of the model does not follow {name!r} alone, as we read it to.")


def telling_rows(table: Table, rng: np.random.Generator) -> Ints:
    """Rows that show the values which steps single out: levels, extremes and missing values."""
    size = min(len(table), _SEARCHED_ROWS)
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
    return rows[np.unique(np.concatenate(found))[:_TELLING_ROWS]]


def differ(a: Floats, b: Floats) -> Bools:
    """By more than the last digit, which can depend on a value's place in a vector."""
    with np.errstate(invalid="ignore", over="ignore"):
        close = np.abs(a - b) <= 2 * np.finfo(a.dtype).eps * np.minimum(np.abs(a), np.abs(b))
    return ~(close | (a == b) | (np.isnan(a) & np.isnan(b)))


def _design(telling: Ints, owner: Ints, n_rows: int) -> Ints:
    """(rows, columns + 1): the row that gives each column, and last the one that gives the rest.

    `telling` is, for each input, a row where it is not as in row 0. A column that makes several
    inputs may need several such rows, and takes one in each layer.
    """
    n_columns, n_pool = owner.max() + 1, telling.max() + 1
    column, row = np.divmod(np.unique(owner * n_pool + telling), n_pool)
    layer = np.arange(len(column)) - np.searchsorted(column, column)
    layers = np.zeros((layer.max() + 1, n_columns + 1), np.intp)
    layers[layer, column] = row
    bits = np.arange(n_columns + 1) >> np.arange(int(n_columns).bit_length())[:, None] & 1
    halves = np.vstack([bits, 1 - bits])
    return (layers[: max(1, n_rows // len(halves)), None] * halves).reshape(-1, n_columns + 1)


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
