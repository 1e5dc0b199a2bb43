"""`downslope inspect`."""

from click.testing import CliRunner

from downslope.cli import main


def inspect(*words):
    return CliRunner().invoke(main, ["inspect", *map(str, words)], catch_exceptions=False)


def test_it_shows_guesses_columns_and_stray_cells(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("[bold]size;kind\n1,5;a\n2,5;\x1b[31mb\noops;a\n" + "4;a\n" * 50)
    output = inspect(path).output
    for shown in ["53 rows, 2 columns", "semicolon", "--decimal .", "[bold]size  number", "'oops' in row 4"]:
        assert shown in output
    assert "\x1b" not in output
    assert "[bold]size  category" in inspect(path, "--category", "0").output


def test_an_example_needs_no_target():
    assert "classification of 10 classes" in inspect("digits").output


def test_a_missing_file_is_one_line(tmp_path):
    result = inspect(tmp_path / "absent.csv")
    assert result.exit_code == 1 and len(result.output.splitlines()) == 1
