"""Fitting a model again on other columns: the surrogate, or a clone of the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import joblib
import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters import progress
from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table, as_table
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.engines.choose import choose_engine
from whatmatters.models.predictor import Predictor, as_predictor
from whatmatters.statistics.losses import as_labels
from whatmatters.subject import Part, Subject
from whatmatters.surrogate.crossfit import one_blas_thread
from whatmatters.surrogate.model import Surrogate

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Learner:
    """A way to fit a model like a part's own. It pickles, so that any joblib backend can run it."""

    model: Any  # a fitted surrogate, or an unfitted clone of the user's estimator
    targets: tuple[Target, ...]
    train: Sample

    @classmethod
    def of(cls, part: Part, what: str, seed: int) -> Learner:
        if part.train is None:
            raise ValueError(
                f"{what} refits the model, so it needs the training rows. "
                "Pass train=(X_train, y_train) to explain()."
            )
        predictor = part.engine.predictor
        model = predictor.model
        blank = model if isinstance(model, Surrogate) else _unfitted(model, what, seed)
        return cls(blank, predictor.targets, part.train)

    def fit(self, table: Table) -> Predictor:
        """A new model of the training rows' truth, from `table`'s columns."""
        if isinstance(self.model, Surrogate):
            problem = self.model.problem
            # A parent that is held at one value can no longer decide anything.
            conditions = {name: pair[0] for name, pair in problem.coding.conditions.items()}
            problem = replace(problem, coding=problem.coding.following(conditions, table.native))
            return type(self.model)(problem, replace(self.train, table=table)).predictor
        from sklearn.base import clone

        assert self.train.y is not None
        # On a copy, in case the model writes to its input.
        X, y = table.take(np.arange(len(table))).native, as_labels(self.train.y, self.targets)
        try:
            model = clone(self.model).fit(X, y)
        except Exception as error:  # each library has exceptions of its own
            raise ValueError(
                f"The model could not be refitted with fit(X, y) alone: {error}"
            ) from error
        predictor = as_predictor(model, table, names=[target.name for target in self.targets])
        if [t.classes for t in predictor.targets] != [t.classes for t in self.targets]:
            raise ValueError("train lacks some of the model's classes. Pass all the training rows.")
        return predictor

    def without(self, table: Table, columns: Sequence[int]) -> Table:
        """`table` with nothing to learn from these columns.

        They are removed, unless the model refers to columns by name or place. Then they are held
        at one value instead, which leaves it as little to learn.
        """
        kept = [j for j in range(len(table.names)) if j not in columns]
        if kept and not _refers_to_columns(self.model):
            X = table.native
            return as_table(X.iloc[:, kept] if isinstance(X, pd.DataFrame) else _columns(X, kept))
        known = {j: int(self.train.column(j).notna().argmax()) for j in columns}
        pool = self.train.table.take(np.array(list(known.values()), np.intp)).stack(table)
        swaps = {j: np.full(len(table), i) for i, j in enumerate(known)}
        return pool.take(len(known) + np.arange(len(table)), swaps)

    def widened(self, n_added: int) -> Learner:
        """A learner for tables with more columns, which go past a Pipeline's earlier steps."""
        if len(getattr(self.model, "steps", ())) < 2:
            return self
        from sklearn.compose import make_column_transformer
        from sklearn.pipeline import make_pipeline

        own = len(self.train.table.names)
        both = make_column_transformer(
            (self.model[:-1], list(range(own))), ("passthrough", list(range(own, own + n_added)))
        )
        return replace(self, model=make_pipeline(both, self.model[-1]))


def engine_for(predictor: Predictor, table: Table, n_threads: int) -> Engine:
    if isinstance(predictor.model, Surrogate):
        return predictor.model.engine(n_threads)
    return choose_engine(predictor, table, "auto", n_threads)


def refit_all(
    work: Callable[..., T], jobs: Sequence[tuple[Any, ...]], subject: Subject
) -> Iterator[T]:
    """`work(*job)` for each job, on joblib's active backend or else on the subject's threads."""
    backend, configured = joblib.parallel.get_active_backend(prefer="threads")
    streams = "generator" if backend.supports_return_generator else "list"
    pool = joblib.Parallel(configured or subject.n_threads, prefer="threads", return_as=streams)
    with one_blas_thread():
        results = pool(joblib.delayed(work)(*job) for job in jobs)
        yield from progress.track(results, len(jobs), "Refitting")


def beside(table: Table, names: Sequence[str], values: Floats) -> Table:
    """`table` with more columns, of the same kind."""
    X, added = table.native, dict(zip(names, values.T, strict=True))
    if isinstance(X, pd.DataFrame):
        # scikit-learn refuses names that are partly text.
        native = pd.concat([X.set_axis(table.names, axis=1), pd.DataFrame(added, X.index)], axis=1)
    elif sparse.issparse(X):
        native = sparse.hstack([X, sparse.csr_matrix(values)], format="csr")
    elif isinstance(X, np.ndarray):
        native = np.hstack([X.astype(object) if X.dtype.kind == "U" else X, values])
    else:
        frame = nw.from_native(X, eager_only=True)
        more = nw.from_dict(added, backend=frame.implementation)
        native = frame.with_columns(more.iter_columns()).to_native()
    return type(table)(native, (*table.names, *names))


def _columns(X: Any, kept: list[int]) -> Any:
    return nw.to_native(nw.from_native(X, pass_through=True)[:, kept], pass_through=True)


def _unfitted(model: Any, what: str, seed: int) -> Any:
    """A clone, seeded where it was not, so that two refits differ by their columns alone."""
    if not hasattr(model, "fit") or not hasattr(model, "get_params"):
        raise TypeError(
            f"{what} refits the model, so it needs an estimator with scikit-learn's interface, "
            f"not a {type(model).__name__}. Permutation importance works with any model."
        )
    from sklearn.base import clone
    from sklearn.frozen import FrozenEstimator

    model = clone(model.estimator if isinstance(model, FrozenEstimator) else model)
    settings = model.get_params()
    if any(isinstance(value, FrozenEstimator) for value in settings.values()):
        raise ValueError(f"{what} refits the model, but part of it is frozen. Pass it unfrozen.")
    unseeded = [key for key in settings if key.endswith("random_state") and settings[key] is None]
    return model.set_params(**dict.fromkeys(unseeded, seed)) if unseeded else model


def _refers_to_columns(model: Any) -> bool:
    """Whether a setting might name or count columns: anything but a plain value could."""
    if isinstance(model, Surrogate):
        return True
    return any(
        not isinstance(value, str | int | float | np.generic | None)
        or (key in ("max_features", "n_components") and isinstance(value, int))
        or (key.endswith("_constraints") and value is not None)
        for key, value in model.get_params(deep=False).items()
        if key not in ("class_weight", "random_state")
    )
