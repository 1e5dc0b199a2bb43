"""A schema learns what columns are, and reads one row as it reads thousands."""

import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from downslope.tables import Schema, TableWarning, read, read_for, write_predictions

rng = np.random.default_rng(0)
N = 60


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def awkward_table(point, thousands, date_format):
    """Return text whose rows are each ambiguous alone, in many ways."""

    def numbers(values, form):
        return [format(value, form).translate({ord("."): point, ord(","): thousands}) for value in values]

    return pd.DataFrame(
        {
            "day": pd.date_range("2024-01-02", periods=N, freq="2D").strftime(date_format),
            "amount": numbers([1234, 12_000, 987, 1_234_567, *rng.integers(1000, 9999, N - 4)], ","),
            "ratio": numbers([1.234, 12, 5.5, 0.125, *rng.uniform(1, 9, N - 4)], ".3f"),
            "weight": [f"{weight} kg" for weight in rng.integers(1, 500, N)],
            "code": np.resize(["007", "A1", "1.0", "12%", "B2", "C3"], N),
            "region": np.resize(["NA", "EU", "None", "", "AS"], N),
            "doors": np.resize(["2", "3", "5+"], N),
            "member": np.resize(["TRUE", "FALSE", "?"], N),
            "time": np.resize(["06:30", "18:00"], N),
            "level": np.resize(["-999", "3", "4", "5", "NA", "6"], N),
        }
    )


@pytest.mark.parametrize(("header", "separator"), [(True, ","), (True, ";"), (False, "\t")])
@pytest.mark.parametrize("style", [(".", ",", "%m/%d/%Y"), (",", ".", "%d/%m/%Y")])
def test_one_row_reads_as_it_does_among_many(tmp_path, header, separator, style):
    table, path = awkward_table(*style), tmp_path / "table.csv"
    table.to_csv(path, index=False, sep=separator, header=header)
    frame = read(path).frame
    schema = Schema.from_dict(json.loads(json.dumps(Schema.learn(frame).to_dict())))
    expected = cells(schema.apply(frame))
    assert expected[0] == [pd.Timestamp("2024-01-02"), 1234, 1.234, expected[0][3], "7", "na", "2", 1, 6.5, None]
    for rows in [[0], [1], [2], [3], [4], [0, 2], [0, 1, 2], [0, 1, 3, 4, 5]]:
        table.iloc[rows].to_csv(path, index=False, sep=separator, header=header)
        as_text = pd.read_csv(path, sep=separator, header=0 if header else None, dtype=str, keep_default_na=False)
        for few in (read(path).frame, read_for(schema, path)[0], as_text):
            assert cells(schema.apply(few)) == [expected[row] for row in rows]


def test_pandas_own_guesses_do_not_change_a_row(tmp_path):
    table, path = awkward_table(".", ",", "%d/%m/%Y").drop(columns="region"), tmp_path / "table.csv"
    table.to_csv(path, index=False)
    schema = Schema.learn(pd.read_csv(path))
    expected = cells(schema.apply(read(path).frame))
    assert cells(schema.apply(pd.read_csv(path))) == expected
    for row in range(6):
        table.iloc[[row]].to_csv(path, index=False)
        assert cells(schema.apply(pd.read_csv(path))) == [expected[row]]


def test_a_file_saved_under_another_convention_is_read_by_its_own(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,b\n0.5,1.125\n1.5,0.25\n")
    schema = Schema.learn(read(path).frame)
    path.write_text("a;b\n0,5;1,125\n")
    assert cells(schema.apply(read(path).frame)) == [[0.5, 1.125]]


def test_a_small_file_is_read_in_the_encoding_of_training(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes(("id,city\n" + "1,東京\n2,大阪のアパート\n" * 30).encode("shift_jis"))
    schema = Schema.learn(read(path).frame)
    for encoding in ("shift_jis", "utf-8", "utf-16"):
        path.write_bytes("id,city\n1,東京\n".encode(encoding))
        assert cells(schema.apply(read_for(schema, path)[0])) == [[1, "東京"]]


def test_any_dtype_becomes_one_of_three():
    frame = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "infinite": [1, np.inf, 2],
            "money": [Decimal("1.5"), None, Decimal(2)],
            "wait": pd.to_timedelta([1, None, 2], "min"),
            7: pd.Categorical([10, None, 20]),
            ("a", "b"): [" Red", None, 5],
            "day": [date(2024, 1, 2), None, date(2024, 1, 3)],
            "zoned": pd.to_datetime(["2024-01-02 12:00", None, "2024-01-03 12:00"]).tz_localize("Etc/GMT-2"),
        }
    )
    clean = Schema.learn(frame).apply(frame)
    assert list(map(str, clean.dtypes)) == ["float64"] * 5 + ["category"] * 2 + ["datetime64[us]"] * 2
    day = pd.Timestamp("2024-01-02")
    assert cells(clean)[:2] == [[1, 1, 1, 1.5, 1 / 60, "10", "red", day, day.replace(hour=10)], [None] * 9]


