"""docs/reference.md is the docstrings. `python -m tests.test_reference` rewrites it."""

import inspect
import re
from pathlib import Path

import whatmatters as wm

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"


def entry(title, function):
    signature = inspect.signature(function)
    plain = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in signature.parameters.items()
        if not (title.startswith("ex.") and name == next(iter(signature.parameters)))
    ]
    text = inspect.getdoc(function).partition("\nExamples\n")[0].strip().replace("``", "`")
    summary, *sections = re.split(r"\n(\w[\w ]*)\n-{3,}\n", text)
    lines = [f"## {title}", "", f"`{title}{inspect.Signature(plain)}`", "", summary.strip()]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        items = [item.split("\n") for item in re.split(r"\n(?=\S)", body.strip())]
        lines += ["", f"**{heading}**", ""]
        lines += [
            f"- {head}{'. ' * bool(rest)}{' '.join(map(str.strip, rest))}" for head, *rest in items
        ]
    return "\n".join(lines)


def reference():
    calls = {f"wm.{name}": getattr(wm, name) for name in wm.__all__ if name.islower()}
    calls |= {
        f"ex.{name}": method
        for name, method in vars(wm.Explanation).items()
        if inspect.isfunction(method) and not name.startswith("_")
    }
    calls |= {
        f"wm.sklearn.{name}": getattr(wm.sklearn, name)
        for name in ("permutation_importance", "partial_dependence")
    }
    calls["wm.optuna.ImportanceEvaluator"] = wm.optuna.ImportanceEvaluator
    opening = (
        "# Reference\n\nMade from the docstrings. `ex` is what `explain` or `analyze` returns."
    )
    return "\n\n".join([opening, *(entry(*call) for call in calls.items())]) + "\n"


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference()


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
