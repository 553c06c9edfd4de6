"""The statistician's models: statsmodels' results, glum's estimators and lifelines' fitters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from whatmatters.arrays import Array, Floats
from whatmatters.data.table import as_table
from whatmatters.models.links import Link, compose, sigmoid
from whatmatters.models.predictor import (
    LIFETIME,
    RISK,
    LinkName,
    Objective,
    Predictor,
    TrialRows,
    by_output,
    numeric,
    of_power,
    of_quantiles,
    regressor,
    then,
)
from whatmatters.text import listed

_POWERS = {"Poisson": 1, "NegativeBinomial": 1, "Gamma": 2, "InverseGaussian": 3}
_COUNTS = ("Poisson", "NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson")
_DISCRETE: dict[str, Link] = {"Logit": sigmoid, "Probit": ndtr} | dict.fromkeys(_COUNTS, np.exp)


def _linked(model: Any, raw: Callable[[Any], Any], link: Link, objective: Objective) -> Predictor:
    scores = numeric(raw)
    described = regressor(model, then(scores, link), [""], scores)
    return replace(described, link=link, objective=objective)


def _of_family(family: Any, link: Any) -> Objective:
    """A deviance needs predictions above 0, which only the logarithm promises."""
    name = type(family).__name__.removesuffix("Distribution")
    if name == "Binomial":
        return Objective(gives_chances=True)
    if type(link).__name__.lower() not in ("log", "loglink"):
        return Objective()
    return of_power(getattr(family, "var_power", getattr(family, "power", _POWERS.get(name, 0))))


def _statsmodels(results: Any, rows: TrialRows) -> Predictor:
    if not hasattr(results, "params") or hasattr(results, "fit"):
        raise TypeError(f"The {type(results).__name__} is not fitted. Pass what its fit() returns.")
    model = results.model
    if ".tsa." in type(model).__module__:
        raise TypeError(
            f"{type(model).__name__} predicts for times and not for rows. Pass a function of rows."
        )
    name, prepare = type(model).__name__, partial(_exog, model)
    linear = compose(prepare, partial(results.predict, which="linear"))
    if hasattr(model, "family") and "which" in signature(model.predict).parameters:  # GLM, GEE
        link = partial(_elementwise, model.family.link.inverse)
        objective = _of_family(model.family, model.family.link)
        # A formula makes two columns of words or booleans, and the first is the success.
        if isinstance(names := model.endog_names, list) and names[0].endswith("]"):
            objective = replace(objective, classes=_levels(names), counts_first=True)
        return _linked(results, linear, link, objective)
    if name in _DISCRETE:
        objective = of_power(1) if name in _COUNTS else Objective(gives_chances=True)
        return _linked(results, linear, _DISCRETE[name], objective)
    if name == "PHReg":
        return _hazards(results, rows())
    predict = compose(prepare, results.predict)
    said = by_output(predict(rows()), rows())
    objective = Objective(link=_moved_by_offset(results, prepare(rows()), said))
    if name == "QuantReg":
        objective = of_quantiles(results.q)
    elif name == "OrderedModel":
        objective = Objective(gives_chances=True, classes=tuple(model.labels))
    elif name == "MNLogit":
        names = list(model._ynames_map.values())
        is_coded = hasattr(model, "formula") and str(names[0]).endswith("]")
        objective = Objective(gives_chances=True, classes=_levels(names) if is_coded else (*names,))
    return replace(regressor(results, numeric(predict), [""] * len(said)), objective=objective)


def _levels(columns: list[str]) -> tuple[str, ...]:
    """The labels in a formula's names for the target's columns, such as ``y[high]``."""
    return tuple(column.partition("[")[2][:-1] for column in columns)


def _moved_by_offset(results: Any, exog: Any, said: Array) -> LinkName:
    """The link, as the model's own answer to an offset shows it."""
    if "offset" not in signature(results.model.predict).parameters:
        return "other" if hasattr(results.model, "link") else None
    moved = by_output(results.predict(exog, offset=np.ones(len(exog))), exog)
    return "log" if np.allclose(moved, np.e * said) else "other"


def _hazards(results: Any, X: Any) -> Predictor:
    model = results.model
    log_hazard = compose(partial(_exog, model), partial(_log_hazard, results))
    if model.surv.nstrat > 1 and hasattr(X, "columns") and (strata := _strata_column(model, X)):
        times, functions = np.unique(model.endog), results.baseline_cumulative_hazard_function
        baselines = {stratum: function(times).mean() for stratum, function in functions.items()}
        log_hazard = partial(_stratified, log_hazard, [strata], pd.Series(baselines))
    return _linked(results, log_hazard, None, RISK)


