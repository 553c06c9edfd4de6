"""Fitting a model again on other columns."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from whatmatters import progress
from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.survival import as_records
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.engines.choose import choose_engine
from whatmatters.engines.predict import PredictEngine
from whatmatters.engines.view import View
from whatmatters.errors import Unavailable
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.kinds import PIPELINES, kind, stages
from whatmatters.models.predictor import Predictor
from whatmatters.statistics.losses import as_labels

if TYPE_CHECKING:
    from whatmatters.source import Source

T = TypeVar("T")

_OFFSETS = {"xgboost": "base_margin", "lightgbm": "init_score", "catboost": "baseline"}


@dataclass(frozen=True, eq=False)
class Learner(ABC):
    """A way to fit a model like a fold's own. It pickles, so that any joblib backend can run it."""

    train: Sample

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
        from sklearn.base import clone
        from sklearn.frozen import FrozenEstimator

        model = clone(model.estimator if isinstance(model, FrozenEstimator) else model)
        settings = model.get_params()
        if any(isinstance(value, FrozenEstimator) for value in settings.values()):
            raise Unavailable(
                f"{what} refits the model, but part of it is frozen. Pass it unfrozen."
            )
        seeds = {
            k: self.seed for k, v in settings.items() if k.endswith("random_state") and v is None
        }
        own, known = getattr(self.model, "classes_", ()), self.targets[0].classes
        renamed = len(self.targets) == 1 and known and len(own) and set(own) != set(known)
        model = model.set_params(**seeds) if seeds else model
        own_classes = tuple(own) if renamed else None
        return replace(self, model=model, own_classes=own_classes, open_seeds=tuple(seeds))

    def reseeded(self, step: int) -> Learner:
        from sklearn.base import clone

        if not (seeds := dict.fromkeys(self.open_seeds, (self.seed + step) % (1 << 31))):
            return self
        return replace(self, model=clone(self.model).set_params(**seeds))

    def fit(self, table: Table) -> Predictor:
        from sklearn.base import clone

        assert self.train.y is not None
        targets = (Target("", self.own_classes),) if self.own_classes else self.targets
        table = self.view.own_rows(table)
        # On a copy, in case the model writes to its input.
        X = table.take(np.arange(len(table))).native
        y = as_labels(1 - self.train.y if self.view.is_flipped else self.train.y, targets)
        if kind(stages(self.model)[-1]).startswith("sksurv."):
            y = as_records(y)
        offset = {} if table.offset is None else {_offset_argument(self.model): table.offset}
        try:
            model = clone(self.model).fit(X, y, **offset)
        except Exception as error:  # each library has exceptions of its own
            raise Unavailable(
                f"The model could not be refitted with fit(X, y) alone: {error}"
            ) from error
        predictor = as_predictor(model, table, names=[target.name for target in self.targets])
        if [t.classes for t in predictor.targets] != [t.classes for t in targets]:
            raise ValueError("train lacks some of the model's classes. Pass all the training rows.")
        return replace(predictor, targets=self.targets)

    def engine(self, predictor: Predictor, table: Table, n_threads: int) -> Engine:
        own = self.view.own_rows(table)
        return self.view.engine(super().engine(predictor, own, n_threads), own, table.names)

    def predict(self, predictor: Predictor, table: Table, scale: str) -> Floats:
        inner, own = PredictEngine(predictor, "", 1), self.view.own_rows(table)
        return self.view.engine(inner, own, table.names).predict(table, scale)

    def without(self, table: Table, columns: Sequence[int]) -> Table:
        """The columns are removed, unless the model refers to columns by name or place."""
        kept = [j for j in range(len(table.names)) if j not in columns]
        if kept and not _refers_to_columns(self.model):
            return table.with_only(kept)
        return super().without(table, columns)

    def widened(self, n_added: int) -> Learner:
        """The added columns go past a Pipeline's transformers."""
        steps = getattr(self.model, "steps", ())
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


def _offset_argument(model: Any) -> str:
    """What the model's `fit` calls an offset."""
    if kind(model) in PIPELINES:
        return f"{model.steps[-1][0]}__{_offset_argument(model.steps[-1][1])}"
    return _OFFSETS.get(kind(stages(model)[-1]).partition(".")[0], "offset")


def _refers_to_columns(model: Any) -> bool:
    """Whether a setting might name or count columns: anything but a plain value could."""
    return any(
        not isinstance(value, str | int | float | np.generic | None)
        or (key in ("max_features", "n_components") and isinstance(value, int))
        or (key.endswith("_constraints") and value is not None)
        for key, value in model.get_params(deep=False).items()
        if key not in ("class_weight", "random_state")
    )


def learners(source: Source, what: str) -> list[Learner]:
    """One for each fold."""
    source.need_truth(what)
    if not (found := [fold.learner.prepared(what) for fold in source.folds if fold.learner]):
        raise Unavailable(
            f"{what} refits the model, so it needs the training rows. "
            "Pass train=(X_train, y_train) to explain()."
        )
    return found


def refit_all(
    work: Callable[..., T], jobs: Sequence[tuple[Any, ...]], n_threads: int
) -> Iterator[T]:
    """`work(*job)` for each job, on the backend that joblib is told to use, or else on threads."""
    from sklearn.utils.parallel import Parallel, delayed  # they carry scikit-learn's config along

    # Asked with a preference, joblib reports one job where none was configured.
    backend, configured = joblib.parallel.get_active_backend()
    streams = "generator" if backend.supports_return_generator else "list"
    pool = Parallel(configured or n_threads, prefer="threads", return_as=streams)
    with one_blas_thread():
        yield from progress.track(pool(delayed(work)(*job) for job in jobs), len(jobs), "Refitting")


def one_blas_thread() -> threadpool_limits:
    """On matrices this small, the thread pools of NumPy and SciPy only get in each other's way."""
    return threadpool_limits(1, "blas")
