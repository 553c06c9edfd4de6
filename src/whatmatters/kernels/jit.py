"""How kernels are compiled, where their code is kept, and arrays as they want them."""

import functools
import math
import os
import pickle
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from whatmatters import progress
from whatmatters.arrays import Array

_FOLDER = Path(__file__).parent
_IMPORT = re.compile(r"^from whatmatters\.kernels([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the code on disk where that is possible."""
    function.__qualname__ += _edition(Path(function.__code__.co_filename))  # names its cache
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = _Cache(function)  # where cache=True would put Numba's own
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A small piece of a kernel, which LLVM merges into its caller. It cannot allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(forceinline=True, error_model="numpy", **options)(function)


@functools.cache
def _edition(module: Path) -> str:
    """Changes with a module and the kernels that it imports, which Numba alone would miss."""
    sources = b"".join(source.read_bytes() for source in sorted(_sources(module)))
    return f"_{zlib.crc32(sources):08x}"


@functools.cache
def _sources(module: Path) -> frozenset[Path]:
    """A module's file, if there is one, and those that it imports from this folder, in turn."""
    if not module.is_file():
        return frozenset()
    found = {module}
    for dotted, names in _IMPORT.findall(module.read_text("utf-8")):
        parent = _FOLDER.joinpath(*dotted.split("."))
        for path in parent, *(parent / name for name in re.findall(r"\w+", names)):
            found |= _sources(path.with_suffix(".py"))
    return frozenset(found)


@functools.cache
def _announce() -> None:
    progress.say("Compiling the loops that this job needs. Later jobs reuse them.")


class _Cache(caching.NullCache):
    """Numba's cache on disk, whose failures cost a compilation and nothing more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._disk: Any = None
        with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
            self._disk = caching.FunctionCache(function)
            self._index = self._disk._cache_file._index_path
            self._disk._cache_file = _CheckedFiles(self._disk._cache_file)

    def is_stored(self) -> bool:
        return self._disk is not None and os.path.isfile(self._index)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's public method first imports the whole compiler, which takes a quarter second.
        rtsys.initialize(context)
        if (code := self._disk and self._disk._load_overload(signature, context)) is None:
            _announce()
        return code

    def save_overload(self, signature: Any, code: Any) -> None:
        if self._disk is not None:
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


def aligned(shape: int | tuple[int, ...], dtype: Any = float, *, clear: bool = True) -> Array:
    """Zeros that start on a cache line, since a vector across two lines costs double."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = (np.zeros if clear else np.empty)(size + 64, np.uint8)
    skip = -memory.__array_interface__["data"][0] % 64
    return memory[skip : skip + size].view(dtype).reshape(shape)


def plain(array: Any, dtype: Any) -> Array:
    """One type and layout, whoever made the array, so that a kernel compiles once."""
    return np.require(array, dtype, ("C", "A", "W"))
