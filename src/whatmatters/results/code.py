"""A search space as Python, for an Optuna objective."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from whatmatters.data.distribution import Distribution
from whatmatters.data.study import Condition, Rule, Study


def as_code(study: Study, space: Mapping[str, Distribution]) -> str:
    """A line a parameter. Names and choices are written as literals, so that they stay text."""
    conditions = {
        name: condition
        for name, condition in study.conditions.items()
        if {name, *condition.parents} <= space.keys()
    }
    variables = _variables(space)
    lines = []
    for name in [*(name for name in space if name not in conditions), *conditions]:
        line = f"{variables[name]} = {_call(study.renamed.get(name, name), space[name])}"
        if name in conditions:
            line += f" if {_test(conditions[name], study, variables)} else None"
        lines.append(line)
    return "\n".join(lines)


def _variables(space: Mapping[str, Distribution]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in space:
        word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        word = word if word.isidentifier() else f"x_{word}"
        while keyword.iskeyword(word) or word in ("trial", "float", *found.values()):
            word += "_"
        found[name] = word
    return found


def _call(name: str, space: Distribution) -> str:
    if space.choices is not None:
        return f"trial.suggest_categorical({name!r}, {_literals(space.choices)})"
    kind = int if space.integer else float
    parts = [repr(name), *(_literal(kind(end)) for end in (space.low, space.high))]
    parts += [f"step={kind(space.step)}"] if space.step and space.step != space.integer else []
    parts += ["log=True"] * bool(space.log)
    return f"trial.suggest_{kind.__name__}({', '.join(parts)})"


def _test(condition: Condition, study: Study, variables: Mapping[str, str]) -> str:
    test = " and ".join(_rule(rule, study, variables[rule.parent]) for rule in condition.rules)
    return f"not ({test})" if condition.negated else test


def _rule(rule: Rule, study: Study, variable: str) -> str:
    if rule.levels is None:
        test = f"{variable} > {rule.low}" if rule.high == np.inf else f"{variable} < {rule.high}"
        return f"{variable} is not None and " * (rule.parent in study.conditional) + test
    levels = list(rule.levels)
    if (choices := study.choices.get(rule.parent)) is not None:  # which the levels may only spell
        levels = [choices[k] for k in study.inputs[rule.parent].cat.categories.get_indexer(levels)]
    return f"{variable} in {_literals([*levels, *[None] * rule.or_unused])}"


def _literals(values: Any) -> str:
    return f"[{', '.join(map(_literal, values))}]"


def _literal(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    is_plain = value is None or isinstance(value, str | int | float | tuple | list)
    return repr(value if is_plain else str(value))
