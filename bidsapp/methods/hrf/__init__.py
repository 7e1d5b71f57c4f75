"""Task models that learn the haemodynamic response function (HRF)."""

from bidsapp.methods.hrf.basis import TIMES, canonical_hrf
from bidsapp.methods.hrf.contrasts import Contrast
from bidsapp.methods.hrf.design import design_matrix
from bidsapp.methods.hrf.expressions import contrast_weights
from bidsapp.methods.hrf.glm import GLM
from bidsapp.methods.hrf.model import NOT_ESTIMABLE, TaskModel
from bidsapp.methods.hrf.rank_one import RankOneGLM
from bidsapp.methods.hrf.trials import TrialResponses
from bidsapp.methods.hrf.validation import compare_scores, held_out_scores

__all__ = [
    "GLM",
    "NOT_ESTIMABLE",
    "TIMES",
    "Contrast",
    "RankOneGLM",
    "TaskModel",
    "TrialResponses",
    "canonical_hrf",
    "compare_scores",
    "contrast_weights",
    "design_matrix",
    "held_out_scores",
]
