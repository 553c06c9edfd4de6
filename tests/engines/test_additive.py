"""The additive engine against calling the same model."""

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from whatmatters.data.table import as_table
from whatmatters.engines.additive import AdditiveEngine, AdditiveModel
from whatmatters.refits import Fold
from whatmatters.source import Fitted

X = np.random.default_rng(0).normal(size=(700, 3))
WEIGHT = np.random.default_rng(1).random(700)


def terms(table):
    a, b, c = table.native.T
    return np.array([[a, np.sin(b), 0 * c], [a * a, -b, 0 * c]])


@pytest.mark.parametrize("link", [None, np.tanh])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("permutation_importance", {"groups": {"both": ["x0", "x1"]}}),
        ("partial_dependence", {}),
        ("accumulated_local_effects", {}),
        ("joint_dependence", {"grid": 3}),
        ("interactions", {"max_rows": 30}),
        ("shap", {"background": X[:9], "interactions": True, "scale": "response"}),
    ],
)
def test_it_equals_the_predict_engine(method, options, link):
    def model(rows):
        sums = (terms(as_table(rows)).sum(axis=1) + np.array([[1], [2]])).T
        return sums if link is None else link(sums)

    plain = wm.explain(model, X, model(X) + X[:, 2:], sample_weight=WEIGHT)
    source = plain._source
    parts = AdditiveModel(terms, np.array([1.0, 2.0]), {"raw": link, "response": link})
    engine = AdditiveEngine(source.engine.predictor, parts, "", 2)
    fast = wm.Explanation(source.with_models(Fitted(engine, (Fold(engine, source.data),))))
    ours, theirs = (getattr(ex, method)(**options).to_frame() for ex in (fast, plain))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-9)
