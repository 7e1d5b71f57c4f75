"""The shared response model on 32 GB of series that are never in memory together."""

import sys

from bidsapp.methods.alignment import SharedResponseModel, match_segments
from tests.benchmarks.alignment_scenarios import LazyFilm
from tests.benchmarks.timing import row, timed_command


def fit():
    series = LazyFilm(40, 200_000, 1_000)
    model = SharedResponseModel().fit(series)
    projected = [model.transform([series[number]], [number])[0] for number in (0, 39)]
    assert match_segments(projected).mean() > 0.9


def main():
    seconds, peak = timed_command(sys.executable, "-m", __name__)
    work = "SRM, 40 subjects × 200,000 voxels × 1,000 volumes, each simulated twice on the way"
    row(work, seconds, quality=f"{peak:.0f} MB")


if __name__ == "__main__":
    fit()
