"""Every model in the zoo, through the public interface."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import whatmatters as wm
from tests import zoo
from tests.walk import case_of

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
LIBRARIES = {
    "scikit-learn": ("sk", "hgb", "linear", "net", "kernel", "stack"),
    "XGBoost": ("xgb",),
    "LightGBM": ("lgb",),
    "CatBoost": ("cat", "combined"),
    "interpret": ("ebm",),
    "Wrappers": ("wrap", "steps"),
}


@cache
def explained(name):
    case = case_of(name)
    return wm.explain(case.model, case.X, case.y, n_jobs=1)


@pytest.mark.parametrize("name", zoo.CASES)
@pytest.mark.slow
def test_both_engines_give_the_same_importance(name):
    case, ex = case_of(name), explained(name)
    oracle = wm.explain(case.model, case.X, case.y, engine="predict", n_jobs=1)
    ours, theirs = (
        each.permutation_importance(n_repeats=3).to_frame().set_index("feature").sort_index()
        for each in (ex, oracle)
    )
    in_float32 = "xgb" in name or name in zoo.IN_FLOAT32  # the model's own sums
    tolerance = 1e-5 if in_float32 else 1e-9
    size = max(theirs["importance"].abs().max(), 1e-3)
    np.testing.assert_allclose(ours["importance"], theirs["importance"], 0, tolerance * size)


def test_nine_in_ten_models_of_trees_run_on_their_engine():
    engines = []
    for name in zoo.TREES:
        with suppress(pytest.skip.Exception):
            engines.append(explained(name).engine)
    assert engines.count("trees") >= 0.9 * len(engines)


def test_the_table_of_supported_models_has_each_librarys_engines():
    # It skips unless every library is new enough for every case.
    library = {family: name for name, families in LIBRARIES.items() for family in families}
    tested = {(library[name.partition("_")[0]], explained(name).engine) for name in zoo.CASES}
    assert set(re.findall(r"^\| (\S+) \| `(\w+)` \|", PAGE.read_text("utf-8"), re.M)) == tested
