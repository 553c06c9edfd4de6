import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, RidgeClassifier

import whatmatters as wm
from tests.reporting.looks import downloads, table_of, text_of


@pytest.mark.slow
def test_no_downloaded_text_is_a_formula(pages):
    tables = [*downloads(pages["hostile"]).values(), *downloads(pages["study"]).values()]
    cells = {cell for table in tables for row in csv.reader(io.StringIO(table)) for cell in row}
    assert {"'=1+1", "'@SUM(A1)"} <= cells
    assert not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]


def test_the_first_screen_speaks_in_the_datas_units(pages, simple):
    text = text_of(pages["simple"])
    assert (
        "is yes rather than no, the predicted probability of payment = late is 49% rather than 23%"
        in text
    )
    assert "less error than always giving the same answer" in text
    assert "400 rows that are assumed to be new" in text
    assert "1 that the model does not use: 'noise'" in text and "not causes" in text
    table = pd.read_csv(io.StringIO(downloads(pages["simple"])["payment-importance.csv"]))
    np.testing.assert_allclose(table["high"], simple.permutation_importance().table["high"])


def test_the_first_screen_has_shares_and_the_exact_figures_follow(pages):
    first, _, rest = text_of(pages["shop"]).partition("Exact figures")
    assert "squared error" not in first and "R²" not in first
    shares = table_of(pages["shop"], "sales-importance.csv").set_index("feature")["share"]
    assert f"hour {shares['hour']:.0%} (" in first
    assert "rise in squared error" in rest and "good from 0.8, fair from 0.5" in rest


def test_little_bars_start_at_zero(pages):
    bars = re.search(r'bars" d="(.*?)"', pages["simple"].read_text("utf-8"))[1]
    tall, short = (float(a) - float(b) for a, b in re.findall(r" ([\d.]+)V([\d.]+)H", bars))
    assert tall / short == pytest.approx(49 / 23, rel=0.01)


@pytest.mark.parametrize("name", ["shop", pytest.param("bikes", marks=pytest.mark.slow)])
def test_a_pair_is_shown_where_it_differs(pages, name):
    pair, hours = {"shop": ("hour × day", ["7", "19"]), "bikes": ("hr × workingday", ["8", "17"])}[
        name
    ]
    page = pages[name].read_text("utf-8")
    part = page[page.index("<h3>") :].partition("</section>")[0]
    assert set(hours) <= set(re.findall(r'scope="row".*?>(\d+)', part))
    text = text_of(pages[name]).partition(pair)[2]
    assert re.search(f"(higher|lower).* where {pair.split()[0]} is ({'|'.join(hours)}), but", text)


def test_a_pair_may_differ_where_a_value_is_missing(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(size=400), "kind": ["p", "q"] * 200})
    X.loc[:149, "age"] = np.nan
    ex = wm.explain(lambda X: 5.0 * (X["age"].isna() & (X["kind"] == "q")), X)
    text = text_of(ex.report(tmp_path / "report.html"))
    assert "If kind is q rather than p, the predicted y is 5 higher where age is missing" in text


@pytest.mark.slow
def test_a_leaked_sum_is_no_interaction(pages):
    text = text_of(pages["leak"])
    assert "Suspected leak" in text and "No pair stands out" in text


def test_only_curves_that_leave_the_data_are_marked(pages):
    curves = table_of(pages["shop"], "sales-effects.csv")
    assert set(curves["feature"][curves["made_up"]]) == {"size", "staff"}
    assert "Made-up rows, since it is tied to staff" in text_of(pages["shop"])


@pytest.mark.slow
def test_penguins_that_do_not_exist_are_called_made_up(pages):
    text = text_of(pages["penguins"])
    assert re.search(
        "no Gentoo at [a-zA-Z ]*Torgersen: that probability comes from made-up rows", text
    )
    assert all(f"{name} is likelier if" in text for name in ("Adelie", "Chinstrap", "Gentoo"))
    assert re.search(r"Adelie is likelier if bill_length_mm is 3\d", text)
    views = {f"species-{view}.csv" for view in ("logit", "rows", "conditional", "classes")}
    assert views <= set(downloads(pages["penguins"]))


@pytest.mark.slow
def test_no_sentence_rests_on_a_wiggle_of_the_fare(pages):
    text = text_of(pages["titanic"])
    assert not re.search(r"Fare is 5\d.* rather than 2\d", text)
    assert re.search(r"female rather than male, .{50,70} \(\d+ to \d+ points more\)", text)


def test_the_other_views_are_those_of_the_methods(pages):
    both = table_of(pages["shop"], "sales-conditional.csv").query("feature == 'staff'")
    gaps = both.pivot(index="value", columns="line", values="effect").diff().loc["many"]
    assert gaps["changed alone"] == pytest.approx(1e5)
    assert gaps["as it comes"] == pytest.approx(1.5e5, rel=0.1)  # the size comes with it
    rows = table_of(pages["shop"], "sales-rows.csv").query(
        "feature == 'hour' and line != 'average'"
    )
    assert set(rows.groupby("line")["effect"].agg(np.ptp).round()) == {0, 9e5}
    logits = table_of(pages["simple"], "payment-logit.csv")["effect"]
    assert sorted(logits) == pytest.approx(np.log([23 / 77, 49 / 51]))


