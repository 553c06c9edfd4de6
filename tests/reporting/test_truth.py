"""Each sentence is read back from the page, and set against the download of its section."""

import re
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit

import whatmatters as wm
from tests.reporting.looks import downloads, table_of, text_of
from whatmatters.text import rounded

N = r"-?[\d,]*\d(?:\.\d+)?(?:e[-+]\d+)?"
SEEDS = 4
KINDS = ["table", "two classes", "three classes", "model", "forest", "design", "study"]


def draw(kind, seed):
    """An explanation of y, and its rows. The sizes, scales, signs and shapes vary with the seed."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    n, scale = int(rng.integers(150, 400)), 10.0 ** rng.integers(-6, 7)
    X = pd.DataFrame(rng.uniform(-1, 1, (n, 3)), columns=list("abc"))
    if kind == "design":
        X = pd.DataFrame(
            np.indices((2, 2, 2, 2)).reshape(4, -1).T[:, :3] * 2 - 1, columns=X.columns
        )
    p, q, r = rng.uniform(1, 3, 3) * rng.choice([-1, 1], 3)
    y = p * X["a"] + q * (X["b"] ** 2 if seed % 2 else X["b"]) + r * X["a"] * (X["c"] > 0)
    y += rng.normal(0, 0.3, len(X))
    X["a"] = (X["a"] + rng.choice([0, 2, 50])) * 10.0 ** rng.integers(-3, 4)
    if "classes" in kind or kind == "forest":
        names = ["p", "q"] if kind == "two classes" else ["p", "q", "r"]
        y = pd.qcut(y, len(names), names).astype(str)
    else:
        y = scale * (y + rng.choice([0, 20]))
    if kind == "model":
        model = GradientBoostingRegressor(n_estimators=30, random_state=0).fit(X[:100], y[:100])
        return wm.explain(model, X[100:], y[100:].rename("y")), None
    if kind == "forest":
        model = RandomForestClassifier(30, min_samples_leaf=3, random_state=0).fit(X, y)
        return wm.explain(model, X, y.rename("y")), X.assign(y=y)
    if kind == "study":
        return wm.analyze(X.add_prefix("in:").assign(**{"out:y": y})[:80].pipe(wm.read_study)), None
    X["c"] = np.where(X["c"] > 0, "on", "off")
    return wm.analyze(X.assign(y=y), "y"), X.assign(y=y)


def says(text, value):
    """Whether the text is the value, rounded at its last digit that is not a trailing zero."""
    digits, _, power = text.replace(",", "").partition("e")
    whole, _, places = digits.partition(".")
    last = -len(places) if places else len(whole) - len(whole.rstrip("0")) if float(whole) else 0
    return abs(float(digits + "e" + (power or "0")) - value) <= 0.501 * 10.0 ** (
        last + int(power or 0)
    )


def number(text):
    return float(text.replace(",", ""))


def at(table, column, label):
    """The rows at the point of a curve that a sentence names."""
    if not re.fullmatch(N, label):
        return table[table[column] == label]
    values = table[column].astype(float)
    nearest = values[(values - number(label)).abs().idxmin()]
    assert says(label, nearest)
    return table[values == nearest]


def check_ranking(path, text, ex):
    table = table_of(path, "y-importance.csv").set_index("feature")
    for name, *texts in re.findall(rf"\b([abc]) ({N})% \(({N})% to ({N})%\)", text):
        values = 100 * table.loc[name, ["share", "share_low", "share_high"]]
        assert table.at[name, "importance"] < 0 or all(map(says, texts, values))
        assert number(texts[1]) <= number(texts[0]) <= number(texts[2])
        yield "share"
    for names in re.findall("You can trust that (.*?) matters? here", text):
        assert re.findall(r"'(\w)'", names) == list(table.query("verdict == 'matters'").index)
        yield "trust"
    for gain in re.findall(r"The model has (\d+)% less error", text):
        assert says(gain, 100 * ex.fit.score)
        yield "fit"


def check_contrast(curves, name, to, start, output, then, before, low, high, way):
    curve = curves[(curves["feature"] == name) & (curves["output"] == (output or "y"))]
    new, old = (
        at(curve, "value", one)["effect"].item() * (100 if output else 1) for one in (to, start)
    )
    assert says(then, new) and says(before, old)
    if way:
        assert (new > old) == (way == "more")
        assert number(low) <= abs(new - old) or says(low, abs(new - old))
        assert number(high) >= abs(new - old) or says(high, abs(new - old))


def check_curves(path, text):
    curves = table_of(path, "y-effects.csv")
    cause = r"(\w) is (\S+) rather than (\S+)"
    result = rf"({N})%? rather than ({N})%?(?: \(({N}) to ({N})(?: points)? (more|less)\))?"
    found = re.findall(
        rf"If {cause}, the predicted (?:y|probability of class '(\w)') is {result}", text
    )
    for parts in found:
        check_contrast(curves, *parts)
        yield "contrast"
    rules = re.findall(rf"(\w) is likelier if {cause}: {result}", text)
    for output, name, to, start, *numbers in rules:
        check_contrast(curves, name, to, start, output, *numbers)
        assert number(numbers[0]) > number(numbers[1])
        yield "rule"
    # No sentence of these kinds escapes the patterns.
    n_pairs = len(re.findall(r"where \w is \S+, but ", text))
    assert len(found) + len(rules) + n_pairs == len(re.findall("[Ii]f .{1,30}? rather than", text))


def check_pairs(path, text):
    side = rf"(?:({N})(?: points)? (higher|lower)[^w]*|not clearly different )where (\w) is (\S+?)"
    start = r"If (\w) is (\S+) rather than (\S+), the predicted (y|probability of class '\w') is "
    for name, to, other, what, *sides in re.findall(rf"{start}{side}, but {side}\. ", text):
        for size, way, down, place in sides[:4], sides[4:]:
            row = at(table_of(path, f"y-{down}-by-{name}.csv"), "value", place)
            new, old = (at(row, "other_value", one)["effect"].item() for one in (to, other))
            if way:
                assert says(size, abs(new - old) * (1 if what == "y" else 100))
                assert (new > old) == (way == "higher")
                yield "pair"
    for first, second, share in re.findall(rf"(\w) × (\w) ({N})%", text):
        table = table_of(path, "y-interactions.csv").set_index(["feature", "other"])
        assert says(share, 100 * table.at[(first, second), "share"])
        yield "interaction"


def check_rows(path, text, rows):
    pattern = rf"stands out where (\w) is (\S+?)(?: to (\S+))?: ({N})% of those rows, and ({N})%"
    for k, (name, low, high, there, rest) in enumerate(re.findall(pattern, text)):
        label = table_of(path, "y-classes.csv").query("basis == 'data'")["class"].iloc[k]
        fits = []
        # Several rows may round to an end of the range.
        ends = [[x for x in rows[name] if says(end, x)] if high else [low] for end in (low, high)]
        for first, last in map(sorted, product(*ends)):
            rates = 100 * (rows["y"] == label).groupby(rows[name].between(first, last)).mean()
            fits.append(says(there, rates[True]) and says(rest, rates[False]))
        assert any(fits)
        yield "stands out"
    for name, effect, low, high in re.findall(
        rf"([abc]) \S+ to \S+ \+?({N}) \(({N}) to ({N})\) p", text
    ):
        term = table_of(path, "y-signed-effects.csv").set_index("term").loc[name]
        assert all(map(says, (effect, low, high), term[["effect", "low", "high"]]))
        yield "signed"
    for lane, count, low, high in re.findall(
        rf"The (\w+) (\d+) of \d+ trials have y from ({N}) to ({N})", text
    ):
        values = table_of(path, "y-best-trials.csv").set_index("lane")["y"][[lane]]
        assert len(values) == int(count) and says(low, values.min()) and says(high, values.max())
        yield "best"


@pytest.mark.parametrize("kind", KINDS)
def test_each_sentence_is_true_of_the_table_or_curve_beside_it(tmp_path, kind):
    checked = Counter()
    for seed in range(SEEDS):
        ex, rows = draw(kind, seed)
        text = text_of(path := ex.report(tmp_path / "page.html"))
        checked.update(check_ranking(path, text, ex))
        checked.update([*check_curves(path, text), *check_pairs(path, text)])
        checked.update(check_rows(path, text, rows))
    own = {
        "table": {"pair", "interaction"},
        "three classes": {"rule", "stands out"},
        "forest": {"rule", "stands out"},
        "design": {"signed"},
        "study": {"best"},
    }
    assert {"share", "trust", "fit", "contrast", *own.get(kind, ())} <= set(checked)


def test_a_rounded_interval_holds_its_rounded_estimate():
    assert rounded(-0.00094, -0.00094, 0.33, as_percent=True) == ["-0.1%", "-0.1%", "33%"]


def test_a_class_in_the_middle_gets_its_own_range(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"petal": rng.integers(1, 31, 600), "other": rng.normal(size=600)})
    X["y"] = pd.cut(X["petal"], [0, 10, 20, 30], labels=["small", "middle", "large"]).astype(str)
    table = table_of(wm.analyze(X, "y").report(tmp_path / "page.html"), "y-classes.csv")
    middle = table.query("basis == 'data'").set_index("class").loc["middle"]
    assert middle["chance"] > 0.9 and middle["other_chance"] < 0.05


def test_whether_to_trust_the_result_is_said_first(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc"))
    noise = rng.normal(size=600)
    y = X["a"] + noise / 3
    model = LinearRegression().fit(X[:300], y[:300])
    many = pd.DataFrame(rng.normal(size=(40, 1)) + rng.normal(size=(40, 20))).add_prefix("x")
    said = {
        "You can trust that 'a' matters here. Good": wm.analyze(X.assign(y=y), "y"),
        "'a' matters here, though much is left": wm.analyze(X.assign(y=y + noise), "y"),
        "if the model was not trained on these rows.": wm.explain(model, X[300:], y[300:]),
        "Do not rely on this result": wm.explain(model, X[:300], y[:300], train=(X, y)),
        "until you have weighed the warnings": wm.analyze(X.assign(y=y, copy=2 * y), "y"),
        "These rows do not show what matters.": wm.analyze(X.assign(y=noise)[:25], "y"),
        "and not whether it is right.": wm.explain(model, X),
        "matter as a whole, but these rows do not settle which": wm.analyze(
            many.assign(y=many.mean(axis=1) + noise[:40] / 3), "y"
        ),
    }
    for sentence, ex in said.items():
        assert sentence in text_of(ex.report(tmp_path / "page.html"))[:400]


def test_relative_importance_is_the_librarys_for_all_and_for_each_class(tmp_path):
    ex, _ = draw("forest", 0)
    path = ex.report(tmp_path / "page.html")
    table = table_of(path, "y-relative.csv").set_index("feature")
    each = ex.impurity_importance(per_class=True).to_frame()
    expected = each.pivot(index="feature", columns="output", values="relative").add_prefix("For ")
    expected.insert(0, "Overall", ex.impurity_importance().table.set_index("feature")["relative"])
    pd.testing.assert_frame_equal(table.sort_index(), expected, check_names=False)
    for name, row in table.iterrows():
        assert " ".join([name, *(f"{size:.0f}" for size in row)]) in text_of(path)


def test_without_trees_relative_importance_is_that_of_the_ranking(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)), columns=["a", "b"])
    y = (4 * X["a"] + X["b"]).rename("y")
    path = wm.explain(LinearRegression().fit(X, y), X, y).report(tmp_path / "page.html")
    assert table_of(path, "y-relative.csv")["Overall"].tolist() == pytest.approx([100, 25], abs=2)
    assert "square root of the ranking's shares" in text_of(path)
    assert "y-tree.csv" not in downloads(path)  # two features make no tree


def test_a_forecast_names_what_it_is_set_against(tmp_path):
    rng = np.random.default_rng(0)
    push = rng.normal(size=601)
    level = np.cumsum(push + rng.normal(size=601))
    X = pd.DataFrame({"last": level[:-1], "push": push[1:]})
    ex = wm.cross_explain(LinearRegression(), X, level[1:], cv=TimeSeriesSplit())
    text = text_of(ex.report(tmp_path / "page.html"))
    gain = re.search(r"has (\d+)% less error than repeating the last value, on 500 rows", text)[1]
    assert int(gain) == pytest.approx(50, abs=8)
