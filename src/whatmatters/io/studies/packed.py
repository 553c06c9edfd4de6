"""Cells that hold a dict, or its text as Python or JSON writes it."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from whatmatters.io.studies.roles import Named

_WORDS = {"true": True, "false": False, "null": None, "nan": math.nan, "NaN": math.nan}
_WORDS |= {"inf": math.inf, "Infinity": math.inf}


def unpacked(column: pd.Series) -> Named:
    """A column for each key. None is spelt out, to tell it from a key that a cell lacks."""
    if column.dtype.kind != "O":
        return []
    return list(
        pd.DataFrame([dict(_flat(_as_dict(cell))) for cell in column], dtype=object).items()
    )


def _flat(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", "None" if value is None else value


def _as_dict(cell: Any) -> Mapping[Any, Any]:
    if isinstance(cell, str):
        text = re.sub(r"(?<=: )<[^<>]*>", lambda found: repr(found[0]), cell.strip())  # a function
        try:
            cell = ast.literal_eval(_Literals().visit(ast.parse(text, mode="eval")))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return {}
    return cell if isinstance(cell, Mapping) else {}


class _Literals(ast.NodeTransformer):
    """Makes a literal of what is none. Nothing is run: a call stays text."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS.get(node.id, node.id))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func).startswith("np.") and len(node.args) == 1:  # np.float64(0.1)
            return self.visit(node.args[0])  # type: ignore[no-any-return]
        return ast.Constant(ast.unparse(node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        text = ast.unparse(node)
        return ast.Constant({"np.True_": True, "np.False_": False}.get(text, text))
