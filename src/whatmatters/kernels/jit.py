"""The one place where Numba's options are chosen, and where its compiled code is kept."""

import functools
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from whatmatters import progress


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the code on disk where that is possible."""
    function.__qualname__ += _edition()  # it names the files of the cache
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = _Cache(function)  # where cache=True would put Numba's own
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A small piece of a kernel, which LLVM merges into its caller. It cannot allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(forceinline=True, error_model="numpy", **options)(function)


@functools.cache
def _edition() -> str:
    """Changes with any kernel. Numba alone misses a change to what one calls in other files."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return f"_{zlib.crc32(b''.join(source.read_bytes() for source in sources)):08x}"


@functools.cache
def _announce() -> None:
    progress.say("Compiling the fast loops for this processor. This happens once.")


class _Cache(caching.NullCache):
    """Numba's cache on disk, whose failures cost a compilation and nothing more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._disk = caching.FunctionCache(function)
            self._disk._cache_file = _CheckedFiles(self._disk._cache_file)
        except RuntimeError:  # neither the install nor the user's cache folder is writable
            self._disk = caching.NullCache()

    def load_overload(self, signature: Any, context: Any) -> Any:
        code = self._disk.load_overload(signature, context)
        if code is None:
            _announce()
        return code

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):  # a full or read-only folder
            self._disk.save_overload(signature, code)


class _CheckedFiles:
    """One kernel's index and data files. Damaged ones count as missing, and are written anew.

    Damaged machine code would crash the process, so each entry is wrapped in zlib's checksum.
    It also holds its key: Numba writes the index first, so a failed write or a second process can
    leave that pointing to the code for other arguments.
    """

    def __init__(self, files: Any) -> None:
        self._files = files

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling damaged bytes can raise anything
            saved_key, code = pickle.loads(zlib.decompress(self._files.load(key)))
            return code if saved_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        entry = zlib.compress(serialize.dumps((key, code)), level=0)
        try:
            self._files.save(key, entry)
        except Exception:  # it reads the index first
            self._files.flush()
            self._files.save(key, entry)
