"""What a format declares stands, and one table gives one result in every format."""

import datetime
import io
import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from downslope.tables import Log, Schema, TableWarning, as_frame, describe, limits, prepare, read_for, read_table

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
N = 60
MINUTES = rng.integers(60, 2600, N).tolist()
TABLE = pd.DataFrame(
    {
        "rate": rng.uniform(0, 0.3, N).round(3),
        "mass": [Decimal(f"{i}.250") for i in range(1, N + 1)],
        "count": pd.array([None, *range(N - 1)], "Int64"),
        "day": pd.date_range("2024-01-20 06:30", periods=N, freq="31h"),
        "worked": pd.to_timedelta(MINUTES, "min"),
        "opens": [datetime.time(6 + i % 9, 30) for i in range(N)],
        "member": rng.random(N) < 0.5,
        "code": np.resize(["007", "012", "345"], N),
        "gene": np.resize(["AA", "Aa", "aa"], N),
        "version": np.resize(["1.1", "1.10", "1.2"], N),
        "shop": np.resize(["North", "South", None], N),
    }
)
AS_SHOWN = TABLE.assign(
    rate=[f"{rate:.1%}" for rate in TABLE["rate"]],
    day=TABLE["day"].dt.strftime("%m/%d/%Y %I:%M %p"),
    worked=[f"{minutes // 60}:{minutes % 60:02}:00" for minutes in MINUTES],
    member=np.where(TABLE["member"], "TRUE", "FALSE"),
)


def parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(table), buffer, **options)
    return buffer.getvalue()


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def test_any_format_predicts_alike_after_training_on_any_other(save, save_sheet):
    paths = [
        save(TABLE.to_csv(index=False), "plain.csv"),
        save(AS_SHOWN.to_csv(index=False), "shown.csv"),
        save(parquet(TABLE), "table.parquet"),
        save_sheet([list(TABLE), *cells(TABLE)]),
    ]
    frames = [*map(read_table, paths), TABLE, AS_SHOWN, as_frame(pl.from_pandas(TABLE))]
    frames.append(pd.read_parquet(paths[2], dtype_backend="pyarrow"))
    schemas = list(map(Schema.learn, frames))
    frames += [read_for(schemas[0], path)[0] for path in paths]
    expected = schemas[0].apply(frames[0])
    assert expected.nunique()[["gene", "version", "code"]].tolist() == [3, 3, 3]
    assert expected.iloc[1].tolist()[:5] == [TABLE["rate"][1], 2.25, 0, TABLE["day"][1], pytest.approx(MINUTES[1] / 60)]
    for schema, frame in itertools.product(schemas, frames):
        clean = schema.apply(frame[frame.columns[::-1]]).reset_index(drop=True)
        pd.testing.assert_frame_equal(clean, expected)


@pytest.mark.parametrize(("trained", "expected"), [([0.1, 0.25], 0.12), ([10, 25], 12), (["10%", "25%"], 0.12)])
def test_a_percent_sign_is_read_on_the_scale_of_training(save, trained, expected):
    schema, path = Schema.learn(pd.DataFrame({"rate": trained})), save("rate,x\n12%,1\n")
    assert cells(schema.apply(read_table(path))) == cells(schema.apply(read_for(schema, path)[0])) == [[expected]]


@pytest.mark.parametrize(("trained", "new"), [(["10%", "25%"], 12), (["$10", "$25"], "€12")])
def test_another_unit_than_in_training_is_pointed_out(trained, new):
    with pytest.warns(TableWarning, match="'x' had .* in training"):
        Schema.learn(pd.DataFrame({"x": trained})).apply(pd.DataFrame({"x": [new]}))


@pytest.mark.parametrize("signs", ["$€¥", ["USD ", "CHF "]])
def test_mixed_currencies_are_not_one_column_of_numbers(save, signs):
    path = save("price,n\n" + "".join(f"{signs[i % len(signs)]}{10 + i},{i % 4}\n" for i in range(39)))
    with pytest.warns(TableWarning, match="'price' mixes the currencies"):
        frame = read_table(path)
    with pytest.raises(ValueError, match="'price' mixes the currencies"):
        Schema.learn(frame)


FAR = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), datetime.datetime(2024, 5, 6, 7)]
DECLARED = {
    "decimal": (pa.array([Decimal("1.250"), None, Decimal("12.500")]), [1.25, None, 12.5]),
    "long decimal": (pa.array([Decimal(10**20 + i) for i in range(3)]), None),
    "long integer": (pa.array([2**60 + 1, None, 2**60 + 2]), None),
    "binary": (pa.array([b"\xff" * 4, b"\xfe\0ab", None], pa.binary(4)), None),
    "digits": (pa.array(["10115", "1.10", "12E3"]), None),
    "spellings": (pa.array(["North", "north", "NA"]), None),
    "levels": (pa.array(["1.1", "1.10", "?"]).dictionary_encode(), None),
    "duration": (pa.array([datetime.timedelta(days=400), None, datetime.timedelta(seconds=1)]), None),
    "far": (pa.array(FAR), None),
    "far days": (pa.array([day.date() for day in FAR]), [day.replace(hour=0) for day in FAR]),
    "struct": (pa.array([{"a": "x"}, {"a": "y"}, None]), None),
}


