"""What a study works out from its trials."""

import numpy as np
import pandas as pd

import whatmatters as wm
from whatmatters.data.study import filled_inputs


def test_a_trial_that_stopped_early_gets_only_the_parameters_of_its_branch():
    rng, kind = np.random.default_rng(0), np.array(["tree", "line"] * 20)
    stopped = np.arange(40) % 5 == 0
    trials = {
        "state": np.where(stopped, "FAIL", "COMPLETE"),
        "params_kind": kind,
        "params_depth": np.where((kind == "tree") & ~stopped, rng.random(40), np.nan),
        "params_rate": np.where(stopped, np.nan, rng.random(40)),
        "value": np.where(stopped, np.nan, rng.random(40)),
    }
    study = wm.read_study(pd.DataFrame(trials))
    filled = filled_inputs(study, np.ones(40, bool), rng)
    assert filled["rate"].notna().all() and (filled["depth"].notna() == (kind == "tree")).all()
    pd.testing.assert_frame_equal(filled[~stopped], study.inputs[~stopped])
