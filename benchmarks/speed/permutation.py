"""Permutation importance beside scikit-learn's."""

from functools import partial, update_wrapper

import numpy as np
from sklearn import inspection

import whatmatters as wm
from benchmarks.speed.tables import TABLES, Setting
from benchmarks.speed.timing import Case

HEADLINE = [
    Setting(table, model)
    for table in ("california", "diamonds", "spambase", "adult")
    for model in ("XGBoost", "LightGBM", "forest")
]
OTHERS = [
    Setting("bike_sharing", "XGBoost default", form="array"),
    Setting("bike_sharing", "XGBoost deep"),
    Setting("bike_sharing", "histogram"),
    Setting("telco_churn", "boosting"),
    Setting("telco_churn", "extra trees", form="array"),
    Setting("letter", "forest"),
    Setting("letter", "XGBoost default"),
    Setting("marketing", "LightGBM"),
    Setting("california", "CatBoost"),
    Setting("spambase", "CatBoost"),
    Setting("adult", "forest", form="pipeline"),
    Setting("adult", "XGBoost", form="pipeline"),
    Setting("adult", "histogram", form="categories"),
    Setting("flights", "LightGBM", form="categories"),
]
SMALL = [Setting(s.table, s.model, 200) for s in HEADLINE[:3] + HEADLINE[6:9]]
LARGE = [Setting("flights", "XGBoost default", 200_000, "array")]
LINEAR = [
    Setting("adult", "linear", 300, "pipeline"),
    Setting("adult", "linear", 30_000, "pipeline"),
    Setting("flights", "linear", 200_000, "array"),
]


def _peer(model, X, y, **options):
    if hasattr(model, "get_cat_feature_indices"):  # CatBoost takes every core unless told
        model = OnThreads(model, options["threads"])
    del options["threads"]
    return {"scikit-learn": lambda: inspection.permutation_importance(model, X, y, **options)}


class OnThreads:
    def __init__(self, model, threads):
        self._model, self._threads = model, threads

    def __sklearn_is_fitted__(self):
        return True

    def __getattr__(self, name):
        found = getattr(self._model, name)
        if not name.startswith("predict"):
            return found
        return update_wrapper(partial(found, thread_count=self._threads), found)


def library(setting, threads, n_repeats):
    model, X, y = setting.load(threads)
    scoring = "neg_log_loss" if setting.table in ("letter", "marketing") else "neg_brier_score"
    scoring = scoring if TABLES[setting.table][1] else "neg_mean_squared_error"

    def ours():
        ex = wm.explain(model, X, y, n_jobs=threads)
        return ex.permutation_importance(loss=scoring, n_repeats=n_repeats).to_frame()

    def agree(frame, theirs):
        # The donors differ, so the two agree only within the shuffling's own noise.
        frame = frame.iloc[np.argsort([int(name[1:]) for name in frame["feature"]])]
        noise = (frame["high"] - frame["low"]) / 2 + 3 * theirs.importances_std + 1e-6
        assert (abs(frame["importance"] - theirs.importances_mean) <= noise).all()

    peers = _peer(
        model, X, y, scoring=scoring, n_repeats=n_repeats, random_state=0, threads=threads
    )
    return Case(f"{setting}, {len(y):,} rows", ours, peers, agree)


def drop_in(setting, threads, n_repeats, scoring=None):
    model, X, y = setting.load(threads)
    options = {"scoring": scoring, "n_repeats": n_repeats, "random_state": 0}

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.importances, theirs.importances, rtol=1e-5, atol=1e-5)

    ours = partial(wm.sklearn.permutation_importance, model, X, y, n_jobs=threads, **options)
    return Case(
        f"{setting}, {len(y):,} rows", ours, _peer(model, X, y, threads=threads, **options), agree
    )


FAMILIES = {
    "permutation, 5 repeats": (partial(library, n_repeats=5), HEADLINE),
    "permutation, 30 repeats": (partial(library, n_repeats=30), HEADLINE),
    "permutation, other models": (partial(library, n_repeats=5), OTHERS),
    "permutation, 200 and 200,000 rows": (partial(library, n_repeats=5), SMALL + LARGE),
    "permutation, linear": (partial(library, n_repeats=5), LINEAR),
    "drop-in, 5 repeats": (partial(drop_in, n_repeats=5), HEADLINE),
    "drop-in, 30 repeats": (partial(drop_in, n_repeats=30), HEADLINE),
    "drop-in, ROC AUC": (partial(drop_in, n_repeats=5, scoring="roc_auc"), HEADLINE[6:]),
    "drop-in, other inputs": (
        partial(drop_in, n_repeats=5),
        OTHERS[::3] + SMALL[:3] + LARGE + LINEAR,
    ),
}
