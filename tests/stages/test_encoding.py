import json
import shutil
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from bidsapp.cli.main import main
from bidsapp.methods.encoding import LayerEncoder, Samples, evaluate
from bidsapp.simulate import simulate_dataset
from bidsapp.stages.encoding import Options
from bidsapp.stages.encoding.visual import THUMBNAILS, Visual

SMALL = {"n_subjects": 1, "voxel_size": 16, "tasks": []}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    return simulate_dataset(root, stimuli=["pictures"], n_runs=3, n_volumes=110, **SMALL)


def encode(dataset, out, *options, report=False):
    fixed = ["participant", "--stages", "encoding", "--nprocs", "1", "--encoding-image-size", "6"]
    return main([*map(str, [dataset, out, *fixed, *options])] + ["--no-reports"] * (not report))


def output(out, pattern):
    (path,) = (out / "sub-01" / "func").glob(f"*{pattern}")
    return path


def values(out, pattern):
    data = nib.load(output(out, f"{pattern}_statmap.nii.gz")).get_fdata()
    return data[~np.isnan(data)]


def overall_r2(out):
    return values(out, "stat-r2_desc-encoding")


def properties(dataset):
    return np.load(dataset / "sourcedata" / "truth" / "tuning.npz")["properties"]


def identification(out):
    return json.loads(output(out, "desc-identification_scores.json").read_text())


def edited_copy(dataset, folder, change):
    shutil.copytree(dataset, folder)
    for path in sorted(folder.glob("sub-01/func/*_events.tsv")):
        change(pd.read_csv(path, sep="\t")).to_csv(path, sep="\t", index=False, na_rep="n/a")
    return folder


def test_pictures_give_layers_identification_reconstruction_and_synthesis(pictures, tmp_path):
    new = pictures / "sourcedata" / "new-pictures"
    options = ["--encoding-synthesize", new, "--encoding-library", new]
    assert encode(pictures, tmp_path, *options, report=True) == 0
    planted = properties(pictures)
    fine, coarse = planted == "fine", planted == "coarse"
    r2 = overall_r2(tmp_path)
    assert np.median(r2[planted != ""]) > 0.1
    # Offsets of whole runs, if left in, would push this far below zero.
    assert -0.04 < r2[planted == ""].mean() <= 0
    best, slope = (
        values(tmp_path, f"stat-{stat}_desc-encoding") for stat in ("bestLayer", "slope")
    )
    # The gratings have 16 and 4 cycles, and each excites the neighbouring octaves a little.
    assert np.isin(best[fine], (1, 2, 3)).mean() > 0.8
    assert np.isin(best[coarse], (3, 4, 5)).mean() > 0.8
    assert slope[fine].mean() < 0 < slope[coarse].mean()
    assert (best[planted == ""] == 0).mean() > 0.97
    summary = identification(tmp_path)
    assert summary["Accuracy"] > 10 * summary["Chance"]
    scores = pd.read_csv(output(tmp_path, "desc-reconstruction_scores.tsv"), sep="\t", index_col=0)
    assert scores["correlation"]["local"] > 0.4
    assert scores["r2"]["local"] > 0.15
    t = values(tmp_path, "contrast-fine_stat-t_desc-synthesized")
    assert np.median(t[fine]) > 2 > -2 > np.median(t[coarse])
    table = pd.read_csv(output(tmp_path, "fingerprints.tsv"), sep="\t")
    assert len(table) == 300
    assert table["slope"].notna().eq(table["n_predictable"] > 0).all()
    assert "Reconstruction" in (tmp_path / "sub-01.html").read_text()


