"""Python drives the real, pinned GenerativeAD.jl over the pipe."""

import json
import os
import shutil
from operator import itemgetter
from pathlib import Path
from unittest import mock

import bson
import numpy as np
import pandas as pd
import pytest
from julias import TINY, installation, run

import pyqad
from pyqad.bridge import JuliaError, connect
from pyqad.bridge.generativead.natives import NativeFactory
from pyqad.bridge.generativead.sets import upstream_sets
from pyqad.bridge.importing import import_results

SHORT = {"patience": [2], "lr": [1e-2], "nflows": [2], "hdim": [16]}
NEEDS_KERAS = "mogaal"
UPSTREAMS_ENSEMBLES = """
results, out = pop!(ARGS), mkpath(pop!(ARGS))
include(pop!(ARGS))
using GenerativeAD
evaluations = mktempdir()
for file in readdir(results)
    stats = GenerativeAD.Evaluation.compute_stats(BSON.load(joinpath(results, file)))
    BSON.bson(joinpath(evaluations, "eval_$file"), Dict(:df => stats))
end
ensemble_experiment(evaluations, results, out)
"""


@pytest.fixture(scope="module")
def library():
    with mock.patch.dict(os.environ, installation("PYQAD_TEST_PINNED", "the pinned library")), connect() as session:
        yield session


def study(out, **options):
    return pyqad.study(out, host="generativead", **{"samples": 1, "workers": 1, "progress": False} | options)


def test_splits_are_upstreams(library, reference_folder, loda_folder):
    assert "pipe" in repr(library)
    theirs = library.load_data("iris", seed=1, scaling="upstream")
    ours = library.load_data("iris", seed=1)
    own_rows = library.load_data(pyqad.load_dataset("iris", loda_folder), seed=1)
    reference = json.loads((reference_folder / "splits.json").read_text())["iris_seed1"]
    for part, name in zip(theirs.parts, ("train", "val", "test"), strict=True):
        np.testing.assert_allclose(part.X, reference[name]["x"], atol=1e-5)
    centre, scale = theirs.train.X.mean(0), theirs.train.X.std(0)
    assert np.abs(centre).max() > 0.1  # the leak
    for leaky, part, own in zip(theirs.parts, ours.parts, own_rows.parts, strict=True):
        np.testing.assert_allclose(part.X, (leaky.X - centre) / scale, atol=1e-4)
        np.testing.assert_allclose(part.X, own.X, atol=1e-4)
        np.testing.assert_array_equal(part.y, own.y)
    assert library.load_data("wine", contamination=0.05).train.y.sum() == 3


def test_upstreams_scaling_reproduces_its_results(library, reference_folder, tmp_path):
    reference = pd.read_csv(reference_folder / "stats.csv")
    space = {"native-knn": {"k": [5], "distance": ["gamma", "kappa", "delta"]}}
    runs = study(tmp_path, models="native-knn", datasets="haberman", samples=3, space=space, scaling="upstream")
    both = runs.merge(reference, on=["dataset", "seed", "parameters"], suffixes=("", "_reference"))
    assert len(both) == 15
    np.testing.assert_allclose(both["upstream_tst_auc"], both["tst_auc_reference"], rtol=1e-12)


def test_compute_stats(library, reference_folder):
    reference = pd.read_csv(reference_folder / "stats.csv").query("modelname == 'MAF'").sort_values("seed")
    stats = library.compute_stats(reference_folder / "bson/experiments/tabular/MAF")
    np.testing.assert_allclose(stats["val_auprc"], reference["val_auprc"], rtol=1e-12)

    scores, labels = np.arange(40), np.arange(40) >= 20
    perfect = {"val_scores": scores, "val_labels": labels, "tst_scores": -scores, "tst_labels": labels}
    assert library.compute_stats(perfect).loc[0, ["val_tpr_5", "tst_tpr_5"]].tolist() == [1, 0]
    with pytest.raises(JuliaError, match=r"(?s)too many NaN.*stats\.jl"):
        library.compute_stats(perfect | {"val_scores": np.full(40, np.nan)})


def test_upstream_accepts_a_study_of_ours_and_its_own_models(library, tmp_path):
    options = {
        "models": [*TINY, "native-knn", "native-MAF"],
        "datasets": "iris,wine,haberman",
        "space": TINY | {"native-MAF": SHORT, "native-knn": {"distance": ["gamma"]}},
        "seeds": 3,
    }
    runs = study(tmp_path, **options)
    assert runs["status"].tolist() == ["ok"] * 3 * 3 * (4 * 2 + 2), runs["error"].unique()
    assert (runs.groupby(["dataset", "seed"])["split"].nunique() == 1).all()

    stats = library.compute_stats(tmp_path / "generativead")
    names = "pyqad-" + runs["modelname"] + "-" + runs["interval"].str.replace(":", "-")
    runs["filed"] = names.where(runs["interval"] != "", runs["modelname"])
    both = runs.merge(stats.rename(columns={"modelname": "filed"}), on=["filed", "dataset", "seed"], validate="1:1")
    assert len(both) == len(stats) == len(runs)
    np.testing.assert_array_equal(both["upstream_tst_auc"], both["tst_auc_y"])
    np.testing.assert_array_equal(both["fit_t_x"], both["fit_t_y"])
    np.testing.assert_allclose(both["tst_auc_x"], both["tst_auc_y"], atol=0.06)  # upstream samples its curves

    table = library.rank_table(tmp_path / "generativead")
    means = runs.pivot_table("upstream_tst_auc", "dataset", "filed")
    np.testing.assert_allclose(table.loc[means.index, means.columns], means, atol=0.00501)
    assert table.loc["RANK"].between(1, 10).all()

    pd.testing.assert_frame_equal(study(tmp_path, **options), runs.drop(columns="filed"))
    assert import_results(tmp_path / "generativead", tmp_path).added == 0


