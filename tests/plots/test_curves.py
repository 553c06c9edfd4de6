import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.special import softmax

import whatmatters as wm
from tests.effects.test_effects import DTYPES, mixed, sum_of_parts, table, tangled


@pytest.fixture
def ax():
    yield Figure().subplots()
    plt.close("all")


def ticks(ax):
    return [text.get_text() for text in ax.get_xticklabels()]


@pytest.mark.parametrize("name", list(DTYPES.index))
def test_every_type_of_column_is_drawn_with_missing_set_apart(name, ax):
    X = mixed()[[name, "gappy" if name != "gappy" else "text"]]
    ex = wm.explain(sum_of_parts, X)
    result = ex.ice(name, grid=6)
    assert result.plot(ax) is ax
    heights = np.concatenate([line.get_ydata() for line in ax.lines])
    np.testing.assert_allclose(heights, result.curves[name].effect.ravel())
    assert (ticks(ax)[-1] == "missing") == X[name].isna().any() == (len(ax.lines) == 2)
    assert sum(isinstance(c, LineCollection) for c in ax.collections) == 1
    assert ticks(ex.joint_dependence(*X, grid=6).plot(Figure().subplots())) == ticks(ax)


def test_levels_are_points_with_no_line_between(ax):
    wm.explain(sum_of_parts, mixed()[["category"]]).partial_dependence().plot(ax)
    assert (ticks(ax), ax.lines[0].get_linestyle()) == (["z", "m"], "None")


def test_classes_are_colours_unless_subgroups_are(ax):
    def model(X):
        return softmax(X[["a", "b", "c"]].to_numpy(), axis=1)

    ex = wm.explain(model, table(), task="classification", classes=["p", "_q", "r"])
    ex.partial_dependence("a", grid=4).plot(ax)
    assert len({line.get_color() for line in ax.lines}) == 3
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["p", "_q", "r"]
    split = ex.partial_dependence("a", grid=4, by="k")
    assert [(p.get_title(), len(p.lines)) for p in split.plot()] == [("p", 4), ("_q", 4), ("r", 4)]
    assert split.plot(output="r").get_ylabel() == "probability of r"


def test_conditional_expectation_is_dashed_beside_partial_dependence(ax):
    ex = wm.explain(lambda X: X.a, table())
    ex.partial_dependence("twin").plot(ax, against=ex.conditional_expectation(grid=9))
    flat, sloped = ax.lines
    assert np.ptp(flat.get_ydata()) < 1e-9 < 2 < np.ptp(sloped.get_ydata())
    assert sloped.get_linestyle() == "--"
    with pytest.raises(ValueError, match="same scale"):
        ex.partial_dependence("a").plot(against=ex.conditional_expectation(scale="raw"))


def test_a_heat_map_fades_where_there_are_no_rows(ax):
    wm.explain(tangled, table()).joint_dependence("a", "twin", grid=12).plot(ax)
    opacity = ax.collections[0].get_array()[..., 3]
    assert opacity[0, 0] == opacity[-1, -1] == 1
    assert max(opacity[0, -1], opacity[-1, 0]) < 0.2


def test_an_outlier_is_named_and_does_not_squeeze_the_curve(ax):
    X = table()
    X.loc[0, "a"] = 1000
    wm.explain(tangled, X).partial_dependence("a").plot(ax)
    assert ax.get_xlim()[1] < 5
    assert "to 1000" in ax.get_xlabel()


def test_the_density_stays_with_the_rows_where_a_grid_goes_beyond_them(ax):
    X = table()
    wm.explain(tangled, X).partial_dependence("a", grid={"a": [-4, 0, 40]}).plot(ax)
    bars = np.array([path.vertices[1] for path in ax.collections[0].get_paths()])
    assert 0 < bars[bars[:, 1] > 0, 0].max() < X["a"].max() + 1


def test_a_band_stops_where_probabilities_do_and_is_drawn_for_missing_values_too(ax):
    X = table()[["a"]]
    X = X.assign(a=X["a"].mask(X.index < 30), y=X["a"] > 0)
    wm.analyze(X, "y").partial_dependence("a").plot(ax)
    _, at_missing, band = (part.get_paths()[0].vertices for part in ax.collections)
    assert 0 <= band[:, 1].min() < band[:, 1].max() <= 1
    assert at_missing[0, 0] > band[:, 0].max() and np.ptp(at_missing[:, 1]) > 0


def test_panels_divide_a_given_axes_and_the_smallest_of_very_many_are_left_out(ax, monkeypatch):
    monkeypatch.setattr("whatmatters.plots.curves._MAX_PANELS", 3)
    figure = ax.figure
    drawn = wm.explain(lambda X: X.a + X.c + X.k, table()).partial_dependence(grid=4).plot(ax)
    assert [panel.get_xlabel() for panel in drawn] == ["a", "c", "k"]
    assert figure.axes == list(drawn)


@pytest.mark.parametrize("method", ["partial_dependence", "joint_dependence", "interactions"])
def test_names_stay_text(method, ax):
    X = table(30)[["a", "b"]].set_axis(["$\\a$", "$b_$"], axis=1)
    drawn = getattr(wm.explain(lambda X: X.prod(axis=1), X), method)().plot()
    svg = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        np.ravel(drawn)[0].figure.savefig(svg, format="svg")
    assert "$b_$" in svg.getvalue()
