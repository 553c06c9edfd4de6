import pickle

import numpy as np
import optuna
import pandas as pd
import polars as pl
import pytest
from optuna.importance import get_param_importances
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge

import whatmatters as wm
from benchmarks import sobol
from whatmatters.data.distribution import Distribution
from whatmatters.optuna import ImportanceEvaluator

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


def shares(ex, **options):
    return ex.variance_importance(**options).to_frame().set_index("feature").sort_index()


def even(n_features, n_rows=4000):
    rng = np.random.default_rng(0)
    return np.column_stack([(rng.permutation(n_rows) + 0.5) / n_rows for _ in range(n_features)])


def run(objective, n_trials=80, **options):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), **options)
    study.optimize(objective, n_trials)
    return study


def branching(trial):
    """Variance 1/4 from the branch's height, and 3/2 from x, which only one branch uses."""
    y = np.sqrt(12) * trial.suggest_float("y", 0, 1)
    if trial.suggest_categorical("kind", [None, "b"]):
        return y + 1 + 6 * trial.suggest_float("x", -0.5, 0.5)
    return y


@pytest.mark.parametrize("function", sobol.FUNCTIONS)
def test_known_main_effects_are_found(function):
    f, truth = function()
    found = shares(
        wm.explain(lambda X: np.array([f(u) for u in X]), even(len(truth))), n_points=2048
    )
    np.testing.assert_allclose(found["main"], truth, atol=0.01)
    assert (found["main"] <= found["total"]).all()


def test_ishigami_has_one_interaction_and_an_unused_feature_scores_zero():
    ex = wm.explain(lambda X: sobol.ishigami()[0](X.T), even(4))
    found, pairs = shares(ex), ex.variance_importance(pairs=True).to_frame()
    np.testing.assert_allclose(found["total"], [0.5576, 0.4424, 0.2437, 0], atol=0.005)
    assert not found.loc["x3"].drop("output").any()
    assert pairs.loc[0, ["feature", "other"]].tolist() == ["x0", "x2"]
    np.testing.assert_allclose(pairs["share"], [0.2437, 0, 0, 0, 0, 0], atol=0.005)


def test_intervals_cover_the_error_of_integration():
    f, truth = sobol.ishigami()
    models = (wm.explain(lambda X: f(X.T), even(3), random_state=seed) for seed in range(30))
    found = [shares(ex, n_points=256) for ex in models]
    assert np.mean([(t["main_low"] <= truth) & (truth <= t["main_high"]) for t in found]) > 0.9
    assert np.mean([t["main_high"] - t["main_low"] for t in found]) < 0.2


def test_a_small_grid_is_exact():
    X = pd.DataFrame({"a": [0, 1, 1, 1], "b": [True, False] * 2, "c": "same"})
    ex = wm.explain(lambda X: X["a"] * X["b"] * 1.0, X)
    # In 64ths the variance is 15: 3 from a, 9 from b and 3 from the two together.
    np.testing.assert_allclose(shares(ex)[["main", "total"]], [[0.2, 0.4], [0.6, 0.8], [0, 0]])
    np.testing.assert_allclose(ex.variance_importance(pairs=True).to_frame()["share"], [0.2, 0, 0])


@pytest.mark.parametrize("rows", [1, 2, 500])
def test_a_constant_prediction_has_no_shares(rows):
    result = wm.explain(lambda X: np.full(len(X), 0.1), even(3, rows)).variance_importance()
    assert not result.to_frame()[["main", "total_high"]].any(axis=None)
    assert "does not vary" in repr(result)


def test_offset_scale_row_order_and_labels_change_no_share():
    X = pd.DataFrame(even(2, 600), columns=["a", "b"]).assign(c=["p", "q", "r"] * 200)
    X.loc[::7, "b"] = np.nan

    def f(X, labels="pqr"):
        return X["a"] * X["c"].map(dict(zip(labels, (1, 5, 2), strict=True))) + X["b"].fillna(2)

    expected = shares(wm.explain(f, X))
    for ex in (
        wm.explain(lambda X: 1e6 - 3 * f(X), X),
        wm.explain(lambda X: 1e-200 * f(X), X),
        wm.explain(f, X.sample(frac=1, random_state=0)),
        wm.explain(lambda X: f(X, "zam"), X.replace({"p": "z", "q": "a", "r": "m"})),
    ):
        pd.testing.assert_frame_equal(shares(ex), expected, atol=1e-8)


