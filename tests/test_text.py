"""What is printed where the output's encoding is not Unicode, as in a file on Windows."""

import io
import sys

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from whatmatters.cli import main
from whatmatters.text import number, value_text, with_range

x, z = np.random.default_rng(0).uniform(-3, 3, (2, 30))
TRIALS = pd.DataFrame({"in:x": x, "in:z": z, "out:loss": x * x})


def redirect(monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    return sys.stdout.buffer


def test_numbers_can_be_pasted():
    assert [float(text(-v)) for text in (number, value_text) for v in (2, 1e-9)] == [-2, -1e-9] * 2
    assert with_range(-1500, -2500, -500) == "-1,500 (-2,500 to -500)"


@pytest.mark.parametrize(("encoding", "r2"), [("cp1252", "R²"), ("cp932", "R2"), ("ascii", "R2")])
def test_results_print_in_any_encoding(monkeypatch, encoding, r2):
    trials = TRIALS.rename(columns={"in:z": "in:높이"})
    ex, out = wm.analyze(trials), redirect(monkeypatch, encoding)
    print(wm.advise(trials), ex, ex.fit, ex.permutation_importance(), ex.findings())
    text = out.getvalue().decode(encoding)
    assert " -0." in text and f"({r2} " in text and "\\ub192" in text and "\\u2212" not in text


@pytest.mark.parametrize("encoding", ["cp1252", "cp932"])
def test_the_command_prints_no_escapes_of_its_own(monkeypatch, tmp_path, encoding):
    TRIALS.to_csv(tmp_path / "trials.csv", index=False)
    out = redirect(monkeypatch, encoding)
    with pytest.raises(SystemExit, match="0"):
        main([str(tmp_path / "trials.csv"), "--no-report"])
    assert b"-0." in out.getvalue() and b"\\" not in out.getvalue()
