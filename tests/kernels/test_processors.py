"""The kernels' other branches, compiled as for a processor without AVX-512."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

FILES = [str(Path(__file__).parents[1] / "engines" / f"test_{n}.py") for n in ("engines", "stages")]
CHOSEN = "the_definition or (kind_of_swap and (combined_regression or net_tanh or matern))"
OLDER = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="they run natively here")
def test_the_portable_branches_equal_the_definition(tmp_path):
    script = (
        "import sys, pytest; from whatmatters.kernels.simd.llvm import supports\n"
        "assert not supports('avx512f') and not supports('avx512vbmi2')\n"
        f"sys.exit(pytest.main(['-q', '-k', {CHOSEN!r}, *{FILES!r}]))"
    )
    env = os.environ | OLDER | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
