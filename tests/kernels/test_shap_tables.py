"""SHAP values from tables against those of the walk, which are held to the enumeration."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

import whatmatters as wm
from tests.engines.test_engines import SHAPES, random_model, rows
from whatmatters.engines.shap import trees as tree_shap
from whatmatters.kernels.shap import tables
from whatmatters.kernels.shap.path import add_path
from whatmatters.kernels.shap.plan import as_rows, lay_out, new_sums
from whatmatters.models.trees import Growth


@pytest.mark.parametrize("shape", [*sorted(SHAPES.keys() - {"no splits"}), "many"])
@pytest.mark.parametrize("n_rows", [tables.MIN_ROWS, 1100])
@pytest.mark.parametrize("level", [0, 1e9])
def test_tables_give_the_values_of_the_definition(shape, n_rows, level):
    rng = np.random.default_rng(n_rows)
    model = random_model(rng, **SHAPES.get(shape, {"n_trees": 90, "n_splits": 40}))
    cover = rng.integers(4, size=len(model.trees.left)) * 1.0  # some branches have none
    trees = replace(model.trees, growth=lambda: Growth(cover, None))
    plan, _, inputs, columns = lay_out(replace(trees, value=trees.value + level), model.source)
    tiled, found = as_rows(model.encode(rows(rng, n_rows)), inputs), []
    for add in add_path, tables.add_tabled:
        add(plan, tiled, sums := new_sums(n_rows, 3, len(columns), False))
        found.append(sums.by_row()[:n_rows])
    assert np.abs(found[0]).max() > 0.1
    np.testing.assert_allclose(found[1], found[0], rtol=0, atol=1e-11 + 1e-14 * level)


def test_what_is_too_deep_for_tables_is_walked(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(600, 16)) ** 2
    model = GradientBoostingRegressor(n_estimators=8, max_depth=None, max_leaf_nodes=60)
    model.fit(X, X.max(axis=1))
    found = []
    for pays in False, True:
        monkeypatch.setattr(tree_shap, "tables_pay", lambda *_, pays=pays: pays)
        found.append((ex := wm.explain(model, X)).shap().values)
    slots = lay_out(ex._source.engine.trees.trees, np.arange(16))[0].n_slots
    assert slots.max() > tables.MAX_BITS + 1
    assert 0 < np.abs(found[1] - found[0]).max() < 1e-11
