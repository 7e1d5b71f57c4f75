"""Linear decoders of classes and of continuous targets, and their honest evaluation."""

from bidsapp.methods.decoding.evaluation import CrossDecoding, cross_decode
from bidsapp.methods.decoding.frem import FReMClassifier, FReMRegressor
from bidsapp.methods.decoding.linear import (
    LogisticClassifier,
    RidgeClassifier,
    RidgeRegressor,
    SVMClassifier,
    SVMRegressor,
)
from bidsapp.methods.decoding.reduction import ReNA, Ward
from bidsapp.methods.decoding.stability import RandomizedClusteredLasso
from bidsapp.methods.decoding.structured import (
    GraphNetClassifier,
    GraphNetRegressor,
    SparseVariationClassifier,
    SparseVariationRegressor,
    TVL1Classifier,
    TVL1Regressor,
)

__all__ = [
    "CrossDecoding",
    "FReMClassifier",
    "FReMRegressor",
    "GraphNetClassifier",
    "GraphNetRegressor",
    "LogisticClassifier",
    "RandomizedClusteredLasso",
    "ReNA",
    "RidgeClassifier",
    "RidgeRegressor",
    "SVMClassifier",
    "SVMRegressor",
    "SparseVariationClassifier",
    "SparseVariationRegressor",
    "TVL1Classifier",
    "TVL1Regressor",
    "Ward",
    "cross_decode",
]
