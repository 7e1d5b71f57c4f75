"""Functional alignment: shared response models, and what they are used for."""

from bidsapp.methods.alignment.classification import (
    match_conditions,
    predict_between_subjects,
    predict_by_condition,
    predict_semi_supervised,
    score_predictions,
)
from bidsapp.methods.alignment.evaluation import score_added, score_alignment, score_anatomy
from bidsapp.methods.alignment.groups import SMALLEST_GROUP, classify_groups
from bidsapp.methods.alignment.halves import too_short
from bidsapp.methods.alignment.kernel import KernelSharedResponseModel
from bidsapp.methods.alignment.matching import match_segments
from bidsapp.methods.alignment.model import SharedResponseModel
from bidsapp.methods.alignment.robust import RobustSharedResponseModel
from bidsapp.methods.alignment.searchlight import SearchlightSharedResponse
from bidsapp.methods.alignment.selection import Space
from bidsapp.methods.alignment.semisupervised import SemiSupervisedSharedResponseModel
from bidsapp.methods.alignment.series import LazySeries, zscore
from bidsapp.methods.alignment.space import Aligner, MappedSpace

__all__ = [
    "SMALLEST_GROUP",
    "Aligner",
    "KernelSharedResponseModel",
    "LazySeries",
    "MappedSpace",
    "RobustSharedResponseModel",
    "SearchlightSharedResponse",
    "SemiSupervisedSharedResponseModel",
    "SharedResponseModel",
    "Space",
    "classify_groups",
    "match_conditions",
    "match_segments",
    "predict_between_subjects",
    "predict_by_condition",
    "predict_semi_supervised",
    "score_added",
    "score_alignment",
    "score_anatomy",
    "score_predictions",
    "too_short",
    "zscore",
]
