"""Both levels, with their defaults, give back what the simulator planted."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bidsapp.cli.main import main
from bidsapp.simulate import simulate_dataset

DEFAULT_STAGES = {"hrf", "connectome", "decoding", "barycenter", "srm", "ecdl", "covariance"}


class Demo:
    def __init__(self, folder, **options):
        self.bids, self.out = simulate_dataset(folder / "bids", **options), folder / "out"
        self.run("participant", "--no-reports")
        self.run("participant", "--reports-only", "--participant-label", "01")
        self.run("group")
        self.population = self.truth("population")

    def run(self, level, *flags):
        assert main([self.bids, self.out, level, "--nprocs", 1, *flags]) == 0

    def truth(self, name):
        return np.load(self.bids / "sourcedata" / "truth" / f"{name}.npz")

    def file(self, pattern):
        (path,) = self.out.rglob(pattern)
        return path

    def table(self, pattern):
        return pd.read_csv(self.file(pattern), sep="\t")

    def map(self, pattern):
        """The values at the simulator's own locations."""
        image = nib.load(self.file(f"{pattern}_statmap.nii.gz"))
        voxels = nib.affines.apply_affine(
            np.linalg.inv(image.affine), self.population["coordinates"]
        )
        return image.get_fdata()[tuple(np.rint(voxels).astype(int).T)]

    def distance_to(self, foci):
        return np.linalg.norm(self.population["coordinates"][:, None] - foci, axis=2).min(axis=1)

    def stages_done(self):
        records = (json.loads(path.read_text()) for path in self.out.glob("*/log/*.json"))
        return {record["stage"] for record in records if record["status"] == "done"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return Demo(tmp_path_factory.mktemp("demo"), voxel_size=10)


def correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


def separation(matrix, edges):
    """How far the planted edges stand above the other pairs, in the others' deviations."""
    known = np.triu(np.isfinite(matrix), 1)
    others = matrix[known & ~edges]
    return (matrix[known & edges].mean() - others.mean()) / others.std()


def test_seven_stages_run_and_write_a_valid_dataset(demo, validator_errors):
    assert demo.stages_done() >= DEFAULT_STAGES
    assert validator_errors(demo.out) == []


def test_effects_and_peak_times(demo):
    planted = demo.truth("sub-01")["effects"]
    for condition, effects in zip(demo.population["conditions"], planted, strict=True):
        found = demo.map(f"sub-01_*contrast-{condition}_stat-effect")
        assert correlation(found[effects > 0], effects[effects > 0]) > 0.9
    strong = planted.max(axis=0) > 1.5
    peaks = demo.map("sub-01_*stat-timeToPeak")[strong]
    assert correlation(peaks, demo.population["time_to_peak"][strong]) > 0.85


def test_conditions_are_decoded(demo):
    assert demo.table("sub-01_*desc-decoding_scores.tsv")["balanced_accuracy"].mean() > 0.7


def test_connectomes_show_the_graph_and_the_population_sharpens_it(demo):
    edges = demo.population["edges"]
    alone = demo.table("sub-01_task-rest*meas-correlation_desc-ledoitWolf_relmat.tsv")
    shrunk = demo.table("*sub-01*task-rest*meas-correlation_desc-posce_relmat.tsv")
    assert 1 < separation(alone.to_numpy(), edges) < separation(shrunk.to_numpy(), edges)


def test_barycenters_peak_at_the_foci(demo):
    for condition, foci in zip(demo.population["conditions"], demo.population["foci"], strict=True):
        found = demo.map(f"*contrast-{condition}_stat-effect_desc-barycenter")
        assert demo.distance_to(foci)[np.nanargmax(found)] < 12


def test_inference_marks_the_foci_and_nothing_far_from_them(demo):
    # The foci are redundant, so with eight subjects only the marginal test can single them out.
    foci = demo.population["foci"][:2].reshape(-1, 3)
    marked = demo.map("task-localizer*stat-p_desc-marginal") < 0.05
    assert all(demo.distance_to(focus[None])[marked].min() < 15 for focus in foci)
    marked |= demo.map("task-localizer*stat-p_desc-ecdl") < 0.05
    assert demo.distance_to(foci)[marked].max() < 40


def test_the_film_is_matched_across_subjects(demo):
    assert demo.table("*task-film*desc-srm_scores.tsv")["matching_accuracy"].mean() > 0.5


@pytest.mark.slow
def test_the_reports_open_cleanly_in_a_browser(demo, browser):
    for name in ("sub-01.html", "group.html"):
        browser.open(demo.out / name)
        assert browser.evaluate("viewersReady.then(() => document.images.length)") > 3
        assert browser.errors() == []
        assert browser.requests() == [(demo.out / name).as_uri()]


@pytest.mark.slow
@pytest.mark.parametrize(("form", "ending"), [("surface", ".func.gii"), ("cifti", ".dscalar.nii")])
def test_surfaces_go_through_every_stage_and_keep_their_format(tmp_path, form, ending):
    demo = Demo(tmp_path, form=form, n_subjects=6, n_volumes=100)
    assert demo.stages_done() >= DEFAULT_STAGES
    maps = [path.name for path in demo.out.rglob("*_statmap.*") if path.suffix != ".json"]
    assert maps and all(name.endswith(ending) for name in maps)
    assert demo.table("sub-01_*desc-decoding_scores.tsv")["balanced_accuracy"].mean() > 0.7
