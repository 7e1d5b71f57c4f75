"""Sparse graphs, tangent embedding and the participant command, against their peers."""

import contextlib
import io
import sys
import tempfile
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn import connectome
from sklearn.covariance import GraphicalLassoCV

from bidsapp.methods.connectivity import (
    GraphicalLasso,
    GroupSparseCovariance,
    PopulationShrinkage,
    Separately,
    TangentEmbedding,
    log_likelihood,
)
from bidsapp.methods.connectivity.dual import Problem
from bidsapp.numerics import spd
from bidsapp.simulate import simulate_dataset
from tests.benchmarks.timing import row, timed, timed_command
from tests.methods.connectivity.planted import correlation, resting_subjects, zscore

NILEARN_SCRIPT = """
import sys
import numpy as np
from nilearn.connectome import ConnectivityMeasure
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiLabelsMasker

bold, mask, atlas, out = sys.argv[1:]
confounds, kept = load_confounds_strategy(bold, denoise_strategy="simple")
masker = NiftiLabelsMasker(atlas, mask_img=mask, standardize="zscore_sample", reports=False)
series = masker.fit_transform(bold, confounds=confounds, sample_mask=kept)
np.savetxt(f"{out}/series.tsv", series)
for kind in ("correlation", "partial correlation"):
    np.savetxt(f"{out}/{kind}.tsv", ConnectivityMeasure(kind=kind).fit_transform([series])[0])
"""


def lasso(subjects):
    pairs = [(zscore(series[:118]), correlation(series[118:])) for series in subjects[:3]]
    ours, fits = timed(lambda: [GraphicalLasso().fit(first) for first, _ in pairs], repeats=2)
    theirs, peers = timed(lambda: [GraphicalLassoCV().fit(first) for first, _ in pairs])
    scores = [
        np.mean([log_likelihood(f.covariance_, p[1]) for f, p in zip(each, pairs, strict=True)])
        for each in (fits, peers)
    ]
    quality = "held-out log-likelihood {:.3f} against {:.3f}".format(*scores)
    row("Graphical lasso with CV, 100 regions", ours / 3, "scikit-learn", theirs / 3, quality)


def group_sparse(subjects, alpha=0.02):
    from gglasso.solver.admm_solver import ADMM_MGL

    samples, count = np.array(list(map(correlation, subjects))), len(subjects)
    identity = np.eye(samples.shape[1])
    problem = Problem(samples, np.full(count, 1 / count), alpha * (1 - identity))
    ours, fit = timed(lambda: GroupSparseCovariance(alpha).fit(subjects), repeats=3)
    work = "Group-sparse graphs, 20 subjects, 100 regions"

    def excess(precisions):
        above = problem.objective(precisions) - problem.objective(fit.precisions_)
        return f"duality gap {fit.duality_gap_:.0e}; the peer's objective is higher by {above:.1g}"

    def gglasso(stack, **stopping):
        start = np.array([identity] * len(stack))
        with contextlib.redirect_stdout(io.StringIO()):
            return ADMM_MGL(stack, 1e-12, count * alpha, "GGL", start, **stopping)[0]["Theta"]

    gglasso(samples[:2], max_iter=1)
    # Its tolerance is tightened until its objective is as low as ours, to our own tolerance.
    for tol in 10.0 ** -np.arange(5, 10):
        theirs, found = timed(lambda tol=tol: gglasso(samples, tol=tol, rtol=10 * tol))
        if tol == 1e-5:
            row(work, ours, "GGLasso, its default tolerance", theirs, excess(found))
        if problem.objective(found) < problem.objective(fit.precisions_) + fit.tol:
            break
    row(work, ours, "GGLasso, to the same objective", theirs, excess(found))
    peer = connectome.GroupSparseCovariance(alpha=alpha)
    theirs, _ = timed(lambda: peer.fit(subjects))
    row(work, ours, "nilearn, its default 10 sweeps", theirs, excess(peer.precisions_.T))


