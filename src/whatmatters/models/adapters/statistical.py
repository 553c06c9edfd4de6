"""The statistician's models: statsmodels' results, glum's estimators and lifelines' fitters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from whatmatters.arrays import Array, Floats
from whatmatters.data.table import as_table
from whatmatters.models.calls import compose
from whatmatters.models.links import Link, sigmoid
from whatmatters.models.objective import LIFETIME, RISK, Objective, of_power, of_quantiles
from whatmatters.models.predictor import (
    Predictor,
    TrialRows,
    by_output,
    numeric,
    regressor,
    then,
)
from whatmatters.text import listed

_POWERS = {"Poisson": 1, "NegativeBinomial": 1, "Gamma": 2, "InverseGaussian": 3}
_COUNTS = ("Poisson", "NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson")
_DISCRETE: dict[str, Link] = {"Logit": sigmoid, "Probit": ndtr} | dict.fromkeys(_COUNTS, np.exp)


def _linked(model: Any, raw: Callable[[Any], Any], link: Link, objective: Objective) -> Predictor:
    scores = numeric(raw)
    described = regressor(model, then(scores, link), [""]).with_scales(raw=scores)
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
    if name == "GLM":
        link = partial(_elementwise, model.family.link.inverse)
        objective = _of_family(model.family, model.family.link)
        # A formula makes two columns of words or booleans, and the first is the success.
        of_labels = isinstance(model.endog_names, list) and model.endog_names[0].endswith("]")
        return _linked(results, linear, link, replace(objective, counts_first=of_labels))
    if name in _DISCRETE:
        objective = of_power(1) if name in _COUNTS else Objective(gives_chances=True)
        return _linked(results, linear, _DISCRETE[name], objective)
    if name == "PHReg":
        return _linked(results, compose(prepare, partial(_log_hazard, results)), None, RISK)
    objective = Objective(gives_chances=name in ("MNLogit", "OrderedModel"))
    if name == "QuantReg":
        objective = of_quantiles(results.q)
    elif hasattr(model, "family"):
        objective = _of_family(model.family, model.family.link)
    predict = compose(prepare, results.predict)
    names = [""] * len(by_output(predict(rows()), rows()))
    return replace(regressor(results, numeric(predict), names), objective=objective)


def _log_hazard(results: Any, exog: Any) -> Array:
    return results.predict(exog=exog, pred_type="lhr").predicted_values


def _elementwise(function: Callable[[Floats], Floats], values: Floats) -> Floats:
    return np.reshape(function(values.ravel()), values.shape)


def _exog(model: Any, X: Any) -> Any:
    """The rows for a formula; otherwise the model's columns in order, with its constant."""
    if getattr(model, "formula", None) is not None:
        return _frame(X)
    names, constant = list(model.data.xnames), getattr(model.data, "const_idx", None)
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
        return _linked(model, compose(_frame, model.predict_log_partial_hazard), np.exp, RISK)
    if not hasattr(model, "predict_median"):
        raise TypeError(f"The {type(model).__name__} is not a fitted regression on features.")
    return _linked(model, compose(_frame, model.predict_median), None, LIFETIME)


DESCRIBERS = {"statsmodels": _statsmodels, "glum": _glum, "lifelines": _lifelines}
