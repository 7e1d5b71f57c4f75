"""What every estimator shares."""

from collections.abc import Container, Mapping
from typing import ClassVar

from sklearn.base import BaseEstimator

from bidsapp.numerics.ranges import check_range


class Estimator(BaseEstimator):
    """A scikit-learn estimator that declares the range of its parameters."""

    parameter_ranges: ClassVar[Mapping[str, Container[object]]] = {}

    def check_parameters(self) -> None:
        """Raise ``ValueError`` for a parameter outside its range. ``fit`` calls this first."""
        for name, allowed in self.parameter_ranges.items():
            check_range(name, getattr(self, name), allowed)