def group_sparse_cv(subjects):
    ours, fit = timed(lambda: GroupSparseCovariance().fit(subjects))
    # One of its four refinements, on two of its five folds, without the final fit.
    peer = connectome.GroupSparseCovarianceCV(n_refinements=1, cv=2, max_iter=1)
    theirs, _ = timed(lambda: peer.fit(subjects))
    quality = f"duality gap {fit.duality_gap_:.0e}"
    work = "Group-sparse graphs with CV, 20 subjects, 100 regions"
    row(work, ours, "nilearn (extrapolated from a tenth of its paths)", 10 * theirs, quality)


def larger():
    """Ten times the edges, and ten times the subjects."""
    (series,) = resting_subjects(1, 236, 316)
    ours, fit = timed(lambda: GraphicalLasso().fit(series))
    row("Graphical lasso with CV, 316 regions", ours, quality=f"duality gap {fit.duality_gap_:.0e}")
    subjects = list(resting_subjects(200, 236, 100))
    ours, fit = timed(lambda: GroupSparseCovariance(0.02 / np.sqrt(10)).fit(subjects))
    work = "Group-sparse graphs, 200 subjects, 100 regions"
    row(work, ours, quality=f"duality gap {fit.duality_gap_:.0e}")
    ours, _ = timed(lambda: PopulationShrinkage().fit_transform(subjects[:100]))
    row("PopulationShrinkage, 100 subjects, 100 regions", ours)


def tangent(subjects):
    ours, vectors = timed(
        lambda: TangentEmbedding().fit_transform(Separately().fit_transform(subjects))
    )
    peer = connectome.ConnectivityMeasure(kind="tangent")
    theirs, expected = timed(lambda: peer.fit_transform(subjects))
    quality = f"largest difference {np.abs(spd.from_vector(vectors) - expected).max():.0e}"
    row("Tangent embedding, 100 subjects, 200 regions", ours, "nilearn", theirs, quality)


def command(folder):
    root = simulate_dataset(
        folder / "in", n_subjects=1, voxel_size=2, n_volumes=150, tasks=["rest"]
    )
    bold, mask = (next(root.rglob(f"*{end}.nii.gz")) for end in ("preproc_bold", "brain_mask"))
    image, atlas = nib.load(mask), folder / "tpl-MNI152NLin2009cAsym_atlas-slabs_dseg.nii.gz"
    labels, inside = np.zeros(image.shape, np.int16), image.get_fdata() > 0
    labels[inside] = 1 + np.arange(inside.sum()) * 100 // inside.sum()
    nib.save(nib.Nifti1Image(labels, image.affine), atlas)
    theirs, peak = timed_command(sys.executable, "-c", NILEARN_SCRIPT, bold, mask, atlas, folder)
    for name, flags in (("without", ["--no-reports"]), ("with", [])):
        arguments = ["participant", "--stages", "connectome", "--atlas", atlas, "--nprocs", 1]
        ours, memory = timed_command(
            sys.executable, "-m", "bidsapp", root, folder / name, *arguments, *flags
        )
        series = np.loadtxt(next((folder / name).rglob("*timeseries.tsv")), skiprows=1)
        agreement = np.mean(zscore(series) * zscore(np.loadtxt(folder / "series.tsv")))
        quality = f"series correlate {agreement:.4f}; {memory:.0f} MB against {peak:.0f} MB"
        work = f"The connectome command on a 2 mm run, {name} its report"
        row(work, ours, "a nilearn script with no report", theirs, quality)


def main():
    subjects = list(resting_subjects(20, 236, 100))
    GraphicalLasso().fit(subjects[0][:, :5])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The peers do not converge.
        lasso(subjects)
        group_sparse(subjects)
        group_sparse_cv(subjects)
        larger()
        tangent(list(resting_subjects(100, 236, 200)))
    with tempfile.TemporaryDirectory() as folder:
        command(Path(folder))
