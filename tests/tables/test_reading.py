"""Files as people save them give the frame that was written."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from downslope.tables import EXAMPLES, TableWarning, limits, read, read_table

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "city": rng.choice(["Paris", "New York, NY", "Oslo"], 40),
        "day": pd.date_range("2024-01-20", periods=40, unit="us"),
        "price": (rng.normal(size=40) * 3000).round(2),
        "count": rng.integers(1, 900, 40),
    }
)
CSV = SALES.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CSV.splitlines(keepends=True)


def assert_same(frame, expected):
    """Compare values and dtypes, but for that of text, which depends on the version of pandas."""
    pd.testing.assert_frame_equal(frame.astype({"city": object}), expected.astype({"city": object}))


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def workbook(startrow=0, startcol=0, **sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=startrow, startcol=startcol)
    return buffer.getvalue()


SAME = {
    "plain": CSV,
    "tabs": SALES.to_csv(index=False, sep="\t"),
    "bars": SALES.to_csv(index=False, sep="|"),
    "spaces": SALES.to_csv(index=False, sep=" "),
    "German": SALES.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "American": SALES.to_csv(index=False, float_format="${:,.2f}".format, date_format="%m/%d/%Y"),
    "month names": SALES.to_csv(index=False, date_format="%b %d, %Y"),
    "all quoted": SALES.to_csv(index=False, quoting=1),
    "space after commas": SALES.to_csv(index=False, sep="|", quoting=2).replace("|", ", "),
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "UTF-16": CSV.encode("utf-16"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "blank rows": "".join([HEADER, "\n", *ROWS[:9], ",,,\n  \n", *ROWS[9:], "\n\n"]),
    "empty columns": CSV.replace("\n", ",,\n"),
    "separator after rows only": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "spaces around names": " city ,day , price,count\n" + "".join(ROWS),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zstd": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "zip": zipped(table=CSV),
    "Parquet": SALES.to_parquet(),
    "workbook": workbook(Sales=SALES),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_frame(save, form):
    assert_same(read_table(save(SAME[form])), SALES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "Total,,123.5,9000\n", "totals or remarks at the end, from row 42"),
        (CSV + "\nSource: the office of sales\n", "totals or remarks"),
        (HEADER + ",,EUR,pieces\n" + "".join(ROWS), "as units or more header, from row 2"),
        ("Sales, as reported\n\n" + CSV, "as a title"),
        ("Sales,,,\n,,,\n" + CSV, "as a title"),
        ("Exported,2024-03-01\nSource,Till\n" + CSV, "as a title"),
        ("# a, b, c, d, e, f\n" + CSV, "as a title"),
        ("sep=,\n" + CSV, "as a title"),
        ("Place,,Amounts,\n" + CSV, "as a title"),
        (
            "".join([HEADER, *ROWS[:9], "\ufeff" + HEADER.upper(), *ROWS[9:]]),
            "1 row as the header repeated, from row 11",
        ),
        (CSV.replace("Paris", " PARIS ", 1).replace("Oslo", "oslo.", 1), "Merged 2 spellings in 'city'"),
        (workbook(2, 1, Notes=pd.DataFrame({"About": ["Sales"]}), Sales=SALES), ", not 'Notes'"),
    ],
)
def test_what_is_left_out_or_merged_gives_a_warning(save, content, message):
    with pytest.warns(TableWarning, match=message):
        assert_same(read_table(save(content)), SALES)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Café crème à la française", "Hôtel de la Cité, 5 €", "Château d'Évry"]),
        ("gbk", ["北京市朝阳区", "上海市浦东新区", "广州市天河区"]),
        ("shift_jis", ["東京都のマンション", "大阪府のアパート", "京都のいえ"]),
        ("cp1251", ["Москва, центр города", "Новосибирск", "Нижний Новгород"]),
    ],
)
def test_encodings(save, encoding, words):
    frame = pd.DataFrame({"place": words * 30, "size": 1.5})
    assert read_table(save(frame.to_csv(index=False).encode(encoding)))["place"].tolist() == frame["place"].tolist()


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        ("".join(ROWS), [0, 1, 2, 3], 40),
        (ROWS[0], [0, 1, 2, 3], 1),
        (HEADER + ROWS[0], list(SALES), 1),
        ("1,2,3\n4,5,6\n7,1,2\n", [0, 1, 2], 3),
        ("?,a,3\n4,b,6\n7,a,2\n", [0, 1, 2], 3),
        ("low,big,yes\nhigh,big,no\nlow,small,yes\nhigh,small,no\n", [0, 1, 2], 4),
        ("cost,size,buy\nhigh,big,no\nlow,small,yes\nhigh,small,no\n", ["cost", "size", "buy"], 3),
        ("0,1,2\n0.5,1.5,7\n0.25,3,8\n", ["0", "1", "2"], 2),
        ("country,2019,2020\nPeru,5,9\nChad,7,3\n", ["country", "2019", "2020"], 2),
        (",colour\n0,red\n1,blue\n2,red\n", ["Unnamed: 0", "colour"], 3),
        ("a,a,b\n1,2,3\n", ["a", "a.1", "b"], 1),
        ("city\nNew York\nLos Angeles\nSan Jose\n", ["city"], 3),
        ("  1.5   2.0 7\n 12.5\t3.0 8\n", [0, 1, 2], 2),
        ('18.0   8   307.\t"a b"\n15.0   6   35.\t"c"\n', [0, 1, 2, 3], 2),
        ("a,,,,,1\n" + "a,1,2,9,4,0\nb,7,1,3,4,1\n" * 2, [0, 1, 2, 3, 4, 5], 5),
        ("e,x,s,y,t,a\np,b,f,w,t,l\n", [0, 1, 2, 3, 4, 5], 2),
        ("1.5\t2\t7\n2.5\t\t3\t8\n3.5\t4\t9\n", [0, 1, 2], 3),
        ("1.5\t2\t7\n2.5\t\t8\n3.5\t4\t9\n", [0, 1, 2], 3),
        ("low,more,more\n" + "low,more,2\nhigh,2,more\n" * 2 + "low,4,4\n" * 5, [0, 1, 2], 10),
        ("1,5;2,5\n3,5;4,25\n", [0, 1], 2),
    ],
)
def test_the_header_is_told_from_data(save, content, columns, rows):
    frame = read(save(content)).frame
    assert (frame.columns.tolist(), len(frame)) == (columns, rows)


def test_a_header_without_a_name_for_row_names_is_not_shifted(save):
    with pytest.warns(TableWarning, match="one cell short"):
        frame = read_table(save('"x","y"\n"r1",5,7\n"r2",6,9\n'))
    assert frame["x"].tolist() == [5, 6]


def column(save, cells, separator=";", **corrections):
    text = pd.DataFrame({"x": cells, "other": 1}).to_csv(index=False, sep=separator)
    return read_table(save(text), **corrections)["x"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12", "1,000"], [1234.5, 12, 1000]),
        (["1.234,5", "12", "1.000"], [1234.5, 12, 1000]),
        (["1\u00a0234,5", "1'000", "0,125"], [1234.5, 1000, 0.125]),
        (["0.125", "1.234"], [0.125, 1.234]),
        (["987", "1,230", "12,345"], [987, 1230, 12345]),
        (["12,34,567", "5"], [1234567, 5]),
        (["$1,234", "-$5", "($7.50)"], [1234, -5, -7.5]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["12%", "7.5 %"], [0.12, 0.075]),
        ([f"{i}-" for i in range(12)], -np.arange(12)),
        (["−5", "5-", "+5", "１２", "1e3"], [-5, -5, 5, 12, 1000]),
        ([f"{i}.5 kg" for i in range(12)], [i + 0.5 for i in range(12)]),
        (["1", "?", "NA", "n/a", "-", "None", "", "2"], [1, *[np.nan] * 6, 2]),
    ],
)
def test_numbers(save, cells, values):
    np.testing.assert_array_equal(column(save, cells), values)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "012", "345"],
        ["12345678901234567890", "12345678901234567891"],
        ["1", "2", "3", "4+"] * 10,
        ["+", "-", "+"],
        ["NA", "EU", "APAC"] + ["EU"] * 30,
        ["None", "Mild", "Severe"] + ["Mild"] * 30,
        ["NA", "North", "South"] * 5,
        ["NA", "None"] * 5,
        list("abcdefABCDEF"),
    ],
)
def test_labels_that_look_like_numbers_or_gaps_survive(save, cells):
    assert column(save, cells).tolist() == cells


@pytest.mark.parametrize("cells", [["yes", "no", "NA"] * 5, ["male", "female"] * 10 + ["NA"], ["a", "b", "?"]])
def test_gaps_among_labels(save, cells):
    assert column(save, cells).isna().tolist() == [cell in ("NA", "?") for cell in cells]


@pytest.mark.parametrize("stray", ["about 7", "#DIV/0!", "inf"])
def test_a_stray_cell_is_reported_with_its_row(save, stray):
    with pytest.warns(TableWarning, match=f"'x'.*1 stray cell.*'{stray}' in row 4"):
        values = column(save, ["1.5", "2", stray, "4"])
    np.testing.assert_array_equal(values, [1.5, 2, np.nan, 4])


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["01/02/2024", "13/02/2024"], "2024-02-01"),
        (["1/2/24", "1/13/24"], "2024-01-02"),
        (["01.02.2024", "02.02.2024"], "2024-02-01"),
        (["2024/02/01 18:30", "2024/02/02 06:00"], "2024-02-01 18:30"),
        (["1/13/2024 6:30 PM", "1/14/2024"], "2024-01-13 18:30"),
        (["20141013T000000", "20150225T183000"], "2014-10-13"),
        (["9/23/68", "1/2/49"], "1968-09-23"),
        (["98/02/01", "99/12/13"], "1998-02-01"),
        (["1-Feb-24", "3 September 2024"], "2024-02-01"),
        (["2024年2月1日", "2024年12月13日"], "2024-02-01"),
        (["2024-02-01T12:00:00+02:00", "2024-02-02"], "2024-02-01 10:00"),
        ([f"01/{month:02}/{year}" for year in (2023, 2024) for month in range(2, 13)], "2023-02-01"),
    ],
)
def test_dates(save, cells, first):
    dates = column(save, cells)
    assert dates[0] == pd.Timestamp(first) and dates.notna().all()


@pytest.mark.parametrize(
    ("cells", "flag", "correction", "first"),
    [
        (["01/02/2024", "03/04/2024"], "dates=", {"dates": "mdy"}, pd.Timestamp("2024-01-02")),
        (["1,234", "5,678"], "decimal=", {"decimal": ","}, 1.234),
        (["1.234", "5.678"], "decimal=", {"decimal": ","}, 1234),
    ],
)
def test_an_ambiguous_column_stays_text_until_corrected(save, cells, flag, correction, first):
    with pytest.warns(TableWarning, match=f"'x' is ambiguous.*{flag}"):
        assert column(save, cells).tolist() == cells
    assert column(save, cells, **correction)[0] == first


def test_the_century_of_short_years_is_shown(save):
    assert "two-digit years are 1950 to 2049" in [guess.what for guess in read(save("born\n9/23/68\n1/2/49\n")).guesses]


def test_other_columns_settle_an_ambiguous_one(save):
    frame = read_table(save("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n"))
    assert frame.iloc[0].tolist()[:3] == [1234, 0.5, pd.Timestamp("2024-02-01")]


def test_a_workbook_number_is_never_taken_for_thousands(save):
    frame = read_table(save(workbook(Sheet=pd.DataFrame({"a": [1.234, 5.678], "b": ["0,5", "1,5"]}))))
    assert frame.to_numpy().tolist() == [[1.234, 0.5], [5.678, 1.5]]


@pytest.mark.parametrize(
    ("content", "corrections", "expected"),
    [
        ("a:b\n1:2\n", {"separator": ":"}, {"a": [1], "b": [2]}),
        ("a,b\n1,2\n", {"header": False}, {0: ["a", "1"], 1: ["b", "2"]}),
        ("7,9\n1,2\n", {"header": True}, {"7": [1], "9": [2]}),
        ("1,2,3,4\n\na,b\n1,2\n3,4\n", {"skip": 2, "footer": 1}, {"a": [1], "b": [2]}),
        ('a,b\n"x,1\n', {"quote": "none"}, {"a": ['"x'], "b": [1]}),
        ("a,b\né,1\n".encode("cp850"), {"encoding": "cp850"}, {"a": ["é"], "b": [1]}),
        ("a,b\n-7.0,x\n1,void\n", {"missing": [-7, "void"]}, {"a": [None, 1], "b": ["x", None]}),
        ("a,b\n?,1\nx,2\n", {"not_missing": "?"}, {"a": ["?", "x"], "b": [1, 2]}),
        ("a,b\nx,1\nX,2\n", {"keep_case": True, "kinds": {"B": "category"}}, {"a": ["x", "X"], "b": ["1", "2"]}),
        (workbook(Big=SALES, Small=pd.DataFrame({"a": [1]})), {"sheet": "small"}, {"a": [1]}),
    ],
)
def test_each_guess_can_be_corrected(save, content, corrections, expected):
    frame = read_table(save(content), **corrections)
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == expected


def test_guesses_come_with_their_flags(save):
    guesses = {guess.what: guess for guess in read(save(SAME["German"])).guesses}
    assert guesses["separator"].value == "semicolon"
    assert (guesses["decimal comma"].value, guesses["decimal comma"].flag) == ("in 'price'", "--decimal .")
    assert guesses["day first"].flag == "--dates mdy"


@pytest.mark.parametrize("end", ["", "\n", '"Oslo\nNord",2024-05-01,3,4\n', 'Oslo, "2024-05-01", 3, 4\n'])
def test_a_long_file_is_read_as_a_short_one_is(save, end):
    frame = read(save("Sales\n" + CSV + "".join(ROWS * 9) + end)).frame
    assert_same(frame[:400], pd.concat([SALES] * 10, ignore_index=True))
    assert frame[400:]["count"].tolist() == ([4] if end.strip() else [])


def test_a_short_row_is_kept_and_reported(save):
    with pytest.warns(TableWarning, match=r"Too few cells in 1 row \(row 42\)"):
        assert len(read_table(save(CSV + "Oslo,2024-05-01,3"))) == 41


def test_a_cell_may_hold_line_breaks(save):
    assert read_table(save('a,b,c\n"x\ny, z",1,2\nw,3,4\n'))["a"].tolist() == ["x\ny, z", "w"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "header but no rows"),
        (CSV + "Rome, Italy,2024-05-01,3,4\n", "row 42 has 5 cells where the table has 4"),
        ('a,b,c\n1,2,3\n1,2,"x\n4,5,6\n7,8,9\n', "quote in row 3 is never closed"),
        (SAME["gzip"][:-20], "damaged"),
        (SAME["workbook"][:2000], "damaged"),
        (SAME["Parquet"][:-20], "damaged"),
        (zipped(a=CSV, b=CSV), "several files"),
        ('[{"a": 1}]', "JSON"),
        (rng.bytes(5000), "not text"),
        (",".join(["1"] * 20_001), "limit is 20,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(save, content, message):
    with pytest.raises(ValueError, match=f"Cannot read .*table.csv.*{message}"):
        read_table(save(content))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zipped(table=data)])
def test_a_file_past_the_size_limit_is_refused(save, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_BYTES", 5000)
    with pytest.raises(ValueError, match="the limit"):
        read_table(save(pack(b"1,2\n" * 2000)))


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_have_a_target(name):
    table = read(name)
    assert len(table.frame) >= 150 and table.frame[table.target].nunique() > 1


def test_an_unknown_name_lists_the_examples():
    with pytest.raises(FileNotFoundError, match="digits"):
        read_table("digtis")


def test_a_frame_can_be_saved_again(save, tmp_path):
    read_table(save(SAME["German"])).to_parquet(tmp_path / "again.parquet")
    assert_same(read_table(tmp_path / "again.parquet"), SALES)


@pytest.mark.parametrize(("encoding", "city"), [("cp1251", "Нижний Новгород"), ("cp1252", "Besançon près Genève")])
def test_a_legacy_encoding_that_shows_only_far_down_the_file(tmp_path, encoding, city):
    (tmp_path / "late.csv").write_bytes(("n,city\n" + "1,Rome\n" * 9000 + f"2,{city}\n" * 99).encode(encoding))
    assert read_table(tmp_path / "late.csv")["city"].iloc[-1] == city
