"""Linear decoders of classes and of continuous targets, and their honest evaluation."""

from bidsapp.methods.decoding.frem import FReMClassifier, FReMRegressor
from bidsapp.methods.decoding.linear import (
    LogisticClassifier,
    RidgeClassifier,
    RidgeRegressor,
    SVMClassifier,
    SVMRegressor,
)
from bidsapp.methods.decoding.structured import (
    GraphNetClassifier,
    GraphNetRegressor,
    SparseVariationClassifier,
    SparseVariationRegressor,
    TVL1Classifier,
    TVL1Regressor,
)

__all__ = [
    "FReMClassifier",
    "FReMRegressor",
    "GraphNetClassifier",
    "GraphNetRegressor",
    "LogisticClassifier",
    "RidgeClassifier",
    "RidgeRegressor",
    "SVMClassifier",
    "SVMRegressor",
    "SparseVariationClassifier",
    "SparseVariationRegressor",
    "TVL1Classifier",
    "TVL1Regressor",
]
