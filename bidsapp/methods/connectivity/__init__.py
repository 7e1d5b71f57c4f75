"""Functional connectomes of subjects and groups, and statistics on them."""

from bidsapp.methods.connectivity.comparison import score_halves
from bidsapp.methods.connectivity.dag import PCDAG
from bidsapp.methods.connectivity.difference import GraphDifference
from bidsapp.methods.connectivity.edgewise import EdgewiseTest
from bidsapp.methods.connectivity.graphs import (
    GroupSparseCovariance,
    IndividualLasso,
    PooledGraph,
    ReweightedLasso,
)
from bidsapp.methods.connectivity.measures import log_likelihood, partial_correlation
from bidsapp.methods.connectivity.networks import (
    SpectralCommunities,
    modularity,
    network_information,
)
from bidsapp.methods.connectivity.prediction import ConnectomePrediction
from bidsapp.methods.connectivity.separate import Separately
from bidsapp.methods.connectivity.shrinkage import LinearShrinkage, PopulationShrinkage, Prior
from bidsapp.methods.connectivity.subject import (
    AnatomicalLasso,
    GraphicalLasso,
    LedoitWolf,
    Pearson,
)
from bidsapp.methods.connectivity.tangent import PublishedPoSCE, TangentEmbedding

__all__ = [
    "PCDAG",
    "AnatomicalLasso",
    "ConnectomePrediction",
    "EdgewiseTest",
    "GraphDifference",
    "GraphicalLasso",
    "GroupSparseCovariance",
    "IndividualLasso",
    "LedoitWolf",
    "LinearShrinkage",
    "Pearson",
    "PooledGraph",
    "PopulationShrinkage",
    "Prior",
    "PublishedPoSCE",
    "ReweightedLasso",
    "Separately",
    "SpectralCommunities",
    "TangentEmbedding",
    "log_likelihood",
    "modularity",
    "network_information",
    "partial_correlation",
    "score_halves",
]
