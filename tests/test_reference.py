"""docs/reference.md is the docstrings. `python -m tests.test_reference` rewrites it."""

import inspect
import re
from pathlib import Path

import whatmatters as wm

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"


def wraps(head):
    """Whether a parameter's first line is already its description, and not its type."""
    return len(head) > 78 or head.endswith(".")


def kind(cls):
    """A class, with a line for each of its calls that has no entry of its own."""
    lines = [f"## wm.{cls.__name__}", "", *prose(cls), ""]
    for name, member in inspect.getmembers_static(cls):
        function = getattr(member, "fget", getattr(member, "func", member))
        own = cls is not wm.Explanation or not inspect.isfunction(member)
        if own and name[0] != "_" and inspect.isfunction(function) and function.__doc__:
            summary = function.__doc__.partition("\n")[0].replace("``", "`")
            lines.append(
                f"- `{name}{arguments(member, 1) if function is member else ''}`: {summary}"
            )
    return "\n".join(lines).strip()


def arguments(function, skipped):
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    return inspect.Signature([one.replace(annotation=one.empty) for one in parameters])


def prose(documented):
    text = inspect.getdoc(documented).partition("\nExamples\n")[0].strip().replace("``", "`")
    summary, *sections = re.split(r"\n(\w[\w ]*)\n-{3,}\n", text)
    lines = [summary.strip()]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        items = [item.split("\n") for item in re.split(r"\n(?=\S)", body.strip())]
        lines += ["", f"**{heading}**", ""]
        for head, *rest in items:
            stop = "." * bool(rest and not wraps(head))
            lines.append(" ".join([f"- {head}{stop}", *map(str.strip, rest)]))
    return lines


def entry(title, function):
    call = f"`{title}{arguments(function, int(title.startswith('ex.')))}`"
    return "\n".join([f"## {title}", "", call, "", *prose(function)])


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
    results = [getattr(wm, name) for name in wm.__all__ if not name.islower()]
    opening = (
        "# Reference\n\nMade from the docstrings. `ex` is what `explain` or `analyze` returns."
    )
    return (
        "\n\n".join([opening, *(entry(*call) for call in calls.items()), *map(kind, results)])
        + "\n"
    )


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference()


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
