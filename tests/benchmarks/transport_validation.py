"""The figures of docs/stages/barycenter.md: ``python -m tests.benchmarks.transport_validation``."""

import os
from pathlib import Path

import numpy as np

from bidsapp.methods.transport import Barycenter, roughness
from tests.benchmarks.transport_scenarios import (
    box,
    faces,
    jittered_foci,
    planted_group,
    positive_faces,
    unit_noise,
    without_effect,
)

VARIANTS = [
    {},
    {"background": 0},
    {"p": 1},
    {"sharpen": False},
    {"method": "unbalanced"},
    {"method": "debiased"},
]
GROUPS = [
    {},
    {"voxel": 2},
    {"voxel": 4},
    {"sigma": 3},
    {"sigma": 3, "voxel": 2},
    {"sigma": 3, "voxel": (2, 2, 5)},
    {"sigma": 3, "voxel": 4},
    {"sigma": 3, "voxel": None},
    {"sigma": 2, "voxel": 2},
    {"sigma": 8, "jitter": 3, "n_maps": 30},
    {"jitter": 8, "n_maps": 8},
    {"sigma": 3, "jitter": 8},
    {"noise": 0.1},
    {"noise": 0.1, "n_maps": 8},
    {"noise": 0.1, "sigma": 3},
    {"noise": 0.2},
    {"noise": 0.1, "fwhm": 8},
    {"noise": 0.1, "fwhm": 8, "voxel": None},
    {"noise": 0.1, "fwhm": 8, "signs": (1, 1)},
    {"noise": 0.1, "fwhm": 8, "signs": (1, -1), "gap": 20},
    {"noise": 0.1, "fwhm": 8, "sigma": 3},
    {"noise": 0.2, "fwhm": 8},
    {"noise": 0.3, "fwhm": 8},
]


def averages(domain, maps):
    """The default, the same with everything transported, and the mean."""
    models = Barycenter(domain), Barycenter(domain, background=0)
    return np.stack([*(model.fit(maps).barycenter_ for model in models), maps.mean(axis=0)])


def planted():
    for settings in GROUPS:
        groups = (planted_group(seed, **settings) for seed in range(100, 110))
        kept = np.array([averages(*data).max(axis=1) / ideal.max() for *data, ideal in groups])
        ours, whole, mean = kept.mean(axis=0)
        spread = f"{kept[:, 0].min():.0%} to {kept[:, 0].max():.0%}"
        print(f"| {settings} | {ours:.0%} | {spread} | {whole:.0%} | {mean:.0%} |", flush=True)


def noise_alone(name, domain, groups):
    found = np.array([averages(domain, maps) for maps in groups])
    for measure, values in {"extreme": abs(found).max(axis=2), "SD": found.std(axis=2)}.items():
        ours, whole = np.mean(values[:, :2] / values[:, 2:], axis=0)
        print(f"{name}, {measure} over the mean's: {ours:.2f}; with background=0, {whole:.2f}")


def simulated():
    domain = box((23, 23, 23))
    groups = (jittered_foci(domain, seed=seed) for seed in range(30))
    kept = [Barycenter(domain).fit(m).barycenter_.max() / m.max(axis=1).mean() for m in groups]
    print(f"Of the subjects' peak: {np.mean(kept):.1%} ({min(kept):.1%} to {max(kept):.1%})")
    for fwhm in (0, 8):
        groups = (unit_noise(domain, 16, fwhm, np.random.default_rng(seed)) for seed in range(5))
        noise_alone(f"Noise of {fwhm} mm FWHM", domain, groups)


def real(folder):
    domain, maps = positive_faces(folder)
    mean, own = maps.mean(axis=0), np.mean([roughness(one, domain) for one in maps])
    print(f"faces, the mean: roughness {roughness(mean, domain) / own:.2f}")
    for parameters in VARIANTS:
        found = Barycenter(domain, **parameters).fit(maps).barycenter_
        print(
            f"faces, {parameters}: peak {found.max() / mean.max():.2f}, roughness "
            f"{roughness(found, domain) / own:.2f}, mass {found.sum() / mean.sum():.0%}"
        )
    found, exact = (Barycenter(domain, **tol).fit(maps).barycenter_ for tol in ({}, {"tol": 1e-5}))
    print(
        f"faces, largest change at tol=1e-5: {abs(found - exact).max() / exact.max():.1%} of peak"
    )
    signed = faces(folder)[1]
    noise_alone("faces without effect", domain, (without_effect(signed, seed) for seed in range(5)))


if __name__ == "__main__":
    planted()
    simulated()
    if folder := os.environ.get("BIDSAPP_TEST_DATA"):
        real(Path(folder))
