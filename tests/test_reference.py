"""docs/reference.md is a digest of the docstrings. `python -m tests.test_reference` rewrites it."""

import inspect
import re
from pathlib import Path

import whatmatters as wm

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """# Reference

This lists every public name. `help(wm.explain)`, `help(ex.shap)`, `help(wm.Shap)` and so on
describe each argument and attribute. `ex` is what `explain`, `cross_explain` or `analyze`
returns."""
RESULTS = """## Results and errors

Where a result is a table, `to_frame()` gives it as a pandas frame, and `plot(ax=None)` draws it and
returns the axes. A ranking also has `top(n)`, `result[features]` and `"age" in result`. Each class
lists its other members, and any further keywords of `plot`."""
SHARED = {"to_frame()", "plot(ax=None)", "top(n)"}
# Tables whose columns no other page lists.
TABLES = {"failures", "means", "residuals", "fit_differences"}
# Classes whose summaries repeat the entry of the call that returns them.
RETURNED = {
    wm.Anova,
    wm.Comparison,
    wm.FeatureGroups,
    wm.Findings,
    wm.Importance,
    wm.Interactions,
    wm.ModelComparison,
    wm.Performance,
    wm.Report,
    wm.Selection,
    wm.VarianceImportance,
}


def plain(text):
    return " ".join(text.replace("``", "`").split())


def summary(documented):
    return plain(inspect.getdoc(documented).partition("\n")[0])


def section(documented, heading):
    found = re.search(rf"^{heading}\n-+\n(.*?)(?:\n\n|\Z)", inspect.getdoc(documented), re.S | re.M)
    return found[1] if found else ""


def arguments(function, skipped):
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    return inspect.Signature([one.replace(annotation=one.empty) for one in parameters])


def returns(function):
    """The result's class and its columns."""
    head, *rest = re.split(r"\n +", section(function, "Returns"))
    if not head:
        return ""
    text = plain(f"{head}. {' '.join(rest)}" if rest else head).removesuffix(".")
    return f"\n  *Returns:* {text.replace('. With the', ', with the')}."


def entry(title, function):
    call = f"{title}{arguments(function, int(title.startswith('ex.')))}"
    result = "" if title.startswith("wm.sklearn.") else returns(function)  # scikit-learn's own
    return f"- `{call}`\n  {summary(function)}{result}"


def attributes(cls):
    for attribute in filter(None, re.split(r"\n(?=\S)", section(cls, "Attributes"))):
        names, _, meaning = plain(attribute).partition(" : ")
        for name in names.split(", "):
            yield name, meaning


def members(cls):
    """The attributes and properties, and then the methods with their arguments."""
    names, calls = [name for name, _ in attributes(cls)], []
    for name, member in inspect.getmembers_static(cls):
        function = getattr(member, "fget", getattr(member, "func", member))
        if name[0] == "_" or not inspect.isfunction(function) or not function.__doc__:
            continue
        if function is not member:
            names.append(name)
        elif cls is not wm.Explanation:
            call = name + str(arguments(member, 1))
            calls.append(call.replace("plot(ax=None, *, ", "plot("))
    return names + calls


def kind(cls):
    tables = {name: meaning for name, meaning in attributes(cls) if name in TABLES}
    listed = [f"`{one}`" for one in members(cls) if one not in SHARED and one not in tables]
    title = f"- **`wm.{cls.__name__}`**"
    lines = [title + (":" if listed else "") if cls in RETURNED else f"{title}: {summary(cls)}"]
    lines += [f"  {', '.join(listed)}."] if listed else []
    lines += [f"  - `{name}`: {text[0].upper()}{text[1:]}" for name, text in tables.items()]
    return "\n".join(lines)


def reference():
    functions = {f"wm.{name}": getattr(wm, name) for name in wm.__all__ if name.islower()}
    functions |= {
        f"wm.sklearn.{name}": getattr(wm.sklearn, name)
        for name in ("permutation_importance", "partial_dependence", "FeatureSelector")
    }
    functions["wm.optuna.ImportanceEvaluator"] = wm.optuna.ImportanceEvaluator
    methods = {
        f"ex.{name}": method
        for name, method in vars(wm.Explanation).items()
        if inspect.isfunction(method) and not name.startswith("_")
    }
    parts = [
        OPENING,
        "## Functions",
        "\n".join(entry(*one) for one in functions.items()),
        "## Methods",
        "\n".join(entry(*one) for one in methods.items()),
        RESULTS,
        "\n".join(kind(getattr(wm, name)) for name in wm.__all__ if not name.islower()),
    ]
    return "\n\n".join(parts) + "\n"


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference()


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
