"""`pyqad fit`, `pyqad score`, and `pyqad study` on a user's file."""

import io
from argparse import ArgumentParser

import numpy as np
import openpyxl
import pandas as pd
import pytest
from shops import FEATURES, sales

import pyqad
from pyqad.cli import fit, main, score
from pyqad.cli._options import experiment_parser
from pyqad.studies.datasets import load_datasets
from pyqad.tables.io import reading

NEW = sales(90, seed=1)
NEW.loc[5, "shop"], NEW.loc[6, "weight"], NEW.loc[7, "size"] = "west", 30, np.nan
RESULTS = ["anomaly_score", "p_value", "alarm", "top_features", "reason"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    sales(2500).to_csv(folder / "known.csv", index=False)
    assert main(["fit", str(folder / "known.csv"), "-o", str(folder / "model.h5"), "--set", "max_iter=100"]) == 0
    return folder / "model.h5"


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs the command beside new.csv. Returns its output, or its message if it should fail."""
    monkeypatch.chdir(tmp_path)
    NEW.to_csv("new.csv", index=False)

    def run(*arguments, fails=False):
        code = main(list(map(str, arguments)))
        out, error = capfd.readouterr()
        assert code == fails, error
        return error if fails else out

    return run


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"order": str}, converters=dict.fromkeys(RESULTS[:2], float))


def test_the_command_gives_pythons_results_row_for_row(model, run):
    scored, detector = table(run("score", model, "new.csv", "--fpr", 0.01)), pyqad.load(model)
    assert isinstance(detector.detector, pyqad.AutoDetector)
    assert list(scored) == ["order", "day", *RESULTS]
    assert scored["order"].tolist() == NEW["order"].tolist()  # with their leading zeros
    np.testing.assert_array_equal(scored["anomaly_score"], detector.anomaly_score(NEW))
    np.testing.assert_array_equal(scored["alarm"], detector.p_values(NEW) <= 0.01)
    assert [reasons.split("; ")[0] for reasons in scored["top_features"][[5, 6]]] == ["shop", "weight"]
    np.testing.assert_array_equal(scored["top_features"].notna(), scored["alarm"])


@pytest.mark.parametrize("rate", ["--fpr", "--fdr"])
@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_results_do_not_depend_on_chunks(model, run, monkeypatch, rate, name):
    NEW.to_parquet("new.parquet")
    whole = table(run("score", model, "new.csv", rate, 0.2))
    monkeypatch.setattr(reading, "chunk_rows", lambda columns: 7)
    pd.testing.assert_frame_equal(table(run("score", model, name, rate, 0.2)), whole, rtol=1e-4, atol=1e-4)
    assert whole["alarm"][[5, 6]].all()


def test_scores_are_written_before_the_file_is_read_to_its_end(model):
    chunks = iter([reading.Cells.of(NEW)] * 3)
    next(pyqad.load(model).scoring().results(lambda: chunks))
    assert len(list(chunks)) == 2


def test_text_stays_text_in_every_output(model, run):
    notes = ["=1+1", "@SUM(A1)", "-5", 'a, "b"\nc', "-2+3"]
    NEW[:5].assign(note=notes, alarm="mine").to_csv("notes.csv", index=False)
    for name in ("out.csv", "out.tsv", "out.parquet", "out.xlsx"):
        for _ in range(2):  # an earlier output is replaced
            run("score", model, "notes.csv", "-o", name, "--keep", "Note,alarm")
    inert = ["'=1+1", "'@SUM(A1)", "-5", 'a, "b"\nc', "'-2+3"]
    assert pd.read_csv("out.csv")["note"].tolist() == pd.read_csv("out.tsv", sep="\t")["note"].tolist() == inert
    assert pd.read_parquet("out.parquet")[["note", "input_alarm"]].to_numpy().tolist() == [[n, "mine"] for n in notes]
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["C"][1:]] == [(note, "s") for note in notes]
    assert sheet["A2"].value == "0100000"


def test_no_data_is_overwritten_and_no_output_is_left_half_written(model, run, tmp_path, monkeypatch):
    (tmp_path / "link.csv").symlink_to("new.csv")
    run("score", model, "new.csv", "-o", "scores.csv")
    NEW.astype(object).assign(size=[*NEW["size"][:-1], "large"]).to_csv("stray.csv", index=False)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "also an input" in run("score", model, "new.csv", "-o", "link.csv", "--overwrite", fails=True)
    assert "also an input" in run("score", model, "new.csv", "-o", model, fails=True)
    assert "also an input" in run("fit", "new.csv", "-o", "new.csv", fails=True)
    assert "--overwrite" in run("fit", "new.csv", "-o", "stray.csv", fails=True)
    assert "--overwrite" in run("score", model, "new.csv", "-o", "stray.csv", fails=True)
    monkeypatch.setattr(reading, "chunk_rows", lambda columns: 40)
    for name in ("scores.csv", "scores.xlsx", "scores.parquet"):
        assert "row 91, column 'size': 'large'" in run("score", model, "stray.csv", "-o", name, fails=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert len(table(run("score", model, "stray.csv", "--missing", "large"))) == 90


def test_a_file_with_no_rows_gives_only_the_header(model, run):
    NEW[:0].to_csv("none.csv", index=False)
    assert run("score", model, "none.csv", "--fdr", 0.1) == ",".join(["order", "day", *RESULTS]) + "\n"


def test_options_reach_the_model_and_the_seed_is_fixed(run):
    options = ["--model", "MAF", "--interval", "0.05:1", "--set", "max_iter=5", "bn=True", "lr=1e-2", "patience=None"]
    roles = ["--id", "items", "--ignore", "area,volts", "--categorical", "size", "--label", "paid=false"]
    outputs = []
    for seed in ([], [], ["--seed", 1]):
        run("fit", "new.csv", "-o", "m.h5", *options, *roles, *seed)
        outputs.append(run("score", "m.h5", "new.csv"))
    assert outputs[0] == outputs[1] != outputs[2]
    detector = pyqad.load("m.h5")
    wanted = {"interval": (0.05, 1), "max_iter": 5, "bn": True, "lr": 0.01, "patience": None}
    assert wanted.items() <= detector.pipeline_.detector.get_params().items()
    assert list(detector.feature_names_in_) == ["shop", "price", "size", "weight"]
    assert list(table(outputs[0])) == ["order", "day", "items", "paid", *RESULTS]


@pytest.mark.parametrize(
    ("text", "value"),
    [("False", False), ("false", False), ("None", None), (".5", 0.5), ("(0, 1)", [0, 1]), ("0:1", "0:1"), ("a", "a")],
)
def test_set_and_fix_read_a_value_alike(text, value):
    fit.add_arguments(parser := ArgumentParser())
    assert parser.parse_args(["t.csv", "-o", "m.h5", "--set", f"x={text}"]).settings == [("x", value)]
    assert experiment_parser().parse_args(["--model=maf", "--fix", f"x={text}"]).fix == [("x", value)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit new.csv -o m.h5 --model knn --interval 0:1", "no setting 'interval'"),
        ("fit new.csv -o m.h5 --model maf --set hdim=wide", "'hdim' parameter"),
        ("fit new.csv -o m.h5 --model sklearn.svm:OneClassSVM", "cannot hold"),
        ("fit absent.csv -o m.h5", "absent.csv does not exist"),
        ("fit new.csv -o absent/m.h5", "folder absent does not exist"),
        ("score new.csv MODEL", "no pyqad-model file"),
        ("score MODEL new.csv --fdr 5", "between 0 and 1"),
        ("score MODEL new.csv --keep colour", "no column 'colour'"),
    ],
)
def test_mistakes_are_named(model, run, arguments, cause):
    assert cause in run(*(model if word == "MODEL" else word for word in arguments.split()), fails=True)


@pytest.mark.parametrize("command", [fit, score])
def test_every_option_says_what_it_does_and_its_default(command):
    command.add_arguments(parser := ArgumentParser(add_help=False))
    assert parser.format_help()
    for action in parser._actions:
        assert action.required or "(default: " in action.help
        assert len(action.help.split()) > 5


def test_plain_detectors_and_arrays_are_scored_too(run):
    numbers = sales(90)[["price", "size"]]
    numbers.to_csv("named.csv")
    np.save("rows.npy", numbers)
    for name, X in (("named.h5", numbers), ("nameless.h5", numbers.to_numpy())):
        (detector := pyqad.PCA().fit(X)).save(name)
        for arguments in (["rows.npy"], ["named.csv", "--keep", "Unnamed: 0"]):
            np.testing.assert_array_equal(table(run("score", name, *arguments))["p_value"], detector.p_values(X))
    assert "3 columns, but the model has 2" in run("score", "nameless.h5", "named.csv", fails=True)
    assert "row 9, column 'size' is missing" in run("score", "named.h5", "new.csv", fails=True)
    pyqad.KNN().fit(numbers).save("knn.h5")
    np.testing.assert_array_equal(table(run("score", "knn.h5", "named.csv"))["alarm"].sum(), 4)
    pyqad.KNN().fit(numbers[:3]).save("tiny.h5")
    assert list(table(run("score", "tiny.h5", "named.csv"))) == ["anomaly_score"]
    assert "no p-values or alarms" in run("score", "tiny.h5", "named.csv", "--fpr", 0.1, fails=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
class TestStudies:
    LABELLED = pd.concat([sales(200).assign(label=0), sales(30, seed=1).assign(label=1, weight=20.0)])

    def test_a_study_runs_on_a_labelled_file(self, run):
        self.LABELLED.to_csv("mine.csv", index=False)
        options = "--models knn --samples 1 --seeds 1 --workers 1 --no-progress"
        run(*f"study --out results --datasets mine.csv --label label {options}".split())
        (record,) = pyqad.read_results("results").itertuples()
        assert record.dataset == "mine"
        assert record.tst_auc > 0.99

    def test_complete_numbers_are_taken_as_they_are(self, tmp_path):
        self.LABELLED[["order", "size", "weight", "label"]].to_parquet(tmp_path / "mine.parquet")
        (dataset,) = load_datasets(["mine.parquet"], tmp_path, "LABEL")
        rows = np.concatenate([dataset.normal, dataset.anomalous])
        np.testing.assert_array_equal(rows, self.LABELLED[["size", "weight"]])
        assert len(dataset.normal) == 200

    def test_a_forgotten_label_never_becomes_a_feature_silently(self, tmp_path):
        self.LABELLED.to_csv(tmp_path / "mine.csv", index=False)
        with pytest.raises(ValueError, match="give --label label"):
            pyqad.load_dataset(tmp_path / "mine.csv")
        self.LABELLED[["size", "label"]].rename(columns={"label": "broke"}).to_csv(tmp_path / "mine.csv", index=False)
        with pytest.warns(UserWarning, match="two-valued 'broke'"):
            dataset = pyqad.load_dataset(tmp_path / "mine.csv")
        assert dataset.normal.shape == dataset.anomalous.shape == (230, 2)
        with pytest.raises(ValueError, match="only for data sets that are files"):
            load_datasets(["flower"], None, "label")

    def test_no_row_of_a_split_shapes_another(self, tmp_path):
        def rows(table):
            table.to_csv(tmp_path / "mine.csv", index=False)
            dataset = pyqad.load_dataset(tmp_path / "mine.csv", label="label")
            return np.concatenate([dataset.normal, dataset.anomalous])

        original = self.LABELLED[[*FEATURES, "label"]].reset_index(drop=True)
        original.loc[::3, "size"] = np.nan
        before = rows(original)
        changed = original.copy()
        in_splits = original["price"].isin(before[1::2].ravel())  # prices are distinct
        changed.loc[in_splits, ["size", "weight", "shop"]] = 99.0, -99.0, "south"
        after = rows(changed)
        np.testing.assert_array_equal(after[::2], before[::2])
        assert (after[1::2] != before[1::2]).any(1).all()
