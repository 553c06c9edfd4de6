"""Names for array types. Inside the package, a model's outputs are always the first axis."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def from_tensor(value: Any) -> Any:
    """A PyTorch tensor on any device as an array, and anything else as it is."""
    if not is_tensor(value):
        return value
    is_half = value.is_floating_point() and value.element_size() < 4  # NumPy lacks bfloat16
    return (value.float() if is_half else value).numpy(force=True)
