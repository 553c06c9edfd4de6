"""Sheets with several rows of headings, or with more on them than the table."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import whatmatters as wm
from tests.io.test_tables import workbook

RNG = np.random.default_rng(0)
RUNS = pd.DataFrame(
    [*product(["Pd", "Pt"], [150, 170], [20, 40])] * 2, columns=["catalyst", "heat", "time"]
)
RUNS["Yield"] = (RUNS["heat"] / 2 - RUNS["time"] / 4 + RNG.normal(size=16)).round(1)
TABLE = [list(RUNS.columns), *RUNS.to_numpy().tolist()]

SUMMARY = [["Summary"], ["catalyst", "mean", "sd"], ["Pd", 72.1, 5.5], ["Pt", 72.9, 5.7]]
BY_HEAT = [["heat", "mean"], [150, 67.5], [170, 77.5]]
ANOVA = [["Source", "SS", "df", "F"], *([f"term {k}", 1.5 * k, 1, 0.5 * k] for k in range(11))]
NOTES = [["Notes"], [], ["Run 3 was repeated"], ["The oven was slow"]]
MEANS = [["Mean", 160, 30, round(RUNS["Yield"].mean(), 2)], ["SD", 10.3, 10.3, 5.8]]


@pytest.fixture(params=["csv", "tsv", "xlsx"])
def saved(request, tmp_path):
    def saved(*placed):
        """A file of blocks, each given with the row and the column of its corner."""
        grid = np.full((60, 20), None)
        for top, left, block in placed:
            for i, row in enumerate(block):
                grid[top + i, left : left + len(row)] = row
        ends = np.argwhere(pd.notna(grid)).max(axis=0) + 1
        grid, path = grid[: ends[0], : ends[1]], tmp_path / f"sheet.{request.param}"
        if request.param == "xlsx":
            return workbook(path, grid.tolist())
        sep = "," if request.param == "csv" else "\t"
        pd.DataFrame(grid).to_csv(path, sep=sep, index=False, header=False)
        return path

    return saved


APART = {
    "a summary to the right": [(0, 0, TABLE), (0, 5, SUMMARY)],
    "numbers to the right": [(0, 0, TABLE), (0, 5, BY_HEAT)],
    "two summaries to the right": [(0, 0, TABLE), (0, 5, BY_HEAT), (5, 5, SUMMARY)],
    "a long summary to the right": [(0, 0, TABLE), (0, 6, ANOVA)],
    "a summary that runs on below": [(0, 0, TABLE), (8, 5, ANOVA)],
    "notes to the right": [(0, 0, TABLE), (0, 5, NOTES)],
    "a summary to the left": [(0, 4, TABLE), (0, 0, SUMMARY)],
    "a summary below": [(0, 0, TABLE), (18, 0, SUMMARY)],
    "numbers below": [(0, 0, TABLE), (19, 1, BY_HEAT)],
    "a long summary below": [(0, 0, TABLE), (18, 0, ANOVA)],
    "means below": [(0, 0, TABLE), (18, 0, MEANS)],
    "labelled numbers below": [(0, 0, TABLE), (18, 0, [["Best", 80.1], ["Worst", 64.2]])],
    "notes below": [(0, 0, TABLE), (18, 0, NOTES)],
    "a summary above": [(0, 0, SUMMARY), (5, 0, TABLE)],
    "all round": [(0, 3, BY_HEAT), (5, 3, TABLE), (5, 0, NOTES), (6, 8, SUMMARY), (24, 3, ANOVA)],
}


@pytest.mark.parametrize("layout", APART)
def test_what_stands_apart_is_left_out_with_a_note(saved, layout):
    table = wm.read_table(saved(*APART[layout]))
    assert_frame_equal(table.frame, RUNS)
    assert "left out as apart from the table" in table.assumed


def test_the_note_says_where_the_side_table_is(saved):
    said = wm.read_table(saved((0, 0, TABLE), (2, 5, SUMMARY))).assumed
    assert "the block from 'Summary' on lines 3 to 6 left out" in said


def test_means_are_found_with_their_labels_in_any_column(saved):
    path = saved((0, 0, [row[::-1] for row in [*TABLE, [], *MEANS]]))
    assert_frame_equal(wm.read_table(path).frame, RUNS.iloc[:, ::-1])


def split(rows, at, top=0):
    return [(top, 0, [row[:at] for row in rows]), (top, at + 1, [row[at:] for row in rows])]


WHOLE = {
    "a column before the response": split(TABLE, 3),
    "a column after the first": split(TABLE, 1),
    "a row under the names": [(0, 0, TABLE[:1]), (2, 0, TABLE[1:])],
    "a row between replicates": [(0, 0, TABLE[:9]), (10, 0, TABLE[9:])],
    "a row before the last": [(0, 0, TABLE[:-1]), (17, 0, TABLE[-1:])],
    "a row after each": [(2 * i, 0, [row]) for i, row in enumerate(TABLE)],
    "the names again": [(0, 0, TABLE[:7]), (8, 0, TABLE[:1] + TABLE[7:])],
    "both": [*split(TABLE[:5], 3), *split(TABLE[5:], 3, top=7)],
}


@pytest.mark.parametrize("layout", WHOLE)
def test_a_spacer_leaves_the_table_whole(saved, layout):
    table = wm.read_table(saved(*WHOLE[layout]))
    assert_frame_equal(table.frame, RUNS)
    assert "apart" not in table.assumed


def test_a_column_with_gaps_past_a_spacer_stays(saved):
    ash = [[0.5 + i] if i % 5 == 1 else [] for i in range(16)]
    frame = wm.read_table(saved((0, 0, TABLE), (0, 5, [["ash"], *ash]))).frame
    assert frame["ash"].dropna().to_dict() == {1: 1.5, 6: 6.5, 11: 11.5}


def test_a_sparse_flag_and_a_last_run_without_a_result_stay(saved):
    flags = [["cracked"], *(["yes"] if i % 5 == 1 else [] for i in range(16))]
    frame = wm.read_table(saved(*split([*TABLE[:-1], TABLE[-1][:3]], 3), (0, 6, flags))).frame
    assert frame.count().tolist() == [16, 16, 16, 15, 3]


def test_rows_with_identifiers_are_no_summary(saved):
    rows = [["id", "grade", "size"], *([f"S{i}", i % 3, 5 + i % 2] for i in range(12))]
    rows[-1][2] = None
    for at in 8, 12:
        assert len(wm.read_table(saved((0, 0, rows[:at]), (at + 1, 0, rows[at:]))).frame) == 12


def test_a_last_run_with_a_new_label_stays(saved):
    frame = wm.read_table(saved((0, 0, TABLE), (18, 0, [["none", 160, 30, 41.5]]))).frame
    assert frame.iloc[-1].tolist() == ["none", 160, 30, 41.5]


def test_columns_that_end_a_little_early_are_asked_about(saved):
    path = saved((0, 0, TABLE), (0, 5, [["ash"], *([i + 0.5] for i in range(13))]))
    with pytest.raises(ValueError, match=r"'ash' on lines 1 to 14 is past an empty.*header_row=1"):
        wm.read_table(path)
    assert wm.read_table(path, header_row=1).frame["ash"].count() == 13


def test_two_tables_of_like_size_are_asked_about(saved):
    second = [["speed", "feed", "depth", "wear"], *([i, i % 2, i % 3, i / 2] for i in range(12))]
    path = saved((0, 0, TABLE), (19, 0, second))
    with pytest.raises(ValueError, match=r"lines 1 to 17 and .* lines 20 to 32 are two tables"):
        wm.read_table(path)
    assert_frame_equal(wm.read_table(path, header_row=1).frame, RUNS)
    assert wm.read_table(path, header_row=20).frame["wear"].tolist() == [i / 2 for i in range(12)]


DESIGN = RUNS.set_axis(["A:Catalyst", "B:Heat", "C:Time", "Yield"], axis=1)
ROLES = ["Factor 1", "Factor 2", "Factor 3", "Response 1", "Response 2"]
BOOKKEEPING = {"Std": RNG.permutation(16) + 1, "Run": range(1, 17), "Space Type": "Factorial"}


def exported(units, n_more):
    """With a second response that no factor moves, which only its role tells from a covariate."""
    more = pd.DataFrame(BOOKKEEPING).iloc[:, :n_more]
    frame = pd.concat([more, DESIGN.assign(Haze=np.sin(np.arange(16) * 7.0).round(2))], axis=1)
    rows = [list(frame.columns), [None] * n_more + units, *frame.to_numpy().tolist()]
    return frame, [(0, n_more, [ROLES]), (1, 0, rows)]


@pytest.mark.parametrize("n_more", [0, 2, 3])
@pytest.mark.parametrize("units", [[None, "deg C", "min", "%", "NTU"], [None] * 3 + ["%"], []])
def test_design_experts_three_heading_rows_give_the_clean_result(saved, units, n_more):
    frame, blocks = exported(units, n_more)
    path = saved(*blocks)
    assert_frame_equal(wm.read_table(path).frame, frame)
    ex = wm.analyze(path, "Yield")
    assert ex.left_out["Haze"] == "another response"
    assert_frame_equal(ex.anova().to_frame(), wm.analyze(DESIGN, "Yield").anova().to_frame())


def test_a_response_is_an_input_when_it_is_named(saved):
    ex = wm.analyze(saved(*exported([], 2)[1]), "Yield", features=["B:Heat", "Haze"])
    assert ex.features == ("B:Heat", "Haze")


def test_roles_are_the_names_where_there_are_no_others(saved):
    frame = wm.read_table(saved((0, 0, [ROLES[:4], *TABLE[1:]]))).frame
    assert_frame_equal(frame, RUNS.set_axis(ROLES[:4], axis=1))
