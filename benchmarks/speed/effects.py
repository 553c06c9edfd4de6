"""Effects beside Woodelf's and scikit-learn's."""

from functools import partial

import numpy as np
from sklearn import inspection
from woodelf import pdp

import whatmatters as wm
from benchmarks.speed.permutation import HEADLINE
from benchmarks.speed.tables import Setting
from benchmarks.speed.timing import Case

BOOSTED = [setting for setting in HEADLINE if setting.model != "forest"]
FORESTS = [Setting("california", "forest"), Setting("spambase", "forest")]
FEW_ROWS = [Setting(s.table, s.model, 1000) for s in HEADLINE[:3] + HEADLINE[9:]]
SIZES = [Setting("california", "XGBoost", 200), Setting("flights", "LightGBM", 200_000)]


def _modes(function, model, X, **options):
    call = partial(function, model, X, verbose=False, **options)
    return {
        f"Woodelf, {name}": partial(call, use_woodelfhd=on)
        for name, on in [("sparse", False), ("HD", True)]
    }


def dependence(setting, threads):
    model, X, _ = setting.load(threads)

    def ours(grid=100):
        ex = wm.explain(model, X, n_jobs=threads)
        return ex.partial_dependence(grid=grid, scale="raw").to_frame()

    def agree(_, theirs):
        curves, points = theirs
        frame = ours({name: points[name].to_numpy() for name in X})
        if hasattr(model, "estimators_") and hasattr(model, "classes_"):
            frame["effect"] *= -1  # of a forest's two classes, Woodelf explains the first
        spread = np.ptp(frame["effect"])
        for name in curves:
            gap = frame["effect"][frame["feature"] == name].to_numpy() - curves[name]
            # At a point or two, Woodelf's precision puts a value across a threshold.
            assert (abs(gap - np.median(gap)) > 1e-3 * spread).mean() <= 0.03

    return Case(
        f"{setting}, {len(X):,} rows", ours, _modes(pdp.woodelf_pdp, model, X, k=100), agree
    )


def pairs(setting, threads, size=20):
    model, X, _ = setting.load(threads)

    def ours():
        return (
            wm.explain(model, X, n_jobs=threads).joint_dependence(grid=size, scale="raw").to_frame()
        )

    def agree(_, theirs):
        pair = "f0", "f5"
        effect, first, second = (part[pair] for part in theirs)
        grid = {"f0": np.unique(first), "f5": np.unique(second)}
        frame = wm.explain(model, X).joint_dependence(*pair, grid=grid, scale="raw").to_frame()
        mine = frame.set_index(["value", "other_value"])["effect"]
        mine = mine[list(zip(first, second, strict=True))].to_numpy()
        # Woodelf rounds points to float32, which can cross a threshold. There the model decides.
        gap = abs(mine - effect - np.median(mine - effect))
        assert np.median(gap) < 1e-3 * (1 + np.ptp(mine))
        worst, raw = gap.argmax(), "raw_score" if setting.model == "LightGBM" else "output_margin"
        altered = X.assign(f0=first[worst], f5=second[worst])
        np.testing.assert_allclose(mine[worst], model.predict(altered, **{raw: True}).mean(), 1e-4)

    peers = _modes(pdp.woodelf_pdp_joint, model, X, k=size)
    return Case(f"{setting}, {len(X):,} rows", ours, peers, agree)


def interactions(setting, threads):
    """No peer gives H on all the rows. The baseline is Woodelf's grids for all the pairs."""
    model, X, _ = setting.load(threads)
    baseline = pairs(setting, threads)

    def ours():
        return wm.explain(model, X, n_jobs=threads).interactions().to_frame()

    return Case(baseline.label, ours, baseline.peers, baseline.agree)


def brute(setting, threads, method):
    """scikit-learn's brute method is the peer for ICE, and the baseline for ALE."""
    model, X, _ = setting.load(threads)
    ex = partial(wm.explain, model, X, n_jobs=threads)
    kind = "individual" if method == "ice" else "average"
    grid = {name: np.unique(np.quantile(X[name], np.linspace(0, 1, 100))) for name in X}

    def curves(function, **options):
        return [
            function(model, X, [n], custom_values=grid, method="brute", kind=kind, **options)[kind]
            for n in X
        ]

    def ours():
        if method == "drop-in":
            return curves(wm.sklearn.partial_dependence)
        return getattr(ex(), method)(grid=grid).to_frame()

    def agree(mine, theirs):
        if method == "accumulated_local_effects":
            mine = ex().partial_dependence(grid=grid).to_frame()
        got = np.concatenate(mine, axis=None) if method == "drop-in" else mine["effect"]
        expected = np.concatenate(theirs, axis=None)
        np.testing.assert_allclose(got, expected, atol=1e-5 * np.ptp(expected))

    peers = {"scikit-learn": partial(curves, inspection.partial_dependence)}
    return Case(f"{setting}, {len(X):,} rows", ours, peers, agree)


FAMILIES = {
    "partial dependence, raw": (dependence, BOOSTED + FORESTS + SIZES),
    "partial dependence, all pairs": (pairs, BOOSTED),
    "interactions (H)": (interactions, BOOSTED),
    "partial dependence, probability": (partial(brute, method="partial_dependence"), FEW_ROWS[3:]),
    "partial dependence, drop-in": (partial(brute, method="drop-in"), FEW_ROWS),
    "ICE": (partial(brute, method="ice"), FEW_ROWS),
    "ALE": (partial(brute, method="accumulated_local_effects"), FEW_ROWS),
}
