"""scikit-learn's estimators that hold others, whose trees or chains are joined into one model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.models import links
from whatmatters.models.chain import Affine, Chain, Joined, Linked
from whatmatters.models.kinds import kind
from whatmatters.models.links import Link, apply, chain, side_by_side
from whatmatters.models.predictor import class_targets, numeric, probabilities
from whatmatters.models.readers import scikit
from whatmatters.models.readers.inputs import starts
from whatmatters.models.trees import Growth, TreeModel, Trees, Unreadable

Model = TypeVar("Model", TreeModel, Chain)
Read = Callable[[Any], Model]  # reads a member


def read_voting(model: Any, read: Read[Model]) -> Model:
    members = [read(member) for member in model.estimators_]
    if getattr(model, "voting", None) == "hard":
        vote = partial(links.indicators, n_classes=len(model.classes_))
        members = [replace(m, links={"response": chain(m.links["label"], vote)}) for m in members]
    return _labelled(model, _average(members, model._weights_not_none))


def read_bagging(model: Any, read: Read[TreeModel]) -> TreeModel:
    if kind(model.estimators_[0]) in scikit.TREES:
        return scikit.read_bagged_trees(model)
    members = []
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        found = read(member)
        _check_classes(model, member)
        members.append(found.after(partial(_select, model, columns), columns[found.source]))
    return _labelled(model, _average(members))


def _select(model: Any, columns: Ints, X: Any) -> Any:
    from sklearn.utils.validation import validate_data

    options = {"accept_sparse": ["csr", "csc"], "dtype": None, "ensure_all_finite": False}
    return validate_data(model, X, reset=False, **options)[:, columns]


def read_calibrated(model: Any, read: Read[Model]) -> Model:
    members, targets = [], class_targets(model.classes_)
    for calibrated in model.calibrated_classifiers_:
        found = read(calibrated.estimator)
        _check_classes(model, calibrated.estimator)
        # scikit-learn's own calibration, which differs between versions, with the sums as rows.
        on_sums = copy(calibrated)
        on_sums.estimator = _OnSums(calibrated.estimator, found)
        response = links.by_rows(probabilities(numeric(on_sums.predict_proba), targets))
        members.append(replace(found, links={"response": response, "raw": found.links["raw"]}))
    return _labelled(model, members[0] if len(members) == 1 else _average(members))


def read_transformed_target(model: Any, read: Read[Model]) -> Model:
    found = read(model.regressor_)
    inverse = links.by_rows(numeric(model.transformer_.inverse_transform))
    response = chain(found.links["response"], inverse)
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
    found = _side_by_side([read(member) for member in model.estimators_])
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
    return _side_by_side([read(member) for member in model.estimators_])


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


def _side_by_side(members: Sequence[Model]) -> Model:
    """The members' outputs side by side, on every scale that they all have."""
    if len(members) == 1:
        return members[0]
    widths = [member.width for member in members]
    scales = {
        scale: side_by_side([member.links[scale] for member in members], widths)
        for scale in members[0].links
        if all(scale in member.links for member in members)
    }
    return replace(_join(members, np.ones(len(members)), summed=False), links=scales)


def _average(members: Sequence[Model], weights: Sequence[float] | None = None) -> Model:
    """The weighted mean of the members' responses, and of their decisions if they all have them."""
    given = np.ones(len(members)) if weights is None else np.asarray(weights, float)
    members = [member for member, weight in zip(members, given, strict=True) if weight]
    given = given[given != 0]
    names = [s for s in ("response", "decision") if all(s in member.links for member in members)]
    if not any(member.links[scale] for member in members for scale in names):
        return replace(_join(members, given, summed=True), links=dict.fromkeys(names))
    first = starts([member.width for member in members])

    def mean(scale: str) -> Link:
        parts = [(m.links[scale], slice(first[i], first[i + 1])) for i, m in enumerate(members)]
        return partial(_mean, parts, given)

    joined = _join(members, given, summed=False)
    return replace(joined, links={scale: mean(scale) for scale in names})