@pytest.mark.slow
def test_300_features_each_have_a_curve_in_under_3_megabytes(pages):
    assert pages["wide"].read_text("utf-8").count('<figure id="curve-') == 300
    assert pages["wide"].stat().st_size < 3e6


def test_each_target_has_downloads_of_its_own_name(tmp_path, simple):
    page = wm.report({"a/b": simple, "A:B": simple, "cost": simple}, tmp_path / "report.html")
    names = re.findall('download="(.*?)"', page.read_text("utf-8"))
    assert {"a-b-effects.csv", "A-B-effects-2.csv", "cost-effects.csv"} <= set(names)
    assert len({name.lower() for name in names}) == len(names)


def test_a_tree_model_of_classes_gets_every_section(pages):
    headings = re.findall("<h2>(.*?)</h2>", pages["hostile"].read_text("utf-8"))
    wanted = {"Effects", "Class by class", "Interactions", "The measures side by side", "Settings"}
    assert wanted | {"SHAP: case by case"} <= set(headings)


def test_a_study_adds_its_map_its_best_trials_and_those_left_out(pages):
    text = text_of(pages["study"])
    assert text.count("Where the best trials lie") == 2
    assert "Parameters by objective" in text and "Trials left out pruned: 1" in text


def test_too_few_trials_rank_nothing(pages):
    assert "Nothing is ranked: there are too few trials" in text_of(pages["small"])
    assert not [name for name in downloads(pages["small"]) if "importance" in name]


def odd_subjects():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    Y, S = X[:, :2] * [1, 1e9], sparse.random(120, 150, density=0.2, random_state=0).tocsr()
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2020", periods=120, tz="UTC"),
            "flag": pd.array([True, False, None] * 40),
            "wait": pd.to_timedelta(np.arange(120) % 7, "h"),
            "gaps": np.where(X[:, 0] > 0, 1.0, np.nan),
            "huge": np.where(X[:, 1] > 2, np.inf, X[:, 1] * 1e200),
        }
    )

    def mixed(X):
        hours = X["wait"].dt.seconds / 3600
        return X["day"].dt.month + X["flag"].isna() + hours + X["gaps"].isna() + (X["huge"] > 0)

    return {
        "no y": lambda: wm.explain(lambda X: X[:, 0] * X[:, 1], X),
        "constant": lambda: wm.explain(lambda X: np.ones(len(X)), X, X[:, 0]),
        "one feature": lambda: wm.explain(lambda X: X[:, 0], X[:, :1], X[:, 0]),
        "two rows": lambda: wm.explain(lambda X: X[:, 0], X[:2], X[:2, 0]),
        "two targets": lambda: wm.explain(LinearRegression().fit(X, Y), X, Y),
        "labels": lambda: wm.explain(RidgeClassifier().fit(X, X[:, 0] > 0), X, X[:, 0] > 0),
        "sparse": lambda: wm.explain(LinearRegression().fit(S, X[:, 0]), S, X[:, 0]),
        "types": lambda: wm.explain(mixed, frame, mixed(frame), sample_weight=np.arange(120)),
        "lists": lambda: wm.explain(
            lambda X: X[0] * X["tags"].map(len),
            pd.DataFrame(X).assign(tags=[[], [1]] * 60),
            X[:, 0],
        ),
        "tunny": lambda: wm.analyze(pd.DataFrame(X).assign(y=X[:, 0]), "y", recipe="tunny"),
    }


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", odd_subjects())
@pytest.mark.slow
def test_odd_models_and_columns_give_a_page_without_nan(tmp_path, name):
    page = odd_subjects()[name]().report(tmp_path / "report.html").read_text("utf-8")
    assert page.rstrip().endswith("</html>")
    assert not re.search(r"\b(nan|None)\b|np\.float", re.sub('href=".*?"', "", page))


def test_only_a_page_is_ever_replaced(tmp_path, simple):
    table, old = tmp_path / "data.csv", tmp_path / "old.html"
    table.write_text("a,b")
    old.write_text("old")
    (tmp_path / "link.html").symlink_to(table)
    for path in (table, tmp_path / "link.html", tmp_path, tmp_path / "absent" / "report.html"):
        with pytest.raises(ValueError, match="Cannot write the report"):
            simple.report(path)
    assert table.read_text() == "a,b"
    assert "records" in text_of(simple.report(old))


def test_an_interrupted_write_leaves_the_old_page_alone(tmp_path, simple, monkeypatch):
    (old := tmp_path / "old.html").write_text("old")

    def interrupted(path, text, encoding):
        path.write_bytes(text[:100].encode())
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        simple.report(old)
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "old"


@pytest.mark.parametrize("wrong", [{}, [1], {"a": 1}])
def test_anything_but_explanations_is_refused(tmp_path, wrong):
    with pytest.raises((TypeError, ValueError), match="report"):
        wm.report(wrong, tmp_path / "report.html")
