"""Region time series: extracted from runs or read from tables, for a subject or a group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Excluded, Unsuited
from bidsapp.io.atlas import Atlas
from bidsapp.io.bold import Bold, Run
from bidsapp.io.inputs import Input, by_subject
from bidsapp.io.journal import EXCLUDED, Journal, listing
from bidsapp.io.outputs import Table
from bidsapp.io.parcels import MOST_REGIONS
from bidsapp.io.tables import is_number, read_numbers
from bidsapp.io.workspace import Workspace, mapped, stash

LEAST_COVERAGE = 0.5
MOST_REGIONS_MISSING = 0.1


@dataclass(frozen=True, eq=False)
class RegionSeries:
    atlas: str
    regions: pd.DataFrame
    runs: list[np.ndarray]
    """Kept volumes × all regions, with NaN for a region that is missing."""
    t_r: float | None
    censored: list[list[int]]
    """For each run, the volumes that were left out, counted from 0."""

    @property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.runs[0][0])

    def outputs(self) -> Iterator[Table]:
        described = self.regions.drop(columns=["name", "coverage"], errors="ignore")
        metadata = {
            "RepetitionTime": self.t_r,
            "RunLengths": [len(run) for run in self.runs],
            "CensoredVolumes": self.censored,
            "Regions": described.round(2).to_dict("list"),
        }
        frame = pd.DataFrame(np.concatenate(self.runs), columns=self.regions["name"])
        yield Table({"atlas": self.atlas, "stat": "mean"}, frame, "timeseries", metadata)
        yield Table({"atlas": self.atlas}, self.regions.assign(used=self.present), "coverage")


def extract_series(bold: Bold, atlas: Atlas, journal: Journal) -> RegionSeries:
    covered = (atlas.regions["coverage"] >= LEAST_COVERAGE).to_numpy() & (
        abs(atlas.weights).sum(axis=1) > 0
    )
    runs = []
    for run in bold.runs:
        series = np.full((int(run.keep.sum()), len(covered)), np.nan)
        series[:, covered] = _region_signals(run, atlas, covered)[run.keep]
        runs.append(series)
    censored = [np.flatnonzero(~run.keep).tolist() for run in bold.runs]
    t_r = _one_t_r([run.source for run in bold.runs])
    return _checked(RegionSeries(atlas.label, atlas.regions, runs, t_r, censored), journal)


def _region_signals(run: Run, atlas: Atlas, covered: np.ndarray) -> np.ndarray:
    """Cleaning is linear and the same for all voxels, so it can follow the averaging."""
    weights = atlas.weights[covered].astype(float)
    # Undoing the percentages weights voxels as a mean of the image itself does.
    scale = 1.0 if run.stored.baseline is None else run.stored.baseline / 100
    sums = np.stack([weights @ (volume * scale) for volume in run.data])
    if atlas.overlapping:
        signals = np.linalg.lstsq((weights @ weights.T).toarray(), sums.T)[0].T
    else:
        signals = sums / weights.sum(axis=1)
    cleaned = run.model.remove_from(signals)
    # What is left of a region that the confounds explain in full is rounding error.
    return cleaned * (cleaned.std(axis=0) > 1e-5 * signals.std(axis=0))


def _one_t_r(sources: Sequence[Input]) -> float | None:
    return sources[0].t_r if len({source.t_r for source in sources}) == 1 else None


def _varies(run: np.ndarray) -> np.ndarray:
    """Which regions have values, and never hold one for a third of the run, as in a dropout."""
    steps = min(max(len(run) // 3, 8), len(run) - 1)
    changes = np.cumsum(abs(np.diff(run, axis=0, prepend=run[:1])) > 0, axis=0)
    return np.all(changes[steps:] > changes[: len(run) - steps], axis=0)


def _checked(series: RegionSeries, journal: Journal) -> RegionSeries:
    """Mark as missing, in every run, the regions that are missing or constant in any."""
    present = np.all([_varies(run) for run in series.runs], axis=0)
    if present.sum() < 2:
        raise Unsuited(
            f"the data cover {present.sum()} of the {len(present)} regions of {series.atlas}"
        )
    for run in series.runs:
        run[:, ~present] = np.nan
    if not present.all():
        journal.note(
            f"{np.sum(~present)} of {len(present)} regions are covered under {LEAST_COVERAGE:.0%} "
            f"or constant, and are n/a: {listing(series.regions['name'][~present], 6)}.",
            warning=present.mean() < 1 - MOST_REGIONS_MISSING,
        )
    return series


def read_series(sources: Sequence[Input], journal: Journal) -> RegionSeries:
    """One subject's tables, which are not cleaned again."""
    frames = [_read_frame(source.paths[0]) for source in sources]
    names = frames[0].columns
    runs, censored = [], []
    for source, frame in zip(sources, frames, strict=True):
        if set(frame.columns) != set(names):
            raise BadData(
                f"{source.paths[0]} and {sources[0].paths[0].name} name different regions."
            )
        lengths = source.metadata.get("RunLengths", [len(frame)])
        if sum(lengths) != len(frame):
            raise BadData(
                f"{source.paths[0]} has {len(frame)} rows, unlike RunLengths in its sidecar."
            )
        for run in np.split(frame[names].to_numpy(), np.cumsum(lengths)[:-1]):
            kept = np.nan_to_num(run).any(axis=1)
            if zeros := np.count_nonzero(~kept & ~np.isnan(run).all(axis=1)):
                journal.exclude(f"{zeros} volumes of {source.name}", "they are 0 in every region")
            if kept.sum() < 3:
                journal.exclude(source.name, f"it has {kept.sum()} volumes")
                continue
            runs.append(run[kept])
            censored.append(np.flatnonzero(~kept).tolist())
    if not runs:
        raise Excluded("every run was excluded")
    regions = pd.DataFrame({"name": names} | _described(sources[0], len(names)))
    series = RegionSeries(sources[0].entities["atlas"], regions, runs, _one_t_r(sources), censored)
    return _checked(series, journal)


