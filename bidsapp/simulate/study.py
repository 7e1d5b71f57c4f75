"""What is simulated: the choices that a caller makes, and the constants of the experiment."""

from dataclasses import dataclass

import numpy as np

TASKS = ("localizer", "rest", "film")
STIMULI = ("pictures", "clips", "sounds")
FORMS = ("volume", "surface", "cifti")
T_R = 2.0
SLICE_TIMING = (0.0, 1.0, 0.5, 1.5)
# Slice-timing correction moves every slice to the middle of the acquisition.
START_TIME = 0.75
# Room for two trials of each condition.
FEWEST_VOLUMES = 32


@dataclass(frozen=True)
class Study:
    """The size and form of a simulated dataset.

    Parameters
    ----------
    n_subjects : int
        Subjects, labelled ``01``, ``02`` and so on; the even ones are patients.
    voxel_size : float
        In mm: 2 gives 235,000 voxels, 6 gives 8,700 and 16 gives 500.
    n_volumes : int
        The length of every run.
    n_runs : int
        Runs of the localizer. There is one of rest, and there are two of the film.
    tasks : tuple of {"localizer", "rest", "film"}
        Leaving one out does not change the others.
    form : {"volume", "surface", "cifti"}
        NIfTI in MNI152NLin2009cAsym, GIFTI on fsaverage5, or CIFTI with fsaverage5 cortices
        and both thalami.
    seed : int
        The same seed gives the same files.
    stimuli : tuple of {"pictures", "clips", "sounds"}
        Further tasks of ``n_runs`` runs, with image files, film files or ``_stim`` recordings.
    studies : int
        Further datasets of contrast maps only, under ``derivatives``. The first has five times
        ``n_subjects`` subjects. ``derivatives/terms.tsv`` lists each contrast's cognitive terms.
    """

    n_subjects: int = 8
    voxel_size: float = 6.0
    n_volumes: int = 150
    n_runs: int = 3
    tasks: tuple[str, ...] = TASKS
    form: str = "volume"
    seed: int = 0
    stimuli: tuple[str, ...] = ()
    studies: int = 0

    def __post_init__(self) -> None:
        least = {"n_subjects": 1, "n_volumes": FEWEST_VOLUMES, "n_runs": 1, "seed": 0}
        for name, bound in (least | {"studies": 0}).items():
            if getattr(self, name) < bound:
                raise ValueError(f"{name} must be at least {bound}, not {getattr(self, name)}.")
        if not 1 <= self.voxel_size <= 30:
            raise ValueError(f"voxel_size must be from 1 to 30 mm, not {self.voxel_size}.")
        if not (self.tasks or self.stimuli or self.studies) or not set(self.tasks) <= set(TASKS):
            raise ValueError(f"tasks must be some of {TASKS}, not {self.tasks!r}.")
        if not set(self.stimuli) <= set(STIMULI):
            raise ValueError(f"stimuli must be some of {STIMULI}, not {self.stimuli!r}.")
        if self.form not in FORMS:
            raise ValueError(f"form must be one of {FORMS}, not {self.form!r}.")

    @property
    def runs(self) -> list[tuple[str, int]]:
        """The task and the number, from 1, of each run of a subject."""
        counts = {"localizer": self.n_runs, "rest": 1, "film": 2}
        chosen = [task for task in TASKS if task in self.tasks]
        return [(task, run + 1) for task in chosen for run in range(counts[task])]

    def generator(self, *key: int) -> np.random.Generator:
        """An independent stream of random numbers for each key."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
