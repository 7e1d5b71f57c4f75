"""Tests on the weights of a linear decoder, with control of false detections."""

from bidsapp.methods.inference.clustered import CDL, ECDL, ECKO
from bidsapp.methods.inference.estimators import (
    CorrectedRidge,
    DesparsifiedLasso,
    Knockoffs,
    MultiSplit,
)
from bidsapp.methods.inference.marginal import MarginalTest, Relevance, cross_relevance
from bidsapp.methods.inference.serial import average_streaks, prewhiten

__all__ = [
    "CDL",
    "ECDL",
    "ECKO",
    "CorrectedRidge",
    "DesparsifiedLasso",
    "Knockoffs",
    "MarginalTest",
    "MultiSplit",
    "Relevance",
    "average_streaks",
    "cross_relevance",
    "prewhiten",
]
