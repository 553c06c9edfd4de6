"""The Gaussian process's engine against calling it."""

import numpy as np
import pandas as pd
import pytest

from whatmatters.data.conditions import Condition, Rule
from whatmatters.data.sample import Sample
from whatmatters.data.table import as_table
from whatmatters.data.target import Target
from whatmatters.engines.predict import PredictEngine
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.gaussian_process import GaussianProcess
from whatmatters.surrogate.model import Problem


@pytest.mark.parametrize("conditions", [{}, {"depth": Condition((Rule("kind", ["tree"]),))}])
def test_swaps_give_the_same_as_calling_it(conditions):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"rate": rng.random(60), "depth": rng.random(60)})
    frame["kind"] = pd.Categorical(rng.choice(["tree", "line", "net"], 60))
    frame.loc[frame["kind"] != "tree", "depth"] = np.nan
    y = (np.sin(4 * frame["rate"]) + frame["depth"].fillna(2) + rng.normal(0, 0.1, 60)).to_numpy()
    table, coding = as_table(frame), Coding.of(frame, y).following(conditions, frame)
    assert len(coding.conditions) == len(conditions)
    process = GaussianProcess(Problem(Target("y"), coding, 0), Sample(table, y[None]))
    question = table, table, rng.integers(60, size=(1, 60, 4)), [[0], [1], [2], [1, 2], [0, 2]]
    engines = process.engine(1), PredictEngine(process.predictor, "", 1)
    np.testing.assert_allclose(*(e.swapped(*question, "response") for e in engines), atol=1e-9)
