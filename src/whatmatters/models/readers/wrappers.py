"""scikit-learn's estimators that hold others. `read` reads a member."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.models import links
from whatmatters.models.kinds import kind
from whatmatters.models.links import Link, chain
from whatmatters.models.readers import scikit
from whatmatters.models.readers.join import Model, average, stack
from whatmatters.models.trees import TreeModel, Unreadable

Read = Callable[[Any], Model]


def read_voting(model: Any, read: Read[Model]) -> Model:
    members = [read(member) for member in model.estimators_]
    if getattr(model, "voting", None) == "hard":
        vote = partial(links.indicators, n_classes=len(model.classes_))
        members = [replace(m, links={"response": chain(m.links["label"], vote)}) for m in members]
    return _labelled(model, average(members, model._weights_not_none))


def read_bagging(model: Any, read: Read[TreeModel]) -> TreeModel:
    if kind(model.estimators_[0]) in scikit.TREES:
        return scikit.read_bagged_trees(model)
    members = []
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        found = read(member)
        _check_classes(model, member)
        members.append(found.after(partial(_select, model, columns), columns[found.source]))
    return _labelled(model, average(members))


def _select(model: Any, columns: Ints, X: Any) -> Any:
    from sklearn.utils.validation import validate_data

    options = {"accept_sparse": ["csr", "csc"], "dtype": None, "ensure_all_finite": False}
    return validate_data(model, X, reset=False, **options)[:, columns]


def read_calibrated(model: Any, read: Read[Model]) -> Model:
    members = []
    for calibrated in model.calibrated_classifiers_:
        found = read(calibrated.estimator)
        _check_classes(model, calibrated.estimator)
        # scikit-learn's own calibration, which differs between versions, with the sums as rows.
        on_sums = copy(calibrated)
        on_sums.estimator = _OnSums(calibrated.estimator, found)
        response = _by_rows(on_sums.predict_proba, first=int(len(model.classes_) == 2))
        members.append(replace(found, links={"response": response, "raw": found.links["raw"]}))
    return _labelled(model, members[0] if len(members) == 1 else average(members))


def read_transformed_target(model: Any, read: Read[Model]) -> Model:
    found = read(model.regressor_)
    response = chain(found.links["response"], _by_rows(model.transformer_.inverse_transform))
    return replace(found, links={"response": response, "raw": found.links["raw"]})


def read_threshold(model: Any, read: Read[Model]) -> Model:
    inner = getattr(model, "estimator_", model.estimator)
    found = read(inner)
    by_decision = model.response_method == "decision_function"
    if hasattr(model, "best_threshold_"):
        cut, positive = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        cut, positive = model.threshold, model.pos_label
        cut = (0.0 if by_decision else 0.5) if cut == "auto" else cut
    label = links.above(cut, inclusive=True)
    if positive == inner.classes_[0]:  # then the threshold is on the first class's score
        label = partial(_first_below, cut, 0 if by_decision else 1)
    score = found.links["decision" if by_decision else "response"]
    return replace(found, links={**found.links, "label": chain(score, label)})


def _first_below(cut: float, total: int, scores: Floats) -> Floats:
    return (total - scores < cut).astype(float)


def read_one_vs_rest(model: Any, read: Read[Model]) -> Model:
    found = stack([read(member) for member in model.estimators_])
    response, score = found.links["response"], _score(model, found)
    if model.multilabel_ or len(model.estimators_) == 1:
        label = links.above(0 if hasattr(model, "decision_function") else 0.5)
    else:
        response, label = chain(response, links.normalise), links.largest
    return replace(found, links={**found.links, "response": response, "label": chain(score, label)})


def read_elimination(model: Any, read: Read[TreeModel]) -> TreeModel:
    found = read(model.estimator_)
    return found.after(model.transform, model.get_support(indices=True)[found.source])


def read_multioutput(model: Any, read: Read[Model]) -> Model:
    return stack([read(member) for member in model.estimators_])


def _labelled(model: Any, found: Model) -> Model:
    """With the scales that follow from the response."""
    response = found.links["response"]
    scales = {"raw": _score(model, found), **found.links}
    if hasattr(model, "classes_"):
        scales["label"] = chain(response, links.likeliest([len(model.classes_)]))
    return replace(found, links=scales)


def _score(model: Any, found: Model) -> Link:
    """scikit-learn takes a decision function where there is one."""
    return found.links["decision" if hasattr(model, "decision_function") else "response"]


def _check_classes(model: Any, member: Any) -> None:
    if hasattr(model, "classes_") and len(member.classes_) != len(model.classes_):
        raise Unreadable("One of the model's members never saw one of the classes.")


def _by_rows(method: Callable[[Floats], Any], first: int = 0) -> Link:
    """A link from a function of (rows, outputs), whose outputs are kept from `first` on."""
    return partial(_turned, method, first)


def _turned(method: Callable[[Floats], Any], first: int, sums: Floats) -> Floats:
    answer = np.asarray(method(sums.reshape(len(sums), -1).T.copy()), float)
    by_output = answer.reshape(len(answer), -1).T[first:]
    return np.ascontiguousarray(by_output).reshape(-1, *sums.shape[1:])


class _OnSums:
    """Stands in for a classifier, and takes its sums as rows."""

    def __init__(self, classifier: Any, found: Model) -> None:
        self.classifier, self.links = classifier, found.links
        self.classes_ = classifier.classes_

    def __sklearn_tags__(self) -> Any:
        return self.classifier.__sklearn_tags__()

    @property
    def predict_proba(self) -> Callable[[Floats], Floats]:
        self.classifier.predict_proba  # noqa: B018  # absent here if it is absent there

        def predict_proba(sums: Floats) -> Floats:  # scikit-learn goes by the name
            found = links.apply(self.links["response"], sums.T).T
            return np.hstack([1 - found, found]) if found.shape[1] == 1 else found

        return predict_proba

    @property
    def decision_function(self) -> Callable[[Floats], Floats]:
        self.classifier.decision_function  # noqa: B018

        def decision_function(sums: Floats) -> Floats:
            found = links.apply(self.links["decision"], sums.T)
            return found[0] if len(found) == 1 else found.T

        return decision_function
