"""What a model was trained to do."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from whatmatters.models.kinds import kind, stages
from whatmatters.models.objective import LIFETIME, MEDIAN, RISK, Objective, of_power, of_quantiles
from whatmatters.models.readers import lightgbm, xgboost

_CATBOOST = {"Poisson": of_power(1), "MAE": MEDIAN, "Cox": RISK, "SurvivalAft": LIFETIME}
_CATBOOST_RANKS = ("Yeti", "Pair", "Query", "LambdaMart", "Stochastic", "GroupQuantile")


def objective_of(model: Any) -> Objective:
    library, _, name = kind(model).partition(".")
    if library == "catboost":
        return _of_catboost(model)
    if library == "sksurv":
        return RISK if getattr(model, "_predict_risk_score", True) else LIFETIME
    if library == "interpret" and hasattr(model, "link_") and not hasattr(model, "classes_"):
        return _of_boosting_machine(model)
    for reader in xgboost, lightgbm:
        if kind(model) in reader.KINDS:
            return reader.describe(model, tuple).objective  # which needs no rows
    if members := _members(model):
        found = shared_objective(model, [objective_of(stages(member)[-1]) for member in members])
        return replace(found, intercept=0.0)  # no offset reaches a member
    return _of_scikit(model, name) if library == "sklearn" else Objective()


def _members(model: Any) -> list[Any]:
    """The estimators whose predictions a regressor averages or hands on; one for many alike."""
    match kind(model).removeprefix("sklearn."):
        case "BaggingRegressor" | "AdaBoostRegressor" | "RegressorChain":
            return model.estimators_[:1]
        case "VotingRegressor" | "MultiOutputRegressor":
            return model.estimators_
        case "StackingRegressor":
            return [model.final_estimator_]
        case "RFE" | "RFECV" | "RANSACRegressor":
            return [model.estimator_]
        case "TransformedTargetRegressor":
            return [model.regressor_]
    return []


def shared_objective(wrapper: Any, members: list[Objective]) -> Objective:
    """A wrapper's, from those of its members."""
    first = members[0]
    if kind(wrapper) == "sklearn.TransformedTargetRegressor":  # only quantiles keep their meaning
        kept = first if first.loss in ("pinball", MEDIAN.loss) else Objective()
        return replace(kept, intercept=0.0, link="other")
    alike = {(member.loss, member.quantiles, member.power) for member in members}
    link = first.link if len({member.link or "identity" for member in members}) == 1 else "other"
    return replace(first if len(alike) == 1 else Objective(), link=link)


def _of_boosting_machine(model: Any) -> Objective:
    name, _, text = str(model.objective).partition(":")
    power = {"poisson_deviance": 1, "gamma_deviance": 2}.get(name, 0.0)
    if name == "tweedie_deviance":
        power = float(text.partition("=")[2] or 1.5)
    return replace(of_power(power), link="log" if model.link_ == "log" else "identity")


def _of_scikit(model: Any, name: str) -> Objective:
    if name in ("PoissonRegressor", "GammaRegressor"):
        return of_power(1 if name == "PoissonRegressor" else 2)
    if name == "TweedieRegressor":  # a deviance needs predictions above 0
        logged = Objective(link="log" if model.link == "log" else None)
        return logged if model.link == "identity" or model.power <= 0 else of_power(model.power)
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