def test_weights_count_as_repeated_rows():
    X, weight = even(3, 200), np.arange(200) % 4
    weighted = wm.explain(lambda X: X.prod(axis=1), X, sample_weight=weight)
    repeated = wm.explain(lambda X: X.prod(axis=1), X.repeat(weight, axis=0))
    pd.testing.assert_frame_equal(shares(weighted), shares(repeated))


def test_kinds_of_table_and_engines_agree():
    X = even(3, 300) * (even(3, 300) > 0.3)
    model = RandomForestRegressor(5, random_state=0).fit(X, X[:, 0] * X[:, 1])
    expected = shares(wm.explain(model, X, engine="predict"), n_points=512)
    for ex in (
        wm.explain(model, X, engine="trees"),
        wm.explain(model, sparse.csr_matrix(X)),
        wm.explain(lambda X: model.predict(X.to_numpy()), pl.DataFrame(X, ["x0", "x1", "x2"])),
    ):
        pd.testing.assert_frame_equal(shares(ex, n_points=512), expected, atol=1e-9)


def test_dates_gaps_and_categories_keep_their_types():
    X = pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=400, tz="UTC"),
            "count": pd.array([None, 1, 2, 3] * 100, "Int64"),
            "kind": pd.Categorical(["a", "b", None, "b"] * 100),
            "mixed": pd.Series([1, "a", None, 2.5] * 100, dtype=object),
            "x": even(1, 400)[:, 0],
        }
    )

    def f(rows):
        assert rows.dtypes.equals(X.dtypes)
        return 1.0 * rows["count"].isna() + rows["kind"].isna()

    np.testing.assert_allclose(shares(wm.explain(f, X))["main"], [0.5, 0, 0.5, 0, 0], atol=0.005)


def test_each_class_has_its_own_shares():
    X = even(2, 600)
    y = np.where(X[:, 0] > 0.6, "far", np.where(X[:, 1] > 0.5, "up", "down"))
    result = wm.explain(LogisticRegression().fit(X, y), X, y).variance_importance()
    main = result.to_frame().pivot(index="output", columns="feature", values="main")
    assert main.loc["far", "x0"] > 0.95
    assert main.loc["up", "x1"] > 0.4
    assert result.to_frame()["main"].is_monotonic_decreasing
    assert len(pickle.loads(pickle.dumps(result)).plot().patches) == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "all"}, "over must be one of"),
        ({"over": "space"}, "declares"),
        ({"over": "best"}, "needs direction"),
        ({"n_points": 3}, "n_points must be"),
        ({}, "NaN or infinity"),
    ],
)
def test_bad_input_is_refused(options, message):
    X = np.tile(even(1, 200), 2)
    ex = wm.explain(lambda X: np.where(X[:, 0] < X[:, 1], np.inf, 0), X, X[:, 0])
    with pytest.raises(ValueError, match=message):
        ex.variance_importance(**options)


@pytest.mark.parametrize(
    "theirs",
    [
        optuna.distributions.FloatDistribution(1e-3, 10, log=True),
        optuna.distributions.FloatDistribution(0.5, 2, step=0.5),
        optuna.distributions.IntDistribution(1, 12, log=True),
        optuna.distributions.IntDistribution(-3, 6, step=3),
    ],
)
def test_the_space_is_the_one_that_a_random_search_draws_from(theirs):
    sampler = optuna.samplers.RandomSampler(0)
    drawn = np.sort([sampler.sample_independent(None, None, "x", theirs) for _ in range(3000)])
    ours = Distribution(theirs.low, theirs.high, theirs.log, theirs.step).quantile(even(1)[:, 0])
    cuts = np.unique(drawn)
    np.testing.assert_allclose(
        (ours[:, None] <= cuts).mean(axis=0), (drawn[:, None] <= cuts).mean(axis=0), atol=0.03
    )


def test_the_widest_ranges_do_not_overflow():
    assert Distribution(1e-300, 1e300, log=True).quantile(np.array(0.5)) == pytest.approx(1)
    assert Distribution(-1e308, 1e308).quantile(np.array(0.5)) == 0


def test_equal_effects_are_equal_on_log_stepped_and_categorical_scales():
    def objective(trial):
        return (
            np.log10(trial.suggest_float("rate", 1e-6, 1, log=True)) / 3**0.5
            + trial.suggest_float("x", 0, 12**0.5)
            + trial.suggest_int("n", 0, 4, step=2) / (8 / 3) ** 0.5
            + 2 * trial.suggest_categorical("flag", [False, True])
        )

    np.testing.assert_allclose(shares(wm.analyze(run(objective)))["main"], 0.25, atol=0.02)


