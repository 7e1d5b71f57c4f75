"""The estimator: signs, parts of the domain and units around the solver."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from bidsapp.methods.base import Estimator
from bidsapp.methods.transport.foci import NoiseFloor, focus_width, without_specks
from bidsapp.methods.transport.grid import GridCost, is_separable
from bidsapp.methods.transport.kernel import Cost
from bidsapp.methods.transport.patches import PatchCost
from bidsapp.methods.transport.problems import PROBLEMS
from bidsapp.methods.transport.solver import Solution, solve
from bidsapp.numerics.device import DEVICES, resolve_device
from bidsapp.numerics.domain import Domain, as_domain
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.geometry import Grid, Mesh
from bidsapp.numerics.ranges import Interval

SIGNS = (1, -1)
DEFAULT_BACKGROUND = 2.0
FEWEST_FOR_BACKGROUND = 500
"""A focus may fill a smaller mask, and would be taken for its noise."""
USUAL_BLUR = 3.0
BLUR_PER_WIDTH = 0.6
"""At this share of its σ, the blur costs a Gaussian focus about 1% of its peak."""
BLUR_PER_SPACING = 0.6
"""With less, neighbours hardly exchange mass, and the lattice shows."""
BLUR_PER_REACH = 1 / 18
"""With less, the solver must work in logarithms."""
SHALLOWEST_CUT = 16
"""However short the reach, a kernel is cut only where it is below exp(-16)."""
LARGEST_CONCURRENT_KERNEL = 2**31

Maps = np.ndarray | Sequence[np.ndarray]
Group = tuple[np.ndarray, NoiseFloor]
"""Subject weights, and the noise of the subjects who have one."""


class Barycenter(Estimator):
    """An average of maps that moves nearby foci together instead of blurring them.

    The values of a map are masses, and the barycenter is the map to which they can all be moved
    at the least cost. Positive and negative values are averaged apart, and so is each
    hemisphere of a surface. What does not stand out of the noise is averaged in place. The result
    describes a group; it is not a test statistic.

    Parameters
    ----------
    mask : nibabel image or Domain
        Where the columns lie. Distances are Euclidean in a volume and geodesic on a surface.
    method : {"kantorovich", "debiased", "unbalanced"}
        How maps of unequal mass are treated. ``"kantorovich"`` [1]_ lets a virtual point take
        or give mass; ``"debiased"`` [3]_ scales each map to the mean mass; ``"unbalanced"``
        [4]_ penalises changes of mass, and alone does not keep the mean mass.
    p : {1, 2}
        The power of the distance in the cost. 2 meets foci halfway; 1 acts like a median.
    blur : float, optional
        The entropic regularisation in mm: ε = ``blur**p``. By default 3 mm or the spacing of
        the locations, whichever is larger, and a third of that for ``p=1``. With a
        ``background``, narrow foci lower it to 0.6 of their σ, but not under 0.6 of the spacing.
    reach : float
        In mm. For ``"kantorovich"``, the distance to the virtual point: foci over about
        ``2**(1/p) * reach`` from the barycenter's are not drawn into it. For ``"unbalanced"``,
        ``reach**p`` weighs the penalty. For it and ``"debiased"``, no move costs more than
        ``9 * reach**p``.
    sharpen : bool
        Undo the blur of the regularisation: by an outer entropy of weight ε/2 [2]_ for
        ``"kantorovich"``, taken so that flat maps stay flat, and by the Sinkhorn divergence [3]_
        otherwise.
    threshold : float
        Values of smaller magnitude, in the maps' units, count as zero.
    background : float, optional
        Values within this many standard deviations of the noise are averaged in place, and of
        those above, the higher the more is transported [5]_. 0 transports everything. By default
        2 for the sharpened ``"kantorovich"`` on 500 locations or more, and otherwise 0.
    tol : float
        Stop once the transport plans misplace less than this share of the mass.
    max_iter : int
        The most iterations for each sign and part.
    device : {"cpu", "cuda", "auto"}
        Where to compute.

    Attributes
    ----------
    barycenter_ : ndarray of shape (n_locations,)
        In the units of the maps.
    blur_ : float
        The blur that was used, in mm.
    background_ : float
        The background that was used.
    transported_ : float
        The share of the maps' magnitude that was transported.
    n_iter_ : int
        The most iterations that a sign of a part took.
    error_ : float
        The largest share of mass left misplaced.
    converged_ : bool
        Whether that is below ``tol``; if not, ``fit`` warns.

    References
    ----------
    .. [1] Gramfort, Peyré and Cuturi (2015). Fast optimal transport averaging of neuroimaging
       data. IPMI.
    .. [2] Chizat (2023). Doubly regularized entropic Wasserstein barycenters. arXiv.
    .. [3] Janati, Cuturi and Gramfort (2020). Debiased Sinkhorn barycenters. ICML.
    .. [4] Chizat, Peyré, Schmitzer and Vialard (2018). Scaling algorithms for unbalanced optimal
       transport problems. Mathematics of Computation.
    .. [5] Breiman (1995). Better subset regression using the nonnegative garrote. Technometrics.
    """

    parameter_ranges: ClassVar = {
        "method": tuple(PROBLEMS),
        "p": (1, 2),
        "blur": Interval(0, strict=True, optional=True),
        "reach": Interval(0, strict=True),
        "sharpen": (True, False),
        "threshold": Interval(0),
        "background": Interval(0, optional=True),
        "tol": Interval(0, strict=True),
        "max_iter": Interval(1, integer=True),
        "device": DEVICES,
    }

    def __init__(
        self,
        mask: Any,
        *,
        method: str = "kantorovich",
        p: int = 2,
        blur: float | None = None,
        reach: float = 20.0,
        sharpen: bool = True,
        threshold: float = 0.0,
        background: float | None = None,
        tol: float = 2e-3,
        max_iter: int = 1000,
        device: str = "cpu",
    ) -> None:
        self.mask = mask
        self.method = method
        self.p = p
        self.blur = blur
        self.reach = reach
        self.sharpen = sharpen
        self.threshold = threshold
        self.background = background
        self.tol = tol
        self.max_iter = max_iter
        self.device = device

    def fit(
        self,
        maps: Maps,
        y: None = None,
        sample_weight: np.ndarray | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Average ``maps``, of shape (n_subjects, n_locations), with optional subject weights."""
        maps = check_maps(maps)
        weights = np.ones(len(maps)) if sample_weight is None else sample_weight
        self.fit_weightings(maps, [weights], mapper=mapper)
        return self

    def fit_weightings(self, maps: Maps, weightings: Maps, *, mapper: Mapper = map) -> np.ndarray:
        """A barycenter for each row of subject weights, of which the first becomes the fit.

        The rows, such as halves or resamples of the group, share the distances and the mapper.
        """
        self.check_parameters()
        maps, device = check_maps(maps), resolve_device(self.device)
        weightings = [check_weights(weights, len(maps)) for weights in weightings]
        domain = as_domain(self.mask, maps.shape[1])
        if self.threshold:
            maps = np.where(abs(maps) >= self.threshold, maps, 0)
        self.background_ = self._choose_background(domain)
        groups = [(w, NoiseFloor.measure(maps, w, domain, self.background_)) for w in weightings]
        barycenters = np.stack([_mean_background(maps, *group) for group in groups])
        self._describe_foci(maps, domain, *groups[0])
        solutions = []
        for part, columns in zip(domain.parts, domain.slices, strict=True):
            if part.size:
                solved = self._solve_part(part, maps, columns, groups, device, mapper)
                signs = np.reshape([one.values for one in solved], (-1, len(SIGNS), part.size))
                barycenters[:, columns] += SIGNS @ signs
                solutions += solved
        self.barycenter_ = barycenters[0]
        self._record_convergence(solutions)
        return barycenters

    def _choose_background(self, domain: Domain) -> float:
        if self.background is not None:
            return self.background
        # The other variants are there to be compared with their sources.
        usual = self.method == "kantorovich" and self.sharpen
        return DEFAULT_BACKGROUND if usual and domain.size >= FEWEST_FOR_BACKGROUND else 0.0

    def _describe_foci(
        self, maps: np.ndarray, domain: Domain, weights: np.ndarray, floor: NoiseFloor
    ) -> None:
        foci = floor.signed_foci(maps)
        mass = weights @ abs(maps).sum(axis=1, dtype=float)
        self.transported_ = float(weights @ abs(foci).sum(axis=1) / mass) if mass else 0.0
        width = math.inf
        # Where the noise is transported too, less blur would turn it into speckle.
        if self.background_ and not self.blur:
            foci = without_specks(foci, floor.of_maps / self.background_, domain)
            width = focus_width(foci, weights, domain)
        self.blur_ = self.blur or default_blur(domain, self.p, self.reach, width)

    def _solve_part(
        self,
        part: Grid | Mesh,
        maps: np.ndarray,
        columns: slice,
        groups: list[Group],
        device: str,
        mapper: Mapper,
    ) -> list[Solution]:
        power, reach_cost = int(self.p), float(self.reach**self.p)
        problem = PROBLEMS[self.method](float(self.blur_**power), reach_cost, self.sharpen)
        cap = max(problem.cap_per_reach * reach_cost, SHALLOWEST_CUT * problem.epsilon)
        cost = make_cost(part, power, cap)
        settings: dict[str, Any] = {"tol": self.tol, "max_iter": self.max_iter, "device": device}
        task = partial(_solve_sign, maps, columns, problem=problem, cost=cost, **settings)
        # Each solve holds a kernel of its own, and sizes its batches to the whole GPU.
        in_turn = device != "cpu" or cost.kernel_bytes > LARGEST_CONCURRENT_KERNEL
        return list((map if in_turn else mapper)(task, list(product(groups, SIGNS))))

    def _record_convergence(self, solutions: list[Solution]) -> None:
        self.n_iter_ = max(solution.n_iter for solution in solutions)
        self.error_ = float(np.max([solution.error for solution in solutions]))
        self.converged_ = self.error_ < self.tol
        if not self.converged_:
            warnings.warn(
                f"The barycenter did not converge in {self.max_iter} iterations: its plans "
                f"misplace {self.error_:.2g} of the mass, and tol is {self.tol:g}. Raise max_iter "
                "or blur.",
                ConvergenceWarning,
                stacklevel=3,
            )


