"""The page of alarms, as a real browser shows it."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import pyqad
from pyqad.cli import main
from pyqad.tables import review

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!--"
# This runs after the page's own script, uses its controls, and leaves what it saw in the document.
USER = """<script>
const seen = {}, all = selector => [...document.querySelectorAll(selector)];
const first = () => document.querySelector("article div").firstChild.textContent;
function set(id, value) {
  Object.assign(document.getElementById(id), value).dispatchEvent(new Event("input", {bubbles: true}));
  return [document.getElementById("position").textContent, all("article").length && first()];
}
seen.start = set("search", {value: ""});
seen.reason = document.querySelector("article p").textContent;
seen.blamed = document.querySelector(".blamed").textContent;
seen.drawn = ["article", "article svg", "#timeline rect", "#moved svg"].map(each => all(each).length);
document.getElementById("next").click();
seen.next = document.getElementById("position").textContent;
seen.byRow = set("sort", {value: "row"});
seen.reversed = set("reverse", {checked: true});
seen.found = set("search", {value: "ONERROR=\\"document.title='ran'\\"><!--!"});
seen.shown = all(".cell span").map(each => each.textContent);
seen.nothing = set("search", {value: "no such text"});
seen.images = all("img").length;
seen.title = document.title;
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("review"), np.random.default_rng(0)

    def table(rows, price):
        day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) * 10 // rows, "D")
        cells = {"day": day, MARKUP: rng.choice(["a", "b"], rows), "price": rng.normal(price, 1, rows).round(3)}
        return pd.DataFrame(cells | {"secret": "hidden text"})

    pyqad.TableDetector("knn", ignore="secret").fit(table(500, 10)).save(folder / "model.h5")
    new = table(5000, 20)
    new.loc[7, "price"], new.loc[9, MARKUP] = 1e6, MARKUP + "!"
    new.to_csv(folder / "new.csv", index=False)
    assert main(["score", *(str(folder / name) for name in ("model.h5", "new.csv")), "-o", str(folder / "a.html")]) == 0
    return folder / "a.html"


def data_of(page):
    return json.loads(re.search('id="data">(.*?)</script>', page.read_text("utf-8"))[1])


def test_the_page_holds_every_alarm_and_nothing_that_was_ignored(page):
    text, data = page.read_text("utf-8"), data_of(page)
    assert len(data["alarms"]) == sum(each["alarms"] for each in data["timeline"]) == 5000
    assert [each["p"] for each in data["alarms"]] == sorted(each["p"] for each in data["alarms"])
    assert "hidden text" not in text
    assert "<img" not in text


def test_a_page_keeps_the_worst_alarms(page, monkeypatch):
    monkeypatch.setattr(review, "MOST_ALARMS", 100)
    few = page.with_name("few.html")
    assert main(["score", *(str(page.with_name(name)) for name in ("model.h5", "new.csv")), "-o", str(few)]) == 0
    assert (data_of(few)["total"], data_of(few)["alarms"]) == (5000, data_of(page)["alarms"][:100])


def test_it_sorts_and_filters_in_a_browser_and_text_stays_text(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("needs Chromium or Chrome")
    (tmp_path / "used.html").write_text(page.read_text("utf-8").replace("</body>", USER + "</body>"), "utf-8")
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    command = [browser, *options, "--dump-dom", (tmp_path / "used.html").as_uri()]
    document = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search("<body>(.*?)</body>", document, re.DOTALL)[1]))
    assert (seen["start"], seen["next"]) == (["1–50 of 5,000", "row 9"], "51–100 of 5,000")
    assert seen["reason"].startswith("price is 1,000,000; ")
    assert (seen["blamed"], seen["drawn"]) == ("price 1000000.0", [50, 50, 10, 1])
    assert (seen["byRow"][1], seen["reversed"][1]) == ("row 2", "row 5001")
    assert (seen["found"], seen["nothing"][0]) == (["1–1 of 1", "row 11"], "no alarms")
    assert MARKUP + "!" in seen["shown"]
    assert (seen["images"], seen["title"][:9]) == (0, "Alarms in")
