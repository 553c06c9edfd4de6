"""The user's own fitted model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from whatmatters.arguments import Task
from whatmatters.data.partitions import Partitions, is_partitioned, preview, some_labels
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.snapshot import RowSnapshot
from whatmatters.data.table import Table, as_table
from whatmatters.data.target import Target
from whatmatters.data.truth import as_sample, target_names
from whatmatters.engines.choose import EngineName, choose_engine
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.refits import EstimatorLearner
from whatmatters.source import Fitted, Fold, Origin
from whatmatters.text import listed


@dataclass(eq=False, repr=False, kw_only=True)
class ModelSource(Fitted):
    """One model, judged on the rows that came with it."""

    snapshot: RowSnapshot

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
    engine: EngineName,
    n_threads: int,
    seed: int,
) -> ModelSource:
    """The arguments are those of `explain`."""
    partitioned, snapshot = is_partitioned(X), RowSnapshot()
    X, table = preview(X) if partitioned else (X, snapshot.of(as_table(X), "X"))
    labels = some_labels(y) if is_partitioned(y) else y
    predictor = as_predictor(
        model, table, names=target_names(y), task=task, classes=classes, y=labels
    )
    given = table, y, predictor.targets, sample_weight, cluster
    data: Dataset = Partitions(X, *given) if partitioned else as_sample(*given)
    chosen = choose_engine(predictor, table, engine, 1 if partitioned else n_threads)
    learner = None
    if train is not None:
        train = _training(train, table, predictor.targets, snapshot)
        learner = EstimatorLearner(train, predictor.model, predictor.targets, seed)
    name = getattr(model, "__name__", type(model).__name__)
    return ModelSource(
        data=data,
        targets=predictor.targets,
        origin=Origin(name, "the rows given, taken to be new to the model"),
        train=train,
        whole=chosen,
        held_out=(Fold(chosen, data, learner),),
        snapshot=snapshot,
        n_threads=n_threads,
        seed=seed,
    )


def _training(train: Any, like: Table, targets: Sequence[Target], snapshot: RowSnapshot) -> Sample:
    if not isinstance(train, tuple | list) or len(train) != 2 or train[1] is None:
        raise ValueError("train must be the pair (X_train, y_train).")
    table = snapshot.of(as_table(train[0], "train's X"), "train's X")
    if table.names != like.names:
        raise ValueError(
            f"train's X must have the columns of X, in the same order: {listed(like.names, 10)}."
        )
    return as_sample(table, train[1], targets)
