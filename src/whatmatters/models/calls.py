"""Functions made of others. Unlike closures, they pickle."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


def compose(first: Callable[[Any], Any], second: Callable[[Any], T]) -> Callable[[Any], T]:
    """One function after another."""
    return partial(_in_turn, first, second)


def _in_turn(first: Callable[[Any], Any], second: Callable[[Any], T], given: Any) -> T:
    return second(first(given))


def configured(function: Callable[..., T]) -> Callable[..., T]:
    """`function` under scikit-learn's present settings, which other threads would not have."""
    if "sklearn" not in sys.modules:
        return function
    from sklearn import get_config

    return partial(_under, get_config(), function)


def _under(config: dict[str, Any], function: Callable[..., T], *given: Any) -> T:
    from sklearn import config_context

    with config_context(**config):
        return function(*given)
