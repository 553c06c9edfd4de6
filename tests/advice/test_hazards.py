"""Failures, penalties, pruning and constraints."""

import sys

import numpy as np
import optuna
import pytest
from optuna.samplers import RandomSampler, TPESampler

import whatmatters as wm
from tests.advice.studies import advice, fail, holds, run


def test_a_parameter_that_only_breaks_runs_is_narrowed_to_where_they_work():
    study = run(lambda t, x, mesh, _: fail() if mesh < 0.25 else (x - 0.4) ** 2, "x mesh inert")
    found = advice(study)
    assert found["drives"]["mesh"] == ["failed"] and found["high"]["mesh"] == 1
    assert 0.25 <= found["low"]["mesh"] < 0.3
    failed = sum(trial.state.name == "FAIL" for trial in study.trials)
    assert f"all {failed} trials" in found["reason"]["mesh"]
    assert found["action"]["inert"] == "freeze" and holds(found, "x", 0.4, within=0.1)


@pytest.mark.parametrize(
    ("penalty", "sign"),
    [(1e10, 1), (sys.float_info.max, 1), (np.inf, 1), (9999, 1), (1e6, -1), (np.nan, -1)],
)
def test_a_penalty_is_a_failure(penalty, sign):
    def mass(trial, width, mesh, inert):
        return sign * (penalty if mesh > 0.8 else 100 + 50 * width)

    found = advice(run(mass, "width mesh inert", direction="minimize" if sign > 0 else "maximize"))
    assert list(found["drives"]) == [["value"], ["failed"], []]
    assert 0.75 < found["high"]["mesh"] <= 0.8 and found["low"]["width"] == 0


def test_the_best_at_the_edge_of_failure_is_kept():
    found = advice(run(lambda t, wall, _: fail() if wall < 0.3 else wall, "wall inert"))
    assert holds(found, "wall", 0.3, within=0.15) and found["action"]["wall"] == "narrow"


def test_failures_that_take_two_parameters():
    found = advice(run(lambda t, x, y, _: fail() if x + y > 1.2 else -x - 2 * y, "x y inert"))
    assert ["failed" in names for names in found["drives"]] == [True, True, False]
    assert holds(found, "x", 0.2) and holds(found, "y", 1, within=0.5)


def test_a_zone_where_only_many_runs_fail():
    rng = np.random.default_rng(5)
    study = run(lambda t, x, m: fail() if rng.random() < 0.7 * (m < 0.3) else x, "x m", 150)
    assert advice(study)["drives"]["m"] == ["failed"]


@pytest.mark.parametrize("sampler", [RandomSampler, TPESampler])
def test_failures_by_chance_are_blamed_on_nothing(sampler):
    rng = np.random.default_rng(5)
    study = run(lambda t, x, *_: fail() if rng.random() < 0.2 else x, "x a b", 80, sampler=sampler)
    result = wm.advise(study)
    assert list(result.to_frame()["drives"]) == [["value"], [], []]
    assert "no parameter" in result.notes[0]


def test_a_parameter_is_not_blamed_because_failed_trials_never_asked_for_it():
    def objective(trial, mesh):
        return fail() if mesh < 0.3 else trial.suggest_float("late", 0, 1)

    assert list(advice(run(objective, "mesh"))["drives"]) == [["failed"], ["value"]]


def test_when_all_trials_failed_everything_is_kept():
    result = wm.advise(run(lambda *_: fail(), "a b", 20))
    assert set(result.to_frame()["action"]) == {"keep"} and result.best.empty
    assert "20 of 20 trials failed" in repr(result)


def test_a_few_survivors_show_where_runs_work():
    found = advice(run(lambda t, x, mesh: fail() if mesh < 0.9 else x, "x mesh", 60))
    assert list(found["action"]) == ["keep", "narrow"] and found["low"]["mesh"] >= 0.9


def test_a_choice_that_is_always_pruned_goes_with_its_own_parameters():
    def loss(trial, x):
        if trial.suggest_categorical("solver", ["fast", "safe"]) == "fast":
            trial.report(-trial.suggest_float("tolerance", 0, 1), 0)  # which is not a result
            raise optuna.TrialPruned
        return x

    found = advice(run(loss, "x", 60))
    assert found["choices"]["solver"] == ["safe"] and found["drives"]["solver"] == ["pruned"]
    assert found["action"]["tolerance"] == "freeze"


def test_a_pruner_does_not_scare_the_advice_away_from_the_optimum():
    def loss(trial, x, inert):
        trial.report((x - 0.3) ** 2, 0)
        if trial.should_prune():
            raise optuna.TrialPruned
        return (x - 0.3) ** 2

    found = advice(run(loss, "x inert"))
    assert holds(found, "x", 0.3, within=0.2) and found["action"]["inert"] == "freeze"


def beam(recorded):
    def mass(trial, depth, fillet, inert):
        trial.set_user_attr("Constraint", [recorded(0.6 - depth - 0.5 * fillet), -1 - inert])
        return depth

    return run(mass, "depth fillet inert")


@pytest.mark.parametrize("recorded", [float, np.sign, lambda excess: max(excess, 0)])
def test_a_parameter_that_only_drives_a_constraint_is_not_frozen(recorded):
    study = beam(recorded)
    found = advice(study)
    assert list(found["drives"]) == [["value", "infeasible"], ["infeasible"], []]
    assert holds(found, "depth", 0.1, within=0.4) and holds(found, "fillet", 1)
    feasible = [trial for trial in study.trials if trial.user_attrs["Constraint"][0] <= 0]
    assert wm.advise(study).best["value"][0] == min(trial.value for trial in feasible)


def test_without_a_feasible_trial_the_advice_leads_to_feasibility():
    def mass(trial, a, b):
        trial.set_user_attr("Constraint", [1.97 - a - b])
        return a

    result = wm.advise(run(mass, "a b", 40))
    found = result.to_frame().set_index("parameter")
    assert holds(found, "a", 0.97, within=0.5) and holds(found, "b", 1, within=0.5)
    assert result.best.empty and "No trial is feasible" in repr(result)


@pytest.mark.parametrize("as_table", [False, True])
def test_a_trial_that_recorded_no_constraint_is_feasible_as_in_optuna(as_table):
    def objective(trial, x, inert):
        if x > 0.6:
            trial.set_constraint("limit", x - 0.6)
        return (x - 0.9) ** 2

    study = run(objective, "x inert", 40)
    source = study.trials_dataframe() if as_table else study
    result = wm.advise(source, direction="minimize")
    assert result.best["number"].tolist() == [study.best_trial.number]
    assert 0.3 < result.space["x"].low < 0.6 and result.space["x"].high < 0.8
    n_feasible = sum(not trial.constraints for trial in study.trials)
    assert wm.analyze(source, feasible_only=True).fit.n_rows == n_feasible
    assert wm.analyze(source, "infeasible").fit.n_rows == 40
