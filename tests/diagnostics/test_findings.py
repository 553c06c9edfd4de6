import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.model_selection import train_test_split

import whatmatters as wm


def found(ex, kind):
    return [set(names) for names in ex.findings().table.query("kind == @kind")["features"]]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    return pd.DataFrame(rng.normal(size=(600, 4)), columns=list("abcd"))


def additive(X):
    return X["a"] + X["b"]


def test_a_sound_model_has_no_findings(X, rng):
    result = wm.explain(additive, X, additive(X) + rng.normal(0, 0.1, 600)).findings()
    assert list(result.to_frame()) == ["kind", "features", "severity", "message", "advice"]
    assert repr(result).startswith("No findings")
    assert result.plot().get_title("left") == "No findings"


def test_a_poor_fit_on_few_rows_says_both(X):
    result = wm.explain(additive, X[:25], X["c"][:25]).findings()
    assert list(result.table["kind"]) == ["low_fit", "few_rows"]
    assert "only 25 rows" in repr(pickle.loads(pickle.dumps(result)))
    assert len(result.plot().texts) == 2


def test_a_rare_class_counts_as_few_rows(X):
    y = np.where(X["a"].rank() <= 5, "rare", "common")
    ex = wm.explain(RandomForestClassifier(5, random_state=0).fit(X, y), X, y)
    assert "'rare'" in ex.findings().table.set_index("kind")["message"][["few_rows"]].iloc[0]


def test_interactions_and_groups_need_no_y(X):
    X["twin"] = X["c"] + 0.1 * X["d"]
    ex = wm.explain(lambda X: X["a"] * X["b"] + X["c"], X)
    assert found(ex, "interaction") == [{"a", "b"}]
    assert found(ex, "correlated") == found(ex, "extrapolation") == [{"c", "twin"}]


def test_rows_beyond_the_training_data_are_extrapolation(X):
    X["shop"] = "old"
    y, new = additive(X) + X["c"], X.assign(a=X["a"] + 3, shop="new")

    def model(X):
        return additive(X) + (X["shop"] == "new")

    new.loc[:300, "shop"] = "old"
    assert found(wm.explain(model, new, y, train=(X, y)), "extrapolation") == [{"a", "shop"}]
    assert (
        found(wm.explain(model, X[:300], y[:300], train=(X[300:], y[300:])), "extrapolation") == []
    )


LEAKS = {
    "noisy copy": lambda y, rng: (y, {"e": y + rng.normal(0, 0.05 * y.std(), len(y))}),
    "bent copy": lambda y, rng: (y, {"e": np.exp(y)}),
    "parts": lambda y, rng: (y, {"e": (e := rng.normal(0, 2, len(y))), "f": y - e}),
    "factors": lambda y, rng: (
        np.exp(y),
        {"e": (e := rng.lognormal(size=600)), "f": np.exp(y) / e},
    ),
    "recoded label": lambda y, rng: (y > 0, {"e": np.where(y > 0, "paid", "open")}),
    "gaps": lambda y, rng: (y > 0, {"e": np.where(y > 0, rng.random(len(y)), np.nan)}),
    "flipped label": lambda y, rng: (y > 0, {"e": (y > 0) ^ (rng.random(len(y)) < 0.03)}),
}


@pytest.mark.parametrize("case", LEAKS)
@pytest.mark.slow
def test_each_kind_of_leak_is_found(X, rng, case):
    y, leaks = LEAKS[case](0.5 * (additive(X) + rng.normal(size=600)), rng)
    assert found(wm.analyze(X.assign(y=y, **leaks), "y"), "leak") == [set(leaks)]


def test_a_leak_suspends_the_advice_to_leave_out_a_memorised_feature(X, rng):
    X = X.join(pd.DataFrame(rng.normal(size=(600, 3)), columns=list("efg")))
    y = additive(X) + rng.normal(0, 2, 600)

    def advice(X, **options):
        model = RandomForestRegressor(20, random_state=0, **options).fit(X[:100], y[:100])
        ex = wm.explain(model, X[100:], y[100:], train=(X[:100], y[:100]))
        return ex.findings().table.set_index("kind")["advice"]["memorised"]

    assert "leave" in advice(X)
    assert advice(X.assign(leak=y), max_features=1).startswith("Resolve the suspected leak")


