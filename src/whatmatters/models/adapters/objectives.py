"""What a model was trained to do, for the libraries whose readers do not say."""

from __future__ import annotations

from typing import Any

from whatmatters.models.kinds import kind
from whatmatters.models.objective import LIFETIME, MEDIAN, RISK, Objective, of_power, of_quantiles

_CATBOOST = {"Poisson": of_power(1), "MAE": MEDIAN, "Cox": RISK, "SurvivalAft": LIFETIME}
_CATBOOST_RANKS = ("Yeti", "Pair", "Query", "LambdaMart", "Stochastic", "GroupQuantile")


def objective_of(model: Any) -> Objective:
    library, _, name = kind(model).partition(".")
    if library == "catboost":
        return _of_catboost(model)
    if library == "sksurv":
        return RISK if getattr(model, "_predict_risk_score", True) else LIFETIME
    return _of_scikit(model, name) if library == "sklearn" else Objective()


def shared_objective(wrapper: Any, members: list[Objective]) -> Objective:
    """A wrapper's, from those of its members."""
    first = members[0]
    if kind(wrapper) == "sklearn.TransformedTargetRegressor":  # only quantiles keep their meaning
        return of_quantiles(*first.quantiles) if first.quantiles else Objective()
    alike = {(member.loss, member.quantiles, member.power) for member in members}
    return first if len(alike) == 1 else Objective()


def _of_scikit(model: Any, name: str) -> Objective:
    if name in ("PoissonRegressor", "GammaRegressor"):
        return of_power(1 if name == "PoissonRegressor" else 2)
    if name == "TweedieRegressor":  # a deviance needs predictions above 0
        return Objective() if model.link == "identity" else of_power(model.power)
    if name == "QuantileRegressor":
        return of_quantiles(model.quantile)
    match getattr(model, "loss", None) or getattr(model, "criterion", None):
        case "quantile":
            return of_quantiles(model.quantile if name.startswith("Hist") else model.alpha)
        case "poisson":
            return of_power(1)
        case "gamma":
            return of_power(2)
        case "absolute_error":
            return MEDIAN
    return Objective()


def _of_catboost(model: Any) -> Objective:
    known = model.get_all_params() if "params" in model.get_metadata() else {}
    name, _, text = known.get("loss_function", "").partition(":")
    options = dict(option.split("=") for option in text.split(";") if option)
    if name in ("Quantile", "MultiQuantile"):
        return of_quantiles(*options.get("alpha", "0.5").split(","))
    if name == "Tweedie":
        return of_power(float(options["variance_power"]))
    if name.startswith(_CATBOOST_RANKS) or kind(model) == "catboost.CatBoostRanker":
        return Objective("ndcg")
    return _CATBOOST.get(name, Objective())
