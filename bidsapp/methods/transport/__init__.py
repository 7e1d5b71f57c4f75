"""Averages of brain maps by optimal transport, which keep foci that differ a little in place."""

from bidsapp.methods.transport.barycenter import Barycenter
from bidsapp.methods.transport.comparison import Comparison, compare_averages, roughness

__all__ = ["Barycenter", "Comparison", "compare_averages", "roughness"]
