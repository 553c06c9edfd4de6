"""Which rows are held out together. Nothing here depends on the order of the rows."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.data.columns import ranks_of
from whatmatters.data.sample import Sample
from whatmatters.text import option

N_FOLDS = 5

_FEW_SETTINGS = 10  # distinct rows; with fewer, holding some out leaves nothing to learn from
_MANY_SETTINGS = 30
_MANY_COPIES = 0.05  # the share of rows from which intervals treat copies as clusters


def standard_score(y: Floats, is_classifier: bool) -> Floats:
    """The target without its offset, scale and sign, or without its classes' labels."""
    if is_classifier:
        codes = y.astype(np.intp)
        return np.bincount(codes).argsort(kind="stable").argsort()[codes].astype(float)
    score = (y - y.mean()) / (np.ptp(y) or 1)
    score /= score.std() or 1
    return -score if np.mean(score**3) < -1e-9 else score


def own_order(numbers: Floats, score: Floats) -> tuple[Ints, Ints]:
    """An order of the rows, and one of the columns, that only the values' ranks decide.

    A column is known by the rows that its ranks stand in, and a row by its ranks in the columns
    (Weisfeiler and Leman 1968). The target only breaks the ties that this leaves.
    """
    ranks = [_hashed(ranks_of(column)) for column in numbers]
    rows, keys = np.zeros(len(score), np.uint64), []
    for more in 0, 0, ranks_of(score.round(9)):
        columns = np.array([_hashed(own + _hashed(rows + np.uint64(more))).sum() for own in ranks])
        rows = reduce(np.add, map(_hashed, map(np.add, ranks, columns)))
        keys.append((rows + _hashed(np.broadcast_to(more, len(rows))), columns))
    by_rows, by_columns = zip(*keys[:0:-1], strict=True)
    return np.lexsort(by_rows), np.lexsort(by_columns)


def _hashed(values: Array) -> Array:
    return pd.util.hash_array(values.astype(np.uint64) + np.uint64(1))


def split(
    sample: Sample,
    numbers: Floats,
    score: Floats,
    is_classifier: bool,
    seed: int,
    independent: bool,
) -> tuple[Sample, Ints]:
    """The rows with their copies as clusters, and each one's fold.

    `numbers` are the rows' coded columns and `score` their standard score.
    """
    hashes = pd.util.hash_pandas_object(pd.DataFrame(numbers.T + 0.0), index=False)
    setting = pd.factorize(hashes)[0]
    copied = _copied(numbers, setting, None if is_classifier else score)
    group = np.where(copied & (not independent), setting, len(sample) + np.arange(len(sample)))
    group = group if sample.cluster is None else joined_groups(group, sample.cluster)
    group = pd.factorize(group)[0]
    if group.max() == 0:
        raise ValueError(
            "The usable rows form one cluster, or clusters that share duplicated rows, so none "
            f"can be held out. Remove the duplicates, or leave out {option('cluster')}."
        )
    if sample.cluster is not None or group.max() + 1 < (1 - _MANY_COPIES) * len(sample):
        sample = replace(sample, cluster=group)
    # Two groups to a fold, or a feature that is constant in a cluster could not be permuted.
    n_folds = int(np.clip((group.max() + 1) // 2, 2, N_FOLDS))
    return sample, deal(group, score if is_classifier else None, n_folds, seed)


def deal(group: Ints, classes: Floats | None, n_folds: int, seed: int) -> Ints:
    """A fold for each row, with groups kept whole and with sizes and classes spread evenly."""
    _, first, group, size = np.unique(group, True, True, True)
    chance = np.random.default_rng(seed).permutation(len(size))
    keys = (chance, -size) if classes is None else (chance, classes[first], -size)
    return (np.lexsort(keys).argsort() % n_folds)[group]


def _copied(numbers: Floats, setting: Ints, score: Floats | None) -> Bools:
    """The rows that must be held out with all others that have the same inputs, or *setting*.

    A few coarse columns repeat by chance, and new rows would repeat them too; holding such a
    setting out would ask a harder question than the user's.
    """
    n_rows, n_settings = len(setting), setting.max() + 1
    if n_settings == n_rows or n_settings < _FEW_SETTINGS:
        return np.zeros(n_rows, bool)
    if score is not None and len(numbers) > 1 and n_settings >= _MANY_SETTINGS:
        first = np.unique(setting, return_index=True)[1]
        if (score == score[first][setting]).all():  # a deterministic target: repeats add nothing
            return np.ones(n_rows, bool)
    by_chance = np.full(n_rows, float(n_rows))
    for column in numbers:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        by_chance *= np.bincount(codes)[codes] / n_rows
    return by_chance < 1


def joined_groups(one: Ints, other: Ints) -> Ints:
    """The smallest groups that split no group of either."""
    from scipy.sparse.csgraph import connected_components

    other = other + one.max() + 1
    links = sparse.coo_array((np.ones(len(one)), (one, other)), shape=(other.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][one]
