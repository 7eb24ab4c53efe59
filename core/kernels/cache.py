"""A fault-tolerant wrapper for Numba's disk cache.

If no directory is writable, a cache file is corrupt or the disk is full, the kernel is compiled and no error is raised.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from numba.core.caching import FunctionCache, NullCache


class OptionalCache:
    """The disk cache of one kernel.

    The directory is selected on the first call of the kernel, so a program can configure it after its imports.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    @cached_property
    def _cache(self) -> Any:
        try:
            return FunctionCache(self._function)
        except RuntimeError:  # none of Numba's cache directories is writable
            return NullCache()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, signature: object, context: Any) -> Any:
        # Numba's cache makes this call too. It is outside the `try` because its errors do not indicate a corrupt file.
        context.refresh()
        try:
            return self._cache.load_overload(signature, context)
        except Exception:  # unpickling a corrupt file can raise any exception
            with suppress(OSError):
                self._cache.flush()
            return None

    def save_overload(self, signature: object, compile_result: object) -> None:
        from filelock import FileLock  # only a process that compiles should pay for this import

        # Without the lock, two processes could give different overloads the same file name. An error means that the
        # disk is full, or that a corrupt index file could not be replaced.
        with suppress(Exception), FileLock(self._cache.cache_path + "/kernels.lock"):
            self._cache.save_overload(signature, compile_result)


def has_writable_cache_directory() -> bool:
    """Return whether Numba can write to NUMBA_CACHE_DIR, the package's `__pycache__` or the user's cache directory."""
    return OptionalCache(has_writable_cache_directory).cache_path is not None
