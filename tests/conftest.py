import os
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from whatmatters.engines.trees import swapping
from whatmatters.kernels.deferred import compile_from_now
from whatmatters.kernels.shap import tables

matplotlib.use("Agg")
compile_from_now()  # so that what a test runs does not depend on those before it


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """An estimator with no seed draws from NumPy's global state. Optuna needs its own seed."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(autouse=True)
def every_kernel(request, monkeypatch):
    """Where engines are tested, small inputs reach the kernels that serve large ones."""
    if request.path.parent.name in ("engines", "kernels", "models", "compat", "effects"):
        monkeypatch.setattr(swapping, "_TINY", 0)
    if request.path.stem.startswith("test_shap"):
        monkeypatch.setattr(tables, "_MIN_VISITS", 0)


@pytest.fixture(scope="session")
def data():
    """The folder of public tables and study files. Tests that need it skip without it."""
    if not os.environ.get("WHATMATTERS_DATA"):
        pytest.skip("WHATMATTERS_DATA is not set")
    return Path(os.environ["WHATMATTERS_DATA"])
