"""The one way in which loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import caching


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop with Numba: cached on disk, free of the GIL, and on one thread."""
    # Reordering sums lets loops vectorise; NaN and infinity keep their meaning.
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})(
        function
    )
    compiled._cache = _Cache(function)
    return compiled


class _Cache(caching.NullCache):
    """Stands in for ``cache=True``, which ignores what it cannot write to and fails without it.

    Kernels are read from beside the source, even in a read-only install such as a container,
    or else from Numba's usual folder, to which new ones are saved if there is one.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._installed = _InstalledCache(function)
        try:
            self._usual = caching.FunctionCache(function)
        except RuntimeError:
            self._usual = caching.NullCache()

    def load_overload(self, *key: Any) -> Any:
        with suppress(OSError):
            if compiled := self._installed.load_overload(*key):
                return compiled
        return self._usual.load_overload(*key)

    def save_overload(self, *entry: Any) -> None:
        # A full disk or a spent quota is no reason to stop.
        with suppress(OSError):
            self._usual.save_overload(*entry)


class _InstalledLocator(caching.InTreeCacheLocator):
    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> "_InstalledLocator":
        return cls(function, path)


class _InstalledFormat(caching.CompileResultCacheImpl):
    _locator_classes = (_InstalledLocator,)


class _InstalledCache(caching.FunctionCache):
    _impl_class = _InstalledFormat