def _mean_background(maps: np.ndarray, weights: np.ndarray, floor: NoiseFloor) -> np.ndarray:
    return weights @ (maps - floor.signed_foci(maps))


def _solve_sign(
    maps: np.ndarray, columns: slice, piece: tuple[Group, int], **settings: Any
) -> Solution:
    (weights, floor), sign = piece
    return solve(floor.foci(maps, sign, columns), weights, **settings)


def make_cost(part: Grid | Mesh, power: int, cap: float) -> Cost:
    if isinstance(part, Grid) and is_separable(part):
        return GridCost(part, power, cap)
    return PatchCost(part, power, cap)


def default_blur(domain: Domain, p: int, reach: float, width: float) -> float:
    """A blur at which neighbours still exchange mass, and foci of this σ are not widened."""
    spacings = [0.0]
    for part in domain.parts:
        if isinstance(part, Grid):
            spacings.append(np.prod(part.voxel_size) ** (1 / 3))
        elif len(edges := part.edges):
            ends = part.coordinates[edges]
            spacings.append(np.median(np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)))
    spacing = float(max(spacings))
    narrow = max(BLUR_PER_WIDTH * width, BLUR_PER_SPACING * spacing, BLUR_PER_REACH * reach + 0.01)
    return round(min(narrow, max(USUAL_BLUR, spacing)), 2) / (1 if p == 2 else 3)


def check_maps(maps: Maps) -> np.ndarray:
    """The maps, which may come lazily, as one finite matrix."""
    rows = maps if hasattr(maps, "shape") else list(maps)
    return check_array(rows, dtype=[np.float64, np.float32], input_name="maps")


def check_weights(weights: np.ndarray, n_maps: int) -> np.ndarray:
    """Subject weights that sum to one."""
    weights = np.asarray(weights, float)
    if weights.shape != (n_maps,):
        raise ValueError(f"{n_maps} maps need {n_maps} weights; got shape {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("Weights must be finite, not negative, and not all zero.")
    return weights / weights.sum()
