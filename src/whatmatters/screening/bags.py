"""Which members of a bagged ensemble saw each row.

The ensemble records its draws only as positions among its training rows. So nothing is taken from
them until its members have shown which of those rows these are.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.target import ideal
from whatmatters.engines.base import Engine
from whatmatters.engines.leaves import leaf_sums
from whatmatters.models.fitting import clone
from whatmatters.models.kinds import kind, some_members, stages
from whatmatters.screening.seen import places_in

_NODES = 600  # in the trees that are checked, so that even stumps leave nothing to chance
_TREES, _SURE = 30, 20  # for a part of the rows: trees, and misfits that all fall outside the bags
_GLANCE = 1000  # rows that are tried first, so that new rows cost little
_ROUNDING = 2.0**-23  # of a copy in single precision


class NoBags(Exception):
    """The message is a sentence that says why the rows cannot be judged out of bag."""


def need_bags(engine: Engine) -> Any:
    """The ensemble, which may be a Pipeline's last step."""
    model = stages(engine.predictor.model)[-1]
    is_bagged = hasattr(type(model), "estimators_samples_") and hasattr(model, "oob_score")
    if not (is_bagged and hasattr(model, "_n_samples")) or kind(model) == "sklearn.IsolationForest":
        raise NoBags("The model is not one of scikit-learn's forests or bagged ensembles.")
    if not (model.bootstrap or getattr(model, "_max_samples", np.inf) < model._n_samples):
        raise NoBags("Every member saw every row. Fit the model with bootstrap=True.")
    if len(getattr(model, "_seeds", model.estimators_)) < len(model.estimators_):
        raise NoBags("The model was grown with warm_start, and has lost its earlier draws.")
    return model


def unseen_rows(engine: Engine, model: Any, rows: Sample, train: Sample | None) -> Bools:
    """(rows, members): which member did not see which row. All are as the model has them."""
    known, n_rows = train or rows, model._n_samples
    for place in _places(known):
        old = np.flatnonzero((place >= 0) & (place < n_rows))
        if len(old) and _were_drawn(engine, model, known, old, place[old]):
            break
    else:
        raise NoBags(
            f"The model does not show that these are among its {n_rows:,} training rows. Pass "
            "those in their order, as X or as train."
        )
    # A row that is new gets the last place, which no member has seen.
    place = np.append(np.where((place >= 0) & (place < n_rows), place, n_rows), n_rows)
    place = place[places_in(rows, train) if train else slice(-1)]
    if len(old) < n_rows and n_rows in place:
        raise NoBags("Some of the rows may be new or not. Pass all the training rows as train.")
    unseen = ~_drawn(model, len(model.estimators_))[:, place].T
    if np.count_nonzero(unseen.any(axis=1) & (rows.weights > 0)) < 2:
        raise NoBags("Hardly any row is out of bag. Fit more members.")
    return unseen


def _places(rows: Sample) -> Iterator[Ints]:
    """Where the rows may have been in training: as they stand, or as a frame's index has them."""
    yield np.arange(len(rows))
    index: Any = getattr(rows.table.native, "index", None)
    if isinstance(index, pd.Index) and index.inferred_type in ("integer", "string"):
        if not index.is_monotonic_increasing:
            yield index.argsort().argsort()
        if index.inferred_type == "integer" and index.is_unique and index.max() >= len(rows):
            yield index.to_numpy(np.intp)


def _drawn(model: Any, count: int) -> Bools:
    """(members, training rows + 1), for the first members."""
    drawn = np.zeros((count, model._n_samples + 1), bool)
    for own, bag in zip(drawn, some_members(model, slice(count)).estimators_samples_, strict=True):
        own[bag] = True
    return drawn


def _were_drawn(engine: Engine, model: Any, known: Sample, old: Ints, place: Ints) -> bool:
    """Whether the rows `old` were at those places among the training rows."""
    is_whole = len(old) == model._n_samples
    if engine.trees is None or not hasattr(model.estimators_[0], "tree_"):
        return is_whole and _grows_again(engine, model, known.take(old[place.argsort()]))
    count = int(engine.trees.trees.start[:-1].searchsorted(_NODES))
    drawn = _drawn(model, count)[:, place]
    for size in sorted({min(_GLANCE, len(old)), len(old)}):
        rows = known.take(old[:size])
        # Before scikit-learn 1.8, a row of weight 0 could be drawn, and then did not count.
        if _misfits(engine, model, rows, drawn[:, :size] & (weighed := rows.weights > 0)):
            return False
    if is_whole and weighed.all():  # then one row too few in a leaf is one too many in another
        return True
    # At wrong places, the rows outside the bags would fit the leaves no worse than those inside.
    drawn = _drawn(model, min(len(model.estimators_), max(count, _TREES)))[:, place]
    inside, outside = (_misfits(engine, model, rows, own & weighed) for own in (drawn, ~drawn))
    return not inside and outside >= _SURE


def _misfits(engine: Engine, model: Any, rows: Sample, drawn: Bools) -> int:
    """The first trees' leaves that cannot have been grown on these draws."""
    assert rows.y is not None
    members, trees = (
        model.estimators_[: len(drawn)],
        engine.need_trees("This").trees.first(len(drawn)),
    )
    truth = ideal(engine.predictor.targets, rows.y)[0]
    terms = np.cumprod([truth - truth.mean()] * 2, axis=0)
    sums = leaf_sums(engine, trees, rows.table, terms, np.ones(len(rows)), 2, drawn.T)
    grown = np.concatenate([member.tree_.n_node_samples for member in members])
    too_many, is_full = int(np.sum(sums[:, 0] > grown)), sums[:, 0] == grown
    if getattr(members[0], "monotonic_cst", None) is not None:  # which moves the leaves' values
        return too_many
    values = trees.value[:, 0]
    if not engine.predictor.is_classifier:  # ours may be less an offset
        values = np.concatenate([member.tree_.value[:, 0, 0] for member in members])
    # A mean with any weights lies within this reach of the plain one (Samuelson 1968).
    size, total, squares = sums[is_full].T
    reach = np.sqrt((squares - total**2 / size).clip(0)) + _ROUNDING * np.abs(truth).max()
    return too_many + int(np.sum(np.abs(values[is_full] - truth.mean() - total / size) > reach))


def _grows_again(engine: Engine, model: Any, rows: Sample) -> bool:
    """Whether the first member comes out the same, from its draw as weights or as rows."""
    from sklearn.utils import check_array

    assert rows.y is not None
    first, y = model.estimators_[0], np.squeeze(rows.y.T)
    y = y.astype(np.intp) if engine.predictor.is_classifier else y
    options = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
    X = check_array(engine.prepared(rows.table), **options)
    X = X[:, model.estimators_features_[0]] if hasattr(model, "estimators_features_") else X
    ask = "predict_proba" if hasattr(first, "predict_proba") else "predict"
    theirs = getattr(first, ask)(X)
    (bag,) = some_members(model, slice(1)).estimators_samples_
    weights = {"sample_weight": np.bincount(bag, minlength=len(y))}
    for given, more in ((X, y), weights), ((X[bag], y[bag]), {}):
        try:
            with warnings.catch_warnings(action="ignore"):  # which the user has had already
                again = clone(first).fit(*given, **more)
            if np.abs(getattr(again, ask)(X) - theirs).max() <= 1e-6 * np.ptp(theirs):
                return True
        except (TypeError, ValueError):  # it takes no weights, or has other classes
            continue
    return False