@pytest.mark.parametrize("int96", [False, True])
@pytest.mark.parametrize("kind", DECLARED)
def test_a_parquet_column_comes_through_as_it_is(save, kind, int96):
    array, expected = DECLARED[kind]
    frame = read_table(
        save(parquet({"x": array, "size": ["1,5", "2,25", "3,5"]}, use_deprecated_int96_timestamps=int96))
    )
    assert [row[0] for row in cells(frame)] == (expected or array.to_pylist())
    clean = Schema.learn(frame).apply(frame, Log())
    assert len(describe(frame)) == 2 and clean["size"].tolist() == [1.5, 2.25, 3.5]


def test_a_list_column_leaves_a_parquet_file_usable(save):
    frame = read_table(save(parquet({"tags": [["a"], ["a", "b"], None] * 5, "x": range(15)})))
    assert Schema.learn(frame).apply(frame).nunique().tolist() == [2, 15]


def test_a_workbooks_cell_types_stand(save_sheet):
    rows = [[1.234, 10**15 + i, "10115", "1.10", i > 0, datetime.timedelta(hours=20 + 9 * i)] for i in range(3)]
    assert cells(read_table(save_sheet([list("abcdef"), *rows]), decimal=",")) == rows


@pytest.mark.parametrize(
    "levels", [["AA", "Aa"], ["1.1", "1.10"], ["7", "007", "7.0"], ["No", "No.", "no"], ["NA", "Na"]]
)
def test_declared_levels_stay_apart(save, levels):
    frame = pd.DataFrame({"x": levels * 10, "z": 1.5})
    declared = [frame.astype({"x": "category"}), read_table(save(frame.to_csv(index=False)), kinds={"x": "category"})]
    for schema in map(Schema.learn, declared):
        alone = [schema.apply(frame[i : i + 1])["x"].tolist()[0] for i in range(len(levels))]
        assert alone == levels


def test_numbers_that_cannot_tell_levels_apart_are_pointed_out():
    schema = Schema.learn(pd.DataFrame({"x": pd.Categorical(["1.1", "1.10"])}))
    with pytest.warns(TableWarning, match="cannot tell '1.1', '1.10' apart"):
        schema.apply(pd.DataFrame({"x": [1.1]}))


@pytest.mark.parametrize("task", [None, "classification"])
def test_classes_that_are_equal_as_numbers_stay_apart(save, task):
    classes = ["1.1", "1.10", "1.2", "1.9"] + ["2.1", "2.10", "2.2", "2.20", "3.50"] * bool(task)
    path = save(pd.DataFrame({"x": rng.normal(size=90), "y": np.resize(classes, 90)}).to_csv(index=False))
    assert sorted(set(prepare(path, "y", task=task).y)) == classes


@pytest.mark.parametrize(
    "table",
    [
        {"note": pa.DictionaryArray.from_arrays(np.zeros(2000, "int32"), ["x" * 1000])},
        {"notes": pa.array([["x" * 1000]] * 2000)},
        {"zero": np.zeros(200_000)},
    ],
    ids=["text", "lists", "numbers"],
)
def test_a_small_parquet_file_that_unpacks_past_the_limit_is_never_unpacked(save, monkeypatch, table):
    path = save(parquet(table, store_schema=False))
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    monkeypatch.delattr(pq.ParquetFile, "read")
    assert path.stat().st_size < 10**4
    with pytest.raises(ValueError, match="the limit"):
        read_table(path)


@pytest.mark.parametrize("place", ["XFD1048576", "CV900000"])
def test_a_sheet_with_a_far_stray_cell_is_refused(save_sheet, place):
    with pytest.raises(ValueError, match=r"reaches row .* the limit"):
        read_table(save_sheet([["a", "b"], [1, 2]], **{place: "x"}))


TIMES = [datetime.datetime(2024, 6, 1) + datetime.timedelta(hours=61 * i, minutes=i) for i in range(60)]