def test_a_grid_search_is_explained_over_the_whole_range():
    grid = {"x": [0.0, 1.0, 2.0, 3.0], "y": [0.0, 1.0, 2.0, 3.0], "flag": [0, 1]}
    study = optuna.create_study(sampler=optuna.samplers.GridSampler(grid))
    study.optimize(
        lambda t: (
            t.suggest_float("x", 0, 3) + t.suggest_float("y", 0, 3) + t.suggest_int("flag", 0, 1)
        )
    )
    ex = wm.analyze(study)
    np.testing.assert_allclose(shares(ex)["main"], np.array([1, 3, 3]) / 7, atol=0.02)
    np.testing.assert_allclose(shares(ex, over="data")["main"], np.array([1, 5, 5]) / 11, atol=0.01)


def test_a_table_of_trials_keeps_its_conditions():
    study = run(lambda t: t.suggest_int("n", 0, 1) and 1 + t.suggest_int("m", -3, 3), 200)
    found = shares(wm.analyze(study.trials_dataframe()))
    np.testing.assert_allclose(found["main"], [1 / 2.25, 0.25 / 2.25], atol=0.08)


def test_a_conditional_parameter_follows_its_parent():
    study = run(branching, 120)
    found = shares(wm.analyze(study))
    np.testing.assert_allclose(found["main"], np.array([0.25, 0.75, 1]) / 2.75, atol=0.02)
    np.testing.assert_allclose(found["total"], np.array([1, 1.5, 1]) / 2.75, atol=0.02)
    np.testing.assert_allclose(
        shares(wm.analyze(study), over="data")["total"], found["total"], atol=0.1
    )


def test_the_best_region_follows_the_direction_and_the_constraints():
    def objective(trial):
        a, b, c = (trial.suggest_float(name, 0, 1) for name in "abc")
        if "limited" in trial.study.study_name:
            trial.set_constraint("low", a - 0.4)
        return 10 * a + a**3 * b + (1 - a) ** 3 * c

    def leader(direction, name):
        ex = wm.analyze(run(objective, 100, direction=direction, study_name=name))
        total = shares(ex, over="best")["total"]
        return total["b"] > total["c"]

    assert leader("maximize", "free")
    assert not leader("minimize", "free")
    assert not leader("maximize", "limited")


def test_a_studys_offset_scale_direction_and_labels_change_no_share():
    def study(labels, offset, scale):
        def objective(trial):
            level = labels.index(trial.suggest_categorical("kind", labels))
            x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
            return offset + scale * ([0, 2, 0.5][level] * x + y**2)

        return wm.analyze(run(objective, 60, direction="minimize" if scale > 0 else "maximize"))

    plain, changed = study(["a", "b", "c"], 0, 1), study(["z", None, 3], 1e5, -40)
    for over in ("space", "data", "best"):
        pd.testing.assert_frame_equal(
            shares(changed, over=over), shares(plain, over=over), atol=1e-4
        )


def test_a_surrogates_interval_widens_with_noise():
    X, noise = even(2, 60), np.random.default_rng(0).normal(size=60)
    frames = (pd.DataFrame(X).assign(y=X.sum(axis=1) + size * noise) for size in (0, 0.3))
    clean, noisy = (shares(wm.analyze(frame.rename(columns=str), "y")) for frame in frames)
    assert (noisy.eval("main_high - main_low") > 3 * clean.eval("main_high - main_low")).all()


@pytest.mark.slow
def test_a_full_factorial_matches_its_analysis_of_variance(data):
    study = wm.read_study(data / "studies" / "de_default_onload.csv")
    frame = study.to_frame()
    for objective in study.objectives:
        found, y = shares(wm.analyze(study, objective))["main"], frame[objective]
        exact = [y.groupby(frame[name]).transform("mean").var() / y.var() for name in found.index]
        np.testing.assert_allclose(found, exact, atol=0.02)


def test_tunnys_anova_is_that_of_each_tree_by_brute_force():
    X = np.random.default_rng(0).integers(0, 5, (120, 3))
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=X[:, 0] * X[:, 1] + X[:, 2])
    ex = wm.analyze(frame, "y", recipe="tunny")
    forest = ex._source.stand_in("variance")
    model = forest.engine.trees
    trees, axis = model.trees, np.arange(0.25, 4, 0.5)  # thresholds are multiples of a half
    grid = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1).reshape(-1, 3)
    inputs, each = model.encode(pd.DataFrame(grid, columns=list("abc"))), []
    for root in trees.start[:-1]:
        node = np.full(len(grid), root)
        while (inner := trees.left[node] >= 0).any():
            left = (
                inputs[np.arange(len(grid)), trees.feature[node] * inner] <= trees.threshold[node]
            )
            node = np.where(inner, root + np.where(left, trees.left[node], trees.right[node]), node)
        f = trees.value[node, 0].reshape(8, 8, 8)
        each.append([f.mean(axis=rest).var() / f.var() for rest in ((1, 2), (0, 2), (0, 1))])
    assert len(each) == 64
    np.testing.assert_allclose(shares(ex)["main"], np.sum(each, axis=0) / np.sum(each))
    assert ex.variance_importance().fit == forest.fit


