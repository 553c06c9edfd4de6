"""Pickled results: those of today, and those that earlier versions made."""

import gzip
import html
import io
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.tree._tree import Tree

import whatmatters as wm
from tests.results.stored.make import X, results, shown, y
from whatmatters.stored import FORMAT

FOLDER = Path(__file__).parent / "stored"


@cache
def stored(version):
    return pickle.loads(gzip.decompress((FOLDER / f"format{version}.pickle.gz").read_bytes()))


def opened(version, name):
    return pickle.loads(stored(version)[name][0])


def names_in(data):
    found = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watcher(io.BytesIO(data)).load()
    return {name for name in found if name.partition(".")[0] not in sys.stdlib_module_names}


def again(result):
    data = pickle.dumps(result)
    assert names_in(data) == {"whatmatters.restore"}
    return pickle.loads(data)


VERSIONS = range(1, FORMAT + 1)


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in VERSIONS for name in stored(v)])
def test_a_stored_result_opens_whole_and_can_be_stored_again(version, name):
    result = opened(version, name)
    assert shown(result) == shown(again(result)) == stored(version)[name][1]
    assert repr(result) == repr(again(result))
    if hasattr(result, "plot"):
        assert html.escape(result.title) in result._repr_html_()
        np.ravel(result.plot())[0].figure.canvas.draw()
        plt.close("all")
    if hasattr(result, "top"):
        assert set(result.top(1)) <= set(result) and len(result.top(1).to_frame())


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_results_keep_their_methods(version):
    shap = opened(version, "shap").with_data(X)
    assert shap.features == tuple(X) and shap.interaction_values.shape == (len(X), 3, 3, 1)
    np.testing.assert_array_equal(shap.contributions(), shap.values[:, :, 0])
    assert shap.reasons(1)["feature"].mode()[0] == "a"
    classes = opened(version, "shap, classes").with_data(X)
    for one in shap, classes:
        assert one.waterfall(position=1).patches and one.beeswarm().has_data()
        assert one.dependence("a").has_data()
    plt.close("all")
    assert list(opened(version, "partial_dependence")["b"]) == ["b"]
    assert list(opened(version, "joint")["b", "a"]) == [("b", "a")]
    assert opened(version, "ice").to_frame(labels=True)["row"].nunique() == len(X)
    assert list(opened(version, "feature_groups").groups.values()) == [["a", "c"]]
    measures = opened(version, "compare").measures
    assert [name for name in measures if measures[name].is_share] == ["variance", "impurity"]
    advice = wm.advise(opened(version, "study"))
    assert advice.best["depth"][0] is None


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_so_do_the_kinds_that_came_later(version, tmp_path):
    assert None in opened(version, "advice").distributions()["depth"].choices
    assert len(opened(version, "segments").differences) == 6
    models = opened(version, "models")
    curves = models.partial_dependence("a").to_frame()
    expected = opened(version, "curves, models").to_frame()
    np.testing.assert_allclose(curves["effect"], expected["effect"])
    assert models.report(tmp_path / "page.html").read_text("utf-8") == models.report().html


@pytest.mark.slow
def test_the_oldest_open_in_a_process_that_has_imported_nothing():
    script = "import pickle, sys; print(len(pickle.load(sys.stdin.buffer).curves))"
    data = stored(1)["partial_dependence"][0]
    assert int(subprocess.check_output([sys.executable, "-c", script], input=data)) == 3


@pytest.mark.slow
def test_every_kind_of_result_pickles_as_plain_data():
    made = results()
    kinds = {kind for name in wm.__all__ if hasattr(kind := getattr(wm, name), "to_frame")}
    assert kinds <= set(map(type, made.values()))
    for result in made.values():
        copy = again(result)
        assert type(copy) is type(result) and repr(copy) == repr(result)
        if hasattr(result, "to_frame"):
            pd.testing.assert_frame_equal(copy.to_frame(), result.to_frame(), check_exact=True)


DAYS = pd.date_range("2024-01-31", periods=3, name="day")


@pytest.mark.parametrize(
    "labels",
    [
        pd.RangeIndex(1, 7, 2, name="n"),
        pd.Index(["a", None, "ö"]),
        pd.Index(["a", None, "b"], dtype="string"),
        pd.Index([1, None, 3], dtype="Int64"),
        pd.Index([True, None, False], dtype="boolean"),
        pd.Index([("gap", "nan"), np.float32(0.1), DAYS[0]], object, tupleize_cols=False),
        DAYS,
        DAYS.tz_localize("UTC").insert(1, pd.NaT)[:3],
        pd.to_timedelta([1, 2, 5], "h"),
        pd.CategoricalIndex(pd.cut([1, 5, 9], 2)),
        pd.MultiIndex.from_arrays([["a", "a", "b"], DAYS], names=["shop", "day"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_and_cells_keep_their_types(labels):
    frame = pd.DataFrame({"cells": labels.to_flat_index().array, "n": [1, 2, 3]}, labels)
    for table in frame, frame[:0], frame[[]]:
        pd.testing.assert_frame_equal(again(wm.TableFile(table, "")).frame, table)


def test_a_comparison_pickles_without_its_models_and_says_what_it_lacks():
    models = {"one": lambda X: 3 * X["a"], "two": lambda X: 4 * X["a"] + X["b"]}
    result = again(wm.compare_models({name: wm.explain(f, X, y) for name, f in models.items()}))
    assert list(result.top(1).partial_dependence()) == ["a"]
    with pytest.raises(wm.Unavailable, match="no models"):
        result.partial_dependence(grid=3)


@dataclass(frozen=True)
class Signed(wm.Fit):
    by: str = ""


def test_a_users_subclass_keeps_its_own_fields():
    assert pickle.loads(pickle.dumps(Signed(0.5, 9, by="me"))) == Signed(0.5, 9, by="me")


def test_a_later_format_is_refused():
    _, (version, data) = replace(opened(1, "fit"), n_rows=7).__reduce_ex__(4)
    assert wm.restore(version, data).n_rows == 7
    with pytest.raises(ValueError, match="Upgrade whatmatters"):
        wm.restore(version + 1, data)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", ["series", "small and skewed", "steps", "models", "classes"])
def test_a_comparison_that_holds_whole_explanations_still_answers(name):
    every = pickle.loads(gzip.decompress((FOLDER / "format2_comparisons.pickle.gz").read_bytes()))
    data, table, curves = every[name]
    if name == "models":
        try:
            Tree(1, np.ones(1, np.intp), 1)  # as the pickle of the user's own tree calls it
        except TypeError:
            pytest.skip("this scikit-learn cannot open the trees that its earlier versions pickled")
    result = pickle.loads(data)
    assert shown(result) == table and "other" in result.report().html
    then, now = pd.read_csv(io.StringIO(curves)), result.partial_dependence("a", grid=3).to_frame()
    is_refitted = then["model"].isin({"series": ["one"]}.get(name, ["one", "other"]))
    is_refitted &= name not in ("models", "classes")
    np.testing.assert_allclose(now["effect"][~is_refitted], then["effect"][~is_refitted])
    assert now["effect"].between(then.get("low"), then.get("high"))[is_refitted].all()
    with pytest.raises(ImportError):
        from whatmatters.engines.base import Nothing  # noqa: F401
