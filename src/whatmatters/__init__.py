"""Which inputs drive a model or an experiment, how, and how sure you can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from whatmatters.data.files import read_table
    from whatmatters.data.studies import Study, read_study
    from whatmatters.explanation import Explanation, analyze, explain
    from whatmatters.reporting.page import report

__version__ = "0.1.0"
__all__ = ["Explanation", "Study", "analyze", "explain", "read_study", "read_table", "report"]

_HOMES = {
    "Explanation": "explanation",
    "Study": "data.studies",
    "analyze": "explanation",
    "explain": "explanation",
    "read_study": "data.studies",
    "read_table": "data.files",
    "report": "reporting.page",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing the package costs nothing.
    if name in _HOMES:
        return getattr(import_module(f"whatmatters.{_HOMES[name]}"), name)
    if name in ("sklearn", "optuna"):
        return import_module(f"whatmatters.{name}")
    raise AttributeError(f"module 'whatmatters' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
