"""Cutting work into pieces whose results do not depend on who runs them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Like the built-in ``map`` over one iterable: results come in order, perhaps lazily.

The function and the items may run in threads or be sent to other processes, so they must be
picklable and must return their results rather than write into their arguments.
"""

RandomState = int | np.random.Generator | np.random.RandomState | None


def chunks(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most ``size`` items that cover ``range(length)``."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def spawn_seeds(random_state: RandomState, count: int) -> list[int]:
    """One independent seed for each piece of work."""
    return np.random.default_rng(random_state).integers(2**31 - 1, size=count).tolist()
