"""The one place where Numba's options are chosen."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from whatmatters import progress


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the code on disk where that is possible."""
    jit = functools.partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return jit()(function)


def inline(function: Callable[..., Any]) -> Any:
    """A small piece of a kernel, which LLVM merges into its caller. It cannot allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(forceinline=True, error_model="numpy", **options)(function)


@functools.cache
def _announce() -> None:
    progress.say("Compiling the fast loops for this processor. This happens once.")


class _Announcer(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith(__package__):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
