"""Recognising a model without importing its library."""

from typing import Any

_METHODS = {"predict", "predict_proba", "decision_function", "transform"}
_HOLDERS = {
    "sklearn.FrozenEstimator": "estimator",
    "sklearn.GridSearchCV": "best_estimator_",
    "sklearn.RandomizedSearchCV": "best_estimator_",
    "sklearn.HalvingGridSearchCV": "best_estimator_",
    "sklearn.HalvingRandomSearchCV": "best_estimator_",
    "optuna_integration.OptunaSearchCV": "best_estimator_",
    "skopt.BayesSearchCV": "best_estimator_",
}
PIPELINES = ("sklearn.Pipeline", "imblearn.Pipeline")
THRESHOLDS = ("sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV")


def kind(model: Any) -> str:
    """``"library.Class"`` of the exact type, since a subclass or a patch may predict otherwise."""
    if _METHODS.intersection(getattr(model, "__dict__", ())):
        return f"patched.{type(model).__name__}"
    return f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"


def unwrap(model: Any) -> Any:
    """The estimator to which search and frozen wrappers pass every call."""
    while (name := _HOLDERS.get(kind(model))) and hasattr(model, name):
        model = getattr(model, name)
    return model


def stages(model: Any) -> list[Any]:
    """What the rows pass through in a prediction, in order, with nested pipelines laid flat."""
    model = unwrap(model)
    if kind(model) not in PIPELINES:
        return [] if model is None or isinstance(model, str) else [model]  # "passthrough"
    return [
        stage
        for _, step in model.steps
        # A resampler acts only in training.
        if not hasattr(step, "fit_resample")
        for stage in stages(step)
    ]


def transform(steps: list[Any], X: Any) -> Any:
    """The rows after each of the fitted steps."""
    for step in steps:
        X = step.transform(X)
    return X
