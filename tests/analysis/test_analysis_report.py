import base64
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from invented import AWKWARD, run, runs_of, write_store

from pyqad.analysis import Results, write_report
from pyqad.analysis.verdict import caveats, verdict
from pyqad.cli import main


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)

    def position(self, words):
        return next(index for index, text in enumerate(self.texts) if words in text)


@pytest.fixture
def small(tmp_path):
    return write_store(tmp_path, ["x"], {"KNN": 1})


def test_the_page_is_self_contained_and_keeps_names_as_text(tmp_path):
    names = [*AWKWARD[:2], "RANK", "wine"]
    methods = {"MAF 0:1": 2, "MAF 0.05:0.1": 1, "<i>$": 1, "broken": 1}
    write_store(tmp_path, names, methods, fails=lambda *run: "broken" in run)
    assert main(["report", str(tmp_path)]) == 0
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"b", "i", "script", "link"}
    assert {*names, "<i>$", "failed", "FitError: <script>diverged</script>"} <= set(page.texts)
    assert page.position("MAF 0:1 ranks first by test AUC") < page.position("broken (4 sets)") < page.position("Ranks")
    assert page.position("Bílek") < page.position("ours / published")
    images = [link.removeprefix("data:image/svg+xml;base64,") for link in page.links if not link.startswith("#")]
    assert len(images) == 3 * 2 + 2 * len(names)
    assert all(ElementTree.fromstring(base64.b64decode(image)).tag.endswith("svg") for image in images)


@pytest.mark.parametrize(
    ("datasets", "methods", "broken", "words"),
    [
        ("x", ["KNN"], [], "KNN is the only method"),
        ("xy", ["MAF 0:1"], [], "nothing to compare"),
        ("x", ["MAF 0:1", "MAF 0:0.5"], [], "One data set is too few"),
        ("xy", ["MAF 0:1", "MAF 0:0.5"], ["MAF 0:0.5"], "not significant"),
        (["x", "wine"], ["MAF 0:1", "MAF 0:0.5", "KNN"], ["MAF 0:1", "MAF 0:0.5", "KNN"], "No method has a result"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_studies_with_little_to_compare(tmp_path, datasets, methods, broken, words):
    write_store(tmp_path, datasets, dict.fromkeys(methods, 1), configs=1, fails=lambda *run: run[1] in broken)
    page = Page(write_report(tmp_path))
    assert page.position(words) < page.position("Ranks")
    assert not {"nan", "NaN", "None"} & set(page.texts)


def test_the_verdict_claims_only_what_the_tests_show():
    values = {"MAF 0:0.5": [0.9, 0.8, 0.9] * 5, "KNN": [0.8, 0.9, 0.8] * 5, "MAF 0:1": [0.1] * 15}
    headline, details = verdict(Results(runs_of(values)))
    assert headline == "MAF 0:0.5 ranks first by test AUC, significantly ahead of 1 of 2 other methods."
    assert details[1:] == ["Not significantly behind: KNN.", "Significantly better than maximum likelihood: MAF 0:0.5."]
    headline, details = verdict(Results(runs_of({method: column[:2] for method, column in values.items()})))
    assert "not significant" in headline
    assert details[-1].startswith("Too few data sets")


def test_caveats_name_unequal_conditions():
    rows = [
        run("x", "a", 0.5, split="one", scaling="train"),
        run("x", "a", 0.5, split="one", scaling="train", contamination=0.1),
        run("x", "b", 0.5, split="two", scaling="upstream"),
        run("x", "c", 0.5, split="", scaling="train"),
    ]
    with pytest.warns(UserWarning, match="same splits"):
        text = " ".join(caveats(Results(pd.DataFrame(rows))))
    for words in ("missing: b (1 set)", "not independent", "same splits of x", "record their split", "alone for b."):
        assert words in text


def test_a_damaged_file_is_named_on_the_page(small):
    (small / "runs-0.h5").write_bytes(b"cut short")
    with pytest.warns(UserWarning, match="damaged"):
        page = Page(write_report(small))
    assert page.position("runs-0.h5 is damaged") < page.position("Ranks")


def test_only_an_earlier_report_is_replaced_unasked(small, capsys):
    first = write_report(small).read_bytes()
    assert write_report(small).read_bytes() == first
    (notes := small / "notes.html").write_text("mine")
    assert main(["report", str(small), "-o", str(notes)]) == 1
    assert "is no pyqad report" in capsys.readouterr().err
    assert notes.read_text() == "mine"
    assert main(["report", str(small), "-o", str(notes), "--overwrite"]) == 0
    assert notes.read_bytes() == first


@pytest.mark.parametrize(("name", "words"), [(".", "holds no runs"), ("absent", "no results folder")])
def test_a_folder_without_runs_is_an_error(tmp_path, capsys, name, words):
    assert main(["report", str(tmp_path / name)]) == 1
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_analysis_imports_neither_torch_nor_julia(small):
    script = (
        "import sys; from pyqad.analysis import *; write_report(sys.argv[1]);"
        "print([name for name in ('torch', 'juliacall') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, small], text=True).strip() == "[]"
