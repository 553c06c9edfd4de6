"""From the user's rows to the numbers that trees compare."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.models.links import Link, compose
from whatmatters.models.trees import TreeModel, Trees, Unreadable

Recode = Callable[[int, pd.Series], Array]


def tree_model(
    trees: Trees,
    encode: Callable[..., Floats],
    links: Mapping[str, Link],
    vocabulary: Array | None = None,
    from_numbers: Callable[..., Floats] | None = None,
) -> TreeModel:
    """A model over only the columns that its trees test, which `encode(X, columns)` supplies.

    Where there are categorical splits, `vocabulary` holds the sorted codes that the columns of
    `trees.levels` stand for. The last column is for every other code.
    """
    tested = trees.feature | trees.left >> 31  # -1 at a leaf
    position = np.zeros(int(tested.max(initial=0)) + 2, np.int32)
    for some in tested[:10_000], tested:  # a large forest's first trees use every column
        if not position[:-1].all():
            position[some] = 1
    columns = np.flatnonzero(position[:-1]) if position[:-1].any() else np.zeros(1, np.intp)
    if columns[-1] >= len(columns):
        position[columns] = np.arange(len(columns))
        trees = replace(trees, feature=position[tested])
    quick = from_numbers and partial(from_numbers, columns=columns)
    if trees.level_set is None or vocabulary is None or trees.level_set.max() < 0:
        trees = replace(trees, level_set=None, levels=None)
        return TreeModel(trees, partial(encode, columns=columns), columns, links, None, quick)
    categorical = np.unique(trees.feature[trees.level_set >= 0])
    if np.isin(trees.feature[(trees.level_set < 0) & (trees.left >= 0)], categorical).any():
        raise Unreadable("The model splits one column both as a number and as a category.")
    with_levels = partial(_with_levels, categorical, vocabulary)
    encode = compose(partial(encode, columns=columns), with_levels)
    return TreeModel(trees, encode, columns, links, None, quick and compose(quick, with_levels))


def _with_levels(categorical: Ints, vocabulary: Array, encoded: Floats) -> Floats:
    inputs = np.array(encoded)
    codes = np.trunc(inputs[:, categorical])
    place = np.searchsorted(vocabulary, codes)
    place[np.append(vocabulary, np.nan)[place] != codes] = len(vocabulary)
    inputs[:, categorical] = np.where(np.isnan(codes), np.nan, place)
    return inputs


def validated(validate: Callable[[Any], Any], dtype: Any, X: Any, columns: Ints) -> Floats:
    """As `numbers`, after a library's own check of the rows."""
    return numbers(validate(X), columns, dtype)


def picked(dtype: Any, X: Floats, columns: Ints) -> Floats:
    """Some columns of an array, whose numbers `dtype` can hold."""
    return X.take(columns, axis=1).astype(dtype, copy=False)


def level_table(n_sets: int, sets: Ints, codes: Array) -> tuple[Bools, Array]:
    """Which set holds which code, and the vocabulary, from (set, code) pairs."""
    vocabulary, place = np.unique(codes, return_inverse=True)
    table = np.zeros((n_sets, len(vocabulary) + 1), bool)
    table[sets, place] = True
    return table, vocabulary


def bitset_table(words: Ints, sizes: Ints) -> tuple[Bools, Array]:
    """As `level_table`, from bitsets of `sizes` 32-bit words each, laid end to end."""
    filled = np.flatnonzero(words)
    bits = np.unpackbits(words[filled].astype("<u4").view(np.uint8), bitorder="little")
    word, bit = np.divmod(np.flatnonzero(bits), 32)
    start = starts(sizes)
    sets = np.searchsorted(start, filled[word], side="right") - 1
    return level_table(len(sizes), sets, 32 * (filled[word] - start[sets]) + bit)


def number_sets(is_categorical: Bools) -> Ints:
    """`Trees.level_set` where the sets come in the order of their nodes."""
    return np.where(is_categorical, np.cumsum(is_categorical, dtype=np.int32) - 1, -1)


def starts(sizes: Any) -> Ints:
    """Where runs of these sizes begin when laid end to end, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def as_pandas(X: Any) -> pd.DataFrame | None:
    """Any kind of frame as a pandas one; None for an array."""
    if isinstance(X, pd.DataFrame):
        return X
    frame = nw.from_native(X, pass_through=True)
    return frame.to_pandas() if isinstance(frame, nw.DataFrame) else None


def numbers(
    X: Any, columns: Ints, dtype: Any, *, absent: float = 0.0, recode: Recode | None = None
) -> Floats:
    """A dense copy of some columns.

    `absent` fills the entries that a sparse matrix leaves out, and `recode(j, column)` gives
    the codes of a frame's categorical column, with -1 for a gap.
    """
    with np.errstate(over="ignore"):
        if sparse.issparse(X):
            entries = X.tocsr()[:, columns].tocoo()
            dense = np.full(entries.shape, absent, dtype)
            dense[entries.row, entries.col] = entries.data
            return dense
        frame = as_pandas(X)
        if frame is None:
            return np.asarray(X).take(columns, axis=1).astype(dtype, copy=False)
        if all(isinstance(each, np.dtype) and each.kind in "fiub" for each in frame.dtypes):
            return frame.to_numpy(dtype)[:, columns]
        dense = np.empty((len(frame), len(columns)), dtype, order="F")
        for i, j in enumerate(columns):
            column = frame.iloc[:, j]
            if recode and isinstance(column.dtype, pd.CategoricalDtype):
                codes = recode(j, column)
                dense[:, i] = np.where(codes < 0, np.nan, codes)
            else:
                dense[:, i] = column.to_numpy(dtype, na_value=np.nan)
        return dense


def codes_among(labels: Any, column: pd.Series) -> Ints:
    """A categorical column's positions in `labels`; -1 for a gap or any other label."""
    position = pd.Index(labels).get_indexer(column.array.categories)
    return np.append(position, -1)[column.array.codes]
