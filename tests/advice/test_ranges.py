"""Keep, narrow, widen or freeze, for one objective."""

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler

import whatmatters as wm
from tests.advice.studies import advice, holds, run


def bowl(trial, x, y, inert):
    return 3 * (x - 0.3) ** 2 + (y - 0.7) ** 2


@pytest.mark.parametrize("sampler", [RandomSampler, TPESampler])
def test_drivers_are_narrowed_round_the_optimum_and_the_rest_frozen_at_the_best_trial(sampler):
    study = run(bowl, "x y inert", 60, sampler=sampler)
    found = advice(study)
    assert list(found["action"]) == ["narrow", "narrow", "freeze"]
    assert list(found["drives"]) == [["value"], ["value"], []]
    assert holds(found, "x", 0.3, within=0.3) and holds(found, "y", 0.7, within=0.3)
    assert found["low"]["inert"] == found["high"]["inert"]
    assert found["low"]["inert"] == study.best_params["inert"]
    assert holds(found, "x", study.best_params["x"]) and holds(found, "y", study.best_params["y"])
    assert list(wm.advise(study).best["number"]) == [study.best_trial.number]


@pytest.mark.parametrize(("offset", "unit"), [(0, -1), (1e6, 1), (0, 1e-12), (0, -1e40)])
def test_the_objectives_direction_offset_and_unit_change_nothing(offset, unit):
    direction = "minimize" if unit > 0 else "maximize"
    study = run(lambda *x: offset + unit * bowl(*x), "x y inert", 40, direction=direction)
    found, plain = advice(study), advice(run(bowl, "x y inert", 40))
    assert list(found["action"]) == list(plain["action"])
    np.testing.assert_allclose(found[["low", "high"]], plain[["low", "high"]], atol=0.03)


def test_a_best_value_at_0_or_1_is_said_but_the_range_stays_within_them():
    found = advice(run(lambda t, up, down, near: down - up + (near - 0.9) ** 2, "up down near"))
    assert list(found["action"]) == ["narrow"] * 3
    assert found["high"]["up"] == 1 and found["low"]["down"] == 0
    assert "higher" in found["reason"]["up"] and "lower" in found["reason"]["down"]


@pytest.mark.parametrize("seed", range(3))
def test_noise_leaves_a_range_that_holds_the_optimum(seed):
    rng = np.random.default_rng(seed + 9)
    found = advice(run(lambda *x: bowl(*x) + 0.1 * rng.normal(), "x y inert", seed=seed))
    assert holds(found, "x", 0.3, within=0.5) and holds(found, "y", 0.7)


@pytest.mark.parametrize(("n_trials", "sampler"), [(10, RandomSampler), (60, TPESampler)])
def test_pure_noise_changes_nothing_however_the_trials_crowd(n_trials, sampler):
    for seed in range(4):
        rng = np.random.default_rng(seed + 9)
        study = run(lambda *_, rng=rng: rng.lognormal(), "a b c", n_trials, seed, sampler)
        found = advice(study)
        assert set(found["action"]) == {"keep"}
        assert (found["low"] == 0).all() and (found["high"] == 1).all()


def test_what_the_trials_never_visited_is_neither_frozen_nor_cut_off():
    rng, study = np.random.default_rng(0), optuna.create_study(sampler=TPESampler(seed=0))
    for _ in range(60):
        study.enqueue_trial({"y": rng.uniform(0.6, 0.8), "inert": rng.uniform(0, 0.3)})
    study.optimize(lambda t: bowl(t, *(t.suggest_float(n, 0, 1) for n in ("x", "y", "inert"))), 60)
    assert list(advice(study)["action"]) == ["narrow", "keep", "keep"]


@pytest.mark.parametrize("n_trials", [1, 5, 9])
def test_a_handful_of_trials_cannot_tell(n_trials):
    found = advice(run(bowl, "x y inert", n_trials))
    assert set(found["action"]) == {"keep"} and "Too few" in found["reason"]["x"]


def test_ten_exact_trials_can():
    assert holds(advice(run(lambda t, x, _: (x - 0.3) ** 2, "x inert", 10)), "x", 0.3, within=0.5)


def test_a_constant_objective_freezes_nothing():
    assert set(advice(run(lambda *_: 1.0, "a b", 30))["action"]) == {"keep"}


def test_an_effect_that_is_only_an_interaction_is_not_frozen():
    found = advice(run(lambda t, a, b, c, _: (a - 0.5) * (b - 0.5) + c, "a b c inert"))
    assert [bool(names) for names in found["drives"]] == [True, True, True, False]


def test_a_rugged_effect_is_not_frozen():
    found = advice(run(lambda t, x, waves: 4 * x + np.cos(60 * waves), "x waves", 300))
    assert found["action"]["waves"] != "freeze"


