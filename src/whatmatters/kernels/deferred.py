"""Kernels that are not compiled while Python can do their work sooner.

Either way gives the same bits, so no result depends on what is cached.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from whatmatters.kernels.jit import kernel

Function = Callable[..., Any]

allowance = 1.0  # seconds left to this process; compiling a first ranking's kernels takes four

_MEANINGS = {
    "pointer": lambda array: memoryview(array.reshape(-1)),
    "shifted": lambda items, offset: items[offset:],
    "choose": lambda condition, yes, no: yes if condition else no,
}


def compile_from_now() -> None:
    global allowance
    allowance = 0.0


def deferred(seconds: Function, stand_in: Function | None = None) -> Function:
    """As `kernel`. Python runs the function itself, or `stand_in`, in about `seconds(*given)`."""

    def define(function: Any) -> Function:
        compiled = kernel(function)

        @functools.wraps(function)
        def call(*given: Any) -> Any:
            global allowance
            if allowance > 0 and not _is_compiled(compiled):
                allowance -= seconds(*given)
                if allowance > 0:
                    with np.errstate(all="ignore"):
                        return (stand_in or _interpreted(function))(*given)
            return compiled(*given)

        return call

    return define


def _is_compiled(compiled: Any) -> bool:
    return bool(compiled.overloads) or compiled._cache.is_stored()


@functools.cache
def _interpreted(function: Any) -> Function:
    names = {name: getattr(it, "py_func", it) for name, it in function.__globals__.items()}
    return FunctionType(function.__code__, names | _MEANINGS)
