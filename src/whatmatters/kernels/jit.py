"""The one place where Numba's options are chosen."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from whatmatters import progress


@functools.cache
def _edition() -> str:
    """Changes with any kernel. Numba alone misses a change to what one calls in other files."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return f"_{zlib.crc32(b''.join(source.read_bytes() for source in sources)):08x}"


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the code on disk where that is possible."""
    function.__qualname__ += _edition()  # it names the files of the cache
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
