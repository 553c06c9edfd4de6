from dataclasses import replace

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

import whatmatters as wm
from benchmarks import inert, sobol
from whatmatters.errors import TooFewRows
from whatmatters.reporting.measures import side_by_side

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


def run(objective, n_trials=80, sampler=optuna.samplers.RandomSampler, **options):
    study = optuna.create_study(sampler=sampler(seed=0), **options)
    study.optimize(objective, n_trials, catch=ArithmeticError)
    return study


def matters(ex):
    table = ex.permutation_importance().to_frame()
    return set(table["feature"][table["verdict"] == "matters"])


def mains(ex):
    return ex.variance_importance().to_frame().set_index("feature")["main"].sort_index()


def ragged(trial):
    a = trial.suggest_float("a", 0, 1)
    if a > 0.8:
        raise ArithmeticError
    b, c = trial.suggest_float("b", 0, 1), trial.suggest_float("c", 0, 1)
    if b > 0.7:
        raise optuna.TrialPruned
    return a + c


@pytest.fixture(scope="module")
def constrained():
    live = run(ragged, 150)
    live.ask()
    study = wm.read_study(live)
    feasible = (
        (study.trials["c"] < 0.6).astype("boolean").where(study.trials["state"] == "COMPLETE")
    )
    return replace(study, feasible=feasible)


def test_a_log_scale_is_honoured():
    def objective(trial):
        rate = trial.suggest_float("rate", 1e-6, 1, log=True)
        return np.log10(rate) / 6 + trial.suggest_float("x", 0, 1)

    ex = wm.analyze(run(objective, 30))
    assert ex.fit.score > 0.999
    np.testing.assert_allclose(mains(ex), 0.5, atol=0.02)


def test_stepped_categorical_and_conditional_parameters_are_learnt():
    def objective(trial):
        kind = trial.suggest_categorical("kind", [None, "deep", 3])
        depth = trial.suggest_int("depth", 1, 8) if kind == "deep" else 0
        trial.suggest_int("inert", 0, 100, step=10), trial.suggest_float("fixed", 1, 1)
        return depth + 5 * trial.suggest_float("step", 0, 1, step=0.25)

    ex = wm.analyze(run(objective, 300))  # a third of them use depth
    assert ex.fit.score > 0.98 and ex.left_out == {"fixed": "constant"}
    assert matters(ex) == {"depth", "step", "kind"}


def test_a_switch_is_credited_to_the_parent_and_not_to_its_childs_gaps():
    def objective(trial):
        sgd = trial.suggest_categorical("optimizer", ["sgd", "adam"]) == "sgd"
        if sgd and trial.suggest_categorical("heavy", [True, False]):
            trial.suggest_int("momentum", 0, 100)
        return sgd + trial.suggest_float("x", 0, 1)

    ex = wm.analyze(run(objective))
    assert matters(ex) == {"optimizer", "x"}
    assert np.ptp(ex.partial_dependence("optimizer").to_frame()["effect"]) == pytest.approx(1, 0.05)
    # Without the parent, its child's gaps tell the same.
    assert ex.drop_column_importance(features="optimizer").to_frame()["importance"][0] < 0.01


def test_every_trial_left_out_is_counted(constrained):
    states = constrained.trials["state"].value_counts()
    expected = {"failed": states["FAIL"], "pruned": states["PRUNED"], "running": 1}
    ex = wm.analyze(constrained)
    assert ex.fit.dropped == expected and "break a constraint" in " ".join(ex.notes)
    fit = wm.analyze(constrained, feasible_only=True).fit
    assert fit.dropped == expected | {"infeasible": (~constrained.feasible).sum()}
    assert fit.n_rows + sum(fit.dropped.values()) == 151


@pytest.mark.parametrize(
    ("target", "cause"), [("failed", "a"), ("Failure", "a"), ("pruned", "b"), ("infeasible", "c")]
)
def test_an_outcome_can_be_the_target_and_unasked_parameters_do_not_leak_it(
    constrained, target, cause
):
    ex = wm.analyze(constrained, target)
    assert ex.fit.is_classifier and ex.fit.score > 0.8 and matters(ex) == {cause}


def test_too_few_complete_trials_rank_nothing():
    with pytest.raises(TooFewRows, match=r"too few complete trials.*Left out: failed: \d"):
        wm.analyze(run(ragged, 11))
    with pytest.raises(TooFewRows):
        wm.analyze(run(ragged, 0))


def test_one_of_several_objectives_must_be_named():
    def objective(trial):
        return trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 1)

    study = run(objective, 40, directions=["minimize", "maximize"])
    with pytest.raises(ValueError, match="'value_0', 'value_1'"):
        wm.analyze(study)
    with pytest.raises(ValueError, match="no constraints"):
        wm.analyze(study, "infeasible")
    assert matters(wm.analyze(study, "value_1")) == {"b"}
    assert matters(wm.analyze(study.trials_dataframe(), "values_0")) == {"a"}


def test_offset_scale_direction_and_labels_change_no_share():
    def shares(offset, scale, labels):
        def objective(trial):
            kind = labels.index(trial.suggest_categorical("kind", labels))
            a, b = trial.suggest_float("a", 0, 1), trial.suggest_int("b", 1, 9)
            return offset + scale * (kind**2 * a + np.sin(b))

        direction = "minimize" if scale > 0 else "maximize"
        return mains(wm.analyze(run(objective, 50, direction=direction)))

    expected = shares(0, 1, ["a", "b", "c"])
    np.testing.assert_allclose(shares(1e6, -3, ["z", "y", "x"]), expected, atol=1e-4)
    np.testing.assert_allclose(shares(0, 1e-12, [5, None, "a"]), expected, atol=1e-4)


