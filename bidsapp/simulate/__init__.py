"""Data with a known truth, for the demo, the tests and the benchmarks.

Nothing here imports ``bidsapp.methods``, so the truth does not depend on what it checks.
"""

from bidsapp.simulate.dataset import simulate_dataset
from bidsapp.simulate.study import Study

__all__ = ["Study", "simulate_dataset"]
