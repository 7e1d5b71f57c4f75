"""The stages, in the order in which they run."""

from importlib import import_module

from bidsapp.stages.declaration import Stage

_PACKAGES: tuple[str, ...] = (
    # Participant level first.
    "hrf",
    "connectome",
    "decoding",
    "encoding",
    "barycenter",
    "srm",
    "ecdl",
    "covariance",
    "atoms",
    "multistudy",
)

STAGES: tuple[Stage, ...] = tuple(
    stage for name in _PACKAGES for stage in import_module(f"{__name__}.{name}").STAGES
)
