"""The locations that a group shares: who limits them, and whether they are a brain."""

import nibabel as nib
import numpy as np

from bidsapp.errors import BadData
from bidsapp.io.inputs import space_of
from bidsapp.io.journal import Journal
from bidsapp.io.names import Entities
from bidsapp.io.outputs import Map
from bidsapp.io.settings import Settings
from bidsapp.io.templates import nilearn_file
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Grid
from bidsapp.numerics.resampling import sampler

_TEMPLATE = "mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
_LARGEST_BRAIN_LITRES = 2.8  # Generous masks in MNI space hold about 2.
_MARGIN_MM = 4  # The MNI152 templates differ by a few millimetres.
_LEAST_SHARE_OF_BRAIN = 2 / 3


def shared_locations(covered: dict[str, np.ndarray], needed: int) -> tuple[np.ndarray, str, int]:
    """What ``needed`` members cover, who shrinks that most, and by how many locations."""
    count = np.sum([*covered.values()], axis=0)
    one_short = (count == needed - 1) & (count > 0)
    costs = {name: int(np.sum(one_short & ~own)) for name, own in covered.items()}
    worst = max(costs, key=costs.__getitem__)
    return count >= needed, worst, costs[worst]


def group_mask(
    grid: Domain,
    covered: dict[str, np.ndarray],
    entities: Entities,
    settings: Settings,
    journal: Journal,
) -> np.ndarray:
    """The columns of the group, from those that each subject covers."""
    needed = int(np.ceil(settings.locations.group_coverage * len(covered) - 1e-9))
    inside, worst, cost = shared_locations(covered, needed)
    if not inside.any():
        raise BadData(
            f"No location is covered by {needed} of the {len(covered)} subjects; sub-{worst} "
            "shrinks the mask most. Leave subjects out, or lower --group-coverage."
        )
    if not settings.locations.mask:
        brain = _brain_if_unmasked(grid, inside, entities, journal)
        covered = {subject: own & brain for subject, own in covered.items()}
        inside, worst, cost = shared_locations(covered, needed)
    text = f"The group mask has the {inside.sum()} locations that {needed} subjects cover."
    if cost:
        text += f" sub-{worst} shrinks it most, by {cost}."
    journal.note(text, warning=cost > 0.1 * inside.sum())
    if inside.sum() < (usual := np.median([own.sum() for own in covered.values()])) / 2:
        journal.note(
            f"The group mask keeps under half of a typical subject's {usual:.0f} locations. If "
            "the maps are thresholded, mark their outside with NaN, so that zeros are values. If "
            "their fields of view differ, lower --group-coverage.",
            warning=True,
        )
    if journal.subject_count is None:
        count = np.stack([*covered.values()]).sum(axis=0, dtype=np.int32)
        journal.subject_count = Map({}, count[count > 0], grid.restrict(count > 0), suffix="count")
    return inside


def _brain_if_unmasked(
    grid: Domain, inside: np.ndarray, entities: Entities, journal: Journal
) -> np.ndarray:
    """The columns in the template's brain if the maps were never masked, and otherwise all."""
    everything = np.ones(grid.size, bool)
    if (litres := _litres(grid.restrict(inside))) <= _LARGEST_BRAIN_LITRES:
        return everything
    found = f"The maps have values in {litres:.1f} litres, more than a brain holds"
    if space_of(entities).startswith("MNI152") and grid.brain_models is None:
        template = _template_brain()
        brain = sampler(template, grid, nearest=True).covered
        # Maps that miss much of it are not where their name says, or not of a whole head.
        if _litres(grid.restrict(inside & brain)) > _LEAST_SHARE_OF_BRAIN * _litres(template):
            journal.note(
                f"{found}, so they were cut to the MNI152 template's brain and {_MARGIN_MM} mm "
                "around it. Give another mask with --mask.",
                warning=True,
            )
            journal.methods[
                "The maps were restricted to the brain of the ICBM 152 2009a template, widened "
                f"by {_MARGIN_MM} mm."
            ] = None
            return brain
    journal.note(
        f"{found}, so results may lie outside it. Give a brain mask with --mask.", warning=True
    )
    return everything


def _template_brain() -> Domain:
    from scipy.ndimage import distance_transform_edt

    # The template has no skull. Every second voxel of it is fine enough for a wide mask.
    image = nib.Nifti1Image.from_filename(nilearn_file(_TEMPLATE)).slicer[::2, ::2, ::2]
    distances = distance_transform_edt(image.get_fdata() == 0, image.header.get_zooms())
    return Domain.from_mask(distances <= _MARGIN_MM, image.affine)


def _litres(domain: Domain) -> float:
    grids = [part for part in domain.parts if isinstance(part, Grid)]
    return sum(part.size * abs(np.linalg.det(part.affine)) for part in grids) / 1e6
