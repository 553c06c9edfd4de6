"""Fitting the user's estimator to each split's training rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table
from whatmatters.models.fitting import QUERIES, fit_clone, for_last_step, last_step, params_of
from whatmatters.models.kinds import PIPELINES, kind
from whatmatters.refits import refit_all
from whatmatters.sources.cross.splits import Split

_FOR_NEW_LEVELS: dict[str, dict[str, Any]] = {
    "sklearn.OneHotEncoder": {"handle_unknown": "ignore"},
    "sklearn.OrdinalEncoder": {"handle_unknown": "use_encoded_value", "unknown_value": -1},
}


def read_folds(result: Mapping[str, Any]) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """The models and splits in what `cross_validate` returned."""
    if not {"estimator", "indices"} <= result.keys():
        raise ValueError(
            "This dict lacks the folds' models or their rows. Call "
            "cross_validate(..., return_estimator=True, return_indices=True)."
        )
    indices = result["indices"]
    return list(result["estimator"]), list(zip(indices["train"], indices["test"], strict=True))


def check_estimator(estimator: Any) -> None:
    if isinstance(estimator, type) or not all(hasattr(estimator, m) for m in ("fit", "get_params")):
        got = "the class" if isinstance(estimator, type) else "a"
        name = getattr(estimator, "__name__", type(estimator).__name__)
        raise TypeError(
            "estimator must be one that scikit-learn can clone and fit, or the dict that "
            f"cross_validate returns; got {got} {name}. A model that is only fitted goes to "
            "explain()."
        )


def is_ranker(estimator: Any) -> bool:
    return type(last_step(estimator)).__name__.endswith("Ranker")


def fit_params(
    estimator: Any, params: Any, weight: Floats | None, cluster: Ints | None, notes: list[str]
) -> dict[str, Any]:
    """The user's arguments of `fit`, with the rows' weights or a ranker's queries."""
    from sklearn.utils.validation import has_fit_parameter

    if not isinstance(params, Mapping | None):
        raise TypeError(
            f"params must be a dict of arguments of the estimator's fit; got {params!r}."
        )
    params = dict(params or {})
    if is_ranker(estimator):
        if cluster is None:
            raise ValueError("A ranker learns within queries. Pass each row's query as cluster=.")
        params[QUERIES] = cluster
    if weight is not None and not any(name.endswith("sample_weight") for name in params):
        steps = estimator.steps if kind(estimator) in PIPELINES else ()
        resamples = any(hasattr(step, "fit_resample") for _, step in steps)
        takes = has_fit_parameter(last_step(estimator), "sample_weight")
        if takes and not (resamples or is_ranker(estimator)):
            params[for_last_step(estimator, "sample_weight")] = weight
        else:
            notes.append("The weights count in losses and averages, but not in fitting the models.")
    return params


def fit_each(
    estimator: Any,
    table: Table,
    y: Any,
    params: Mapping[str, Any],
    splits: Sequence[Split],
    n_threads: int,
) -> list[tuple[Any, Any]]:
    """What `fit_clone` gives for each split."""
    jobs = [(estimator, table, y, params, split.train) for split in splits]
    fits = list(refit_all(_fit, jobs, n_threads, "Fitting"))
    for number, (split, fit) in enumerate(zip(splits, fits, strict=True), 1):
        if isinstance(fit, Exception):
            raise ValueError(
                f"The estimator could not be fitted to the {len(split.train):,} training rows of "
                f"split {number}: {fit}"
            ) from fit
    return fits


def _fit(estimator: Any, table: Table, y: Any, params: Mapping[str, Any], rows: Ints) -> Any:
    """An error is returned, so that the first split's is told whichever thread fails first."""
    from sklearn.utils import _safe_indexing

    own = table.take(rows), _safe_indexing(y, rows), params_of(params, rows, len(table))
    try:
        return fit_clone(estimator, *own)
    except Exception as error:  # each library has exceptions of its own
        return error


def allow_new_levels(estimator: Any) -> bool:
    """Let our own clone's encoders take levels that they have not met; say if any refused them."""
    parts = [estimator, *estimator.get_params().values()]
    strict = [p for p in parts if kind(p) in _FOR_NEW_LEVELS and p.handle_unknown == "error"]
    for encoder in strict:
        encoder.set_params(**_FOR_NEW_LEVELS[kind(encoder)])
    return bool(strict)
