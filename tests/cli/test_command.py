import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from tests.reporting.looks import text_of
from whatmatters.cli import main
from whatmatters.models.files import load_model


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--jobs", "1"])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def ask(run):
    def ask(*arguments):
        result = run(*arguments, "--json", "--no-report")
        assert result.status == 0, result.err
        return json.loads(result.out, parse_constant=pytest.fail)["targets"]

    return ask


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "floor area": random.normal(size=150),
            "town": random.choice(["Ely", "Bath", "York"], 150),
            "zone": random.choice([10, 20, 30], 150),
            "noise": random.normal(size=150),
        }
    )
    frame["Price"] = 3 * frame["floor area"] + 3 * (frame.town == "York") + frame.zone / 10
    frame["sold"] = np.where(frame.Price > 3, "yes", "no")
    frame["same"] = 1
    frame.to_csv(tmp_path / "houses.csv", index=False)
    return frame


def scores(rows):
    return {row["feature"]: row["importance"] for row in rows}


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "whatmatters", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--target" in result.stdout and "typer" in loaded
    assert not loaded & {"numpy", "pandas", "numba", "sklearn", "matplotlib", "pyarrow"}


@pytest.mark.slow
def test_the_demo_finds_its_known_truth(ask):
    rent = ask("--demo")["rent"]
    found = [row["feature"] for row in rent["importance"] if row["verdict"] == "matters"]
    assert found == ["area_m2", "district", "minutes_to_station", "balcony"]
    assert rent["fit"]["grade"] == "good" and list(rent["left_out"]) == ["listing_id"]


def test_it_prints_the_ranking_and_writes_the_report(run, table, tmp_path):
    result = run("houses.csv", "--target", "price", "--drop", "SOLD")
    assert result.status == 0
    for part in ("Price: good fit", "UTF-8", "sold (named in --drop)", "95% interval", "█"):
        assert part in result.out
    assert "Explaining" in result.err and "Explaining" not in result.out
    assert "floor area" in (tmp_path / "houses.report.html").read_text("utf-8")


def test_json_holds_the_librarys_numbers(ask, table, tmp_path):
    answer = ask("houses.csv", "-t", "Price", "--drop", "sold", "--seed", 3)["Price"]
    ex = wm.analyze(table.drop(columns="sold"), "Price", random_state=3)
    expected = ex.permutation_importance().to_frame()
    assert list(answer["importance"][0]) == list(expected)
    assert scores(answer["importance"]) == pytest.approx(scores(expected.to_dict("records")))
    assert answer["fit"]["score"] == pytest.approx(ex.fit.score)
    assert not list(tmp_path.glob("*.html"))


def test_one_target_is_no_input_to_another(ask, table):
    answers = ask("houses.csv", "-t", "Price", "-t", "sold")
    assert list(answers) == ["Price", "sold"]
    for answer in answers.values():
        assert set(scores(answer["importance"])) == {"floor area", "town", "zone", "noise"}


def test_a_study_gives_every_objective_that_varies(ask, table):
    names = {"floor area": "in:a", "noise": "in:b", "Price": "out:cost", "same": "out:flat"}
    trials = table[list(names)].rename(columns=names).assign(**{"out:mass": table.noise**2})
    trials.to_csv("trials.csv", index=False)
    answers = ask("trials.csv")
    assert "constant" in answers.pop("flat")["notes"][0]
    assert {name: a["importance"][0]["feature"] for name, a in answers.items()} == {
        "cost": "a",
        "mass": "b",
    }
    assert list(scores(ask("trials.csv", "-t", "COST", "--drop", "b")["cost"]["importance"])) == [
        "a"
    ]


