"""The rank-1 solver, single trials, and the whole command on a 2 mm run."""

import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn.glm.first_level import make_first_level_design_matrix, run_glm
from scipy import optimize, sparse
from threadpoolctl import threadpool_limits

from bidsapp.engine.workers import on_threads
from bidsapp.methods.hrf import RankOneGLM, TrialResponses
from bidsapp.methods.hrf.design import check_events, condition_regressors
from bidsapp.methods.hrf.voxelwise import fit_block
from tests.benchmarks.timing import row, timed, timed_command
from tests.methods.hrf.planted import box_mask, random_events, study

N_PEER_VOXELS = 200


def planted(n_conditions, n_voxels, n_volumes, **options):
    """A run in which half the voxels respond, with peaks from 4 to 6.5 s."""
    rng = np.random.default_rng(0)
    strength = 4.0 * (np.arange(n_voxels) % 2)
    amplitudes = {f"c{j:02}": strength * rng.normal(1, 1, n_voxels) for j in range(n_conditions)}
    peaks = rng.choice([4.0, 5.0, 6.5], n_voxels)
    (run,), events = study(rng, amplitudes, peaks, n_volumes=n_volumes, **options)
    return [run.astype(np.float32)], events


def lbfgs_residuals(data, design, canonical):
    """The published method: L-BFGS-B for each voxel, on a sparse design, from the canonical fit."""
    n_conditions, n_curves = design.shape[1:]
    matrix = sparse.csr_array(design.reshape(len(design), -1))
    transposed = matrix.T.tocsr()
    fixed = np.column_stack([design @ canonical, np.ones(len(design))])

    def loss(parameters, y):
        hrf, amplitudes = parameters[:n_curves], parameters[n_curves:-1]
        residual = matrix @ np.outer(amplitudes, hrf).ravel() + parameters[-1] - y
        back = (transposed @ residual).reshape(n_conditions, n_curves)
        gradient = np.concatenate([amplitudes @ back, back @ hrf, [residual.sum()]])
        return residual @ residual / 2, gradient

    return np.array(
        [
            2 * optimize.fmin_l_bfgs_b(loss, np.r_[canonical, start], args=(y,))[1]
            for y, start in zip(data.T, np.linalg.lstsq(fixed, data)[0].T, strict=True)
        ]
    )


def solver(n_conditions, basis, n_voxels=20_000):
    runs, events = planted(n_conditions, n_voxels, 720, rho=0)
    model = RankOneGLM(2.0, basis, shrinkage=False, high_pass=None, ar_order=0)
    ours, _ = timed(lambda: model.fit(runs, events), repeats=3)
    data = runs[0][:, :N_PEER_VOXELS].astype(float)
    design = condition_regressors(check_events(events[0]), model.conditions_, 720, 2, model.basis_)
    theirs, expected = timed(lambda: lbfgs_residuals(data, design, model.basis_.canonical))
    left = data - np.tensordot(design, model.response_weights(slice(N_PEER_VOXELS)))
    as_low = np.mean(len(left) * left.var(axis=0) <= expected * (1 + 1e-6))
    solve = partial(fit_block, basis=model.basis_, separate=False, max_iter=model.max_iter)
    alone, _ = timed(lambda: [solve((block, None)) for block in model.moments_.blocks], repeats=3)
    size = f"{n_conditions} conditions, 720 volumes, {n_voxels:,} voxels"
    for work, seconds in {
        f"Rank-1 `fit` ({basis}), {size}": ours,
        "Its solver alone, from XᵀX and Xᵀy": alone,
    }.items():
        row(
            work,
            seconds,
            f"L-BFGS-B (extrapolated from {N_PEER_VOXELS} voxels)",
            theirs * n_voxels / N_PEER_VOXELS,
            f"residual as low in {as_low:.1%}",
        )


