"""Fitting the user's estimator to each split's training rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.data.table import Table
from whatmatters.models.fitting import FitArguments, fit_clone, last_step
from whatmatters.models.kinds import PIPELINES, kind
from whatmatters.refits import refit_all
from whatmatters.sources.splits import Split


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


def kernel_columns(estimator: Any, table: Table) -> Ints | None:
    """Each row's own column, if the estimator takes a kernel or the distances between rows."""
    from sklearn.utils import get_tags

    if not (hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise):
        return None
    if len(table) != len(table.names):
        raise ValueError(
            "The estimator takes a precomputed kernel or distances, so X needs a column for each "
            f"of its {len(table):,} rows; it has {len(table.names):,}."
        )
    return np.arange(len(table))


def routed(estimator: Any, cv: Any, params: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """What goes to the estimator's `fit`, and what metadata routing gives to the splitter."""
    from sklearn import get_config
    from sklearn.utils.metadata_routing import (
        MetadataRouter,
        MethodMapping,
        get_routing_for_object,
        process_routing,
    )

    if isinstance(cv, type):
        raise TypeError(f"cv is the class {cv.__name__}. Pass a splitter, as in {cv.__name__}().")
    if not isinstance(params, Mapping | None):
        raise TypeError(
            f"params must be a dict of arguments of the estimator's fit; got {params!r}."
        )
    if not (params and get_config()["enable_metadata_routing"]):
        return dict(params or {}), {}
    router = MetadataRouter(owner="cross_explain")
    router.add(estimator=estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    router.add(splitter=cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    own = get_routing_for_object(estimator)  # whose `score` we never call
    idle = own.consumes("score", params) - own.consumes("fit", params)
    if not (params := {name: value for name, value in params.items() if name not in idle}):
        return {}, {}
    found = process_routing(router, "fit", **params)
    return dict(found.estimator.fit), dict(found.splitter.split)


def fit_arguments(
    estimator: Any, params: dict[str, Any], weight: Any, cluster: Ints | None, notes: list[str]
) -> FitArguments:
    """The user's arguments of `fit`, with the rows' weights or a ranker's queries."""
    from sklearn import get_config

    if is_ranker(estimator) and cluster is None:
        raise ValueError("A ranker learns within queries. Pass each row's query as cluster=.")
    if weight is None or any(name.endswith("sample_weight") for name in params):
        weight = None
    elif _asks_for_weights(estimator):
        params, weight = params | {"sample_weight": weight}, None
    elif not _takes_weights(estimator):
        weight = None
        notes.append("The weights count in losses and averages, but not in fitting the models.")
    queries = cluster if is_ranker(estimator) else None
    return FitArguments(params, weight, queries, settings=get_config())


def _asks_for_weights(estimator: Any) -> bool:
    """Whether the user has said, by metadata routing, which of its parts get the weights."""
    from sklearn import get_config
    from sklearn.utils.metadata_routing import get_routing_for_object

    return bool(
        get_config()["enable_metadata_routing"]
        and get_routing_for_object(estimator).consumes("fit", ["sample_weight"])
    )


def _takes_weights(estimator: Any) -> bool:
    from sklearn.utils.metadata_routing import get_routing_for_object
    from sklearn.utils.validation import has_fit_parameter

    steps = estimator.steps if kind(estimator) in PIPELINES else ()
    resamples = any(hasattr(step, "fit_resample") for _, step in steps)
    takes = has_fit_parameter(last_step(estimator), "sample_weight")
    routing = get_routing_for_object(last_step(estimator))  # a router, if it takes callbacks
    requests = getattr(getattr(routing, "_self_request", routing), "fit", None)
    declines = requests is not None and requests.requests.get("sample_weight") is False
    return takes and not (declines or resamples or is_ranker(estimator))


def fit_each(
    estimator: Any,
    table: Table,
    y: Any,
    arguments: FitArguments,
    kept: Ints,
    splits: Sequence[Split],
    n_threads: int,
) -> list[tuple[Any, Any]]:
    """What `fit_clone` gives for each split of the `kept` rows."""
    jobs = [(estimator, table, y, arguments, kept[split.train]) for split in splits]
    fits = list(refit_all(_fit, jobs, n_threads, "Fitting"))
    for number, (split, fit) in enumerate(zip(splits, fits, strict=True), 1):
        if isinstance(fit, Exception):
            raise ValueError(
                f"The estimator could not be fitted to the {len(split.train):,} training rows of "
                f"split {number}: {fit}"
            ) from fit
    return fits


def _fit(estimator: Any, table: Table, y: Any, arguments: FitArguments, rows: Ints) -> Any:
    """An error is returned, so that the first split's is told whichever thread fails first."""
    from sklearn.utils import _safe_indexing

    own = table.take(rows), _safe_indexing(y, rows), arguments.take(rows, len(table))
    try:
        return fit_clone(estimator, *own)
    except Exception as error:  # each library has exceptions of its own
        return error