def test_a_note_says_where_the_trials_lie():
    def bowl(trial):
        return trial.suggest_float("x", -5, 5) ** 2

    assert "half have x from" in wm.analyze(run(bowl, 80, optuna.samplers.TPESampler)).notes[-1]
    assert "spread over" in wm.analyze(run(bowl)).notes[-1]


@pytest.mark.slow
def test_intervals_of_shares_hold_after_an_optimiser():
    held = [
        sobol.measure(function, "TPE", 100, seed)["coverage"]
        for function in (sobol.ishigami, sobol.product, sobol.friedman)
        for seed in range(4)
    ]
    assert np.mean(held) >= 0.85


@pytest.mark.slow
def test_a_bowl_is_not_bent_by_a_logarithm_because_its_trials_crowd():
    assert sobol.measure(sobol.bowl, "TPE", 200, 100)["ours"] < 2


def test_a_study_has_one_measure_behind_ranking_and_verdict():
    def objective(trial):
        rare, steady = trial.suggest_float("rare", 0, 1), trial.suggest_float("steady", 0, 1)
        return np.exp(12 * rare) + 50 * steady

    table = wm.analyze(run(objective, 120)).permutation_importance().to_frame()
    assert (table["feature"][0], table["verdict"][0]) == ("rare", "matters")
    assert (table["low"][table["verdict"] == "matters"] > 0).all()


@pytest.mark.slow
def test_inert_inputs_are_seldom_called_and_strong_ones_are():
    cases = ("Table, numbers", "Table, two classes", "Random study")
    calls = np.array([inert.calls(case, 100, seed) for case in cases for seed in range(6)])
    assert calls[:, 0].sum() <= 2 and calls[:, 1].mean() > 0.8


@pytest.mark.slow
def test_an_optimisers_crowding_hides_no_strong_parameter():
    calls = np.array([inert.calls("TPE study", 100, seed) for seed in range(8)])
    assert calls[:, 0].sum() <= 1 and calls[:, 1].all() and calls[:, 1:].mean() > 0.85


def design(n_rows):
    u = np.random.default_rng(0).random((n_rows, 3))
    return pd.DataFrame(u, columns=["a", "b", "c"]).assign(y=3 * u[:, 0] + u[:, 1])


def recipe_results(ex):
    return (
        ex.permutation_importance(),
        ex.impurity_importance(),
        ex.variance_importance(),
        ex.shap(),
    )


def test_the_recipes_forest_is_the_documented_one():
    frame = design(100)
    frame.loc[:2, "a"], frame.loc[3, "y"] = [np.nan, np.inf, -np.inf], np.nan
    ex = wm.analyze(frame, "y", recipe="tunny")
    rows = frame.to_numpy()[4:][np.random.default_rng(43).permutation(96)]
    forest = RandomForestRegressor(100, max_depth=10, min_samples_leaf=2, random_state=42)
    forest.fit(rows[:76, :3], rows[:76, 3])
    assert ex.fit.score == pytest.approx(forest.score(rows[76:, :3], rows[76:, 3]))
    assert ex.fit.dropped == {"missing target": 1, "missing or infinite feature": 3}
    results = recipe_results(ex)
    assert results[0].fit == ex.fit and results[1].fit.score != ex.fit.score
    for result in results:
        assert result.to_frame()["feature"].tolist() == ["a", "b", "c"]


def test_each_method_of_the_recipe_has_its_own_trees_and_cap():
    ex = wm.analyze(design(2100), "y", recipe="tunny")
    found = {}
    for method in ("permutation", "impurity", "variance", "shap"):
        own = ex._source.stand_in(method)
        found[method] = (
            len(own.engine.trees.trees.output),
            len(own.data),
            own.fit.n_rows,
        )
    assert found == {
        "permutation": (100, 1600, 400),
        "impurity": (64, 800, 200),
        "variance": (64, 1600, 400),
        "shap": (64, 800, 200),
    }


def test_the_recipe_trains_and_judges_on_all_of_three_rows():
    own = wm.analyze(design(3), "y", recipe="tunny")._source.stand_in("shap")
    assert len(own.data) == own.fit.n_rows == 3


@pytest.mark.slow
def test_the_recipes_report_shows_each_methods_own_forest_on_many_rows():
    ex = wm.analyze(design(3200), "y", recipe="tunny")
    shown = side_by_side(ex._source).table.set_index("feature")
    for name, own, column in [
        ("impurity", ex.impurity_importance(), "share"),
        ("variance", ex.variance_importance(), "main"),
        ("shap", ex.shap(max_rows=500), "importance"),
    ]:
        np.testing.assert_allclose(shown[name], own.table.set_index("feature")[column][shown.index])


def test_only_the_recipes_anova_floors_its_fit():
    ex = wm.analyze(design(40).assign(y=np.random.default_rng(3).random(40)), "y", recipe="tunny")
    assert ex.fit.score < 0 and ex.variance_importance().fit.score == 0


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (design(1), "fewer than 2"),
        (design(5).assign(a=np.nan), "fewer than 2"),
        (design(20).assign(a=lambda f: f["a"] * 1e200), "too large"),
        (design(20).assign(y=1.0), None),
    ],
)
def test_the_recipe_scores_zero_where_nothing_can_be_learnt(frame, cause):
    ex = wm.analyze(frame, "y", recipe="tunny")
    for result in recipe_results(ex):
        table = result.to_frame()
        assert len(table) == 3 and not table["main" if "main" in table else "share"].any()
    if cause:
        assert ex.fit.score == 0 and cause in " ".join(ex.findings().to_frame()["message"])
