from functools import partial

import numpy as np

from bidsapp.methods.transport import Barycenter
from tests.benchmarks.transport_scenarios import ellipsoid, noisy_maps, sphere
from tests.gpu.case import Case

VARIANTS = {
    "Kantorovich": {},
    "p=1": {"p": 1, "blur": 4},
    "debiased": {"method": "debiased", "reach": 10},
    "unbalanced": {"method": "unbalanced", "reach": 10},
    "in logarithms": {"blur": 1, "reach": 20},
}


def barycenter(domain, maps, parameters, device):
    return Barycenter(domain, device=device, **parameters).fit(maps).barycenter_


def cases(small):
    if small:
        for kind, domain in {"volume": ellipsoid(30, 5.0), "mesh": sphere(60, 10.0)}.items():
            for name, parameters in VARIANTS.items():
                run = partial(
                    barycenter, domain, abs(noisy_maps(domain, 2)), parameters | {"tol": 0.05}
                )
                yield Case(f"Barycenter, {kind}, {name}", run, 1e-6)
        return
    for name, domain, n_maps, target in [
        ("20 maps of 235,375 voxels (2 mm)", ellipsoid(235_375, 2.0), 20, 3),
        ("100 maps of 10,242 vertices", sphere(10_242), 100, 2),
    ]:
        signed = noisy_maps(domain, n_maps)
        for kind, maps in {"positive": np.maximum(signed, 0), "signed": signed}.items():
            run = partial(barycenter, domain, maps, {})
            yield Case(f"Barycenter, {name}, {kind}", run, target=target)