def _strata_column(model: Any, X: Any) -> Any:
    """The column of X that holds the strata, if any. The model keeps only their values."""
    if (frame := getattr(model.data, "frame", None)) is not None:
        frame = frame if len(frame) == len(model.strata) else frame.loc[model.data.row_labels]
        same = [n for n in frame if n in X.columns and np.array_equal(frame[n], model.strata)]
        return same[0] if same else None
    rows, known = _frame(X), model.surv.stratum_names
    others = [name for name in rows if name not in model.data.xnames]
    if isinstance(model.data.orig_exog, pd.DataFrame) and (
        maybe := [name for name in others if rows[name].isin(known).all()]
    ):
        raise ValueError(
            f"The model is stratified, but does not say whether {listed(maybe)} holds its strata. "
            'Fit it from a formula, with strata="column". Or leave that column out of X, to '
            "explain the hazard within a stratum."
        )
    return None


def _stratified(log_hazard: Any, strata: list[Any], baselines: pd.Series, X: Any) -> Array:
    """With each stratum's own baseline, which is how a stratum acts on a row's risk."""
    keys = _frame(X)[strata]
    index = pd.MultiIndex.from_frame(keys) if strata[1:] else pd.Index(keys[strata[0]])
    # A shuffle can make a mix of levels that was never seen, and a stratum can have no event.
    levels = np.append(baselines.clip(lower=1e-9 * baselines.max()), baselines.mean())
    return np.asarray(log_hazard(X)) + np.log(levels)[baselines.index.get_indexer(index)]


def _log_hazard(results: Any, exog: Any) -> Array:
    return results.predict(exog=exog, pred_type="lhr").predicted_values


def _elementwise(function: Callable[[Floats], Floats], values: Floats) -> Floats:
    return np.reshape(function(values.ravel()), values.shape)


def _exog(model: Any, X: Any) -> Any:
    """The rows for a formula; otherwise the model's columns in order, with its constant."""
    if getattr(model, "formula", None) is not None:
        return _frame(X)
    names, constant = list(model.data.xnames), getattr(model.data, "const_idx", None)
    if isinstance(model.data.orig_exog, pd.DataFrame):  # xnames may hold other parameters too
        names = list(model.data.orig_exog.columns)
    names = names[: len(names) if model.exog is None else model.exog.shape[1]]
    varying = [name for j, name in enumerate(names) if j != constant]
    if hasattr(X, "columns") and isinstance(model.data.orig_exog, pd.DataFrame):
        frame = _frame(X).rename(columns=str)
        if lacking := [name for name in varying if str(name) not in frame]:
            raise ValueError(f"X lacks {listed(lacking)}. Pass the columns of the model.")
        X = frame[[str(name) for name in varying]]
    cells = np.asarray(X, float)
    if cells.shape[1] == len(names):
        return cells
    if cells.shape[1] != len(varying) or constant is None:
        raise ValueError(
            f"X has {cells.shape[1]:,} columns, but the model was fitted on {len(names):,}. "
            "Pass the same columns."
        )
    return np.insert(cells, int(constant), 1.0, axis=1)


def _frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if not hasattr(X, "columns"):
        raise TypeError("This model finds its columns by name. Pass X as a data frame.")
    table = as_table(X)
    return pd.DataFrame({name: table.column(j) for j, name in enumerate(table.names)})


def _glum(model: Any, rows: TrialRows) -> Predictor:
    link = partial(_elementwise, model.link_instance.inverse)
    objective = _of_family(model.family_instance, model.link_instance)
    return _linked(model, model.linear_predictor, link, objective)


def _lifelines(model: Any, rows: TrialRows) -> Predictor:
    if hasattr(model, "predict_log_partial_hazard"):
        log_hazard = compose(_frame, model.predict_log_partial_hazard)
        strata = model.strata if isinstance(model.strata, list | None) else [model.strata]
        if strata and set(strata) <= set(_frame(rows())):
            baselines = model.baseline_cumulative_hazard_.mean()
            log_hazard = partial(_stratified, log_hazard, strata, baselines)
        return _linked(model, log_hazard, np.exp, RISK)
    if not hasattr(model, "predict_median"):
        raise TypeError(f"The {type(model).__name__} is not a fitted regression on features.")
    return _linked(model, partial(_median, model), None, replace(LIFETIME, link="other"))


def _median(model: Any, X: Any) -> Any:
    """A stratified model answers stratum by stratum, and not in the rows' order."""
    found = model.predict_median(_frame(X).reset_index(drop=True))
    return found.sort_index() if isinstance(found, pd.Series) else np.atleast_1d(found)


DESCRIBERS = {"statsmodels": _statsmodels, "glum": _glum, "lifelines": _lifelines}