def test_a_study_has_no_leak_but_may_be_crowded():
    optuna = pytest.importorskip("optuna")
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 60)
    ex = wm.analyze(study)
    assert (found(ex, "leak"), found(ex, "extrapolation")) == ([], [{"x"}])


def test_titanics_noise_is_memorised_and_does_not_matter(data):
    frame = pd.read_csv(data / "titanic.csv")
    X = frame[["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare"]].assign(
        Sex=frame["Sex"] == "female",
        Age=frame["Age"].fillna(frame["Age"].median()),
        noise=np.random.RandomState(0).normal(size=891),
    )
    y = frame["Survived"]
    train, test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    model = RandomForestClassifier(300, random_state=0).fit(train, y_train)
    ex = wm.explain(model, test, y_test, train=(train, y_train))
    (memorised,) = found(ex, "memorised")
    assert "noise" in memorised and not memorised & {"Sex", "Pclass", "Age"}
    assert ex.permutation_importance().table.set_index("feature")["verdict"]["noise"] != "matters"


def real(data, name, target, drop=()):
    frame = pd.read_parquet(data / f"{name}.parquet").drop(columns=list(drop))
    return wm.analyze(frame.sample(min(1500, len(frame)), random_state=0), target)


def test_casual_and_registered_leak_the_count(data):
    assert found(real(data, "bike_sharing", "cnt"), "leak") == [{"casual", "registered"}]


@pytest.mark.parametrize(
    "table",
    [
        ("diamonds", "price"),
        ("letter", "lettr"),
        ("penguins", "species"),
        ("california", "MedHouseVal"),
        ("credit", "Status"),
        ("bike_sharing", "cnt", ["casual", "registered"]),
    ],
    ids=lambda table: table[0],
)
@pytest.mark.slow
def test_clean_tables_raise_no_leak(data, table):
    ex = real(data, *table)
    assert found(ex, "leak") == []
    assert not ex.findings().table["message"].str.contains("cause").any()


BREAKS = {
    "a fraction": lambda column: column / 100,
    "cents in some rows": lambda column: column.where(column.index % 5 > 1, column * 100),
    "grams": lambda column: column * 1000,
    "a default": lambda column: 0 * column + column.median(),
    "gaps": lambda column: column * np.nan,
}


def loans(rng, **options):
    X = pd.DataFrame({"a": rng.uniform(0, 30, 1500), "b": rng.normal(size=1500)})
    y = X["a"] / 3 - 7 + X["b"] / 2 + rng.logistic(size=1500) > 0
    model = HistGradientBoostingClassifier(max_depth=2, max_iter=40, **options)
    return model.fit(X[:900], y[:900]), X[900:], y[900:], (X[:900], y[:900])


@pytest.mark.parametrize("case", BREAKS)
def test_a_broken_column_is_told_first_and_its_harm_is_not_hidden(rng, case):
    model, X, y, train = loans(rng)
    X = X.assign(a=BREAKS[case](X["a"]))
    ex = wm.explain(model, X, y, train=train)
    table = ex.findings().to_frame()
    assert table.iloc[0, :3].tolist() == ["extrapolation", ["a"], "high"]
    assert not found(ex, "memorised")
    assert not table["message"].str.contains("Class weights").any()
    assert ex.fit.score == pytest.approx(wm.explain(model, X, y, loss="brier").fit.score)


def test_trees_show_a_broken_column_without_the_training_rows(rng):
    model, X, y, _ = loans(rng)
    table = wm.explain(model, X.assign(a=X["a"] / 100), y).findings().to_frame()
    assert table.iloc[0, :3].tolist() == ["extrapolation", ["a"], "high"]


def test_class_weights_are_still_corrected_beside_a_column_that_moved(rng):
    model, X, y, train = loans(rng, class_weight={False: 1, True: 20})
    later = X["a"] > 19
    assert "recalibrated" in wm.explain(model, X[later], y[later], train=train).fit.measure


def test_new_texts_are_no_extrapolation(X):
    X["text"] = [f"{'good' if a > 0 else 'bad'} item {k}" for k, a in enumerate(X["a"])]

    def model(X):
        return X["text"].str.startswith("good") + X["b"]

    ex = wm.explain(model, X[300:], model(X)[300:], train=(X[:300], model(X)[:300]))
    assert found(ex, "extrapolation") == []
