"""``python -m bidsapp.simulate DIR``"""

import argparse
import os
import sys

from bidsapp.simulate import Study, simulate_dataset
from bidsapp.simulate.study import FORMS, STIMULI, TASKS


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bidsapp.simulate",
        description="Write a small fMRIPrep-like dataset with a known truth.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument("--n-subjects", type=int, metavar="N", help="subjects")
    parser.add_argument("--voxel-size", type=float, metavar="MM", help="the side of a voxel")
    parser.add_argument("--n-volumes", type=int, metavar="N", help="volumes in each run")
    parser.add_argument("--n-runs", type=int, metavar="N", help="runs of the localizer")
    parser.add_argument("--tasks", nargs="*", choices=TASKS, help="which tasks to write")
    parser.add_argument("--form", choices=FORMS, help="NIfTI, GIFTI or CIFTI files")
    parser.add_argument("--seed", type=int, metavar="N", help="the random seed")
    parser.add_argument("--stimuli", nargs="+", choices=STIMULI, help="tasks for encoding models")
    parser.add_argument("--studies", type=int, metavar="N", help="further sets of contrast maps")
    parser.set_defaults(**vars(Study()))
    try:
        root = simulate_dataset(**vars(parser.parse_args(arguments)))
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(os.EX_CANTCREAT if isinstance(error, OSError) else os.EX_USAGE)
    print(f"Wrote a simulated dataset to {root}")


if __name__ == "__main__":
    main()