def _mean(parts: list[tuple[Link, slice]], weights: Floats, sums: Floats) -> Floats:
    terms = (w * apply(link, sums[run]) for w, (link, run) in zip(weights, parts, strict=True))
    return np.asarray(sum(terms) / weights.sum())


def _join(members: Sequence[Any], weights: Floats, summed: bool) -> Any:
    """All the sums: `summed` into the same outputs by `weights`, or each member's into its own."""
    join: Any = _join_chains if isinstance(members[0], Chain) else _join_trees
    return join(members, weights, summed)


def _join_chains(members: Sequence[Chain], weights: Floats, summed: bool) -> Chain:
    head, width = Joined([member.head for member in members]), members[0].width
    mean = Affine(np.kron(weights[:, None] / weights.sum(), np.eye(width)), np.zeros(width))
    return Chain(Linked(head, mean, width) if summed else head, {})


def _join_trees(members: Sequence[TreeModel], weights: Floats, summed: bool) -> TreeModel:
    parts = [member.trees for member in members]
    shares, bases = weights / weights.sum(), [part.base for part in parts]
    base = shares @ np.array(bases) if summed else np.concatenate(bases)
    divisors = np.array([part.divisor for part in parts])
    if summed:
        divisors = divisors * weights.sum() / weights
    divisor = np.abs(divisors).min()  # equal members keep their leaves, and so their ties

    def joined(field: str, first: Any = None) -> Array:
        """A field of all members, each counted on from its `first`."""
        arrays = [getattr(part, field) for part in parts]
        if first is not None:
            arrays = [array + int(n) for array, n in zip(arrays, first, strict=False)]
        return np.concatenate(arrays)

    # All leaves must be equally wide, so narrower ones are padded with zeros.
    start = starts(np.concatenate([np.diff(part.start) for part in parts]))
    width = max(part.value.shape[1] for part in parts)
    output = joined("output", None if summed else starts([len(each) for each in bases]))
    shift = np.maximum(output + width - len(base), 0)
    padding, value = np.repeat(shift, np.diff(start)), np.zeros((start[-1], width))
    for part, own, at in zip(parts, divisors, starts([len(p.left) for p in parts]), strict=False):
        nodes = at + np.arange(len(part.left))[:, None]
        value[nodes, padding[nodes] + np.arange(part.value.shape[1])] = part.value * (divisor / own)

    trees = Trees(
        start=start,
        output=output - shift,
        left=joined("left"),
        right=joined("right"),
        feature=joined("feature", starts([len(member.source) for member in members])),
        threshold=joined("threshold"),
        missing_left=joined("missing_left"),
        value=value,
        base=base,
        growth=partial(_growth, [part.growth for part in parts], shares),
        divisor=float(divisor),
        **_levels(parts),
    )
    encoders = [member.encode for member in members]
    source = np.concatenate([member.source for member in members])
    return TreeModel(trees, partial(_encode, encoders), source, {})


def _growth(members: list[Callable[[], Growth]], shares: Floats) -> Growth:
    grown = [growth() for growth in members]
    return Growth(
        np.concatenate([each.cover for each in grown]),
        lambda: np.concatenate([e.gain() * share for e, share in zip(grown, shares, strict=True)]),
        lambda: np.concatenate([each.fewest_rows() for each in grown]),
    )


def _encode(encoders: list[Callable[[Any], Floats]], X: Any) -> Floats:
    return np.hstack([encode(X) for encode in encoders])


def _levels(parts: Sequence[Trees]) -> dict[str, Any]:
    tables = [np.zeros((0, 0), bool) if part.levels is None else part.levels for part in parts]
    if not (n_codes := max(table.shape[1] for table in tables)):
        return {}
    sets = [
        np.full(len(part.left), -1)
        if part.level_set is None
        else np.where(part.level_set < 0, -1, part.level_set + first)
        for part, first in zip(parts, starts([len(table) for table in tables]), strict=False)
    ]
    padded = [np.pad(table, [(0, 0), (0, n_codes - table.shape[1])]) for table in tables]
    return {"level_set": np.concatenate(sets, dtype=np.int32), "levels": np.concatenate(padded)}
