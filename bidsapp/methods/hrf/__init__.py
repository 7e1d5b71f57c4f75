"""Task models that learn the haemodynamic response function (HRF)."""

from bidsapp.methods.hrf.basis import TIMES, canonical_hrf
from bidsapp.methods.hrf.design import design_matrix
from bidsapp.methods.hrf.trials import TrialResponses

__all__ = ["TIMES", "TrialResponses", "canonical_hrf", "design_matrix"]
