"""Encoding models: from stimulus features to responses, and back."""

from bidsapp.methods.encoding.evaluation import Evaluation, evaluate
from bidsapp.methods.encoding.features import gabor_energy, motion_energy, pool_activations
from bidsapp.methods.encoding.identification import (
    LibraryDecoder,
    identification_p_value,
    identify,
)
from bidsapp.methods.encoding.layers import LayerEncoder, class_contrast, depth_slope, fingerprints
from bidsapp.methods.encoding.local import MultiscaleDecoder
from bidsapp.methods.encoding.samples import Samples
from bidsapp.methods.encoding.scores import reconstruction_scores
from bidsapp.methods.encoding.timing import lagged_features
from bidsapp.methods.encoding.voxelwise import VoxelwiseRidge

__all__ = [
    "Evaluation",
    "LayerEncoder",
    "LibraryDecoder",
    "MultiscaleDecoder",
    "Samples",
    "VoxelwiseRidge",
    "class_contrast",
    "depth_slope",
    "evaluate",
    "fingerprints",
    "gabor_energy",
    "identification_p_value",
    "identify",
    "lagged_features",
    "motion_energy",
    "pool_activations",
    "reconstruction_scores",
]