def impatient(library, names):
    """Spaces that end each training soon, for the scripts that let a setting do that."""
    factories = [NativeFactory(name, library) for name in names]
    return {
        factory.__name__: {f"{stage.prefix}patience": [2] for stage in factory.stages if "patience" in stage.settings}
        for factory in factories
    }


def test_every_script_runs_on_two_julias(library, tmp_path):
    names = [f"native-{name}" for name in library.contents["natives"] if name != NEEDS_KERAS]
    space = impatient(library, names)
    runs = study(tmp_path, models=names, datasets="wine", seeds=1, space=space, workers=2)
    assert set(runs["status"]) == {"ok"}, runs.loc[runs["status"] != "ok", ["modelname", "error"]].values
    assert runs["modelname"].nunique() == len(names) >= 34
    assert runs["upstream_tst_auc"].notna().all()
    (arrays,) = pyqad.read_arrays(tmp_path, runs.loc[runs["modelname"] == "native-GANomaly", "run_id"]).values()
    assert arrays["tst_scores"].std() > 1e-3 * arrays["tst_scores"].mean()  # its networks have not collapsed
    best = runs.sort_values("val_auc").groupby("modelname").last()
    assert (best.loc[["native-knn", "native-lof", "native-ocsvm", "native-if"], "tst_auc"] > 0.8).all()  # the sign
    for name in (name for name, shortened in space.items() if shortened):
        (arrays,) = pyqad.read_arrays(tmp_path, best.loc[name, "run_id"]).values()
        assert best.loc[name, "npars"] > 0
        assert any(key.startswith("history.") for key in arrays), name


def test_native_runs_are_repeatable(library, tmp_path):
    names = ["native-vae", "native-if", "native-wae-vamp_knn"]
    scores = []
    for models in (names, names[::-1]):
        out = tmp_path / models[0]
        runs = study(out, models=models, datasets="wine", seeds=2, space=impatient(library, names))
        scores.append({run: arrays["tst_scores"] for run, arrays in pyqad.read_arrays(out, runs["run_id"]).items()})
    np.testing.assert_equal(*scores)
    assert len(scores[0]) == 2 * (4 + 1 + 3)


def test_a_time_limit_stops_a_training_but_does_not_count_compilation(library, tmp_path):
    space = {"native-RealNVP": {"patience": [2, 10**9], "hdim": [16], "nflows": [2], "act_loc": ["tanh"]}}
    runs = study(tmp_path, models="native-RealNVP", datasets="iris", seeds=1, samples=2, space=space, time_limit=3)
    errors = {json.loads(each.config)["patience"]: each.error for each in runs.itertuples()}
    assert errors == {2: "", 10**9: "past its time limit of 3 s"}
    assert (runs["niter"] > 1).all()


def test_variants_of_a_model_start_from_its_defaults(library):
    for name in ("ocsvm", "ocsvm1", "ocsvm_nu", "vae_ocsvm"):
        (config,) = NativeFactory(f"native-{name}", library).configurations_of({})
        assert (config["kernel"], config["gamma"]) == ("rbf", 0.1), name


def test_a_first_stage_must_be_an_encoder(library, tmp_path):
    runs = study(tmp_path, models="native-knn_knn", datasets="iris", seeds=1)
    assert runs["error"].str.contains("knn.jl cannot be a first stage").all()


def test_values_that_the_scripts_never_draw(library, tmp_path):
    steps = {"iters": 40, "ae_iters": 40, "check_every": 10, "ae_check_every": 10}
    configs = {
        "native-knn": {"k": 4, "distance": "kappa"},
        "native-MAF": {"hdim": 20, "lr": 3e-3, "wreg": 0, "init_seed": 7, "patience": 2, "max_train_time": 900},
        "native-DeepSVDD": {"hdim": 20, "zdim": 5, "nu": 0.2, **steps},
        "native-ocsvm": {"gamma": 0.3, "nu": 0.2},
        "native-if": {"n_estimators": 30},
    }
    space = {name: {key: [value] for key, value in config.items()} for name, config in configs.items()}
    runs = study(tmp_path, models=list(space), datasets="wine", seeds=1, space=space).set_index("modelname")
    assert runs["status"].tolist() == ["ok"] * len(configs), runs["error"].unique()
    assert all(json.loads(runs.loc[name, "config"]).items() >= config.items() for name, config in configs.items())
    assert runs.loc["native-DeepSVDD", "niter"] == 40


