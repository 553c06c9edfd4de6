import os
from pathlib import Path

import matplotlib
import numpy as np
import pytest

matplotlib.use("Agg")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """An estimator with no seed draws from NumPy's global state. Optuna needs its own seed."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(scope="session")
def data():
    """The folder of public tables and study files. Tests that need it skip without it."""
    if not os.environ.get("WHATMATTERS_DATA"):
        pytest.skip("WHATMATTERS_DATA is not set")
    return Path(os.environ["WHATMATTERS_DATA"])