def single_trials(n_trials=500, n_voxels=20_000, n_timed=4):
    runs, _ = planted(1, n_voxels, 1005)
    events = random_events(np.random.default_rng(0), 2010, spacing=2000 / n_trials)
    model = TrialResponses(2.0)
    ours, _ = timed(lambda: model.fit(runs, [events]).transform(runs, [events]), repeats=2)

    def refit(trial):
        table = events.assign(trial_type=np.where(events.index == trial, "own", "others"))
        design = make_first_level_design_matrix(
            np.arange(1005) * 2.0, table, "spm", high_pass=1 / 128
        )
        _, results = run_glm(runs[0], design.to_numpy(), noise_model="ols")
        return results[0.0].theta[design.columns.get_loc("own")]

    trials = np.linspace(10, n_trials - 10, n_timed, dtype=int)
    theirs, expected = timed(lambda: [refit(trial) for trial in trials])
    found = TrialResponses(2.0, "canonical").fit(runs, [events]).transform(runs, [events])[trials]
    row(
        f"{n_trials} trials in separate designs, {n_voxels:,} voxels, with learning the HRF",
        ours,
        f"a nilearn OLS fit per trial (extrapolated from {n_timed})",
        theirs * n_trials / n_timed,
        f"r = {np.corrcoef(found.ravel(), np.ravel(expected))[0, 1]:.4f} on the canonical HRF",
    )


def two_workers(shape=(60, 60, 60)):
    runs, events = planted(10, np.prod(shape), 150, rho=np.linspace(0, 0.5, np.prod(shape)))
    model, seconds, maps = RankOneGLM(2.0, mask=box_mask(shape, 2)), {1: [], 2: []}, {}
    with threadpool_limits(1):
        for workers in (1, 2) * 3:
            mapper, start = partial(on_threads, n_threads=workers), time.perf_counter()
            model.fit(runs, events, mapper=mapper)
            seconds[workers].append(time.perf_counter() - start)
            maps[workers] = np.vstack([model.coef_, model.hrf_weights_])
    row(
        f"Default `fit`, 10 conditions, {np.prod(shape):,} voxels, two workers (wall time)",
        min(seconds[2]),
        "one worker",
        min(seconds[1]),
        "identical" if np.array_equal(maps[1], maps[2]) else "DIFFERENT",
    )


def command(folder, voxel_size):
    root = folder / "bids"
    size = f"--n-subjects 1 --n-runs 1 --tasks localizer --voxel-size {voxel_size}"
    timed_command(sys.executable, "-m", "bidsapp.simulate", root, *size.split())
    flags = ["--stages", "hrf", "--nprocs", 1, "--no-reports", "--overwrite"]
    app = [sys.executable, "-m", "bidsapp", root, folder / "ours", "participant", *flags]
    ours, memory = min(timed_command(*app) for _ in range(2))
    script = Path(__file__).with_name("hrf_nilearn_script.py")
    theirs, their_memory = timed_command(sys.executable, script, root, folder / "theirs")
    z, expected = (
        nib.load(next(folder.rglob(name))).get_fdata()
        for name in ("*contrast-face_stat-z_statmap.nii.gz", "face_z_score.nii.gz")
    )
    inside = np.isfinite(z)
    row(
        f"`--stages hrf --no-reports`, {voxel_size} mm, 150 volumes, {inside.sum():,} voxels",
        ours,
        "a nilearn script with a fixed HRF",
        theirs,
        f"{memory:.0f} MB against {their_memory:.0f} MB, for {inside.sum() * 600 / 2**20:.0f} MB "
        f"of data; z maps correlate at {np.corrcoef(z[inside], expected[inside])[0, 1]:.3f}",
    )


def main():
    warnings.simplefilter("ignore")
    for voxel_size in (4, 2):
        with tempfile.TemporaryDirectory() as folder:
            command(Path(folder), voxel_size)
    solver(16, "3hrf", 4000)
    solver(16, "3hrf", 40_000)
    solver(48, "3hrf")
    solver(16, "fir", 5000)
    single_trials()
    two_workers()
