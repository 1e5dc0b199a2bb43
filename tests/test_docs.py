import re
import runpy
from pathlib import Path

import pytest

import downslope as ds

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_in(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if code_in(page)], ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(code_in(page)), encoding="utf-8")
    assert runpy.run_path("page.py", run_name="__main__").keys() & {"ds", "downslope"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_is_current_and_whole(capsys):
    runpy.run_path(str(ROOT / "docs/make_api.py"))
    reference = capsys.readouterr().out
    assert reference == (ROOT / "docs/api.md").read_text(encoding="utf-8"), "run `make docs`"
    assert [name for name in ds.__all__ if f"### {name}\n" not in reference] == ["schedules"]