@pytest.mark.parametrize(
    ("format", "ahead"),
    [
        ("%d/%m/%Y %H:%M:%S +0200", 2),
        ("%m/%d/%Y %I:%M %p -07:00", -7),
        ("%d.%m.%y %H.%M.00", 0),
        ("%d.%m.%Y, %H:%M GMT+2", 2),
        ("%Y-%m-%d %I:%M:%S %p", 0),
        ("%Y/%m/%d %I:%M%p", 0),
        ("%Y-%m-%d %H:%M:%S UTC", 0),
        ("%Y-%m-%d %H:%M:%S EST", -5),
        ("%Y-%m-%dT%H:%M:%S.%f+05:30", 5.5),
        ("%m/%d/%y %I:%M\u202f%p", 0),
        ("%B %d, %Y at %I:%M %p", 0),
        ("%d-%b-%y %H:%M", 0),
        ("%b %d %y %H:%M", 0),
        ("%a, %d %b %Y %H:%M:%S -0300", -3),
        ("%a %b %d %H:%M:%S +0100 %Y", 1),
        ("%d/%b/%Y:%H:%M:%S +0000", 0),
        ("%d%b%Y %H:%M", 0),
        ("%Y %b %d %H:%M", 0),
    ],
)
@pytest.mark.parametrize("september", ["Sep", "Sept", "Sept."])
def test_times_in_any_spelling(format, ahead, september):
    text = [(time + datetime.timedelta(hours=ahead)).strftime(format) for time in TIMES]
    frame = pd.DataFrame({"when": [cell.replace("Sep ", september + " ") for cell in text]})
    assert Schema.learn(frame).apply(frame)["when"].tolist() == TIMES


@pytest.mark.parametrize("days", [[44562, 44563.5], ["44562", "2022-01-02 12:00"], ["20220101", "44563,5"]])
def test_serial_numbers_where_dates_were_are_those_dates(days):
    clean = Schema.learn(TABLE[["day"]]).apply(pd.DataFrame({"day": days}))
    assert clean["day"].tolist() == [pd.Timestamp("2022-01-01"), pd.Timestamp("2022-01-02 12:00")]


@pytest.mark.parametrize(("dates", "kinds"), [(0, {"day": "date"}), (2, {}), (28, {})])
def test_serial_numbers_are_dates_among_dates_or_when_asked(save, dates, kinds):
    days = [f"2022-01-{i + 1:02}" if i < dates else 44562 + i for i in range(30)]
    frame = read_table(save(pd.DataFrame({"day": days, "x": 1}).to_csv(index=False)), kinds=kinds)
    assert frame["day"].tolist() == pd.date_range("2022-01-01", periods=30).tolist()


def test_dates_in_another_order_than_in_training_are_pointed_out():
    schema = Schema.learn(pd.DataFrame({"day": ["13/01/2024", "14/01/2024"]}))
    with pytest.warns(TableWarning, match="month first, and were day first"):
        schema.apply(pd.DataFrame({"day": ["01/13/2024", "01/02/2024"]}))


def test_a_dtype_given_later_overrules_the_kind_that_a_file_was_read_with(save):
    frame = read_table(save("a,b\n1,4\n2,5\n"), kinds={"a": "number", "b": "category"})
    schema = Schema.learn(frame.astype({"a": "category", "b": float}))
    assert [column.kind for column in schema.columns] == ["category", "number"]


@pytest.mark.parametrize(
    ("trained", "usual", "odd"),
    [("13/01/2024", "0{}/11/2024", "01/13/2024"), ("0.5", "{}.125", "1,5"), ("0,5", "{}.125", "1.5")],
)
def test_one_odd_cell_does_not_overrule_what_a_model_learned(trained, usual, odd):
    schema, rows = Schema.learn(pd.DataFrame({"x": [trained, None]})), [usual.format(i) for i in range(1, 10)]
    alone, beside = (schema.apply(pd.DataFrame({"x": cells}), Log()) for cells in (rows, [*rows, odd]))
    pd.testing.assert_frame_equal(beside[:9], alone)


def test_short_rows_that_would_be_padded_past_the_limit_are_refused(save):
    with pytest.raises(ValueError, match="4 GiB"):
        read_table(save(",".join(f"c{i}" for i in range(10_000)) + "\n" + "1,2\n" * 10**6))


def test_one_stray_date_does_not_turn_amounts_into_dates(save):
    pay = [20_000 + 1700 * i for i in range(40)]
    with pytest.warns(TableWarning, match="1 stray cell: '2024-01-02'"):
        frame = read_table(save("pay,n\n" + "".join(f"{cell},1\n" for cell in [*pay, "2024-01-02"])))
    assert frame["pay"].tolist()[:-1] == pay


def test_infinities_leave_a_column_of_few_numbers_numeric(save):
    with pytest.warns(TableWarning, match="20 stray cells: 'inf'"):
        frame = read_table(save("ratio,n\n" + "0.5,1\n1,2\n2,3\ninf,4\n-inf,5\n" * 10))
    assert frame["ratio"].sum() == 35


@pytest.mark.parametrize("name", ["day", "OrderDate", "ship_date"])
def test_numbers_that_may_be_serial_dates_are_pointed_out(save, name):
    with pytest.warns(TableWarning, match=f"may be a spreadsheet's dates.*'{name}': 'date'") as caught:
        read_table(save(f"{name},salary,update\n44562,44562,44562\n44600,44600,44600\n"))
    assert len(caught) == 1
