import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm
from benchmarks import calibration
from whatmatters.data import sample
from whatmatters.engines import predict
from whatmatters.importance import shuffles
from whatmatters.refits import Fold
from whatmatters.sklearn import permutation_importance as drop_in
from whatmatters.source import Fitted
from whatmatters.statistics.catalogue import as_loss
from whatmatters.statistics.intervals import Estimate, holm, of_model
from whatmatters.statistics.moments import paired
from whatmatters.statistics.replicates import Replicates

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
Y = 2 * X[:, 0] + X[:, 1] * X[:, 2] + RNG.normal(size=400)
WEIGHT = RNG.uniform(0, 3, 400)


def model(X):
    return 2 * X[:, 0] + X[:, 1] * X[:, 2]


def table(ex, **options):
    return ex.permutation_importance(**options).to_frame().set_index("feature").sort_index()


def all_pairs(function, X, columns):
    """Predictions (rows, other rows), by the definition."""
    takers, givers = np.nonzero(~np.eye(len(X), dtype=bool))
    mixed = X[takers]
    mixed[:, columns] = X[givers][:, columns]
    return function(mixed).reshape(len(X), -1)


@pytest.mark.parametrize("n_repeats", ["all", 10_000_000])
def test_all_donors_give_the_definition(n_repeats):
    x, y, weight = X[:40], Y[:40], WEIGHT[:40]
    groups = {"x0": [0], "pair": [1, 2], "x3": [3]}
    ex = wm.explain(model, x, y, sample_weight=weight)
    found = table(ex, n_repeats=n_repeats, groups={"pair": ["x1", "x2"]})
    for name, columns in groups.items():
        losses = ((all_pairs(model, x, columns) - y[:, None]) ** 2).mean(axis=1)
        expected = np.average(losses - (model(x) - y) ** 2, weights=weight)
        assert found["importance"][name] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("loss", ["roc_auc", "average_precision", "f1", "rand_score"])
def test_a_metric_is_scikit_learns_on_each_shift(loss):
    x, y = X[:60], (Y[:60] > 0) * 1
    fitted, scorer = LogisticRegression().fit(x, y), metrics.get_scorer(loss)
    part = wm.explain(fitted, x, y)._source.folds[0]
    shuffle = shuffles.Shuffle(as_loss(loss, part.engine.predictor, part.data), [[0]], 3)
    shifted = [np.c_[np.roll(x[:, 0], -shift), x[:, 1:]] for shift in (1, 2, 3)]
    expected = [scorer(fitted, x, y) - scorer(fitted, mixed, y) for mixed in shifted]
    np.testing.assert_allclose(shuffle.measure([part], None).repeats[0], expected, atol=1e-12)


@pytest.mark.parametrize("cluster", [None, np.arange(400) % 50])
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_the_standard_error_counts_each_row_as_recipient_and_donor(weight, cluster):
    part = wm.explain(model, X, Y, sample_weight=weight, cluster=cluster)._source.folds[0]
    loss = as_loss(None, part.engine.predictor, part.data)
    found = Estimate.of(shuffles.Shuffle(loss, [[1]], 5).measure([part], None))
    w = np.ones(400) if weight is None else weight
    mixed = [np.c_[X[:, 0], np.roll(X[:, 1], -shift), X[:, 2:]] for shift in range(1, 6)]
    rises = np.array([(model(x) - Y) ** 2 - (model(X) - Y) ** 2 for x in mixed])
    pairs = w * (rises - np.average(rises.mean(axis=0), weights=w)) / 5
    influence = pairs.sum(axis=0) + sum(np.roll(pair, shift) for shift, pair in enumerate(pairs, 1))
    influence = influence if cluster is None else np.bincount(cluster, influence)
    variance = ((influence**2).sum() - (pairs**2).sum()) * len(influence) / (len(influence) - 1)
    assert found.error[0] == pytest.approx(variance**0.5 / w.sum())


