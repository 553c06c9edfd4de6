"""The user's own fitted model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from whatmatters.arrays import from_tensor
from whatmatters.data.dummies import find_dummies
from whatmatters.data.partitions import Partitions, fold_partitions, is_partitioned, some_labels
from whatmatters.data.sample import Dataset, OriginalRows, Sample
from whatmatters.data.truth import as_offset, as_sample, is_survival, target_names
from whatmatters.engines.choose import choose_engine, with_unchecked_trees
from whatmatters.engines.offset import check_added
from whatmatters.engines.out_of_bag import out_of_bag_engine
from whatmatters.engines.view import View
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.adapters.columns import takes_column
from whatmatters.models.adapters.functions import as_network
from whatmatters.models.predictor import RISK, Predictor
from whatmatters.refits import EstimatorLearner, Fold
from whatmatters.results.findings import Finding
from whatmatters.screening.bags import NoBags, need_bags, unseen_rows
from whatmatters.screening.dependence import Declared, Dependence, find_dependence
from whatmatters.screening.seen import share_seen, was_fitted_on
from whatmatters.source import Fitted, Origin, Source
from whatmatters.sources.bagged import out_of_bag
from whatmatters.sources.fitting import fit_arguments
from whatmatters.sources.given import Arguments, Given, RowSnapshot, given_rows, training_rows
from whatmatters.statistics.catalogue import as_loss, suitable_loss
from whatmatters.text import percent

OutOfBag = bool | Literal["auto"]

_COMPARED_ROWS = 5000


@dataclass(frozen=True, eq=False)
class _ScreenedLater:
    """The rows are screened only when a loss is asked for, so that curves and SHAP do not wait."""

    fold: Fold  # with the trees even under engine="predict", lest a verdict depend on that
    declared: Declared | None  # None if there is nothing to seek
    share_seen: float | None  # of the rows among the training rows, where those were given
    seed: int

    @cached_property
    def dependence(self) -> Dependence:
        if self.declared is None:
            return Dependence()
        is_classifier = self.fold.engine.predictor.is_classifier
        return find_dependence(self.fold.data.in_memory(), is_classifier, self.declared)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        share = self.share_seen
        are_seen = was_fitted_on(self.fold, self.seed) if share is None else share > 0
        return (*[_training_rows(share)] * are_seen, *self.dependence.findings)


def model_source(
    model: Any, X: Any, y: Any, train: Any, options: Arguments, by_bags: OutOfBag
) -> Source:
    offset, weight, n_threads, seed = (
        options.offset,
        options.sample_weight,
        options.n_threads,
        options.seed,
    )
    model, y, snapshot = as_network(model, X), from_tensor(y), RowSnapshot(n_threads)
    rows = given_rows(partial(takes_column, model), X, y, options, snapshot)
    old = None if train is None else training_rows(train, rows, options, snapshot)
    predictor, is_flipped = predictor_for(model, rows, options)
    inner = choose_engine(
        predictor, rows.table, options.engine, n_threads if rows.dask is None else 1
    )

    sets = find_dummies(rows.table, *[old.table] if old else ()) if options.dummies else None
    if sets and rows.dask is not None:
        rows.dask, sets = fold_partitions(rows.dask, sets, rows.table)
    view = View(offset is not None, is_flipped, sets)
    features = view.features(rows.table)
    chosen = view.engine(inner, rows.table, features.names)
    targets, readable, with_trees = chosen.predictor.targets, chosen, inner
    if inner.name == "predict":
        with_trees = with_unchecked_trees(inner, rows.table)
        readable = view.engine(with_trees, rows.table, features.names)

    every: Dataset
    if rows.dask is None:
        features = features.with_offset(
            None if offset is None else as_offset(features, rows.offset)
        )
        every = as_sample(features, rows.y, targets, weight, rows.cluster)
    else:
        given = rows.y, targets, weight, rows.cluster, rows.offset
        every = Partitions(rows.dask, features, *given)
    data, learner, seen = every.weighed(), None, 0.0
    if old is not None:
        train = as_sample(view.features(old.table), old.y, targets)
        if data.has_truth:
            seen = share_seen(data.draw(_COMPARED_ROWS, seed), train, len(data))
        if view.has_offset:
            train = _with_offset(train, old.offset)
        learner = EstimatorLearner(train, predictor.model, predictor.targets, seed, view)

    if view.has_offset and data.has_truth:
        check_added(chosen, data.draw(_COMPARED_ROWS, seed))
    seeks = isinstance(data, Sample) and data.has_truth and rows.cluster is None
    declared = rows.declared_of(data.in_memory()) if seeks else None
    name = getattr(model, "__name__", type(model).__name__)
    source = Source(
        models=Fitted(chosen, (Fold(chosen, data, learner),)),
        screening=_ScreenedLater(
            Fold(readable, data), declared, None if old is None else seen, seed
        ),
        origin=Origin(name, "the rows given, taken to be new to the model"),
        train=train,
        train_declared=old.declared if old else Declared(),
        notes=() if sets is None else (sets.note,),
        dummies=sets,
        check_unchanged=snapshot.check,
        **facts(chosen.predictor, every, data, rows, options),
    )
    if not by_bags or (by_bags == "auto" and old is not None and not seen):
        return source
    try:
        ensemble = need_bags(inner)
        if (
            not (isinstance(every, Sample) and every.has_truth)
            or offset is not None
            or targets[0].censored
        ):
            raise NoBags("It needs numbers or classes as y, the rows in memory, and no offset.")
        own = as_sample(rows.table, rows.y, predictor.targets, weight)
        known = None if old is None else as_sample(old.table, old.y, predictor.targets)
        unseen = unseen_rows(with_trees, ensemble, own, known)
    except NoBags as why:
        if by_bags == "auto":
            return source
        raise ValueError(f"out_of_bag=True cannot be met. {why} Or use cross_explain.") from None
    engine = view.engine(out_of_bag_engine(inner, rows.table, unseen), rows.table, features.names)
    arguments = fit_arguments(predictor.model, {}, every.weight, None, [])
    learner = EstimatorLearner(
        every, predictor.model, predictor.targets, seed, view, arguments=arguments
    )
    return out_of_bag(source, engine, unseen, learner)


def facts(
    predictor: Predictor, every: Dataset, kept: Dataset, rows: Given, options: Arguments
) -> dict[str, Any]:
    """The fields of a source that follow from the rows, of which those `kept` have a weight."""
    loss, has_queries = options.loss, rows.cluster is not None
    if loss is None:
        loss = suitable_loss(predictor, kept, has_queries)
    else:  # tried now, so that a mistake shows at once
        as_loss(loss, predictor, kept).within(np.zeros(1, int) if has_queries else None)
    return {
        "data": kept,
        "targets": predictor.targets,
        "loss": loss,
        "original_rows": OriginalRows.keeping(every, kept, rows.beside),
        "dropped": {"weight 0": len(every) - len(kept)} if len(kept) < len(every) else {},
        "n_threads": options.n_threads,
        "seed": options.seed,
    }


def predictor_for(model: Any, rows: Given, options: Arguments) -> tuple[Predictor, bool]:
    """The model as it sees itself, and whether `positive` is the class that it puts first."""
    task, classes, loss, positive = options.task, options.classes, options.loss, options.positive
    labels = some_labels(rows.y) if is_partitioned(rows.y) else rows.y
    found = as_predictor(
        model, rows.table, names=target_names(rows.y), task=task, classes=classes, y=labels
    )
    target, *others = found.targets
    if others and positive is not None:
        raise ValueError("positive is for one target, and the model has several. Leave it out.")
    if rows.offset is not None and isinstance(loss, str) and not found.objective.link:
        # Where the model does not say how an offset acts, the loss that the user names can.
        link: Any = "log" if loss.endswith("deviance") else "identity" * (loss == "squared_error")
        found = replace(found, objective=replace(found.objective, link=link or None))
    is_order = isinstance(loss, str) and loss == "concordance"
    if is_order and is_survival(labels) and not (target.censored or others):
        return replace(found, objective=RISK, targets=(replace(target, censored=True),)), False
    if positive is None:
        return found, False
    is_flipped = target.with_positive(positive).classes != target.classes
    return replace(found, targets=(replace(target, positive_is_named=True),)), is_flipped


def _with_offset(train: Sample, offset: Any) -> Sample:
    """Without their offset, the training rows' truth cannot be set against any prediction."""
    if offset is None:
        return Sample(train.table)
    return replace(
        train, table=train.table.with_offset(as_offset(train.table, offset, "train's offset"))
    )


def _training_rows(share: float | None) -> Finding:
    """Without a share, it is the model that gave them away."""
    how, verdicts = "The model itself shows that it was fitted on these rows", ""
    if share is not None:
        how = f"{'All' if share == 1 else percent(share)} of the rows are among the training rows"
        verdicts = ", so nothing is said to matter"
    return Finding(
        "training_rows",
        [],
        "high",
        f"{how}. There the fit flatters the model and memorised noise scores too{verdicts}.",
        "Pass rows that the model was not fitted on, or use cross_explain, which needs none.",
    )