def test_events_columns_are_features(pictures, tmp_path, capsys):
    def describe(events):
        corners = [
            np.asarray(Image.open(pictures / "stimuli" / name))[:24, :24]
            for name in events["stim_file"]
        ]
        return events.assign(corner=np.mean(corners, axis=(1, 2))).drop(columns="stim_file")

    dataset = edited_copy(pictures, tmp_path / "in", describe)
    assert encode(dataset, tmp_path / "out") == 0
    parts = np.load(dataset / "sourcedata" / "truth" / "tuning.npz")["parts"]
    r2 = overall_r2(tmp_path / "out")
    assert r2[parts == 0].min() > 0.2 > r2[parts < 0].max()
    assert encode(dataset, tmp_path / "out", "--encoding-columns", "absent") == 65
    assert "no column 'absent'" in capsys.readouterr().err


@pytest.mark.parametrize("task", ["sounds", pytest.param("clips", marks=pytest.mark.slow)])
def test_recordings_and_films_predict_volumes(task, tmp_path):
    dataset = simulate_dataset(tmp_path / "in", stimuli=[task], n_runs=3, n_volumes=80, **SMALL)
    assert encode(dataset, tmp_path / "out") == 0
    r2, planted = overall_r2(tmp_path / "out"), properties(dataset)
    print(f"{task}: median R2 {np.median(r2[planted != '']):.2f}")
    assert np.median(r2[planted != ""]) > 0.2
    assert r2[planted == ""].mean() <= 0
    assert identification(tmp_path / "out")["PValue"] < 0.01


def test_a_film_of_one_run_with_a_library_of_films(tmp_path):
    dataset = simulate_dataset(tmp_path / "in", stimuli=["clips"], n_runs=1, n_volumes=45, **SMALL)
    folder = dataset / "stimuli"
    assert encode(dataset, tmp_path / "out", "--encoding-library", folder) == 0
    r2, planted = overall_r2(tmp_path / "out"), properties(dataset)
    assert r2[planted != ""].mean() > r2[planted == ""].mean()
    images = np.load(output(tmp_path / "out", "images.npz"))
    assert images["library"].shape == images["seen"].shape


@pytest.mark.parametrize("form", ["surface", "cifti"])
def test_surfaces_and_grayordinates(form, tmp_path):
    options = SMALL | {"form": form, "n_runs": 3, "n_volumes": 80}
    dataset = simulate_dataset(tmp_path / "in", stimuli=["sounds"], **options)
    assert encode(dataset, tmp_path / "out") == 0
    folder, planted = tmp_path / "out" / "sub-01" / "func", properties(dataset)
    images = map(nib.load, sorted(folder.glob("*stat-r2_desc-encoding_statmap.*ii")))
    r2 = np.concatenate(
        [image.agg_data() if form == "surface" else image.get_fdata()[0] for image in images]
    )
    r2 = r2[~np.isnan(r2)]
    assert np.median(r2[planted != ""]) > 0.2
    assert r2[planted == ""].mean() <= 0


def test_workers_change_nothing(pictures, tmp_path):
    for count in (1, 2):
        assert encode(pictures, tmp_path / str(count), "--nprocs", count) == 0
    first, second = tmp_path / "1", tmp_path / "2"
    np.testing.assert_array_equal(overall_r2(first), overall_r2(second))
    assert identification(first) == identification(second)
    found = (np.load(output(out, "images.npz"))["local"] for out in (first, second))
    np.testing.assert_array_equal(*found)


@pytest.mark.slow
def test_shuffled_pictures_predict_nothing(pictures, tmp_path):
    rng = np.random.default_rng(0)
    dataset = edited_copy(
        pictures, tmp_path / "in", lambda e: e.assign(stim_file=rng.permutation(e["stim_file"]))
    )
    assert encode(dataset, tmp_path / "out") == 0
    r2 = overall_r2(tmp_path / "out")[properties(dataset) != ""].mean()
    print(f"Mean R2 {r2:.3f}; {values(tmp_path / 'out', 'desc-predictable').sum()} predictable")
    assert r2 <= 0
    assert identification(tmp_path / "out")["PValue"] > 0.05


