import json
import shutil
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bidsapp.cli.main import main
from bidsapp.engine import workers
from bidsapp.io.images import read_maps
from bidsapp.simulate import simulate_dataset
from bidsapp.simulate.anatomy import make_brain
from bidsapp.simulate.images import write_effect
from tests.study import AFFINE, MNI, SHAPE

SLABS = np.indices(SHAPE)[0]
TERMS = "study\tcontrast\tterms\np\ta\tone\np\tb\ttwo\nq\ta\tone\nq\tb\ttwo\n"


def multistudy(study, *flags):
    return study.run("--stages", "multistudy", "--multistudy-folds", 2, *flags, level="group")


def output(folder, pattern):
    (path,) = folder.rglob(pattern)
    return pd.read_csv(path, sep="\t") if path.suffix == ".tsv" else nib.load(path).get_fdata()


def add_task(study, task, contrasts="ab", n_subjects=4, scale=1, affine=AFFINE):
    """Contrast ``a`` is high in the first slab, and ``b`` in the second."""
    rng = np.random.default_rng(ord(task))
    for subject in range(1, n_subjects + 1):
        for name in contrasts:
            values = scale * (rng.normal(size=SHAPE) + 3 * ("abc".index(name) == SLABS))
            study.add_map(f"0{subject}", values, f"task-{task}_{MNI}_contrast-{name}", affine)


@pytest.fixture
def pair(study):
    add_task(study, "p", n_subjects=8)
    add_task(study, "q", n_subjects=8, scale=100)
    return study


def test_class_maps_are_the_decoder_whatever_the_workers(pair, monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 2)
    flags = ["--multistudy-atoms", pair.add_atlas()]
    assert multistudy(pair, *flags) == 0
    assert (output(pair.out, "*multistudy_scores.tsv")["balanced_accuracy"] == 1).all()
    (path,) = pair.out.rglob("*study-q_*contrast-a_stat-weight_desc-shared_statmap.nii.gz")
    weights = nib.load(path).get_fdata()
    assert weights[0].mean() > 0 > weights[1].mean()
    intercept = json.loads(path.with_name(path.name[:-7] + ".json").read_text())["Intercept"]
    for source in pair.prep.rglob("*task-q*.nii.gz"):
        decision = np.sum(weights * nib.load(source).get_fdata()) + intercept
        assert (decision > 0) == ("contrast-a" in source.name)
    serial, pair.out = pair.results(), pair.folder / "again"
    assert multistudy(pair, *flags, "--nprocs", 2) == 0
    assert all(file == serial[name] for name, file in pair.results().items() if "_desc-" in name)


def test_datasets_with_one_task_name_and_other_grids_are_studies(study, capsys):
    add_task(study, "p", affine=AFFINE + np.outer([0, 3, 0, 0], [0, 0, 0, 1]))
    shutil.copytree(study.prep, study.prep.with_name("other"))
    add_task(study, "p", n_subjects=5)
    add_task(study, "p", "c", n_subjects=2)
    add_task(study, "r", "a")
    assert multistudy(study, "--multistudy-method", "factored") == 0
    scores = output(study.out, "*multistudy_scores.tsv").query("decoder == 'factored'")
    assert dict(zip(scores["study"], scores["subjects"], strict=True)) == {
        "fmriprepP": 5,
        "otherP": 4,
    }
    assert (scores["balanced_accuracy"] == 1).all()
    said = "".join(capsys.readouterr())
    assert "cover 180 locations. otherP shrinks that most, by 30" in said
    assert "Excluded the contrast c of fmriprepP" in said
    assert "Excluded r from decoding" in said


def test_it_follows_atoms_and_runs_again_when_they_or_the_cleaning_change(pair, capsys):
    for subject in "12":
        pair.add_run(f"sub-0{subject}_task-rest")
    flags = ["--stages", "atoms", "multistudy", "--multistudy-method", "factored"]
    flags += ["--multistudy-unlabelled-task", "rest", "--multistudy-folds", 2]

    def said(*more):
        assert pair.run(*flags, *more, level="group") == 0
        return "".join(capsys.readouterr())

    assert "atlas-atoms4_probseg" in said("--atoms-components", 4)
    assert "multistudy: up to date" in said("--atoms-components", 4)
    assert "atlas-atoms5_probseg" in said("--atoms-components", 5)
    assert "multistudy: done" in said("--stages", "multistudy", "--confounds", "motion")


def test_one_study_is_not_enough_by_default(study, capsys):
    add_task(study, "p")
    study.run("--dry-run", level="group")
    assert "it needs two tasks or datasets" in "".join(capsys.readouterr())