@pytest.mark.parametrize("options", [{}, {"loss": "r2"}, {"n_repeats": "all"}])
def test_small_blocks_and_batches_change_nothing(monkeypatch, options):
    ex = wm.explain(model, X[:150], Y[:150], sample_weight=WEIGHT[:150])
    expected = table(ex, **options)
    monkeypatch.setattr(shuffles, "BATCH_CELLS", 900)
    monkeypatch.setattr(predict, "_CALL_CELLS", 1)
    pd.testing.assert_frame_equal(table(ex, **options), expected)


@pytest.mark.parametrize("loss", [None, "r2"])
def test_pieces_merge_to_about_the_whole(monkeypatch, loss):
    ex = wm.explain(model, X, Y)
    whole = table(ex, loss=loss, n_repeats="all")[:3]
    monkeypatch.setattr(sample, "PIECE_CELLS", 1)
    monkeypatch.setattr(sample, "PIECE_ROWS", 100)
    merged = table(ex, loss=loss, n_repeats="all")[:3]
    assert not merged.equals(whole)
    gaps = (merged.iloc[:, :3] - whole.iloc[:, :3]).abs().max(axis=1)
    assert (gaps < (whole["high"] - whole["low"]) / 4).all()  # a piece sees a quarter of the pairs


def test_engines_agree_and_threads_change_nothing():
    forest = RandomForestRegressor(5, random_state=0).fit(X, Y)
    x, y = np.tile(X, (12, 1)), np.tile(Y, 12)
    one, two = (table(wm.explain(forest, x, y, n_jobs=n_jobs)) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)
    pd.testing.assert_frame_equal(one, table(wm.explain(forest, x, y, engine="predict")))


@pytest.mark.parametrize(
    "loss", [None, "log_loss", "accuracy", "roc_auc", "f1_macro", "d2_brier_score", "rand_score"]
)
def test_an_unused_feature_scores_exactly_zero(loss):
    fitted = LogisticRegression().fit(X, Y > 0)
    fitted.coef_[0, 2:] = 1e-9, 0
    found = table(wm.explain(fitted, X, Y > 0), loss=loss)
    assert found.loc["x3", "importance":"verdict"].tolist() == [0, 0, 0, 0, 1, 0, "unused"]
    assert found["verdict"]["x2"] != "unused"  # it moves the probabilities, if no label


def test_verdicts_follow_the_evidence():
    x = np.random.default_rng(1).normal(size=(500, 5))
    y = 2 * x[:, 0] - x[:, 1]
    found = table(wm.explain(lambda x: x @ [2, 0.5, 1e-3, 0.6, 0], x, y))
    assert found["verdict"].tolist() == ["matters", "harmful", "negligible", "unclear", "unused"]
    assert found[["rank_low", "rank_high"]].to_numpy().tolist()[:2] == [[1, 1], [5, 5]]
    assert found["share"].sum() == pytest.approx(1)
    assert found["share"]["x1"] == 0


def test_holm_steps_down_and_stops():
    assert holm(np.array([0.03, 0.012, 0.04, 0.016])).tolist() == [False, True, False, True]


def test_with_no_skew_and_light_tails_the_interval_is_students():
    part = wm.explain(model, X[:30], Y[:30])._source.folds[0]
    loss = as_loss("absolute_error", part.engine.predictor, part.data)
    rises = np.linspace(1, 3, 30)
    moments = paired(loss, np.zeros((1, 30)), None, None, np.zeros((1, 30)), rises[None, None])
    found = of_model(moments)
    expected = stats.ttest_1samp(rises, 0).confidence_interval()
    assert (found.low[0], found.high[0]) == pytest.approx(tuple(expected))


