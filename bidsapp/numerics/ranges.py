"""Declared ranges of values, for estimator parameters and command-line options alike."""

import math
from collections.abc import Container
from dataclasses import dataclass
from numbers import Integral, Real


@dataclass(frozen=True)
class Interval:
    """Finite numbers from ``low`` to ``high``; ``strict`` leaves out ``low`` itself."""

    low: float = -math.inf
    high: float = math.inf
    strict: bool = False
    integer: bool = False
    optional: bool = False

    def __contains__(self, value: object) -> bool:
        if value is None:
            return self.optional
        if isinstance(value, bool) or not isinstance(value, Real):
            return False
        if self.integer and not isinstance(value, Integral):
            return False
        number = float(value)
        above = number > self.low if self.strict else number >= self.low
        return above and number <= self.high and math.isfinite(number)

    def __str__(self) -> str:
        limits = []
        if self.low > -math.inf:
            limits.append(f"{'above' if self.strict else 'at least'} {self.low:g}")
        if self.high < math.inf:
            limits.append(f"at most {self.high:g}")
        kind = "a whole number" if self.integer else "a number"
        return ", ".join([kind, " and ".join(limits)]) if limits else kind


def check_range(name: str, value: object, allowed: Container[object]) -> None:
    """Raise ``ValueError`` unless ``value`` is in an interval or in a tuple of choices."""
    if value not in allowed:
        wanted = f"one of {', '.join(map(str, allowed))}" if isinstance(allowed, tuple) else allowed
        raise ValueError(f"{name} must be {wanted}; got {value!r}.")
