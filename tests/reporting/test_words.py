import re

import numpy as np
import pandas as pd
import pytest

from whatmatters.effects.grids import automatic
from whatmatters.plots.layout import Line, Panel, Ruler
from whatmatters.reporting import words
from whatmatters.reporting.charts import chart
from whatmatters.text import percent, with_range


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((164_744, 151_200, 178_900), "165,000 (151,000 to 179,000)"),
        ((1452.3, 1410, 1490), "1,450 (1,410 to 1,490)"),
        ((0.4461, 0.2, 0.7), "0.45 (0.2 to 0.7)"),
        ((5.123, 0.002, 11), "5.1 (0.002 to 11)"),
        ((15.4, -300, 334), "15 (-300 to 330)"),
        ((164_744, np.nan, np.nan), "165,000"),
        ((0.6812, 0.53, 0.932, True), "68% (53% to 93%)"),
        ((0.004, 1e-9, 0.373, True), "0.4% (<0.001% to 37%)"),
    ],
)
def test_an_estimate_has_the_digits_that_its_interval_supports(numbers, text):
    assert with_range(*numbers) == text


@pytest.mark.parametrize(
    ("share", "text"), [(0.1148, "11%"), (0.1251, "13%"), (0.01449, "1.4%"), (0.00349, "0.3%")]
)
def test_a_percentage_is_rounded_once(share, text):
    assert percent(share) == text


def test_a_small_amount_beside_large_ones_keeps_two_digits():
    assert words.amounts([15.4, 414.8, 2270], 400, 140, False) == ["15", "410", "2,270"]


@pytest.mark.parametrize(
    ("verdicts", "count"), [("mum", 3), ("umu", 2), ("m" * 9, 6), ("uuu", 0), ("u" * 7 + "mm", 8)]
)
def test_no_row_is_folded_above_one_that_is_shown(verdicts, count):
    table = pd.DataFrame({"verdict": [{"m": "matters", "u": "unclear"}[v] for v in verdicts]})
    assert words.n_open(table) == count


@pytest.mark.parametrize("verdict", ["unclear", "negligible"])
@pytest.mark.parametrize(("low", "high"), [(0.1, 0.2), (-0.2, -0.1), (-0.1, 0.2)])
def test_an_interval_clear_of_zero_that_is_not_established_says_why(simple, verdict, low, high):
    row = {"verdict": verdict, "low": low, "high": high, "p_value": 0.02}
    assert ("excludes 0, but" in words.why_not(simple._source, row)) == (low * high > 0)


@pytest.mark.parametrize(("low", "high"), [(1, 100), (1e-5, 1e-1), (16, 512), (2, 9), (1e-12, 1e3)])
def test_labels_on_a_log_axis_keep_apart(low, high):
    places = [place for place, _ in Ruler(low, high, log=True).ticks()]
    assert len(places) > 1 and np.diff(places).min() >= 12


@pytest.mark.parametrize("count", [7, 24, 33, 40, 61])
@pytest.mark.parametrize("step", [1, 0.02])
def test_evenly_spread_values_have_even_data_bars(count, step):
    values = np.arange(count).repeat(10) * step
    axis = automatic("x", pd.Series(values), 12)
    view = chart(Panel(axis, [Line("y", 0, axis.keys)], values), Ruler(0, count), False)
    bars = np.array(re.findall(r"M(\S+) 100h\S+?v-(\d+)", view["density"]), float)
    assert bars[:, 1].min() >= 99 and np.ptp(np.diff(bars[:, 0])) < 0.3


def test_a_real_gap_shows_in_the_data_bars():
    values = np.r_[0:40, 60:100].astype(float)
    axis = automatic("x", pd.Series(values), 12)
    view = chart(Panel(axis, [Line("y", 0, axis.keys)], values), Ruler(0, 99), False)
    assert view["density"].count("M") == 20