def test_names_stay_text(run, table):
    names = {"floor area": "[red]a[/b]:smile:", "town": "\x1b[31m町", "zone": "z" * 200}
    table.rename(columns=names | {"Price": "[/p]"}).to_parquet("odd.parquet")
    out = run("odd.parquet", "-t", "[/p]", "--drop", "sold", "--no-report").out
    assert "[red]a[/b]:smile:" in out and "\\x1b[31m町" in out and "[/p]" in out
    assert "\x1b" not in out and "z" * 49 not in out.partition("95% interval")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv -t Price", "No such file"),
        ("empty.csv -t Price", "empty"),
        (". -t Price", "directory"),
        ("houses.csv", "Choose from 'floor area', 'town'"),
        ("houses.csv -t Price -t prize", "Did you mean 'Price'"),
        ("houses.csv -t Price -t same", "constant"),
        ("houses.csv -t Price --drop twon", "Did you mean 'town'"),
        ("houses.csv -t Price --drop price", "both"),
        ("houses.csv -t Price --task guess", "regression"),
        ("houses.csv -t Price --decimal x", "decimal"),
        ("houses.csv -t Price -o nowhere/r.html", "nowhere"),
        ("houses.csv -t Price -o .", "folder"),
        ("houses.csv -t Price -o houses.csv", "overwrite"),
        ("houses.html -t Price -o ./houses.html", "overwrite"),
        ("houses.csv -t Price -o r.html --no-report", "contradict"),
        ("houses.csv --demo", "--demo"),
        ("houses.csv --model empty.csv", "--target"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(run, table, tmp_path, arguments, message):
    (tmp_path / "empty.csv").touch()
    shutil.copy("houses.csv", "houses.html")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith("Error: ") and result.err.count("\n") == 1
    assert message in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def fitted(kind, X, y):
    """A model fitted as its library's users do, and saved to the file `kind`."""
    flavour = "Classifier" if y.name == "sold" else "Regressor"
    if kind.startswith("xgboost"):
        model = getattr(pytest.importorskip("xgboost"), f"XGB{flavour}")
        model = model(n_estimators=8, enable_categorical=True, n_jobs=1).fit(X, y)
        model.save_model(kind)
    elif kind.startswith("lightgbm"):
        model = getattr(pytest.importorskip("lightgbm"), f"LGBM{flavour}")
        model = model(n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1).fit(X, y)
        model.booster_.save_model(kind)
    elif kind.startswith("catboost"):
        model = getattr(pytest.importorskip("catboost"), f"CatBoost{flavour}")
        model = model(8, verbose=0, allow_writing_files=False, thread_count=1, one_hot_max_size=3)
        model.fit(X, y, cat_features=["town", "zone"]).save_model(kind)
    else:
        from sklearn import compose, ensemble, pipeline, preprocessing

        encode = (preprocessing.OneHotEncoder(), ["town"])
        model = pipeline.make_pipeline(
            compose.make_column_transformer(encode, remainder="passthrough"),
            getattr(ensemble, f"RandomForest{flavour}")(5, random_state=0),
        ).fit(X, y)
        pytest.importorskip("skops.io").dump(model, kind)
    return model


@pytest.mark.parametrize("target", ["Price", "sold"])
@pytest.mark.parametrize(
    "kind", ["xgboost.json", "xgboost.ubj", "lightgbm.txt", "catboost.cbm", "forest.skops"]
)
@pytest.mark.slow
def test_a_saved_model_answers_as_it_did_in_memory(ask, table, kind, target):
    towns = pd.CategoricalDtype(["York", "Bath", "Ely"])
    X = table[["noise", "town", "floor area", "zone"]].astype({"town": towns, "zone": "category"})
    numbered = target == "sold" and kind.startswith("xgboost")
    y = (table.sold == "yes").astype(int) if numbered else table[target]
    model = fitted(kind, X, y)
    # The file has other columns, another order, a row without a target, and not every town.
    rows = table.town != "Bath"
    pd.concat([table[rows], table[:1].drop(columns=target)]).to_csv("test.csv", index=False)
    answer = ask("test.csv", "-t", target, "--model", kind)[target]
    ex = wm.explain(model, X[rows], y[rows], out_of_bag=False)  # the file has lost their index
    expected = scores(ex.permutation_importance().to_frame().to_dict("records"))
    assert scores(answer["importance"]) == pytest.approx(expected, abs=1e-5)
    assert answer["fit"]["score"] == pytest.approx(ex.fit.score, abs=1e-5)
    assert answer["fit"]["dropped"] == {"missing target": 1}


def test_the_order_of_classes_can_be_given(ask, table):
    X = table[["floor area", "zone"]].to_numpy()
    fitted("xgboost.json", X, (table.sold == "no").astype(int))
    table[["floor area", "zone", "sold"]].to_csv("test.csv", index=False)
    arguments = ("test.csv", "-t", "sold", "--model", "xgboost.json")
    assert ask(*arguments)["sold"]["fit"]["score"] < 0
    assert ask(*arguments, "--class", "yes", "--class", "no")["sold"]["fit"]["score"] > 0.5


def test_xgboost_stops_at_its_best_round(ask, table):
    X, y = table[["noise", "zone"]], table.Price
    model = pytest.importorskip("xgboost").XGBRegressor(early_stopping_rounds=5, n_jobs=1)
    model.fit(X[:75], y[:75], eval_set=[(X[75:], y[75:])], verbose=False).save_model("m.json")
    fit = ask("houses.csv", "-t", "Price", "--model", "m.json")["Price"]["fit"]
    assert fit["score"] == pytest.approx(model.score(X, y), abs=1e-5)


class Marker:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_a_pickle_is_loaded_only_when_allowed(run, ask, table, tmp_path):
    from sklearn.linear_model import LinearRegression

    (tmp_path / "model.json").write_bytes(pickle.dumps(Marker()))
    arguments = ("houses.csv", "-t", "Price", "--model", "model.json")
    result = run(*arguments)
    assert result.status == 2 and "--allow-pickle" in result.err
    assert not (tmp_path / "unpickled").exists()
    model = LinearRegression().fit(table[["floor area"]], table.Price)
    (tmp_path / "model.json").write_bytes(pickle.dumps(model))
    fit = ask(*arguments, "--allow-pickle")["Price"]["fit"]
    assert fit["score"] == pytest.approx(model.score(table[["floor area"]], table.Price))


def test_skops_files_may_hold_only_known_types(run, table):
    from sklearn.preprocessing import FunctionTransformer

    pytest.importorskip("skops.io").dump(FunctionTransformer(shutil.which), "m.skops")
    result = run("houses.csv", "-t", "Price", "--model", "m.skops")
    assert result.status == 2 and "shutil.which" in result.err


@pytest.mark.parametrize("kind", ["xgboost.json", "lightgbm.txt", "catboost.cbm", "forest.skops"])
def test_a_model_that_does_not_fit_the_table_is_refused(run, table, tmp_path, kind):
    fitted(kind, table.iloc[:, :4].astype({"town": "category"}), table.Price)
    table.drop(columns="zone").to_csv("less.csv", index=False)
    result = run("less.csv", "-t", "Price", "--model", kind)
    assert result.status == 2 and "'zone'" in result.err
    whole = (tmp_path / kind).read_bytes()
    (tmp_path / kind).write_bytes(whole[: len(whole) // 2])
    result = run("houses.csv", "-t", "Price", "--model", kind)
    assert result.status == 2 and "Cannot load the model" in result.err


def test_sex_matters_most_on_the_titanic(ask, data):
    answer = ask(data / "titanic.csv", "--target", "survived")["Survived"]
    assert answer["importance"][0]["feature"] == "Sex"
    assert {"PassengerId", "Name"} <= set(answer["left_out"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        "xgboost.json",
        "xgboost.ubj",
        "lightgbm.txt",
        "catboost.cbm",
        "catboost.json",
        "forest.skops",
    ],
)
def test_a_model_cut_short_anywhere_is_refused(run, table, tmp_path, kind):
    model = fitted(kind, table.iloc[:, :4].astype({"town": "category"}), table.Price)
    if kind == "catboost.json":
        model = type(model)(8, verbose=0, allow_writing_files=False, thread_count=1)
        model.fit(table[["noise", "zone"]], table.Price).save_model(kind, format="json")
    whole = (tmp_path / kind).read_bytes()
    for size in np.linspace(0, len(whole) - 3, 25, dtype=int):
        (tmp_path / kind).write_bytes(whole[:size])
        result = run("houses.csv", "-t", "Price", "--model", kind)
        assert result.status == 2 and result.err.count("Error: Cannot load the model") == 1


@pytest.mark.parametrize("boosting", ["gbdt", "rf"])
def test_lightgbm_with_any_line_lost_is_refused_or_unchanged(table, tmp_path, boosting):
    lightgbm, X = pytest.importorskip("lightgbm"), table[["floor area", "zone"]]
    options = {"subsample": 0.8, "subsample_freq": 1, "verbose": -1, "n_jobs": 1}
    model = (
        lightgbm.LGBMClassifier(boosting_type=boosting, n_estimators=2, **options)
        .fit(X, table.sold)
        .booster_
    )
    lines, path, loaded = model.model_to_string().splitlines(True), tmp_path / "m.txt", 0
    for i in range(len(lines)):
        path.write_text("".join(lines[:i] + lines[i + 1 :]))
        try:
            again = load_model(path, allow_pickle=False)
        except ValueError:
            continue
        np.testing.assert_array_equal(again.predict(X), model.predict(X), lines[i])
        loaded += 1
    assert 0 < loaded < len(lines)


@pytest.mark.parametrize(("code", "file"), [(-999, "t.csv"), (-999, "t.parquet"), (0, "t.csv")])
def test_xgboosts_code_for_missing_is_asked_for_and_used(ask, table, code, file):
    X, y = table[["floor area", "zone"]].copy(), table.Price.round()
    X.loc[y > 5, "floor area"] = code
    model = pytest.importorskip("xgboost").XGBRegressor(n_estimators=8, missing=code, n_jobs=1)
    model.fit(X, y).save_model("m.json")
    getattr(X.assign(y=y), f"to_{file[2:]}")(file, index=False)
    arguments = (file, "-t", "y", "--model", "m.json")
    assert ("--missing -999" if code else "as --missing") in str(ask(*arguments)["y"]["notes"])
    mended = ask(*arguments, "--missing", code)["y"]
    assert mended["fit"]["score"] == pytest.approx(model.score(X, y), abs=1e-5)
    assert "missing=" not in str(mended["notes"])


def test_what_is_found_in_the_rows_is_said_once_and_can_be_overruled(run):
    random = np.random.default_rng(0)
    walks = pd.DataFrame(random.normal(size=(300, 3)).cumsum(axis=0), columns=["a", "b", "y"])
    walks.loc[[40, 200], "b"] = -9999
    walks.to_csv("walks.csv", index=False)
    usual = "walks.csv", "-t", "y", "--no-report"
    said = run(*usual).out
    assert said.count("--independent") == said.count("--keep-outliers") == 1
    said = run(*usual, "--independent", "--keep-outliers", "--transform", "Rank").out
    assert "follow each other" not in said and "-9999" not in said and "ranks of y" in said
    for wrong in (("--transform", "cube"), ("--independent", "--cluster", "a")):
        result = run(*usual, *wrong)
        assert result.status == 2 and wrong[0] in result.err


def test_only_the_named_features_are_used(ask, run, table):
    found = ask("houses.csv", "-t", "price", "--feature", "Town", "--feature", "floor area")
    assert scores(found["Price"]["importance"]).keys() == {"town", "floor area"}
    for wrong in ("twon", "Price"):
        result = run("houses.csv", "-t", "price", "--feature", wrong)
        assert result.status == 2 and wrong in result.err


def test_a_sheet_with_roles_and_a_side_table_gives_the_clean_ranking(ask, tmp_path):
    runs = [f"{i % 2},{i // 2 % 2},{50 + 8 * (i % 2) + i % 5}" for i in range(16)]
    (tmp_path / "clean.csv").write_text("\n".join(["A:Heat,B:Time,Yield", *runs]))
    headings = [
        ",Factor 1,Factor 2,Response 1,Response 2",
        "Run,A:Heat,B:Time,Yield,Haze",
        ",K,s,%",
    ]
    rows = [f"{i + 1},{run},{i * 7 % 13}{',,best,62' * (i == 2)}" for i, run in enumerate(runs)]
    (tmp_path / "sheet.csv").write_text("\n".join(headings + rows))
    clean, sheet = (ask(name, "-t", "Yield")["Yield"] for name in ("clean.csv", "sheet.csv"))
    assert sheet["importance"] == clean["importance"]
    assert sheet["left_out"] == {"Run": "identifier", "Haze": "another response"}


@pytest.mark.parametrize("kind", ["xgboost.json", "lightgbm.txt", "catboost.cbm", "forest.skops"])
def test_training_rows_give_their_importance_beside_the_held_out_one(run, ask, table, kind):
    X = table.iloc[:, :4].astype({"town": "category"})
    model = fitted(kind, X[:90], table.Price[:90])
    table[:90].to_csv("train.csv", index=False)
    table[90:].to_csv("test.csv", index=False)
    arguments = ("test.csv", "-t", "Price", "--model", kind, "--train", "train.csv")
    found = pd.DataFrame(ask(*arguments)["Price"]["importance"]).set_index("feature")
    ex = wm.explain(model, X[90:], table.Price[90:], train=(X[:90], table.Price[:90]))
    expected = ex.permutation_importance().to_frame().set_index("feature")
    both = ["importance", "train_importance"]
    np.testing.assert_allclose(found[both], expected.loc[found.index, both], atol=1e-4)
    assert "in training" in run(*arguments).out
    page = text_of(Path("test.report.html"))
    assert "On the training rows" in page and "60 rows, each predicted unseen" in page
    assert f" in {kind}" in page


def test_training_rows_let_a_saved_estimator_be_refitted(run, ask, table):
    fitted("forest.skops", table.iloc[:90, :4].astype({"town": "category"}), table.Price[:90])
    table[:90].to_csv("train.csv", index=False)
    table[:90].drop(columns="zone").to_csv("less.csv", index=False)
    table[90:].to_csv("test.csv", index=False)
    arguments = ("test.csv", "-t", "Price", "--model", "forest.skops", "--measure", "noise-probe")
    first = ask(*arguments, "--train", "train.csv")["Price"]["importance"][0]
    assert first["feature"] == "floor area" and first["beats_noise"]
    assert "--train" in run(*arguments).err
    assert "--train lacks 'zone'" in run(*arguments, "--train", "less.csv").err


def test_repeats_are_those_of_the_method(run, ask, table):
    found = ask("houses.csv", "-t", "sold", "--repeats", 3)["sold"]["importance"]
    ex = wm.analyze("houses.csv", "sold")
    three, ten = (ex.permutation_importance(n_repeats=n).to_frame()["std"] for n in (3, 10))
    assert [row["std"] for row in found] == pytest.approx(three.tolist()) != ten.tolist()
    refused = run("houses.csv", "-t", "sold", "--repeats", 3, "--measure", "shap")
    assert refused.status == 2 and "shuffles nothing" in refused.err


def test_a_pair_is_drawn_though_it_does_not_act_together(run, table):
    arguments = ("houses.csv", "-t", "Price", "--drop", "sold", "--pair")
    assert run(*arguments, "Floor area,noise").status == 0
    assert "floor area × noise No one difference" in text_of(Path("houses.report.html"))
    for wrong, said in ("noise", "takes two features"), ("noise,tonw", "'town'"):
        assert (result := run(*arguments, wrong)).status == 2 and said in result.err


def test_select_prints_the_features_to_keep(run, ask, table):
    arguments = "houses.csv", "-t", "Price", "--drop", "sold", "--select"
    selection = ask(*arguments)["Price"]["selection"]
    assert sorted(selection["kept"]) == ["floor area", "town", "zone"]
    assert [step["n_features"] for step in selection["path"]] == [4, 3, 2, 1]
    assert "Keep 3 of 4 features: floor area, town, zone" in run(*arguments, "--no-report").out
    assert "--train" in run(*arguments, "--model", "model.json").err
