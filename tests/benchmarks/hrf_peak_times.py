"""How well planted peak times are recovered: ``python -m tests.benchmarks.hrf_peak_times``."""

import numpy as np

from bidsapp.methods.hrf import RankOneGLM
from tests.benchmarks.hrf_error_rates import MASK, PEAKS
from tests.methods.hrf.planted import study


def main():
    rng = np.random.default_rng(0)
    for layout, peaks in {"scattered": rng.permutation(PEAKS), "a gradient": PEAKS}.items():
        for size in (4.0, 7.0, 12.0):
            data = study(rng, {"a": size, "b": size}, peaks)
            models = [RankOneGLM(2.0, mask=MASK, shrinkage=s).fit(*data) for s in (True, False)]
            cells = [
                f"{np.corrcoef(found, peaks)[0, 1]:.2f}, {np.abs(found - peaks).mean():.2f} s"
                for found in (model.time_to_peak_ for model in models)
            ]
            z = np.median(models[0].contrast("a + b").z)
            print(f"| {layout} | {z:.1f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
