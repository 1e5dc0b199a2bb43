import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import downslope as ds

MARKUP = '<img src=x onerror="alert(1)">$\\frac$'

# Loads the report at a phone's width, and writes down what the browser made of it.
PROBE = """<!doctype html><meta charset="utf-8"><pre id="found"></pre>
<iframe width="360" height="700" srcdoc="{page}" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  found.textContent = JSON.stringify({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    foreign: all('script, img, [src], a[href]').length,
    text: page.body.innerText,
    charts: all('svg').map(chart => chart.getBoundingClientRect().width),
    lettering: all('svg text').map(text => parseFloat(this.contentWindow.getComputedStyle(text).fontSize)
      * text.ownerSVGElement.getScreenCTM().a),
  }})"></iframe>"""


@pytest.fixture(scope="module", params=["regression", 2, 26])
def study(request):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"面积": rng.normal(size=260), MARKUP: rng.normal(size=260)})
    y = X.sum(axis=1) + 0.1 * rng.normal(size=260)
    if request.param != "regression":
        y = pd.qcut(y, request.param, labels=[f"类别 {k} {MARKUP}" for k in range(request.param)]).astype(str)
    return ds.compare(X, y.rename("价格(万元)"), {MARKUP: "adam", "=1+1": "sgd"}, budget=0.01)


def test_the_page_opens_with_the_verdict_and_needs_nothing_else(study):
    page = study.report()
    assert html.unescape(re.search("<h1>(.*)</h1>", page)[1]) == study.verdict.splitlines()[0]
    assert re.findall('<section id="(.*)"', page) == ["ranking", "tuning", "test", "table", "method", "use"]
    assert "<img" not in page and not re.search(r'href="(?!#|data:)|url\((?!#)|@import', page)
    assert "downslope predict model.npz" in page


def test_a_notebook_shows_the_report(study):
    assert html.unescape(re.search('srcdoc="([^"]*)"', study._repr_html_())[1]) == study.report()


def test_a_label_stays_text_in_a_spreadsheet(study, tmp_path):
    study.save(tmp_path)
    assert set(pd.read_csv(tmp_path / "trials.csv")["label"]) == {MARKUP, "'=1+1"}


def test_chromium_shows_it_legibly_on_a_phone(study, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on the PATH.")
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE.format(page=html.escape(study.report())), encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300).stdout
    found = json.loads(html.unescape(re.search('<pre id="found">(.*?)</pre>', dom)[1]))

    assert found["overflow"] == found["foreign"] == 0
    assert all(text in found["text"] for text in ("面积", "价格(万元)", MARKUP))
    assert len(found["charts"]) >= 5 and min(found["charts"]) > 140
    assert min(found["lettering"]) > 8.5
