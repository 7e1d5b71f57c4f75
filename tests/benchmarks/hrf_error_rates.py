"""False positives where a contrast is zero: ``python -m tests.benchmarks.hrf_error_rates``."""

from typing import NamedTuple

import numpy as np

from bidsapp.methods.hrf import GLM, RankOneGLM
from tests.methods.hrf.planted import box_mask, noise, random_events, task_signal

SHAPE = (24, 24, 20)
MASK = box_mask(SHAPE)
PEAKS = np.repeat(np.linspace(4, 6.5, SHAPE[0]), SHAPE[1] * SHAPE[2])


class Scenario(NamedTuple):
    model: RankOneGLM | GLM = RankOneGLM(2.0, mask=MASK)
    contrast: str = "a"
    amplitudes: tuple[float, ...] = (0, 0)
    n_runs: int = 1
    n_volumes: int = 160
    rho: float | np.ndarray = 0.3
    smoothing: float = 0.0
    spacing: float = 6.0
    duration: float = 1.0


SCENARIOS = {
    "One run": Scenario(),
    "Three runs": Scenario(n_runs=3),
    "Ten conditions": Scenario(amplitudes=(0,) * 10),
    "An F contrast": Scenario(contrast="a; b"),
    "Blocks of 16 s": Scenario(spacing=32, duration=16),
    "80 volumes": Scenario(n_volumes=80),
    "TR 0.8 s, AR(0.5)": Scenario(RankOneGLM(0.8, mask=MASK), n_volumes=400, rho=0.5),
    "AR from 0 to 0.6 across voxels": Scenario(rho=np.linspace(0, 0.6, len(PEAKS))),
    "Noise smoothed by 8 mm": Scenario(smoothing=1.2),
    "Two equal responses, their difference": Scenario(contrast="a - b", amplitudes=(4, 4)),
    "Only the other condition responds": Scenario(amplitudes=(0, 12)),
    "FIR basis": Scenario(RankOneGLM(2.0, "fir", MASK), "a - b", (4, 4)),
    "No shrinkage": Scenario(RankOneGLM(2.0, shrinkage=False)),
    "R1-GLMS": Scenario(RankOneGLM(2.0, separate=True), amplitudes=(0, 4, 8)),
    "GLM, 3HRF basis": Scenario(GLM(2.0, "3hrf")),
}


def error_rates(scenario, n_studies):
    """The shares of voxels with p under 0.05 and under 0.001."""
    amplitudes, p = dict(zip("abcdefghij", scenario.amplitudes, strict=False)), []
    responses = {name: size for name, size in amplitudes.items() if size}
    model, length = scenario.model, scenario.n_volumes
    for rng in map(np.random.default_rng, range(n_studies)):
        timing = length * model.t_r, list(amplitudes), scenario.spacing, scenario.duration
        events = [random_events(rng, *timing) for _ in range(scenario.n_runs)]
        runs = [
            task_signal(table, length, model.t_r, responses, PEAKS)
            + noise(rng, length, SHAPE, scenario.rho, scenario.smoothing)
            for table in events
        ]
        p.append(model.fit(runs, events).contrast(scenario.contrast).p)
    return np.mean(np.less(p, 0.05)), np.mean(np.less(p, 0.001))


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        print("| {} | {:.1%} | {:.2%} |".format(name, *error_rates(scenario, 8)), flush=True)
