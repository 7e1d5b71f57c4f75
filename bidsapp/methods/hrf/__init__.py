"""Task models that learn the haemodynamic response function (HRF)."""

from bidsapp.methods.hrf.basis import TIMES, canonical_hrf
from bidsapp.methods.hrf.contrasts import Contrast
from bidsapp.methods.hrf.design import design_matrix
from bidsapp.methods.hrf.expressions import contrast_weights
from bidsapp.methods.hrf.glm import GLM
from bidsapp.methods.hrf.rank_one import RankOneGLM
from bidsapp.methods.hrf.trials import TrialResponses
from bidsapp.methods.hrf.validation import held_out_scores

__all__ = [
    "GLM",
    "TIMES",
    "Contrast",
    "RankOneGLM",
    "TrialResponses",
    "canonical_hrf",
    "contrast_weights",
    "design_matrix",
    "held_out_scores",
]
