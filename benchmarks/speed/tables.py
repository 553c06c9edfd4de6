"""Real tables and the models that are timed on them."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

DATA = Path(os.environ.get("WHATMATTERS_DATA", "data"))
TABLES = {  # the target, whether it is a class, and the columns that would give it away
    "california": ("MedHouseVal", False, []),
    "diamonds": ("price", False, []),
    "spambase": ("spam", True, ["test"]),
    "adult": ("income", True, ["test"]),
    "letter": ("lettr", True, []),
    "bike_sharing": ("cnt", False, ["casual", "registered", "dteday"]),
    "telco_churn": ("churn", True, []),
    "marketing": ("Occupation", True, []),
    "flights": ("arr_delay", False, ["arr_time", "air_time", "time_hour", "year"]),
}
QUIET = {"verbose": 0, "allow_writing_files": False}
MODELS = {
    "XGBoost": (XGBRegressor, XGBClassifier, {"n_estimators": 300, "learning_rate": 0.1}),
    "XGBoost default": (XGBRegressor, XGBClassifier, {}),
    "XGBoost deep": (XGBRegressor, XGBClassifier, {"max_depth": 10, "learning_rate": 0.1}),
    "LightGBM": (LGBMRegressor, LGBMClassifier, {"n_estimators": 300, "verbose": -1}),
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier, {}),
    "extra trees": (
        ensemble.ExtraTreesRegressor,
        ensemble.ExtraTreesClassifier,
        {"n_estimators": 30},
    ),
    "histogram": (
        ensemble.HistGradientBoostingRegressor,
        ensemble.HistGradientBoostingClassifier,
        {},
    ),
    "boosting": (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier, {}),
    "CatBoost": (CatBoostRegressor, CatBoostClassifier, {"iterations": 500, **QUIET}),
    "linear": (Ridge, LogisticRegression, {"max_iter": 500}),
}
TRAINING_ROWS = 15_000


@dataclass(frozen=True)
class Setting:
    """A table, a model, how many held-out rows at most, and the form in which they come."""

    table: str
    model: str
    n_rows: int = 10_000
    form: str = "numbers"  # a frame of floats; or "array", "categories", "pipeline"

    def __str__(self):
        return f"{self.table}, {self.model}, {self.form}"

    def load(self, threads):
        model, X, y = fitted(self.table, self.model, self.form)
        final = model[-1] if self.form == "pipeline" else model
        if hasattr(final, "n_jobs") and self.model != "linear":
            final.set_params(n_jobs=threads)
        return model, X[: self.n_rows], y[: self.n_rows]


def read(table, form):
    target, is_class, leaks = TABLES[table]
    X = pd.read_parquet(DATA / f"{table}.parquet").drop(columns=leaks).dropna(subset=target)
    X = X.sample(frac=1, random_state=0, ignore_index=True)
    y = X.pop(target)
    X.columns = [f"f{j}" for j in range(X.shape[1])]  # some boosters refuse [ in a name
    for name in X:
        if X[name].dtype.kind in "fiub":
            X[name] = X[name].astype(float).fillna(X[name].median())
        elif form in ("numbers", "array"):
            X[name] = pd.factorize(X[name], sort=True)[0].astype(float)
        else:
            X[name] = X[name].astype("category")
    y = pd.factorize(y, sort=True)[0] if is_class else y.to_numpy(float)
    return np.ascontiguousarray(X) if form == "array" else X, y


@cache
def fitted(table, name, form):
    X, y = read(table, form)
    model = MODELS[name][TABLES[table][1]](random_state=0, **MODELS[name][2])
    if form == "pipeline":
        levels = list(X.select_dtypes("category"))
        encoder = OneHotEncoder(handle_unknown="ignore")
        columns = make_column_transformer((encoder, levels), remainder=StandardScaler())
        model = make_pipeline(columns, model)
    cut = min(TRAINING_ROWS, len(y) * 2 // 3)
    return model.fit(X[:cut], y[:cut]), X[cut:], y[cut:]