def _described(source: Input, n_regions: int) -> dict[str, Any]:
    columns = source.metadata.get("Regions")
    if not isinstance(columns, dict):
        return {}
    return {key: values for key, values in columns.items() if np.shape(values) == (n_regions,)}


def _read_frame(path: Path) -> pd.DataFrame:
    frame = read_numbers(path)
    if all(map(is_number, frame.columns)) and any(
        float(n.replace(",", ".")) % 1 for n in frame.columns
    ):
        raise BadData(f"{path} starts with numbers. Its first line must name the regions.")
    if frame.shape[1] > MOST_REGIONS:
        raise BadData(f"{path} has {frame.shape[1]} regions, above the limit of {MOST_REGIONS}.")
    # A first column without a name is the row number that R and pandas write.
    frame = frame.drop(columns="", errors="ignore")
    gaps = frame.dropna(how="all").isna()
    if len(partial := gaps.columns[gaps.any() & ~gaps.all()]):
        raise BadData(
            f"{path}, column {partial[0]!r}: some volumes have no value. Only a whole column "
            "(a missing region) or a whole row (a censored volume) may be n/a."
        )
    return frame


@dataclass(frozen=True, eq=False)
class StoredRuns(Sequence[list[np.ndarray]]):
    """Each subject's runs, read from the work folder when they are asked for."""

    subjects: list[tuple[Path, list[int], np.ndarray]]
    """The file, the lengths of its runs, and the columns to take."""

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return StoredRuns(self.subjects[index])
        path, lengths, columns = self.subjects[index]
        return np.split(mapped(path)[:, columns], np.cumsum(lengths)[:-1])


@dataclass(frozen=True, eq=False)
class GroupSeries:
    atlas: str
    subjects: list[str]
    regions: pd.DataFrame
    present: np.ndarray
    runs: StoredRuns


def gather_series(inputs: Sequence[Input], workspace: Workspace, journal: Journal) -> GroupSeries:
    stored, present, tables = {}, {}, []
    for subject, sources in by_subject(inputs).items():
        try:
            series = read_series(sources, own_journal := Journal())
        except Unsuited as reason:
            journal.exclude(f"sub-{subject}", str(reason))
            continue
        journal.notes += [note for note in own_journal.notes if note.text.startswith(EXCLUDED)]
        names = pd.Index(series.regions["name"])
        path = stash(workspace.folder, np.concatenate(series.runs))
        stored[subject] = (path, [len(run) for run in series.runs], names)
        present[subject] = pd.Series(series.present, names)
        tables.append(series.regions)
    if not stored:
        raise Excluded("every subject was excluded")
    regions = pd.concat(tables).drop_duplicates("name", ignore_index=True)
    has = pd.DataFrame(
        {s: own.reindex(regions["name"], fill_value=False) for s, own in present.items()}
    )
    subjects, common = _common_regions(has, journal)
    kept = [stored[subject] for subject in subjects]
    runs = [
        (path, lengths, names.get_indexer(regions["name"][common])) for path, lengths, names in kept
    ]
    return GroupSeries(inputs[0].entities["atlas"], subjects, regions, common, StoredRuns(runs))


def _common_regions(has: pd.DataFrame, journal: Journal) -> tuple[list[str], np.ndarray]:
    """Exclude who lacks many of the regions that most have; then drop what anyone still lacks."""
    lacking = 1 - has[has.mean(axis=1) > 0.5].mean()
    for subject, share in lacking[lacking > MOST_REGIONS_MISSING].items():
        journal.exclude(
            f"sub-{subject}", f"it lacks {share:.0%} of the regions that most subjects have"
        )
    subjects = lacking.index[lacking <= MOST_REGIONS_MISSING].tolist()
    common = has[subjects].all(axis=1).to_numpy()
    if not subjects or common.sum() < 2:
        raise BadData("The subjects have no regions in common. Were they made with one atlas?")
    if not common.all():
        journal.exclude(f"the regions {listing(has.index[~common])}", "not every subject has them")
    return subjects, common
