"""The user's own fitted model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from whatmatters.arguments import Task
from whatmatters.arrays import from_tensor
from whatmatters.data.dummies import find_dummies
from whatmatters.data.overlap import share_seen
from whatmatters.data.partitions import Partitions, fold_partitions, is_partitioned, some_labels
from whatmatters.data.sample import Dataset, OriginalRows, Sample
from whatmatters.data.truth import as_offset, as_sample, is_survival, target_names
from whatmatters.diagnostics.calibration import is_spoilt
from whatmatters.engines.base import Engine
from whatmatters.engines.choose import EngineName, choose_engine, with_unchecked_trees
from whatmatters.engines.offset import check_added
from whatmatters.engines.view import View
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.adapters.columns import takes_column
from whatmatters.models.adapters.networks import as_network
from whatmatters.models.objective import RISK
from whatmatters.models.predictor import Predictor
from whatmatters.refits import EstimatorLearner
from whatmatters.results.findings import Finding
from whatmatters.screening.dependence import Declared, find_dependence
from whatmatters.source import Fitted, Fold, Origin
from whatmatters.sources.given import Given, given_rows, training_rows
from whatmatters.sources.seen.fitted_on import was_fitted_on
from whatmatters.sources.snapshot import RowSnapshot
from whatmatters.statistics.catalogue import as_loss, suitable_loss
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.recalibration import Recalibrated
from whatmatters.text import percent

_COMPARED_ROWS = 5000
_SEEN, _UNSEEN = "rows that it was trained on", "the rows given, taken to be new to the model"


@dataclass(eq=False, repr=False, kw_only=True)
class ModelSource(Fitted):
    """One model, judged on the rows that came with it."""

    snapshot: RowSnapshot
    declared: Declared | None  # unless the user's clusters say it all
    readable: Engine  # with the trees even under engine="predict", lest a verdict depend on that

    @property
    def scored(self) -> tuple[Fold, ...]:
        return self.held_out

    def _make_folds(self) -> Iterable[Fold]:
        """The rows are examined only now, so that curves and SHAP do not wait for that."""
        (fold,) = self.held_out
        if self.train is None and was_fitted_on(Fold(self.readable, self.data), self.seed):
            self.origin = replace(self.origin, judged_on=_SEEN, held_out=False)
            self.findings += (_training_rows(None),)
        if self.declared is not None and isinstance(self.data, Sample) and self.data.has_truth:
            self.dependence = found = find_dependence(self.data, self.is_classifier, self.declared)
            self.findings += found.findings
            if found.counted is not None:
                fold = replace(fold, data=replace(self.data, cluster=found.counted))
        return (fold,)

    @cached_property
    def default_loss(self) -> Loss:
        """A correction would hide the harm that a broken column does."""
        loss = super().default_loss
        return loss.plain if isinstance(loss, Recalibrated) and is_spoilt(self) else loss

    def check_unchanged(self) -> None:
        self.snapshot.check()


def model_source(
    model: Any,
    X: Any,
    y: Any,
    *,
    train: Any,
    task: Task | None,
    classes: Sequence[Any] | None,
    sample_weight: Any,
    cluster: Any,
    time: Any = None,
    loss: Any = None,
    offset: Any = None,
    positive: Any = None,
    feature_names: Sequence[str] | None = None,
    dummies: bool = True,
    engine: EngineName,
    n_threads: int,
    seed: int,
) -> ModelSource:
    """The arguments are those of `explain`."""
    model, y, snapshot = as_network(model, X), from_tensor(y), RowSnapshot(n_threads)
    rows = given_rows(
        partial(takes_column, model), X, y, feature_names, offset, cluster, time, snapshot
    )
    old = None if train is None else training_rows(train, rows, snapshot)
    predictor, is_flipped = predictor_for(model, rows, task, classes, loss, positive)
    inner = choose_engine(predictor, rows.table, engine, n_threads if rows.dask is None else 1)

    sets = find_dummies(rows.table, *[old.table] if old else ()) if dummies else None
    if sets and rows.dask is not None:
        rows.dask, sets = fold_partitions(rows.dask, sets, rows.table)
    view = View(offset is not None, is_flipped, sets)
    features = view.features(rows.table)
    chosen = view.engine(inner, rows.table, features.names)
    targets, readable = chosen.predictor.targets, chosen
    if inner.name == "predict":
        readable = view.engine(with_unchecked_trees(inner, rows.table), rows.table, features.names)

    every: Dataset
    if rows.dask is None:
        features = features.with_offset(
            None if offset is None else as_offset(features, rows.offset)
        )
        every = as_sample(features, rows.y, targets, sample_weight, rows.cluster)
    else:
        given = rows.y, targets, sample_weight, rows.cluster, rows.offset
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
    loss = checked_loss(loss, chosen.predictor, data, has_queries=rows.cluster is not None)
    name = getattr(model, "__name__", type(model).__name__)
    return ModelSource(
        data=data,
        targets=targets,
        origin=Origin(name, _SEEN if seen else _UNSEEN, held_out=not seen),
        train=train,
        loss=loss,
        dummies=sets,
        original_rows=OriginalRows.keeping(every, data, rows.beside),
        dropped=weightless(every, data),
        notes=() if sets is None else (sets.note,),
        findings=(_training_rows(seen),) if seen else (),
        whole=chosen,
        held_out=(Fold(chosen, data, learner),),
        snapshot=snapshot,
        declared=rows.declared_of(data)
        if isinstance(data, Sample) and rows.cluster is None
        else None,
        readable=readable,
        n_threads=n_threads,
        seed=seed,
    )


def predictor_for(
    model: Any, rows: Given, task: Task | None, classes: Any, loss: Any, positive: Any
) -> tuple[Predictor, bool]:
    """The model as it sees itself, and whether `positive` is the class that it puts first."""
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


def checked_loss(loss: Any, predictor: Predictor, data: Dataset, has_queries: bool) -> Any:
    """The user's loss, tried so that a mistake shows at once, or else what suits the model."""
    if loss is None:
        return suitable_loss(predictor, data, has_queries)
    as_loss(loss, predictor, data).within([0] if has_queries else None)  # type: ignore[arg-type]
    return loss


def weightless(every: Dataset, kept: Dataset) -> dict[str, int]:
    return {"weight 0": len(every) - len(kept)} if len(kept) < len(every) else {}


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
        "Pass rows that the model was not fitted on.",
    )
