from downslope.comparison.progress import Progress
from downslope.comparison.report.display import displayed


def test_a_notebook_gets_plain_lines(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as ipykernel does
    monkeypatch.setenv("TERM", "xterm-color")
    with displayed() as show:
        show(Progress("Tuning", 3, 28, 0, 61.0, (("adam", 0.5),)))
    assert capsys.readouterr().err == "Tuning: 3 of 28 runs, about 1:01 left. So far: adam 0.5000\n"
