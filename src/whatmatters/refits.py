"""A model with its held-out rows, and fitting it again on other columns."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import joblib
import numpy as np

from whatmatters import progress
from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.data.truth import as_records
from whatmatters.engines.base import Engine
from whatmatters.engines.choose import choose_engine
from whatmatters.engines.predict import PredictEngine
from whatmatters.engines.threads import one_blas_thread
from whatmatters.engines.view import View
from whatmatters.engines.wrapped import with_every_class
from whatmatters.errors import Unavailable
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.fitting import (
    FitArguments,
    allow_new_levels,
    clone,
    fit_clone,
    seeded_clone,
)
from whatmatters.models.kinds import after_texts, kind, stages
from whatmatters.models.predictor import Predictor
from whatmatters.statistics.losses import as_labels

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Learner(ABC):
    """A way to fit a model like a fold's own. It pickles, so that any joblib backend can run it."""

    train: Sample

    @property
    def n_rows(self) -> int:
        return len(self.train)

    @abstractmethod
    def fit(self, table: Table) -> Predictor:
        """A new model of the training rows' truth, from `table`'s columns."""

    def engine(self, predictor: Predictor, table: Table, n_threads: int) -> Engine:
        """The quickest engine for what `fit` gave."""
        return choose_engine(predictor, table, "auto", n_threads)

    def predict(self, predictor: Predictor, table: Table, scale: str) -> Floats:
        """One call of what `fit` gave, which is quicker than choosing an engine."""
        return PredictEngine(predictor, "", 1).predict(table, scale)

    def prepared(self, what: str) -> Learner:
        """A learner that is known to be able to refit."""
        return self

    def on(self, rows: Sample) -> Learner:
        """A learner for other rows of the same source. It is yet to be `prepared`."""
        return replace(self, train=rows)

    def reseeded(self, step: int) -> Learner:
        """A learner with other seeds, wherever the user left them open."""
        return self

    def without(self, table: Table, columns: Sequence[int]) -> Table:
        """`table` with nothing to learn from these columns: here they are held at one value."""
        known = {j: int(self.train.column(j).notna().argmax()) for j in columns}
        pool = self.train.table.take(np.array(list(known.values()), np.intp)).stack(table)
        swaps = {j: np.full(len(table), i) for i, j in enumerate(known)}
        return pool.take(len(known) + np.arange(len(table)), swaps)

    def widened(self, n_added: int) -> Learner:
        """A learner for tables with more columns."""
        return self


@dataclass(frozen=True, eq=False)
class Fold:
    """A model, and rows that it has not seen."""

    engine: Engine
    data: Dataset
    learner: Learner | None = None  # how to fit it again, where its training rows are known

    def map(
        self, work: Callable[[Engine, Sample], T], *, shuffle: int | None = None
    ) -> Iterator[T]:
        """`work` on each piece of the rows. It may run elsewhere, so it returns sums that merge."""
        return self.data.map(work, self.engine, shuffle=shuffle)


class _NoEstimator(Unavailable, TypeError):
    pass