def test_terms_find_their_planted_networks_and_are_reported(tmp_path):
    bids = simulate_dataset(tmp_path / "bids", tasks=(), studies=5, n_subjects=4, voxel_size=12)
    flags = ["--stages", "multistudy", "--multistudy-terms", bids / "derivatives" / "terms.tsv"]
    flags += ["--multistudy-folds", 2, "--nprocs", 1]
    assert main([bids, tmp_path / "out", "group", *flags]) == 0
    scores = output(tmp_path / "out", "*desc-terms_scores.tsv").set_index("term")
    assert scores.loc["modality/auditory", "p_value"] < 0.01
    found = output(tmp_path / "out", "*term-modalityAuditory_*desc-overlap_dseg.nii.gz")
    with np.load(bids / "sourcedata" / "truth" / "terms.npz") as truth:
        network = truth["networks"][truth["terms"] == "modality/auditory"][0]
    both = found[~np.isnan(found)] == 3
    assert both.sum() >= 2
    assert np.mean(network[both] > 0.1) > 0.8
    page = (tmp_path / "out" / "group.html").read_text()
    assert "Mean accuracy on left-out subjects" in page
    assert "modality/auditory" in page


def test_terms_take_studies_of_one_contrast_and_loose_spelling(study, capsys):
    for task in "pqrstu":
        add_task(study, task, "a" if task < "s" else "b", n_subjects=3)
    text = "Contrast\tTerm\na\tHand / left; n/a\nA\trare\nb\tHand/right\nd\tother\n"
    assert multistudy(study, "--multistudy-terms", study.write(study.folder / "t.tsv", text)) == 0
    scores = output(study.out, "*desc-terms_scores.tsv")
    assert scores["term"].tolist() == ["Hand/left", "Hand/right", "rare"]
    assert (scores["balanced_accuracy"] == 1).all()
    said = "".join(capsys.readouterr())
    assert "no maps match the lines 5 (d)" in said
    assert "No forward map for" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TERMS.replace("terms", "words"), "no column 'terms'"),
        (TERMS.replace("q\ta\tone", "q\ta\tOne"), "line 4: 'One' and 'one'"),
        (TERMS.replace("q\tb", "\tb"), "line 5: each row must name"),
        (TERMS.replace("q\t", "z\t"), "at least two studies. There are: p a, p b, q a, q b"),
    ],
)
def test_bad_terms_are_named(pair, capsys, text, message):
    assert multistudy(pair, "--multistudy-terms", pair.write(pair.folder / "t.tsv", text)) == 65
    assert message in "".join(capsys.readouterr())


def test_unlabelled_runs_need_the_factored_decoder(pair):
    assert multistudy(pair, "--multistudy-unlabelled-task", "rest") == 64


@pytest.mark.parametrize(("form", "extension"), [("surface", "func.gii"), ("cifti", "dscalar.nii")])
def test_surfaces_give_class_maps(study, form, extension):
    brain, rng = make_brain(form, 12.0), np.random.default_rng(0)
    front = brain.domain.coordinates[:, 1] > 0
    for subject, (name, sign) in product("1234", {"a": 1, "b": -1}.items()):
        (stem := study.path(f"sub-0{subject}_task-t")).parent.mkdir(parents=True, exist_ok=True)
        write_effect(stem, name, 0.2 * sign * front + rng.normal(size=len(front)), brain)
    assert multistudy(study) == 0
    assert (output(study.out, "*multistudy_scores.tsv")["balanced_accuracy"] == 1).all()
    (weights,), _ = read_maps(sorted(study.out.rglob(f"*contrast-a_stat-weight*.{extension}")))
    weights = weights[~np.isnan(weights)]
    assert weights[front].mean() > 3 * abs(weights[~front].mean())


def test_results_are_mixed_with_other_tools_maps_only_on_request(pair, capsys):
    assert pair.run("--stages", "barycenter", "--task-label", "p", level="group") == 0
    for path in list(pair.prep.rglob("*task-q*")):
        (own := pair.out / path.relative_to(pair.prep)).parent.mkdir(parents=True, exist_ok=True)
        path.rename(own)
    assert pair.run("--dry-run", level="group") == 0
    assert "--multistudy-mix-sources" in "".join(capsys.readouterr())
    assert multistudy(pair) == 0
    assert set(output(pair.out, "*multistudy_scores.tsv")["study"]) == {"q"}
    (sidecar,) = pair.out.rglob("*multistudy_scores.json")
    assert all(uri.startswith("bids::") for uri in json.loads(sidecar.read_text())["Sources"])
    assert multistudy(pair, "--multistudy-mix-sources") == 0
    assert set(output(pair.out, "space*multistudy_scores.tsv")["study"]) == {"p", "q"}
