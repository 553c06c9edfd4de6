"""What the charts of rankings, SHAP values and curves draw."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingClassifier

import whatmatters as wm


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def widths(bars):
    return [bar.get_width() for bar in bars]


def test_impurity_is_drawn_as_square_roots_with_each_class_beside_the_average():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = np.digitize(2 * X[:, 0] + X[:, 1], [-1, 1])
    ex = wm.explain(GradientBoostingClassifier(n_estimators=5).fit(X, y), X)
    result, by_class = ex.impurity_importance(), ex.impurity_importance(per_class=True)
    gains = result.to_frame().set_index("feature")["importance"]
    assert_allclose(widths(result.plot().patches), roots := 100 * np.sqrt(gains / gains.max()))
    assert_allclose(widths(result["x1"].plot().patches), roots["x1"])
    assert_allclose(widths(result.plot(relative=False).patches), gains)
    average, *classes = by_class.plot().containers
    assert_allclose(widths(average), roots)
    for bars, (_, own) in zip(classes, by_class.to_frame().groupby("output"), strict=True):
        assert_allclose(widths(bars), 100 * np.sqrt(own["importance"] / gains.max()))


@pytest.fixture(scope="module")
def towns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": np.arange(300) % 30, "size": rng.random(300)})
    X["town"], X["sex"] = X["town"].map("t{:02}".format), rng.choice(["f", "m"], 300)
    return wm.explain(lambda X: 2e6 * (X["sex"] == "m") + X["size"] + (X["town"] > "t1"), X)


def test_a_beeswarm_colours_two_levels_and_says_which_is_which(towns):
    ax = towns.shap(max_rows=40)["sex"].beeswarm()
    assert ax.get_yticklabels()[0].get_text() == "sex\n(low: f, high: m)"
    dots = {line.get_label(): line for line in ax.lines}
    assert dots["low"].get_xdata().max() < 0 < dots["high"].get_xdata().min()
    assert to_hex(dots["low"].get_color()) != to_hex(dots["high"].get_color())


def test_every_level_has_its_label(towns):
    shap = towns.shap(background=towns.shap(max_rows=2).data.native)
    for ax in shap.dependence("town"), towns.partial_dependence("town").plot():
        assert [text.get_text() for text in ax.get_xticklabels()] == [f"t{k:02}" for k in range(30)]


def test_curves_share_their_range_unless_told_not_to(towns):
    curves = towns.partial_dependence(["sex", "size"])
    assert len({ax.get_ylim() for ax in curves.plot()}) == 1
    large, small = curves.plot(sharey=False)
    assert np.ptp(small.get_ylim()) < 2 < 2e6 < np.ptp(large.get_ylim())
    assert "1,000,000" in [text.get_text() for text in large.get_yticklabels()]
