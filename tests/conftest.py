import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def data():
    """The folder of public tables and study files. Tests that need it skip without it."""
    if not os.environ.get("WHATMATTERS_DATA"):
        pytest.skip("WHATMATTERS_DATA is not set")
    return Path(os.environ["WHATMATTERS_DATA"])