def test_a_cliff_does_not_hide_the_shape_below_it():
    found = advice(run(lambda t, decay, x, _: 5 * (decay > 0.8) + (x - 0.5) ** 2 / 10, "decay x z"))
    assert 0.7 < found["high"]["decay"] <= 0.801 and found["drives"]["decay"] == ["value"]
    assert holds(found, "x", 0.5, within=0.1) and found["action"]["z"] == "freeze"


@pytest.mark.parametrize("diverged", [{7}, {7, 21, 40, 55}])
def test_a_few_diverged_trials_do_not_hide_the_others(diverged):
    def objective(trial, x, _):
        return 4321.5 * (1 + trial.number) if trial.number in diverged else (x - 0.3) ** 2

    found = advice(run(objective, "x inert", 60))
    assert holds(found, "x", 0.3, within=0.2) and found["action"]["inert"] == "freeze"


def network(trial):
    rate = trial.suggest_float("rate", 1e-6, 1, log=True)
    width = trial.suggest_int("width", 4, 1024, log=True)
    batch = trial.suggest_int("batch", 16, 256, step=16)
    dropout = trial.suggest_float("dropout", 0.1, 0.8, step=0.1)
    norm = trial.suggest_categorical("norm", [None, "batch", 3])
    trial.suggest_int("seed", 0, 99)
    trial.suggest_float("fixed", 2, 2)
    trial.suggest_categorical("state", [True, False])
    shape = np.log10(rate / 1e-3) ** 2 + np.log(width / 64) ** 2 + ((batch - 96) / 60) ** 2
    return shape + 20 * (dropout - 0.3) ** 2 + 2 * (norm is not None)


@pytest.mark.filterwarnings("error")
def test_every_kind_of_parameter_gives_a_distribution_of_its_own_kind():
    study = run(network, "")
    space, declared = wm.advise(study).distributions(), study.best_trial.distributions
    assert space.keys() == declared.keys()
    for name, best in {"rate": 1e-3, "width": 64, "batch": 96, "dropout": 0.3}.items():
        new, old = space[name], declared[name]
        assert (type(new), new.log, new.step) == (type(old), old.log, old.step)
        assert old.low < new.low <= best <= new.high < old.high
    assert space["batch"].low % 16 == 0
    assert None in space["norm"].choices and len(space["norm"].choices) < 3
    assert space["seed"] == IntDistribution(*[study.best_params["seed"]] * 2)
    assert space["fixed"] == FloatDistribution(2, 2)
    assert space["state"] == CategoricalDistribution([study.best_params["state"]])
    assert optuna.create_study().ask(space).params.keys() == space.keys()


def models(trial, inert):
    model = trial.suggest_categorical("model", ["tree", "svm", "knn"])
    if model == "tree":
        return 0.8 - 0.05 * trial.suggest_int("depth", 1, 6)
    if model == "knn":
        return 0.4
    return 0.1 + 0.05 * np.log10(trial.suggest_float("C", 1e-3, 1e3, log=True) / 10) ** 2


def test_a_branch_is_judged_at_its_best_and_the_others_parameters_are_frozen():
    found = advice(run(models, "inert"))
    assert found["choices"]["model"] == ["svm"] and holds(found, "C", 10, within=50)
    assert found["action"]["depth"] == "freeze" and "model" in found["reason"]["depth"]


def test_a_choice_that_was_never_tried_is_kept():
    def objective(trial, x):
        return x + "abc".index(trial.suggest_categorical("kind", list("abc")))

    study = optuna.create_study(sampler=RandomSampler(0))
    for k in range(40):
        study.enqueue_trial({"kind": "ab"[k % 2]})
    study.optimize(lambda trial: objective(trial, trial.suggest_float("x", 0, 1)), 40)
    assert advice(study)["choices"]["kind"] == ["a", "c"]


@pytest.mark.slow
@pytest.mark.parametrize(("n_trials", "width"), [(10_000, 6), (100, 50)])
def test_many_trials_or_many_parameters(n_trials, width):
    X = np.random.default_rng(0).random((n_trials, width))
    table = pd.DataFrame(X).add_prefix("in:x").assign(**{"out:cost": bowl(None, *X.T[:3])})
    found = advice(table)
    assert holds(found, "x0", 0.3, within=0.2) and holds(found, "x1", 0.7, within=0.2)
    assert set(found["action"][2:]) == {"freeze"}


@pytest.mark.slow
def test_the_advised_space_beats_going_on():
    study = run(bowl, "x y inert")
    space = wm.advise(study).distributions()
    study.sampler, fresh = TPESampler(seed=0), optuna.create_study(sampler=TPESampler(seed=0))
    for each, within in ((study, study.best_trial.distributions), (fresh, space)):
        for _ in range(50):
            trial = each.ask(within)
            each.tell(trial, bowl(trial, **trial.params))
    assert fresh.best_value < study.best_value / 10
