import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from whatmatters.io.tables import read, read_table

CLEAN = """\
name,price,ratio,day,flag,count
"Smith, A",1234.5,0.25,2024-01-02,true,1200
Bob,22.75,0.5,2024-03-15,false,3
Cy,-3.125,,2024-12-25,true,45000
Di,50000.1,0.75,2023-07-04,false,7
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
EXPECTED = pd.DataFrame(
    {
        "name": ["Smith, A", "Bob", "Cy", "Di"],
        "price": [1234.5, 22.75, -3.125, 50000.1],
        "ratio": [0.25, 0.5, np.nan, 0.75],
        "day": np.array(["2024-01-02", "2024-03-15", "2024-12-25", "2023-07-04"], "M8[us]"),
        "flag": [True, False, True, False],
        "count": [1200, 3, 45000, 7],
    }
)


@pytest.fixture
def opened(tmp_path):
    def opened(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return opened


@pytest.fixture
def column(opened):
    def column(*cells, delimiter=";", **options):
        lines = [f"x{delimiter}k", *(f'"{cell}"{delimiter}k{i}' for i, cell in enumerate(cells))]
        table = opened("\n".join(lines), encoding="utf-8", **options)
        return table.frame["x"], table.assumed

    return column


SAVED = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": EXPECTED.to_csv(index=False, sep="\t").encode("utf-16"),
    "bars": EXPECTED.to_csv(index=False, sep="|"),
    "decimal commas": EXPECTED.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": EXPECTED.to_csv(index=False, decimal=","),
    "all quoted": EXPECTED.to_csv(index=False, quoting=1),
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  A", ", A"),
    "declared delimiter": "sep=,\n" + CLEAN,
    "title": "Sales, by person\n\n" + CLEAN,
    "padded title": "Sales,,,,,\n,,,,,\n" + CLEAN,
    "export details": "Exported,2024-01-01\nBy,me,and,you\n" + CLEAN,
    "group names": "Who,Values,,,Other,\n" + CLEAN,
    "units": HEADER + ",$,-,,,pcs\n" + "".join(ROWS),
    "no units": HEADER + ",-,-,,,-\n" + "".join(ROWS),
    "empty rows": CLEAN.replace("\nCy", "\n\n  \n,,,,,\nCy") + ",,,,,\n\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in the rows only": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "total": CLEAN + "Total,51254.225,,,,46210\n",
    "footnote": CLEAN + "\nSource: our shop\n",
    "two files joined": HEADER + "".join(ROWS[:2]) + HEADER + "".join(ROWS[2:]),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "other gaps": CLEAN.replace(",,", ",#DIV/0!,"),
    "capital flags": CLEAN.replace("true", "TRUE"),
    **{
        form: EXPECTED.to_csv(index=False, date_format=form)
        for form in ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]
    },
    "japanese dates": EXPECTED.to_csv(index=False, date_format="%Y年%m月%d日"),
    "twelve hours": EXPECTED.to_csv(index=False, date_format="%d/%m/%Y %I:%M %p"),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved_the_table_is_the_same(opened, way):
    assert_frame_equal(opened(SAVED[way]).frame, EXPECTED)


@pytest.mark.parametrize(
    ("encoding", "names", "said"),
    [
        ("cp1252", ["Größe", "Stadt", "Köln"], "Windows-1252"),
        ("cp932", ["高さ", "材料", "コンクリート"], "Shift-JIS"),
        ("utf-8", ["高さ", "材料", "鋼"], "UTF-8"),
        ("utf-8", ["size", "town", "Köln Födâ-Geçtârâ"], "UTF-8"),
        ("utf-16", ["Größe", "材料", "鋼"], "UTF-16"),
    ],
)
def test_names_and_values_survive_their_encoding(opened, encoding, names, said):
    frame = pd.DataFrame({names[0]: np.arange(50) / 4, names[1]: [names[2], "other"] * 25})
    table = opened(frame.to_csv(index=False).encode(encoding))
    assert_frame_equal(table.frame, frame)
    assert said in table.assumed


@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "heading"),
    [
        *(("cp1252", name) for name in ("Wohnfläche;Straße", "Größe;Lage", "Durée;Année")),
        *((code, "面積;価格の区分") for code in ("cp932", "utf-8", "utf-8-sig", "utf-16")),
    ],
)
def test_many_rows_of_numbers_do_not_hide_the_encoding(opened, encoding, heading, end):
    lines = [f"{40 + k * 37 % 160};{k % 9}" for k in range(600)]
    assert list(opened(end.join([heading, *lines]).encode(encoding)).frame) == heading.split(";")


def test_symbols_in_a_tiny_utf8_file_survive(opened):
    assert "UTF-8" in opened('x;k\n"(12.5)";k0\n"3-";k1\n"−4";k2\n"１２";k3').assumed


def test_a_wrong_guess_that_cannot_be_decoded_asks_for_the_encoding(opened, monkeypatch):
    monkeypatch.setattr("chardet.detect", lambda *_, **__: {"encoding": "Windows-1252"})
    content = "高さ,材料\n1,鋼\n".encode("cp932")
    with pytest.raises(ValueError, match='encoding="cp932"'):
        opened(content)
    assert list(opened(content, encoding="cp932").frame) == ["高さ", "材料"]


def test_any_encoding_can_be_named(opened):
    table = opened("город,n\nМосква,1\n".encode("cp1251"), encoding="cp1251")
    assert table.frame.to_dict("list") == {"город": ["Москва"], "n": [1]}


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234.5", "1.234"], [1234.5, 1.234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1\xa0234,5", "1'000"], [1234.5, 1000]),
        (["(12.5)", "3-", "−4", "+5", "１２"], [-12.5, -3, -4, 5, 12]),
        (["$1,200.50", "-$3", "7"], [1200.5, -3, 7]),
        (["12 %", "7.5%"], [12, 7.5]),
        (["5 kg", "6kg", "7 g"], [5, 6, np.nan]),
        (["1,5E-3", "-Inf", "none", "-", "N/A"], [0.0015, -np.inf, np.nan, np.nan, np.nan]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
    ],
)
def test_numbers_are_read_as_people_write_them(column, cells, numbers):
    np.testing.assert_array_equal(column(*cells)[0].to_numpy(), np.array(numbers), strict=True)


@pytest.mark.parametrize(
    "cells",
    [
        ["2D", "3D"],
        ["1st", "2nd"],
        ["1.2.10", "1.3.11"],
        ["+", "-"],
        ["64-32-16", "20-40-20"],
        ["(100,)", "(50,)"],
        ["None", "Na"],
        ["1-2", "3-4"],
    ],
)
def test_labels_stay_labels(column, cells):
    assert column(*cells)[0].tolist() == cells


def test_a_doubtful_mark_is_asked_about(column):
    with pytest.raises(ValueError, match=r"'x', '1\.234'.*decimal="):
        column("1.234", "12")
    assert column("1.234", "12", decimal=",")[0].tolist() == [1234, 12]
    assert column("1.234", "12", decimal=".")[0].tolist() == [1.234, 12]
    assert column("1.234", "12", delimiter=",")[0].tolist() == [1.234, 12]


def test_one_column_settles_the_mark_of_another(opened):
    assert opened("a;b\n1.234;0,5\n").frame["a"][0] == 1234
    assert opened("a;b\n1.234;0.5\n").frame["a"][0] == 1.234


def test_a_doubtful_date_is_asked_about(column):
    with pytest.raises(ValueError, match=r"'x', '01/02/2024'.*dates="):
        column("01/02/2024", "03/04/2024")
    assert column("01/02/2024", dates="day-first")[0][0] == pd.Timestamp("2024-02-01")
    assert column("01/02/99", dates="month-first")[0][0] == pd.Timestamp("1999-01-02")


def test_times_with_offsets_are_on_one_clock(column):
    times = column("2024-01-02T10:00:00+02:00", "2024-01-02T08:00:00Z")[0]
    assert times.tolist() == [pd.Timestamp("2024-01-02 08:00")] * 2


def test_a_stray_cell_is_a_gap_and_is_named(column):
    values, assumed = column(1.5, "about 2", 3, 4)
    np.testing.assert_array_equal(values, [1.5, np.nan, 3, 4])
    assert "'about 2' on line 3 as missing in 'x'" in assumed
    assert column(1.5, "about 2", 3, text=["x"])[0].tolist() == ["1.5", "about 2", "3"]


def test_a_repeated_word_among_few_numbers_is_a_level_and_is_named(column):
    values, assumed = column(*[0, 1, 2, "3+"] * 10)
    assert set(values) == {"0", "1", "2", "3+"}
    assert "'x' as text, with '3+' among numbers" in assumed


def test_levels_that_look_alike_are_kept_and_named(column):
    values, assumed = column("Aa", "AA", "Aa")
    assert values.tolist() == ["Aa", "AA", "Aa"]
    assert "'Aa' and 'AA' as two values of 'x'" in assumed


def test_more_spellings_of_a_gap_can_be_named(column):
    values = column("-999.0", "lost", "lost", 2, missing=["-999", "lost"])[0]
    np.testing.assert_array_equal(values, [np.nan, np.nan, np.nan, 2])


def test_a_short_row_is_kept_and_named(opened):
    table = opened("a,b,c\n1,2,3\n4,5\n6,7,8\n")
    np.testing.assert_array_equal(table.frame, [[1, 2, 3], [4, 5, np.nan], [6, 7, 8]])
    assert "line 3" in table.assumed


def test_a_last_row_called_total_is_kept_unless_it_adds_up(opened):
    assert len(opened("firm,size\nShell,5\nBP,4\nTotal,3\n").frame) == 3


def test_a_cell_may_hold_line_breaks_and_be_huge(opened):
    cell = "x\n" + "y" * 200_000
    assert opened(f'a,b\n1,"{cell}"\n2,z\n').frame["b"].tolist() == [cell, "z"]


def test_columns_without_a_name_of_their_own_get_one(opened):
    assert list(opened(",a,a\n0,1,2\n").frame) == ["Unnamed: 0", "a", "a.1"]
    assert opened("1.5,2\n3,4\n").frame.to_dict("list") == {"x0": [1.5, 3], "x1": [2, 4]}
    assert list(opened("2019,2020\n3,4\n", header_row=1).frame) == ["2019", "2020"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "it is empty"),
        (" \n,,\n", {}, "it is empty"),
        ("a,b\n", {}, "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, "line 3 has more cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', {}, "line 2 opens a quote"),
        ('a,b\n1,"x\n2,y\n3,"z\n', {}, "line 2 opens a quote"),
        (b"PK\3\4 not a workbook", {}, "damaged"),
        (b"PAR1\0 cut short", {}, "Parquet"),
        (bytes(range(256)) * 4, {}, "not Excel, Parquet or text"),
        (CLEAN, {"encoding": "klingon"}, "klingon"),
        (CLEAN, {"delimiter": ";;"}, "one character"),
        (CLEAN, {"header_row": 99}, "nothing on that line"),
        (CLEAN, {"text": ["prize"]}, "Did you mean 'price'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(opened, content, options, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        opened(content, **options)


def test_a_file_past_the_limit_is_refused(opened, monkeypatch):
    monkeypatch.setattr(read, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="limit"):
        opened(CLEAN)


def test_a_workbook_gives_its_largest_sheet_or_the_named_one(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="Notes", index=False)
        EXPECTED.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Sales"
    table = read_table(path)
    assert_frame_equal(table.frame, EXPECTED)
    assert "'Data'" in table.assumed and "line 3" in table.assumed
    assert list(read_table(path, sheet="Notes").frame) == ["note"]


def test_parquet_keeps_its_types_and_its_named_index(tmp_path):
    frame = pd.DataFrame(
        {"cost": [decimal.Decimal("1.50")], "day": [datetime.date(2024, 1, 2)], "code": ["007"]},
        pd.Index([5], name="id"),
    )
    frame.to_parquet(tmp_path / "misnamed.csv")
    (row,) = read_table(tmp_path / "misnamed.csv").frame.to_dict("records")
    assert row == {"id": 5, "cost": 1.5, "day": pd.Timestamp("2024-01-02"), "code": "007"}


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_come_back_to_the_last_digit(opened, seed):
    random = np.random.default_rng(seed)
    n = int(random.choice([5, 60, 1500]))
    frame = pd.DataFrame(
        {
            "x; y, z": random.normal(size=n) * 10.0 ** random.integers(-20, 20, n),
            "gaps": np.where(np.arange(n) % 3 == 1, np.nan, random.random(n)),
            "whole": random.integers(-(10**6), 10**6, n),
            "word": random.choice(["a,b", 'say "hi"', "c;d", "two\nlines"][: 2 + seed % 3], n),
            "when": random.integers(0, 2 * 10**9, n).astype("M8[s]").astype("M8[us]"),
        }
    )
    saved = frame.to_csv(index=False, sep=",;\t|"[seed % 4], decimal=".,"[seed // 6])
    assert_frame_equal(opened(saved).frame, frame, check_exact=True)


def test_titanic_reads_as_pandas_reads_it(data):
    theirs = pd.read_csv(data / "titanic.csv")
    theirs["Name"] = theirs["Name"].str.strip()
    assert_frame_equal(read_table(data / "titanic.csv").frame, theirs)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("name", ["Temp °C", "Area m²", "Cost £", "Size µm", "Fee €", "Mean ±"])
def test_one_sign_in_a_name_survives(opened, name, encoding):
    text = f"{name},y\n" + "".join(f"{180 + i},{i % 7}.5\n" for i in range(40))
    assert list(opened(text.encode(encoding)).frame) == [name, "y"]


def workbook(path, rows, strays=(), **other_sheets):
    import openpyxl

    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for address in strays:
        book.active[address] = "checked"
    for name, addresses in other_sheets.items():
        sheet = book.create_sheet(name)
        for address in addresses:
            sheet[address] = "x"
    book.save(path)
    return path


GLUCOSE = ["Sample", "Glucose 0", "Glucose 30", "Glucose 60", "Area"]
PAIRS = ["Sample", "Glucose 0", "Glucose 30", "Insulin 0", "Insulin 30"]


@pytest.mark.parametrize(
    ("headings", "names"),
    [
        ("Sample,Glucose,,,Area\n,0,30,60,", GLUCOSE),
        ("Lab results\n\nSample,Glucose,,,Area\n,0,30,60,", GLUCOSE),
        ("Sample,Glucose,,,Area\n,0,30,60,mm2", GLUCOSE),
        ("Sample,Glucose,Glucose,Glucose,Area\n,0,30,60,", GLUCOSE),
        ("Sample,Glucose,,Insulin,\n,0,30,0,30", PAIRS),
        (",Glucose,,Insulin,\nSample,0,30,0,30", PAIRS),
        ("Sample,Trial,,,\n,1,2,3,4", ["Sample", "Trial 1", "Trial 2", "Trial 3", "Trial 4"]),
        ("Id,2023,,2024,\n,H1,H2,H1,H2", ["Id", "2023 H1", "2023 H2", "2024 H1", "2024 H2"]),
    ],
)
def test_merged_headings_join_their_sub_headings(opened, tmp_path, headings, names):
    rows = [[f"S{i}", 90 + i, 140 - i, 110 + i % 5, 7000 + i] for i in range(20)]
    expected = pd.DataFrame(rows, columns=names)
    text = opened(f"{headings}\n{expected.to_csv(index=False, header=False)}")
    top = [
        [int(c) if c.isdigit() else c or None for c in r.split(",")] for r in headings.split("\n")
    ]
    for table in text, read_table(workbook(tmp_path / "lab.xlsx", top + rows)):
        assert_frame_equal(table.frame, expected)
        assert "column names on lines" in table.assumed


@pytest.mark.parametrize("text", ["id,x,,y\na,1,2,3\n", "id,x,,y\n,1,2,3\n", "id,x,,y\na,1,2,NA\n"])
def test_a_first_row_under_an_unnamed_column_is_data(opened, text):
    assert len(opened(text + "b,4,5,6\nc,7,8,9\n").frame) == 3


@pytest.mark.parametrize(
    "form",
    [
        "{} ± 0.7",
        "{}±0.7",
        "{} +/- 0.7",
        "{}+-7e-1",
        "({} ± 0.7)",
        "{} ± 0.7 kg",
        "{} ± 0.7ab",
        "{}% ± 1%",
    ],
)
def test_a_number_with_its_spread_is_that_number(column, form):
    values, assumed = column(form.format(81.7), form.format(-3.25), form.format(4))
    assert values.tolist() == [81.7, -3.25, 4]
    assert "'x' as the numbers before ±" in assumed


def test_a_column_of_nearly_numbers_is_named(column):
    assert "'81.7 (0.7)' is not one number" in column("81.7 (0.7)", "3.5 (0.1)")[1]


@pytest.mark.parametrize("delimiter", " \t,;")
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("stem", ["", "car"])
def test_r_leaves_its_row_names_without_a_heading(opened, delimiter, quote, stem):
    rows = [["'x'", "'y'"], *([f"'{stem}{i + 1}'", f"{i / 2}", f"{i * 3}"] for i in range(9))]
    table = opened("\n".join(map(delimiter.join, rows)).replace("'", quote))
    assert list(table.frame) == ["Unnamed: 0", "x", "y"] and "row names" in table.assumed
    assert table.frame.iloc[3, 1:].tolist() == [1.5, 9]


def test_bare_decimal_commas_are_not_taken_for_row_names(opened):
    with pytest.raises(ValueError, match="more cells"):
        opened("id,weight\n1,70,5\n2,81,2\n3,64,0\n")


@pytest.mark.parametrize("stray", ["A1048576", "XFD1048576", "XFD40", "F900000"])
def test_a_stray_cell_far_away_changes_nothing(tmp_path, stray):
    rows = [[], [], ["x", "y"], *([i, i / 4] for i in range(20))]
    path = workbook(tmp_path / "t.xlsx", rows, [stray], Notes=["A1", "XFD1048576"])
    table = read_table(path)
    assert_frame_equal(table.frame, pd.DataFrame(rows[3:], columns=rows[2]))
    assert f"line {stray.lstrip('AXFD')} left out" in table.assumed


def test_a_sheet_keeps_its_line_numbers_and_may_be_empty(tmp_path):
    path = workbook(tmp_path / "t.xlsx", [[], [], [None, "x", "y"], [None, 1, 2]], Empty=[])
    assert read_table(path, header_row=3).frame.to_dict("list") == {"x": [1], "y": [2]}
    with pytest.raises(ValueError, match="it is empty"):
        read_table(path, sheet="Empty")


@pytest.mark.parametrize("title", ["", "Genes\n"])
def test_too_many_columns_are_refused_before_they_are_read(opened, title):
    with pytest.raises(ValueError, match="100,002 columns"):
        opened(title + "\n".join(",".join([cell] * 100_002) for cell in "a12"))


def test_leading_zeros_are_not_dropped_in_silence(column):
    assert "'x' as numbers, without their leading zeros (text=)" in column("02139", "90210")[1]
    assert "zeros" not in column("0", "10", "0.5")[1]
    assert column("02139", "90210", text=["x"])[0].tolist() == ["02139", "90210"]