def test_copies_of_a_row_in_one_cluster_add_no_certainty():
    x, y, cluster = np.tile(X, (8, 1)), np.tile(Y, 8), np.tile(np.arange(400), 8)
    once, copied = wm.explain(model, X, Y), wm.explain(model, x, y, cluster=cluster)
    widths = [(t["high"] - t["low"])[:3] for t in (table(once, n_repeats=80), table(copied))]
    np.testing.assert_allclose(*widths, rtol=0.15)


def test_a_rare_flag_is_marked():
    x = np.c_[X[:, 0], np.arange(400) < 2]
    result = wm.explain(lambda x: x @ [1, 5], x, x @ [1, 5]).permutation_importance()
    assert result.to_frame()["few_rows"].tolist() == [False, True]
    assert "few rows carry the estimate for x1" in repr(result)


def folds(function, y):
    whole = wm.explain(function, X, y)._source
    parts = [Fold(whole.engine, whole.data.take(np.arange(k, len(X), 5))) for k in range(5)]
    models = Fitted(whole.engine, tuple(parts), Replicates.jackknife([whole.engine] * 5))
    origin = replace(whole.origin, cross_fitted=True)
    return wm.Explanation(whole.with_models(models, origin=origin))


def test_across_folds_a_slight_but_certain_effect_matters_as_it_does_for_one_model():
    def slight(x):
        return x[:, 0] + 0.05 * x[:, 1]

    for ex in wm.explain(slight, X, slight(X)), folds(slight, slight(X)):
        assert table(ex)["verdict"].tolist()[:2] == ["matters", "matters"]


def test_conditional_importance_discounts_what_another_feature_repeats():
    x = np.c_[X[:, 0], X[:, 0] + 0.1 * X[:, 1], X[:, 2]]
    ex = wm.explain(lambda x: x.sum(axis=1), x, x.sum(axis=1))
    ratio = table(ex, conditional=True)["importance"] / table(ex)["importance"]
    assert ratio[:2].max() < 0.05
    assert ratio["x2"] == pytest.approx(1, 0.15)
    assert table(ex, groups="auto").index.tolist() == ["x0 + x1", "x2"]


def test_choosing_features_changes_no_number():
    ex = wm.explain(model, X, Y)
    assert table(ex, features="x1")["importance"]["x1"] == pytest.approx(
        table(ex)["importance"]["x1"]
    )
    groups = {"pair": ["x1", "x2"], "overlap": ["x2", "x3"]}
    assert table(ex, features=["pair", "x0"], groups=groups).index.tolist() == ["pair", "x0"]
    assert table(ex, features="x2", groups=groups).index.tolist() == ["overlap", "pair"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "x9"}, "no feature named 'x9'"),
        ({"groups": {"a": ["x9"]}}, "no feature named 'x9'"),
        ({"groups": {"a": []}}, "is empty"),
        ({"groups": {"x0": ["x1"]}}, "name of another column"),
        ({"groups": "all"}, "groups must be"),
        ({"n_repeats": 0}, "whole number"),
        ({"n_repeats": 2.5}, "whole number"),
        ({"n_repeats": "all", "conditional": True}, "not for conditional"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        wm.explain(model, X, Y).permutation_importance(**options)


def test_too_few_rows_and_too_many_donors_are_refused():
    with pytest.raises(ValueError, match="at least 2 rows"):
        wm.explain(model, X[:1], Y[:1]).permutation_importance()
    with pytest.raises(ValueError, match="limit is 50,000"):
        wm.explain(model, np.ones((60_000, 3)), np.ones(60_000)).permutation_importance(
            n_repeats="all"
        )


def test_the_result_pickles_small_and_draws_names_as_text():
    frame = pd.DataFrame(X, columns=["$a^$", "_b", "<c>", "d"])
    ex = wm.explain(lambda x: model(x.to_numpy()), frame, Y, train=(frame, Y))
    stored = pickle.dumps(ex.permutation_importance())
    result = pickle.loads(stored)
    assert len(stored) < X.nbytes / 2
    assert result.loss == "squared_error"
    assert result.top(1).to_frame()["feature"].tolist() == ["$a^$"]
    ax = result.plot(top=3)
    ax.figure.canvas.draw()
    widths = [bar.get_width() for bar in ax.patches]
    assert widths == result.to_frame()["importance"][:3].tolist()


@pytest.fixture(scope="module")
def titanic(data):
    raw = pd.read_csv(data / "titanic.csv")
    x = raw[["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare"]].assign(
        Sex=(raw["Sex"] == "female") * 1,
        Age=raw["Age"].fillna(raw["Age"].median()),
        noise=np.random.RandomState(0).normal(size=891),
    )
    y = raw["Survived"]
    x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)
    forest = RandomForestClassifier(300, random_state=0).fit(x_train, y_train)
    return forest, (x_train, y_train), (x_test, y_test)


