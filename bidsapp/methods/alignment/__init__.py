"""Functional alignment: shared response models, and what they are used for."""

from bidsapp.methods.alignment.matching import chance_level, match_segments
from bidsapp.methods.alignment.model import SharedResponseModel

__all__ = ["SharedResponseModel", "chance_level", "match_segments"]
