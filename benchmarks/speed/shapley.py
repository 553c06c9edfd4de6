"""SHAP beside each library's own code, shap, shapiq and Woodelf."""

from functools import partial

import catboost
import numpy as np
import shap
import shapiq
import xgboost
from woodelf import WoodelfExplainer

import whatmatters as wm
from benchmarks.speed.permutation import HEADLINE
from benchmarks.speed.tables import Setting
from benchmarks.speed.timing import Case


def _rows(boosted, forest, settings=HEADLINE):
    return [Setting(s.table, s.model, forest if s.model == "forest" else boosted) for s in settings]


def _in_runs(explain, X):
    """For peers whose time is by the row, so that one can be stopped once it has lost."""
    size = max(10, len(X) // 10)
    return np.concatenate([explain(X[i : i + size]) for i in range(0, len(X), size)])


def _own(model, threads, interactions, X):
    """The library's own path-dependent values, without the base value."""
    if isinstance(model, xgboost.XGBModel):
        asked = {"pred_interactions" if interactions else "pred_contribs": True}
        values = model.get_booster().predict(xgboost.DMatrix(X), **asked)
        return values[:, :-1, :-1] if interactions else values[:, :-1]
    if isinstance(model, catboost.CatBoost):
        pool = catboost.Pool(X)
        return model.get_feature_importance(pool, "ShapValues", thread_count=threads)[:, :-1]
    return model.predict(X, pred_contrib=True)[:, :-1]


def _shap(model, X, background, interactions):
    masker = None if background is None else shap.maskers.Independent(background, len(background))
    explainer = shap.TreeExplainer(model, masker)
    if interactions:
        return _in_runs(explainer.shap_interaction_values, X)
    return _in_runs(partial(explainer.shap_values, check_additivity=False), X)


def _woodelf(model, X, background, interactions):
    explainer = WoodelfExplainer(model, background)
    return (explainer.shap_interaction_values if interactions else explainer.shap_values)(
        X, verbose=False
    )


def _shapiq(model, X, background, interactions):
    options = (
        {}
        if background is None
        else {"mode": "interventional", "reference_dataset": background.to_numpy()}
    )
    if interactions:
        options |= {"index": "SII", "max_order": 2}
    shapiq.TreeExplainer(model, **options).explain_X(X.to_numpy())


def values(setting, threads, n_background=0, interactions=False):
    model, X, _ = setting.load(threads)
    everything = Setting(setting.table, setting.model).load(threads)[1]
    if setting.model == "forest":  # the forest compares in float32, and some peers forget to
        X, everything = X.astype("f4").astype(float), everything.astype("f4").astype(float)
    background = everything[-n_background:] if n_background else None
    given = model, X, background, interactions
    calls = {"Woodelf": _woodelf, "shapiq": _shapiq, "shap": _shap}
    order = reversed(calls) if setting.model == "forest" else calls  # the likely winner first
    peers = {name: partial(calls[name], *given) for name in order}
    has_own = setting.model != "forest" and not (interactions and setting.model == "LightGBM")
    if has_own and background is None:
        own = partial(_own, model, threads, interactions)
        if setting.model == "CatBoost":
            peers = {"its own": partial(own, X)}
        else:
            peers["its own"] = partial(_in_runs, own, X)

    def ours():
        result = wm.explain(model, X, n_jobs=threads).shap(
            background=background, interactions=interactions
        )
        result.to_frame()
        return (result.interaction_values if interactions else result.values)[..., -1]

    def agree(mine, theirs):
        if theirs is not None:  # shapiq's come in another form
            theirs = theirs[..., -1] if theirs.ndim > mine.ndim else theirs
            if hasattr(model, "estimators_") and hasattr(model, "classes_"):
                theirs = theirs * np.sign(np.vdot(theirs, mine))  # Woodelf's is the first class
            # shap rounds a forest's thresholds, so a few of its values are wrong and do not add up.
            assert np.median(abs(mine - theirs)) <= 1e-4 * np.ptp(mine)
            assert (abs(mine - theirs) > 1e-3 * np.ptp(mine)).mean() < (
                0.1 if n_background else 0.02
            )

    return Case(f"{setting}, {len(X):,} rows", ours, peers, agree)


def kept(setting, threads):
    """New rows one at a time, where both explainers are made once and kept."""
    model, X, _ = setting.load(threads)
    ex, theirs = wm.explain(model, X[:1000], n_jobs=threads), shap.TreeExplainer(model)
    count = 3 if setting.model == "forest" else 50
    rows = [X[i : i + 1] for i in range(len(X) - count, len(X))]

    def agree(mine, others):
        mine, others = np.array(mine)[..., -1], np.array(others)
        others = others[..., -1] if others.ndim > mine.ndim else others
        assert np.median(abs(mine - others)) <= 1e-4 * np.ptp(mine)

    return Case(
        f"{setting}, {count} rows in turn",
        lambda: [ex.shap(row).values for row in rows],
        {"shap": lambda: [theirs.shap_values(row) for row in rows]},
        agree,
    )


def segments(method, setting, threads):
    """Against the same call without `by`, so 0.67x is 1.5 times its cost."""
    model, X, y = setting.load(threads)
    ex, by = wm.explain(model, X, y, n_jobs=threads), np.arange(len(X)) % 5
    ask = getattr(ex, method)

    def agree(parts, whole):
        assert len(parts) == 5 * len(whole) and parts["feature"][0] == whole["feature"][0]

    plain = {"no segments": lambda: ask().to_frame()}
    return Case(f"{setting}, {len(X):,} rows", lambda: ask(by=by).to_frame(), plain, agree)


_LIBRARIES = "XGBoost default", "LightGBM", "CatBoost", "forest", "histogram", "boosting"
_SEGMENTED = [Setting("california", "LightGBM", n) for n in (1000, 10_000)] + [
    Setting("adult", "LightGBM", form="categories")
]

FAMILIES = {
    "SHAP, path": (values, _rows(5000, 200)),
    "SHAP, one row": (values, _rows(1, 1, HEADLINE[:3] + HEADLINE[6:9])),
    "SHAP, one new row": (
        kept,
        [Setting("california", m, form=form) for m in _LIBRARIES for form in ("numbers", "array")]
        + [Setting("adult", "LightGBM", form="categories")],
    ),
    "Segments, permutation importance": (partial(segments, "permutation_importance"), _SEGMENTED),
    "Segments, SHAP": (partial(segments, "shap"), _SEGMENTED),
    "SHAP, 100,000 rows": (
        values,
        [Setting("flights", m, 100_000) for m in ("XGBoost", "LightGBM")],
    ),
    "SHAP, interventional": (partial(values, n_background=100), _rows(1000, 100, HEADLINE[:9])),
    "SHAP, interactions": (partial(values, interactions=True), _rows(500, 20, HEADLINE[:9])),
    "SHAP, CatBoost": (
        values,
        [Setting("california", "CatBoost"), Setting("spambase", "CatBoost")],
    ),
}