@pytest.mark.parametrize(
    ("name", "message"), [("../../secret.png", "leads outside"), ("lost.png", "are missing")]
)
def test_a_bad_stim_file_is_an_error(pictures, tmp_path, capsys, name, message):
    dataset = edited_copy(pictures, tmp_path / "in", lambda events: events.assign(stim_file=name))
    assert encode(dataset, tmp_path / "out") == 65
    assert message in capsys.readouterr().err


def test_it_runs_by_default_only_where_there_are_stimuli(tmp_path, capsys):
    options = SMALL | {"tasks": ["localizer"], "n_runs": 2, "n_volumes": 32}
    dataset = simulate_dataset(tmp_path / "in", stimuli=["sounds"], **options)
    assert main([str(dataset), str(tmp_path / "out"), "participant", "--dry-run"]) == 0
    text = "".join(capsys.readouterr())
    listed = text.split("_desc-preproc_bold.nii.gz\n")[1:]
    skipped = ["not encoding: there are no stimulus files" in run for run in listed]
    assert skipped == [True, True, False, False]


def test_a_network_without_its_extra_names_it(pictures, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert encode(pictures, tmp_path / "out", "--encoding-network", tmp_path) == 64
    assert "`networks` extra" in capsys.readouterr().err


@pytest.mark.slow
def test_the_layers_of_a_pretrained_network(pictures, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    assert encode(pictures, tmp_path, "--encoding-network", "microsoft/resnet-50") == 0
    sidecar = output(tmp_path, "stat-r2_desc-encoding_statmap.json")
    layers = json.loads(sidecar.read_text())["Layers"]
    assert list(layers) == [f"stage{number}" for number in range(1, 6)]
    assert max(layers.values()) <= 25_000
    r2, planted = overall_r2(tmp_path), properties(pictures)
    print(f"Median R2 {np.median(r2[planted != '']):.2f}; {identification(tmp_path)['Accuracy']}")
    assert np.median(r2[planted != ""]) > 0.05
    assert identification(tmp_path)["PValue"] < 0.001
    (empty := tmp_path / "empty").mkdir()
    assert encode(pictures, tmp_path / "other", "--encoding-network", empty) == 66


@pytest.mark.slow
@pytest.mark.parametrize("network", [None, "microsoft/resnet-50"])
def test_voxels_simulated_from_a_layer_of_photographs_select_it(network, tmp_path):
    if network:
        pytest.importorskip("torch")
        pytest.importorskip("transformers")
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    paths = [tmp_path / f"{number}.png" for number in range(200)]
    for number, path in enumerate(paths):
        top, left = rng.integers(0, (300, 512))
        Image.fromarray(photographs[number % 2][top : top + 128, left : left + 128]).save(path)
    layers = Visual(Options(network=network), False, 1, "cpu").steady(paths, map)
    del layers[THUMBNAILS]
    signals = [rows @ rng.standard_normal((rows.shape[1], 50), "f4") for rows in layers.values()]
    responses = np.hstack([signal / signal.std(axis=0) for signal in signals])
    responses += 0.3 * rng.standard_normal(responses.shape, "f4")
    order = np.arange(len(paths))
    result = evaluate(Samples(layers, responses, order // 40, order * 4.0, order), LayerEncoder())
    best = np.argmax(list(result.layer_r2.values()), axis=0).reshape(len(layers), -1)
    shares = (best == np.arange(len(layers))[:, None]).mean(axis=1)
    print(dict(zip(layers, shares.tolist(), strict=True)))
    assert shares.min() > 0.5


def test_a_recording_without_content_stops_only_a_stage_that_was_asked_for(study, capsys):
    study.add_run()
    study.write(study.path("sub-01_task-t_stim.tsv.gz", raw=True), "")
    assert study.run("--atlas", study.add_atlas()) == 0
    assert "_stim.tsv.gz is empty or has not been fetched" in capsys.readouterr().out
    assert study.run("--stages", "encoding") == 65
