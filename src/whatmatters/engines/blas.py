"""Keeping the threads of NumPy's and SciPy's linear algebra out of the way of ours.

They gain little on matrices this small, and after each product they spin on the cores that we need.
"""

import threading
from functools import cached_property
from typing import Any

from threadpoolctl import ThreadpoolController


class _OneThread:
    """The setting is the whole process's, so the first to enter makes it and the last undoes it."""

    def __init__(self) -> None:
        self._lock, self._entered = threading.Lock(), 0

    @cached_property
    def _libraries(self) -> Any:
        import scipy.linalg  # noqa: F401  # only loaded libraries are found

        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._entered:
                self._limit = self._libraries.limit(limits=1)
            self._entered += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entered -= 1
            if not self._entered:
                self._limit.restore_original_limits()


one_blas_thread = _OneThread()
