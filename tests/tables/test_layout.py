"""Headers, titles and footnotes are told from data, and a model gets every row."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from downslope.tables import Schema, TableWarning, read, read_for, read_table

rng = np.random.default_rng(0)
HEADER = "brand,a,b\n"
ROWS = "".join(f"{('Shell', 'BP', 'Esso')[i % 3]},{i + 0.5},{7 * i % 11}\n" for i in range(30))
LANDS = [f"Land {i},{100 + 7 * i},{10 + i % 13}\n" for i in range(30)]


def as_csv(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


def survey(questions, second, numbered=True, ranks=0):
    answers = [["Yes", "No"], ["Male", "Female"], ["18-29", "30-44"]]
    rows = [[3292879000 + 7 * i] * numbered + [*map(rng.choice, answers), *rng.permutation(ranks)] for i in range(60)]
    return as_csv([questions, *second, *rows])


QUESTIONS = ["RespondentID", "Do you fly?", "Gender", "Age"]
RESPONSE = ["", "Response", "Response", "Response"]
WAYS = ["Bus", "Train", "Car", "Bike", "Boat", "Tram", "Taxi", "Foot"]
NUMBERS = "".join(f"s{i},{i},{i + 2},{i * 3},{i * 4}\n" for i in range(60))
TWO_ROWS = {
    "survey": (survey(QUESTIONS, [RESPONSE]), QUESTIONS),
    "survey of text": (survey(QUESTIONS[1:], [RESPONSE[1:]], numbered=False), QUESTIONS[1:]),
    "many choices": (survey([*QUESTIONS, "Rank", *[""] * 7], [RESPONSE + WAYS], ranks=8), QUESTIONS + WAYS),
    "few choices": (survey([*QUESTIONS, "Rank", ""], [RESPONSE + WAYS[:2]], ranks=2), QUESTIONS + WAYS[:2]),
    "three rows": (survey(list("ABCD"), [QUESTIONS, [f'{{"ImportId":"{q}"}}' for q in "ABCD"]]), list("ABCD")),
    "groups": (
        "site,Spring,,Autumn,\n,min,max,min,max\n" + NUMBERS,
        ["site", "Spring min", "Spring max", "Autumn min", "Autumn max"],
    ),
    "years": (
        ",2023,,2024,\nsite,min,max,min,max\n" + NUMBERS,
        ["site", "2023 min", "2023 max", "2024 min", "2024 max"],
    ),
    "pandas": ("site,x,x,y,y\n,min,max,min,max\n" + NUMBERS, ["site", "x min", "x max", "y min", "y max"]),
    "units": ("site,a,b,c,d\n,mm,mm,mm,mm\n" + NUMBERS, ["site", *"abcd"]),
    "units and a word": ("site,a,b,c,d\nname,(m),(s),(kg),-\n" + NUMBERS, ["site", *"abcd"]),
}


@pytest.mark.parametrize("form", TWO_ROWS)
def test_a_header_of_several_rows_gives_names_and_no_extra_row(save, form):
    content, names = TWO_ROWS[form]
    frame = read(save(content)).frame
    assert (list(frame), len(frame)) == (names, 60)
    schema = Schema.learn(frame)
    pd.testing.assert_frame_equal(
        schema.apply(read_for(schema, save(content))[0]).reset_index(drop=True), schema.apply(frame)
    )


def test_merged_cells_reach_their_rows_and_head_their_columns(save_sheet):
    rows = [["Yields"], ["site", "Spring", None, "Autumn"], [None, "min", "max", "min", "max"]]
    rows += [[("hill", "dune")[i // 5] if i % 5 == 0 else None, i, i + 1, 9, None if i == 2 else 8] for i in range(10)]
    frame = read(save_sheet(rows, ["A1:E1", "A2:A3", "B2:C2", "D2:E2", "A4:A8", "A9:A13", "D6:E6"])).frame
    assert list(frame) == ["site", "Spring min", "Spring max", "Autumn min", "Autumn max"]
    assert frame["site"].tolist() == ["hill"] * 5 + ["dune"] * 5
    assert frame["Autumn max"].tolist() == [8, 8, 9, *[8] * 7]


@pytest.mark.parametrize(
    "footer",
    [
        ",,\nSources:,,\nYearbook,,\n,,\nFootnotes:,,\n1,Excludes the overseas territories.,\nDefinitions:,,\n",
        "* Provisional\n** Estimate\n",
        "a,Figures are for the calendar year.,\nb,Estimate,\n",
        "\nPrepared by Ann\n",
        "Total,6045,466\nNote: rounded\n",
        "(30 rows)\n",
        "".join(f"{i},See the notes on method.,\n" for i in range(1, 25)),
    ],
    ids=lambda footer: footer[:12],
)
def test_footnotes_are_not_rows(save, footer):
    path = save("land,a,b\n" + "".join(LANDS) + footer)
    with pytest.warns(TableWarning, match="totals or remarks at the end"):
        frame = read_table(path)
    assert frame["a"].tolist() == [100 + 7 * i for i in range(30)]
    assert len(read_for(Schema.learn(frame), path)[0]) == 30


@pytest.mark.parametrize(
    "titles",
    [
        {0: "Europe,,\n", 10: "Asia,,\n", 20: "Africa,,\n"},
        {0: "Europe\n", 15: "\nAsia\n"},
        {12: "Other lands:,,\n"},
        {12: ",,\nIslands,,\n"},
    ],
)
def test_section_titles_are_not_rows(save, titles):
    path = save("land,a,b\n" + "".join(titles.get(i, "") + row for i, row in enumerate(LANDS)))
    with pytest.warns(TableWarning, match="section titles"):
        assert read_table(path)["land"].tolist() == [f"Land {i}" for i in range(30)]


@pytest.mark.filterwarnings("ignore:.*stray")
@pytest.mark.parametrize("row", ["BP,n/k,n/k", "Texaco,n/k,n/k", "BP,tbd,refused", "Texaco,,", "Total,3.5,4", "-,-,-"])
@pytest.mark.parametrize("place", [0, 15, 30])
def test_an_odd_row_of_data_is_kept(save, row, place):
    rows = ROWS.splitlines()
    rows.insert(place, row)
    assert read_table(save(HEADER + "\n".join(rows)))["brand"].tolist() == [line.split(",")[0] for line in rows]


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("place", [0, 4, 9])
@pytest.mark.parametrize("row", ["BP,n/k,n/k", "Aral,n/k,n/k", "BP,tbd,none yet", ",n/k,", "Aral,,", "Total,3,", ",,"])
def test_a_model_gets_every_row(save, header, place, row):
    schema = Schema.learn(read_table(save(header + ROWS)))
    rows = ROWS.splitlines()[:9]
    rows.insert(place, row)
    frame = read_for(schema, save(header + "\n".join(rows) + "\n"))[0]
    assert frame.to_numpy().tolist() == [line.split(",") for line in rows]


@pytest.mark.parametrize("units", [",kg,m/s", ",(per head),[years]", "-,$,-"])
def test_a_model_lets_go_of_plain_units_that_training_lacked(save, units):
    schema = Schema.learn(read_table(save(HEADER + ROWS)))
    frame, _, (note,) = read_for(schema, save(f"{HEADER}{units}\n{ROWS}"))
    assert len(frame) == 30 and "units" in note.text


@pytest.mark.parametrize("row", ["C70,Saint Vincent and the Grenadines,,", "#77,Land 77,,", "C77,,,"])
def test_a_last_row_with_no_values_is_data(save, row):
    rows = "".join(f"C{i},{land}" for i, land in enumerate(LANDS, 10))
    assert len(read_table(save(f"code,land,a,b\n{rows}{row}\n"))) == 31


def test_ditto_marks_that_join_rows_are_pointed_out(save):
    with pytest.warns(TableWarning, match="row 3 joins lines.*quote='none'"):
        read_table(save('a,b,c\nx,1,2\n",3,4\n",5,6\ny,7,8\n'))


def test_a_model_of_one_column_gets_its_empty_lines(save):
    frame = read_for(Schema.learn(pd.DataFrame({"x": [1, 2]})), save("x\n1\n\n3\n\n"))[0]
    assert frame["x"].fillna("").tolist() == ["1", "", "3"]


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2, 3, 4, 5, 6], [2, 9, 4, 1, 7, 7], [3, 1, 4, 1, 5, 9]],
        [[0, 1, 2], [5, 3, 9], [4, 4, 1]],
        [[10, 20, 30, 40, 50, 60, 70], [3, 1, 4, 1, 5, 9, 2]],
    ],
)
def test_a_few_rows_of_numbers_keep_their_first(save, rows):
    assert read_table(save(as_csv(rows))).to_numpy().tolist() == rows


@pytest.mark.parametrize("content", ["red,big\nblue,small\ngreen,tiny\n", "0,1,2\n0.5,1.5,7\n0.25,3,8\n"])
def test_a_header_that_could_be_data_is_pointed_out(save, content):
    with pytest.warns(TableWarning, match="could be data.*header=False"):
        assert len(read_table(save(content))) == 2


@pytest.mark.parametrize("place", [0, 12, 299])
@pytest.mark.filterwarnings("ignore:.*joins lines")
@pytest.mark.parametrize(
    "cell",
    [
        "Came early.\nLight, sturdy, cheap.",
        "1,2,3\n4,5,6\n7,8,9",
        'say "hi",\n\n"bye"',
        "C:\\dir\\",
        'a \\"b\\"',
        "A" * 200_000,
    ],
    ids=lambda cell: cell[:9],
)
def test_valid_csv_is_read_whatever_a_cell_holds(save, cell, place):
    rows = [[i + 0.5, "Fine", i % 5] for i in range(300)]
    rows[place][1] = cell
    assert read_table(save(as_csv([["price", "review", "stars"], *rows]))).to_numpy().tolist() == rows


@pytest.mark.parametrize("name", ["PAR1", "BZh9", "BMI", "<!>", "PK", "#"])
def test_a_first_name_is_not_taken_for_a_format(save, name):
    assert read_table(save(f"{name},b,c\n1,2,3\n4,5,6\n")).shape == (2, 3)


@pytest.mark.parametrize("sign", ";|\t")
def test_one_column_may_hold_other_separators(save, sign):
    cells = ["red", f"red{sign}blue", "blue", "green", f"a{sign}b{sign}c"] * 6
    assert read_table(save(as_csv([["tags"], *([cell] for cell in cells)])))["tags"].tolist() == cells


@pytest.mark.parametrize("above", [10, 300])
def test_quotes_escaped_by_a_backslash_are_quotes(save, above):
    escaped = '"the \\"long\\" bolt",4.5\n"tube 3\\" wide",7.5\n"5\\"",2\n"nail",1.5\n'
    rows = read_table(save('"item","price"\n' + '"pipe",2.5\n' * above + escaped)).to_numpy().tolist()
    assert rows[above:] == [['the "long" bolt', 4.5], ['tube 3" wide', 7.5], ['5"', 2], ["nail", 1.5]]


GROUPS = {"North": range(4), "South": range(4, 9), "East": range(9, 10), "West": range(10, 16)}
SALES = [[group, f"item {i % 5}", 3 + i % 4, 100.5 + 7 * i] for group, rows in GROUPS.items() for i in rows]


def with_subtotals(labels, above=False, gap=()):
    rows = []
    for group, members in GROUPS.items():
        own = [SALES[i] for i in members]
        total = [label.format(group) for label in labels] + [sum(row[j] for row in own) for j in (2, 3)]
        rows += [total, *own, *gap] if above else [*own, total, *gap]
    return rows if above else [*rows, ["Total", "", *(sum(row[j] for row in SALES) for j in (2, 3))]]


@pytest.mark.parametrize("arranged", [{}, {"above": True}, {"gap": [[]]}, {"gap": [[""] * 4]}], ids=str)
@pytest.mark.parametrize("labels", [("{} Total", ""), ("{}", "Subtotal"), ("", "Total for {}"), ("Total", "")], ids=str)
def test_subtotals_are_not_rows(save, labels, arranged):
    path = save(as_csv([["region", "item", "units", "sales"], *with_subtotals(labels, **arranged)]))
    with pytest.warns(TableWarning) as caught:
        frame = read_table(path)
    assert frame.to_numpy().tolist() == SALES
    assert any("or subtotals" in str(warning.message) for warning in caught)
    assert read_for(Schema.learn(frame), path)[0]["sales"].astype(float).tolist() == frame["sales"].tolist()
    assert len(read(path, footer=0).frame) >= len(SALES) + len(GROUPS)


def test_a_model_gets_full_rows_in_which_total_is_one_level(save):
    rows = with_subtotals(("{}", "Total"))[:-1]
    path = save(as_csv([["region", "item", "units", "sales"], *rows]))
    assert len(read_for(Schema.learn(read(path, footer=0).frame), path)[0]) == len(rows)


@pytest.mark.parametrize("name", ["Total", "Total Recall"])
@pytest.mark.parametrize("places", [[2], [3], range(2, 300, 3), range(0, 300, 2)], ids=str)
def test_rows_that_are_only_named_total_are_data(save, name, places):
    random = np.random.default_rng(1)
    rows = [[i + 1, i, name if i in places else "Esso", *random.integers(4, size=3)] for i in range(300)]
    assert len(read_table(save(as_csv([["n", "i", "brand", *"abc"], *rows])))) == 300


@pytest.mark.parametrize(
    ("titles", "trained_with_them"),
    [
        ({0: "Europe,,\n", 10: "Asia,,\n", 20: ",,\nAfrica,,\n"}, True),
        ({0: "Europe\n", 15: "\nAsia\n"}, False),
        ({12: "Other lands:,,\n"}, False),
    ],
)
def test_a_model_gets_no_section_titles(save, titles, trained_with_them):
    path = save("land,a,b\n" + "".join(titles.get(i, "") + row for i, row in enumerate(LANDS)), "new.csv")
    training = path if trained_with_them else save("land,a,b\n" + "".join(LANDS))
    frame, _, (note,) = read_for(Schema.learn(read(training).frame), path)
    assert frame["land"].tolist() == [f"Land {i}" for i in range(30)]
    assert "section titles" in note.text


def test_a_model_gets_rows_that_are_blank_but_for_their_names(save):
    schema = Schema.learn(read_table(save("land,a,b\n" + "".join(LANDS))))
    path = save("land,a,b\nMalta,,\n" + "".join(LANDS[:9]) + ",,\nNauru,,\n" + "".join(LANDS[9:]))
    assert len(read_for(schema, path)[0]) == 33


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("footer", [",{a},{b}", ",{a},", "Average,201.5,15.5", "Total,{a},{b}\nMean:,201.5,15.5"])
def test_a_bare_sum_or_an_average_at_the_end_is_not_a_row(save, footer, copies):
    path = save("land,a,b\n" + "".join(LANDS * copies) + footer.format(a=6045 * copies, b=462 * copies))
    with pytest.warns(TableWarning, match="as totals"):
        assert len(read_table(path)) == 30 * copies


@pytest.mark.parametrize("last", [",99999,99999", ",6045,12"])
def test_a_last_row_of_large_numbers_is_data(save, last):
    assert len(read_table(save("land,a,b\n" + "".join(LANDS) + last))) == 31


def test_joined_files_whose_columns_differ_in_order_are_refused(save):
    with pytest.raises(ValueError, match="row 32 repeats the header in another order"):
        read_table(save(HEADER + ROWS + "brand,b,a\n" + ROWS))