def test_the_forty_tables_load(library):
    names = [each.name for each in upstream_sets("datasets_tabular.txt", library.checkout, library.contents)]
    assert len(names) == 40
    absent = []
    for name in names:
        try:
            split = library.load_data(name)
        except JuliaError as error:
            if "has not been downloaded" not in str(error):
                raise
            absent.append(name)
        else:
            assert (split.train.y.max(), split.test.y.max()) == (0, 1), name
            assert np.isfinite(split.test.X).all(), name
    if absent:
        pytest.skip(f"the others load, but this needs {', '.join(absent)}")


def test_images_under_both_protocols(library, tmp_path):
    try:
        out, in_ = (library.load_data(f"MNIST class 2 leave-one-{way}", scaling="upstream") for way in ("out", "in"))
    except JuliaError as error:
        if "has not been downloaded" not in str(error):
            raise
        pytest.skip("needs MNIST")
    assert len(out.train.X) > 5 * len(in_.train.X)
    assert out.test.y.mean() < 0.5 < in_.test.y.mean()
    assert out.train.X.ndim == 2

    runs = study(tmp_path, models="pca", intervals="0:1", datasets="MNIST", seeds=1)
    assert runs["status"].tolist() == ["ok"] * 20
    table = library.rank_table(tmp_path / "generativead")
    for protocol in ("leave-one-in", "leave-one-out"):
        expected = runs.loc[runs["dataset"].str.endswith(protocol), "upstream_tst_auc"].mean()
        assert table.loc[f"MNIST {protocol}"].item() == pytest.approx(expected, abs=0.00501)
    assert import_results(tmp_path / "generativead", tmp_path).added == 0


def test_failed_runs_and_too_few_seeds_are_named(library, reference_folder, tmp_path):
    for model, seeds in (("knn", (1, 2, 3)), ("MAF", (1, 2))):
        for folder in (Path("experiments/tabular", model, "wine", f"seed={seed}") for seed in seeds):
            shutil.copytree(reference_folder / "bson" / folder, tmp_path / folder)
    good = next(tmp_path.glob("*/*/knn/wine/seed=1/*.bson"))
    good.with_name("k=101.bson").write_bytes(bson.encode(bson.decode(good.read_bytes()) | {"val_scores": np.nan}))
    (tmp_path / "summary.bson").write_bytes(bson.encode({"df": 0}))

    with pytest.warns(UserWarning, match=r"(?s)Left out 1 .*k=101\.bson: val_scores contain only one value"):
        assert len(library.compute_stats(tmp_path)) == 3 * 9 + 2
    with pytest.warns(UserWarning, match="MAF on wine has 2 of 3"), pytest.warns(UserWarning, match="k=101"):
        assert list(library.rank_table(tmp_path)) == ["knn"]
    with pytest.raises(ValueError, match=r"enough seeds.*MAF on wine has 2 of 3"):
        library.rank_table(tmp_path / "experiments/tabular/MAF")


def test_our_ensembles_are_those_of_upstreams_script(library, reference_folder, tmp_path):
    results = reference_folder / "bson/experiments/tabular/knn/haberman/seed=1"
    julia = [os.environ["PYQAD_JULIA"], "--startup-file=no", f"--project={library.checkout}"]
    script = library.checkout / "scripts/ensembles/ensemble.jl"
    run([*julia, "-e", UPSTREAMS_ENSEMBLES, script, tmp_path / "files", results])
    import_results(tmp_path / "files", tmp_path / "theirs")
    import_results(results, tmp_path / "ours")
    ours, theirs = pyqad.make_ensembles(tmp_path / "ours"), pyqad.read_results(tmp_path / "theirs")

    def scores(folder, runs):
        arrays = pyqad.read_arrays(tmp_path / folder, runs["run_id"])
        key = itemgetter("criterion", "size", "method")
        return {key(json.loads(each.config)): arrays[each.run_id]["tst_scores"] for each in runs.itertuples()}

    expected, found = scores("theirs", theirs), scores("ours", ours)
    assert found.keys() == expected.keys()
    for key in found:
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-5, err_msg=str(key))


def test_a_native_failure_is_a_record(library, tmp_path):
    space = {"native-knn": {"k": [1, 999], "distance": ["kappa"]}}
    runs = study(tmp_path, models="native-knn", datasets="iris", seeds=1, samples=2, space=space)
    failed = runs[runs["status"] == "failed"]
    assert [json.loads(config)["k"] for config in failed["config"]] == [999]
    assert "ArgumentError" in failed["error"].item()
    with pytest.raises(ValueError, match="hdmi"):
        study(tmp_path, models="native-MAF", space={"native-MAF": {"hdmi": [16]}})
