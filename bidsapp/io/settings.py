"""The options that all stages share: what to read, how to clean it, and what to model."""

from dataclasses import dataclass
from pathlib import Path

from bidsapp.numerics.ranges import Interval
from bidsapp.options import option

POSITIVE = Interval(0, strict=True)
SHARE = Interval(0, 1, strict=True)


@dataclass(frozen=True)
class Selection:
    """Which data"""

    participant_label: tuple[str, ...] = option(
        (), "Subjects to process, with or without `sub-`. Default: all.", metavar="LABEL"
    )
    session_label: tuple[str, ...] = option((), "Sessions to use. Default: all.", metavar="LABEL")
    task_label: tuple[str, ...] = option((), "Tasks to use. Default: all.", metavar="LABEL")
    space_label: str | None = option(
        None,
        "The space to use, such as `fsLR`, `MNI152NLin6Asym:res-2` or `native`. Default: "
        "MNI152NLin2009cAsym, MNI152NLin6Asym, another template, T1w, native, then a surface.",
        metavar="SPACE",
    )
    bids_filter_file: Path | None = option(
        None, "A JSON file whose `bold` entry selects runs by entity, as in fMRIPrep."
    )
    derivatives: tuple[Path, ...] = option(
        (), "Folders of preprocessed data. Default: those in `BIDS_DIR/derivatives`."
    )
    pool: tuple[str, ...] = option(
        (),
        "Entities besides `run` across which a task's runs are pooled, such as `ses` or `dir`.",
        metavar="ENTITY",
    )

    def __post_init__(self) -> None:
        prefixes = {"participant_label": "sub-", "session_label": "ses-", "task_label": "task-"}
        for name, prefix in prefixes.items():
            bare = dict.fromkeys(label.removeprefix(prefix) for label in getattr(self, name))
            object.__setattr__(self, name, tuple(bare))
        long_names = {"session": "ses", "acquisition": "acq", "direction": "dir"}
        object.__setattr__(self, "pool", tuple(long_names.get(key, key) for key in self.pool))


@dataclass(frozen=True)
class Locations:
    """Where in the brain"""

    mask: tuple[Path, ...] = option(
        (), "A region of interest for voxelwise stages: one image, or a GIFTI per hemisphere."
    )
    mesh: tuple[Path, ...] = option(
        (), "The left and the right `.surf.gii` of surface data, where they are not built in."
    )
    group_coverage: float = option(
        1.0, "The share of subjects that must cover a location in the group mask.", SHARE
    )


@dataclass(frozen=True)
class Cleaning:
    """Cleaning"""

    confounds: tuple[str, ...] = option(
        (),
        "A preset (`none`, `motion`, `simple`, `scrubbing`, `compcor`), column names, or both. "
        "Default: `motion` for task models, `simple` otherwise.",
        metavar="NAME",
    )
    global_signal: bool = option(False, "Also regress out the global signal.")
    high_pass: float | None = option(
        None,
        "Remove drifts below this frequency in Hz; 0 removes only the mean. "
        "Default: fMRIPrep's cosines, or else 1/128 Hz.",
        Interval(0),
        "HZ",
    )
    low_pass: float | None = option(
        None,
        "Remove frequencies above this, in Hz. Task models are not low-passed.",
        POSITIVE,
        "HZ",
    )
    fd_threshold: float | None = option(
        None,
        "Censor volumes with a larger framewise displacement. Default: 0.5 with `scrubbing`.",
        POSITIVE,
        "MM",
    )
    dvars_threshold: float | None = option(
        None,
        "Censor volumes with a larger standardised DVARS. Default: 1.5 with `scrubbing`.",
        POSITIVE,
    )
    min_segment: int = option(
        5, "When scrubbing, also censor stretches of fewer volumes than this.", Interval(0)
    )
    dummy_scans: int = option(
        0, "Censor this many first volumes, besides those flagged as non-steady-state.", Interval(0)
    )
    smoothing_fwhm: float = option(
        0.0, "Smooth inside the mask by a Gaussian of this width.", Interval(0, 50), "MM"
    )
    min_seconds: float = option(40.0, "Exclude a run with less time left than this.", Interval(0))
    min_dof: int = option(10, "Exclude a run with fewer degrees of freedom left.", Interval(1))


@dataclass(frozen=True)
class EventRules:
    """Events"""

    condition_column: str | None = option(
        None, "The events column that names conditions. Default: `trial_type`.", metavar="COLUMN"
    )
    merge_conditions: tuple[str, ...] = option(
        (), "Make one condition of several, as in `objects=chair,shoe`.", metavar="NEW=OLD,OLD"
    )
    keep_conditions: tuple[str, ...] = option(
        (), "Model only these conditions, named as they are after merging.", metavar="NAME"
    )
    modulators: tuple[str, ...] = option(
        (),
        "Events columns that modulate the response. Each adds, for each condition that has "
        "values, a mean-centred regressor named `CONDITION_x_COLUMN`.",
        metavar="COLUMN",
    )


@dataclass(frozen=True)
class Model:
    """Model"""

    contrast: tuple[str, ...] = option(
        (),
        'A contrast such as `faceVsHouse="face - house"`; at the group level, its name selects '
        "it. Default: one for each condition.",
        metavar="NAME=EXPRESSION",
    )
    atlas: tuple[str, ...] = option(
        (),
        "`Seitzman2018` (the default), a name such as `Schaefer400` or `Schaefer400x17`, or the "
        "path of a label or probabilistic image (for GIFTI, one per hemisphere).",
        metavar="NAME_OR_PATH",
    )
    target: str | None = option(
        None, "The column of participants.tsv to predict or test.", metavar="COLUMN"
    )
    covariates: tuple[str, ...] = option(
        (), "Columns of participants.tsv to adjust for.", metavar="COLUMN"
    )
    random_seed: int = option(
        0, "The seed from which every random draw derives.", Interval(0, 2**32 - 1)
    )


@dataclass(frozen=True)
class Settings:
    """All that the reading layer needs to know."""

    bids_dir: Path
    output_dir: Path
    selection: Selection = Selection()
    locations: Locations = Locations()
    cleaning: Cleaning = Cleaning()
    events: EventRules = EventRules()
    model: Model = Model()