def test_ids_constants_and_free_text_are_left_out_but_measurements_are_not():
    frame = pd.DataFrame(
        {
            "index": np.arange(N) + 1,
            "customerID": rng.choice(10**6, N, replace=False),
            "ticket no": [f"T-{i}" for i in range(N)],
            "remark": [f"This is remark number {i} of many" for i in range(N)],
            "same": "x",
            "blank": np.nan,
            "income": rng.choice(10**6, N, replace=False),
            "shuffled": rng.permutation(N),
            "temperature": np.arange(N) + 20,
            "year": np.arange(N) + 1950,
            "price index": rng.choice(10**4, N, replace=False),
            "sorted": np.sort(rng.normal(size=N)),
        }
    )
    expected = dict.fromkeys(["index", "customerID", "ticket no"], "an id")
    expected |= {"remark": "free text", "same": "constant", "blank": "empty"}
    assert Schema.learn(frame).left_out == Schema.learn(frame.sample(40, random_state=0)).left_out == expected


@pytest.mark.parametrize(
    ("others", "code", "found"),
    [
        (np.arange(2, 1400), -200, True),
        (np.linspace(-20, 45, 99), -200, True),
        (np.linspace(-3, 3, 99), -999, True),
        (np.arange(20), 999, True),
        (np.arange(18, 90), -1, True),
        (np.arange(300), -32768, True),
        (np.arange(500, 900), 0, False),
        (np.arange(20), -1, False),
        (np.arange(90), 99, False),
        (np.arange(-190, 200, 10), -200, False),
        (np.array([99, 199, 249]), 999, False),
        (np.arange(100), 5000, False),
    ],
)
def test_stand_ins(others, code, found):
    frame = pd.DataFrame({"x": [*others, *others, code, code, code]})
    assert Schema.learn(frame).apply(frame)["x"].isna().sum() == (3 if found else 0)


def test_columns_are_matched_by_name():
    schema = Schema.learn(pd.DataFrame({"Body Mass": [1, 2], "a": [3, 4], "A": [5, 6]}))
    assert cells(schema.apply(pd.DataFrame({"A": [1], "extra": "x", "a": 2, " body_mass": 3}))) == [[3, 2, 1]]
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        schema.apply(pd.DataFrame({"A": [1], "Body Mass": 3}))


def test_text_where_numbers_were_is_reported_or_refused():
    schema = Schema.learn(pd.DataFrame({"x": [1.5, 2.5]}))
    with pytest.warns(TableWarning, match="'x' is read as numbers.*'oops'"):
        assert cells(schema.apply(pd.DataFrame({"x": ["1", "oops"]}))) == [[1], [None]]
    with pytest.raises(ValueError, match="right column"):
        schema.apply(pd.DataFrame({"x": ["oops"] * 20}))


def test_dates_of_unknown_order_are_refused():
    ambiguous = pd.DataFrame({"day": ["01/02/2024", "03/04/2024"]})
    with pytest.raises(ValueError, match=r"'day' is ambiguous.*dates="):
        Schema.learn(ambiguous)
    with pytest.raises(ValueError, match=r"'day' is ambiguous.*dates="):
        Schema.learn(pd.DataFrame({"day": ["2024-02-01", "2024-04-03"]})).apply(ambiguous)


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": []},
        {"columns": [{"name": "x", "kind": "colour"}]},
        {"columns": [{"name": "x", "kind": "number", "convention": "dmy"}]},
        {"columns": [{"name": "x", "kind": "number", "stand_ins": ["a"]}]},
        {"columns": [{"name": "x", "kind": "number"}] * 2},
        {"columns": [{"name": "y", "kind": "number"}]},
        {"columns": "x"},
        {"inputs": [["x"]]},
        {"width": 10**12},
        {"spans": [[1], []], "target": 1},
        {"spans": [[], []], "target": 2},
    ],
)
def test_a_damaged_description_is_refused(damage):
    with pytest.raises(ValueError, match="damaged"):
        Schema.from_dict(Schema.learn(pd.DataFrame({"x": [1, 2]})).to_dict() | damage)


@pytest.mark.parametrize("above", [0, 300])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_model_gets_rows_of_empty_cells_but_not_empty_lines(tmp_path, above, end):
    names, row, empty = "xy", "1,1", ","
    lines = [",".join(names), empty, *[row] * above, "", row, empty, "", "", row, empty, empty, ""]
    (tmp_path / "t.csv").write_bytes((end.join(lines) + end).encode())
    frame, _, (note,) = read_for(Schema.learn(pd.DataFrame({name: [1, 2] for name in names})), tmp_path / "t.csv")
    np.testing.assert_array_equal(frame["x"], ["", *["1"] * above, "1", "", "1"])
    assert note.text == f"Kept 2 rows with only empty cells (row 2, {above + 5})."


def test_a_first_row_of_gaps_is_not_taken_for_units(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\nn.d.,n.d.\n" + "1,2\n" * 8)
    assert len(read_for(Schema.learn(pd.DataFrame({"x": [1, 2]})), tmp_path / "t.csv")[0]) == 9


def test_carried_numbers_keep_a_plain_spelling(tmp_path):
    (tmp_path / "t.csv").write_text("key;x\n1.10;$5.50\n1.1;$6\n12E3;$7\n-1e5;$8\n")
    carried = read_for(Schema.learn(pd.DataFrame({"x": [1, 2]})), tmp_path / "t.csv", ["key", "x"])[1]
    write_predictions(tmp_path / "out.csv", {}, carried)
    written = pd.read_csv(tmp_path / "out.csv", dtype=str).to_dict("list")
    assert written == {"key": ["1.10", "1.1", "12E3", "-1e5"], "x": ["5.5", "6", "7", "8"]}