@pytest.mark.parametrize("y", [[1.0], [0.1] * 30])
def test_tunnys_anova_is_zero_where_there_is_nothing_to_learn(y):
    frame = pd.DataFrame(even(2, len(y)), columns=["a", "b"]).assign(y=y)
    assert shares(wm.analyze(frame, "y", recipe="tunny"))["main"].tolist() == [0, 0]


def test_cross_checks_match_scipy_and_scikit_learn():
    X = even(3, 150)
    y = 5 * X[:, 0] - 2 * X[:, 1] ** 3
    result = wm.explain(lambda X: X[:, 0], X, y).cross_checks()
    found = result.to_frame()
    ridge = Ridge().fit((X - X.mean(axis=0)) / X.std(axis=0), y / y.std())
    np.testing.assert_allclose(found["spearman"], spearmanr(X, y).statistic[-1, :-1])
    np.testing.assert_allclose(found["ridge"], ridge.coef_)
    assert found["relevance"].sum() == pytest.approx(1)
    assert found["relevance"][2] < 0.01
    assert len(result.plot().patches) == 9


def test_cross_checks_take_categories_gaps_and_classes():
    found = wm.analyze(run(branching)).cross_checks().to_frame().set_index("feature")
    assert found["spearman"].isna().to_dict() == {"x": False, "y": False, "kind": True}
    assert found.loc["x", "spearman"] > 0.7
    assert found.loc["kind", "ridge"] > 0.15
    X = even(2, 200)
    y = np.digitize(X[:, 0], [0.3, 0.7])
    found = wm.explain(LogisticRegression().fit(X, y), X, y).cross_checks().to_frame()
    spearman = found.set_index(["feature", "output"])["spearman"]
    assert spearman["x0", 0] < -0.7 < 0.7 < spearman["x0", 2]


def test_evaluator_gives_the_studys_shares():
    study = run(branching)
    expected = shares(wm.analyze(study))
    found = get_param_importances(study, evaluator=ImportanceEvaluator())
    assert list(found) == ["y", "x", "kind"]
    assert found == pytest.approx((expected["main"] / expected["main"].sum()).to_dict())
    evaluator = ImportanceEvaluator(share="total")
    assert evaluator.evaluate(study, ["x"]) == {"x": expected.loc["x", "total"]}
    assert evaluator.evaluate(study, []) == {}
    with pytest.raises(ValueError, match="Did you mean 'kind'"):
        evaluator.evaluate(study, ["kinds"])


def test_evaluator_plots_each_objective_under_the_parameters_own_names():
    def objective(trial):
        trial.suggest_int("fixed", 1, 1)
        return trial.suggest_float("state", 0, 1), trial.suggest_float("number", 0, 1)

    study, evaluator = run(objective, 30, directions=["minimize"] * 2), ImportanceEvaluator()
    figure = optuna.visualization.plot_param_importances(study, evaluator=evaluator)
    assert [bars.y[-1] for bars in figure.data] == ["state", "number"]
    assert [len(bars.y) for bars in figure.data] == [3, 3]
    shares = {"state": 0.5, "number": 0.5, "fixed": 0}
    assert evaluator.evaluate(study) == pytest.approx(shares, abs=0.01)


@pytest.mark.parametrize("n_trials", [0, 1, 5])
def test_evaluator_ranks_nothing_on_too_few_trials(n_trials):
    with pytest.warns(UserWarning, match="Nothing is ranked"):
        assert (
            get_param_importances(run(branching, n_trials), evaluator=ImportanceEvaluator()) == {}
        )


def test_evaluator_warns_of_noise_and_gives_a_constant_nothing():
    study, noise = run(branching, 40), np.random.default_rng(0).normal(size=40)
    with pytest.warns(UserWarning, match="low fit"):
        ImportanceEvaluator().evaluate(study, target=lambda trial: noise[trial.number])
    with pytest.warns(UserWarning, match="constant"):
        found = ImportanceEvaluator().evaluate(study, target=lambda _: 1)
    assert found == {"y": 0, "kind": 0, "x": 0}