@dataclass(frozen=True, eq=False)
class EstimatorLearner(Learner):
    """Clones of the user's estimator."""

    model: Any
    targets: tuple[Target, ...]
    seed: int
    view: View = field(default_factory=View)  # `train` is seen through it, and `targets` are not
    own_classes: tuple[Any, ...] | None = None  # the model's labels, where the user gave others
    open_seeds: tuple[str, ...] = ()  # the settings that `prepared` seeded
    arguments: FitArguments = field(default_factory=FitArguments)
    rows: Ints | None = None  # a fold's part of `train`, which is copied only when it is needed

    @property
    def n_rows(self) -> int:
        return len(self.train if self.rows is None else self.rows)

    def prepared(self, what: str) -> Learner:
        """With a clone, seeded where it was not, so that refits differ by their columns alone."""
        if not hasattr(model := self.model, "fit") or not hasattr(model, "get_params"):
            raise _NoEstimator(
                f"{what} refits the model, so it needs an estimator with scikit-learn's interface, "
                f"not a {type(model).__name__}. Permutation importance works with any model."
            )
        if self.train.y is None:
            raise Unavailable(
                f"{what} refits the model, so it needs the training rows' offset too. "
                "Pass train=(X_train, y_train, offset_train)."
            )
        model, seeds = seeded_clone(model, self.seed, what)
        own, known = getattr(self.model, "classes_", ()), self.targets[0].classes
        renamed = len(self.targets) == 1 and known and np.size(own) > 1 and set(own) != set(known)
        own_classes = tuple(own) if renamed else None
        ready = replace(self, model=model, own_classes=own_classes, open_seeds=seeds)
        if self.rows is None:
            return ready
        allow_new_levels(model)  # which these rows may lack
        arguments = self.arguments.take(self.rows, len(self.train))
        return replace(ready, train=self.train.take(self.rows), arguments=arguments)

    def on(self, rows: Sample) -> Learner:
        own, queries = rows.positions, self.arguments.queries  # whose rows must lie together
        return replace(
            self, rows=own if queries is None else own[queries[own].argsort(kind="stable")]
        )

    def reseeded(self, step: int) -> Learner:
        if not (seeds := dict.fromkeys(self.open_seeds, (self.seed + step) % (1 << 31))):
            return self
        return replace(self, model=clone(self.model).set_params(**seeds))

    def fit(self, table: Table) -> Predictor:
        assert self.train.y is not None
        targets = (Target("", self.own_classes),) if self.own_classes else self.targets
        table = self.view.own_rows(table)
        y = as_labels(1 - self.train.y if self.view.is_flipped else self.train.y, targets)
        if kind(stages(self.model)[-1]).startswith("sksurv."):
            y = as_records(y)
        try:  # on a copy, in case the model writes to its input
            model, classes = fit_clone(
                self.model, table.take(np.arange(len(table))), y, self.arguments
            )
        except Exception as error:  # each library has exceptions of its own
            raise Unavailable(
                f"The model could not be refitted with fit(X, y) alone: {error}"
            ) from error
        names = [target.name for target in self.targets]
        predictor = as_predictor(model, table, names=names, classes=classes)
        if [t.classes for t in predictor.targets] != [t.classes for t in targets]:
            if self.rows is not None:  # as the fold's own model did
                return predictor
            raise ValueError("train lacks some of the model's classes. Pass all the training rows.")
        return replace(predictor, targets=self.targets)

    def engine(self, predictor: Predictor, table: Table, n_threads: int) -> Engine:
        own = self.view.own_rows(table)
        inner = with_every_class(super().engine(predictor, own, n_threads), self.targets)
        return self.view.engine(inner, own, table.names)

    def predict(self, predictor: Predictor, table: Table, scale: str) -> Floats:
        inner = with_every_class(PredictEngine(predictor, "", 1), self.targets)
        return self.view.engine(inner, self.view.own_rows(table), table.names).predict(table, scale)

    def without(self, table: Table, columns: Sequence[int]) -> Table:
        """The columns are removed, unless the model refers to columns by name or place."""
        kept = [j for j in range(len(table.names)) if j not in columns]
        told = any(not key.endswith("sample_weight") for key in self.arguments.params)
        told |= self.arguments.columns is not None
        if kept and not (told or _refers_to_columns(self.model)):
            return table.with_only(kept)
        return super().without(table, columns)

    def widened(self, n_added: int) -> Learner:
        """The added columns go past a Pipeline's transformers."""
        steps = getattr(after_texts(self.model, self.train.table), "steps", ())
        # A resampler changes the rows, so it and all that follows it must see every column.
        stop = next((k for k, (_, s) in enumerate(steps) if hasattr(s, "fit_resample")), -1)
        if not steps[:stop]:
            return self
        from sklearn.compose import make_column_transformer
        from sklearn.pipeline import Pipeline

        own = len(self.view.own_rows(self.train.table).names)
        both = make_column_transformer(
            (Pipeline(steps[:stop]), list(range(own))),
            ("passthrough", list(range(own, own + n_added))),
        )
        model = copy.copy(self.model)
        model.steps = [("beside noise", both), *steps[stop:]]
        return replace(self, model=model)


def _refers_to_columns(model: Any) -> bool:
    """Whether a setting might name or count columns: anything but a plain value could."""
    return any(
        not isinstance(value, str | int | float | np.generic | None)
        or (key in ("max_features", "n_components") and isinstance(value, int))
        or (key.endswith("_constraints") and value is not None)
        for key, value in model.get_params(deep=False).items()
        if key not in ("class_weight", "random_state")
    )


def refit_all(
    work: Callable[..., T], jobs: Sequence[tuple[Any, ...]], n_threads: int, what: str = "Refitting"
) -> Iterator[T]:
    """`work(*job)` for each job, on the backend that joblib is told to use, or else on threads."""
    from sklearn.utils.parallel import Parallel, delayed  # they carry scikit-learn's config along

    # Asked with a preference, joblib reports one job where none was configured.
    backend, configured = joblib.parallel.get_active_backend()
    streams = "generator" if backend.supports_return_generator else "list"
    pool = Parallel(configured or n_threads, prefer="threads", return_as=streams)
    with one_blas_thread:
        yield from progress.track(pool(delayed(work)(*job) for job in jobs), len(jobs), what)
