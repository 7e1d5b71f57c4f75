"""Decoding and inference across studies, on maps reduced to their loadings on atoms."""

from bidsapp.methods.multistudy.evaluation import StudyComparison, compare_decoders
from bidsapp.methods.multistudy.factored import FactoredLogisticClassifier
from bidsapp.methods.multistudy.forward import forward_inference
from bidsapp.methods.multistudy.parcels import even_parcels
from bidsapp.methods.multistudy.reverse import ReverseInference, overlap, reverse_inference
from bidsapp.methods.multistudy.shared import MultiStudyClassifier
from bidsapp.methods.multistudy.single import SingleStudyClassifier
from bidsapp.numerics.loadings import Loadings

__all__ = [
    "FactoredLogisticClassifier",
    "Loadings",
    "MultiStudyClassifier",
    "ReverseInference",
    "SingleStudyClassifier",
    "StudyComparison",
    "compare_decoders",
    "even_parcels",
    "forward_inference",
    "overlap",
    "reverse_inference",
]
