"""The figures of docs/stages/barycenter.md: ``python -m tests.benchmarks.transport_validation``."""

import os
from pathlib import Path

import numpy as np

from bidsapp.methods.transport import Barycenter, roughness
from tests.benchmarks.transport_scenarios import box, focus, jittered_foci, positive_faces

VARIANTS = [
    {},
    {"p": 1},
    {"sharpen": False},
    {"method": "unbalanced"},
    {"method": "debiased"},
]


def simulated():
    domain, rows = box((23, 23, 23)), []
    for seed in range(30):
        maps = jittered_foci(domain, seed=seed)
        found, peak = Barycenter(domain).fit(maps).barycenter_, maps.max(axis=1).mean()
        mean = maps.mean(axis=0)
        # Even a perfect average loses height when its centre falls between voxels.
        ideal = focus(domain, np.average(domain.coordinates, axis=0, weights=mean))
        ideal *= mean.sum() / ideal.sum()
        kept = found.max() / peak, ideal.max() / peak, mean.max() / peak
        rows.append([*kept, found.sum() / mean.sum()])
    names = ["peak kept", "by the ideal focus", "by the mean", "mass kept"]
    for name, shares in zip(names, np.transpose(rows), strict=True):
        spread = f"{shares.min():.1%} to {shares.max():.1%}, {(shares < 0.9).sum()} under 90%"
        print(f"Jittered foci, {name}: {shares.mean():.1%} ({spread})")
    noise = domain.smooth(np.random.default_rng(0).normal(size=(20, domain.size)), 8)
    found, mean = Barycenter(domain).fit(noise).barycenter_, noise.mean(axis=0)
    print(f"Noise, standard deviation over the mean's: {found.std() / mean.std():.2f}")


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


if __name__ == "__main__":
    simulated()
    if folder := os.environ.get("BIDSAPP_TEST_DATA"):
        real(Path(folder))