def test_titanics_published_figures_are_reproduced(titanic):
    forest, train, test = titanic
    published = pd.Series(
        {"Sex": 0.172, "Fare": 0.044, "noise": 0.016, "Age": 0.067, "Pclass": 0.065}
    )
    theirs = drop_in(forest, *test, n_repeats=30, random_state=0).importances_mean
    np.testing.assert_allclose(
        pd.Series(theirs, test[0].columns)[published.index], published, atol=0.007
    )
    # Those figures hold the luck of 30 shuffles. Ours must meet what many shuffles settle on.
    found = table(wm.explain(forest, *test, train=train), loss="accuracy", n_repeats=200)
    settled = drop_in(forest, *test, n_repeats=600, random_state=0).importances_mean
    np.testing.assert_allclose(found["importance"][test[0].columns], settled, atol=0.003)
    assert found["train_importance"]["noise"] == pytest.approx(0.093, abs=0.005)
    assert found["verdict"]["Sex"] == "matters"
    assert found["verdict"]["noise"] != "matters"
    seen = drop_in(forest, *train, n_repeats=30, random_state=0)
    assert seen.importances_mean[-1].round(3) == 0.093


def test_tunnys_recipe_clips_five_seeded_repeats():
    ex = wm.analyze(pd.DataFrame(X).add_prefix("x").assign(y=Y), "y", recipe="tunny")
    (part,) = ex._source.folds
    rows, y = part.data.table, part.data.y

    def error(table):
        return ((part.engine.predict(table, "response") - y) ** 2).mean()

    found = table(ex)
    for j in range(4):
        orders = [np.random.default_rng(42 + 5 * j + r).permutation(80) for r in range(5)]
        rises = [error(rows.take(np.arange(80), {j: order})) - error(rows) for order in orders]
        assert found["importance"].iloc[j] == pytest.approx(np.maximum(rises, 0).mean())
    assert min(rises) < 0
    assert found["share"].sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ["Skewed regression", "Rare class, AUC", "Clustered rows"])
@pytest.mark.slow
def test_intervals_cover_and_noise_is_not_called(name):
    rates = calibration.Case(*calibration.CASES[name], population=50_000).study(500, draws=100)
    assert 0.92 <= rates["median"] <= 0.99
    assert rates["worst unmarked"] >= 0.85
    assert rates["false calls"] <= 0.1
    assert rates["power"] > 0.3


@pytest.mark.parametrize("options", [{}, {"loss": "r2"}, {"conditional": True}])
def test_pieces_on_threads_change_no_digit(options, monkeypatch):
    monkeypatch.setattr(sample, "PIECE_CELLS", 1)
    monkeypatch.setattr(sample, "PIECE_ROWS", 100)
    X = np.random.default_rng(0).normal(size=(900, 3)).cumsum(axis=1)
    model = DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, X[:, 0] * X[:, 2])
    one, five = (
        wm.explain(model, X, X[:, 0] * X[:, 2], n_jobs=n).permutation_importance(**options).table
        for n in (1, 5)
    )
    assert one["importance"].max() > 0
    assert one.equals(five)
