"""The one way in which loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop with Numba: cached on disk, free of the GIL, and on one thread."""
    # Reordering sums lets loops vectorise; NaN and infinity keep their meaning.
    return numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}
    )(function)
