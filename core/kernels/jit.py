"""Decorators that compile every Numba kernel and intrinsic in this project."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
import numba.extending
from numba.core import cgutils

from facespace.core.kernels.cache import OptionalCache


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` to single-threaded machine code that releases the GIL and is cached on disk.

    Numba does not invalidate its cache when an imported module changes, so a hash of the imported sources is appended
    to the qualified name of `function`, which is part of the cache key.
    """
    function.__qualname__ += "_" + _hash_module_source(function.__module__)
    fastmath_flags = {"contract", "reassoc", "arcp", "nsz", "nnan"}
    dispatcher: Any = numba.njit(nogil=True, fastmath=fastmath_flags, error_model="numpy")(function)
    dispatcher._cache = OptionalCache(function)  # the private attribute that `cache=True` would set
    return cast(Function, dispatcher)


def inlined_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` only as part of the kernels that call it.

    LLVM optimises a kernel's callees again for every caller, so this saves seconds for a link in a chain of calls.
    """
    return cast(Function, numba.njit(inline="always")(function))


def allow_in_kernels[Function: Callable[..., object]](function: Function) -> Function:
    """Let kernels call `function`. Other callers still run it as Python, with exact IEEE 754 arithmetic."""
    return numba.extending.register_jitable(function)


@cache
def _hash_module_source(module_name: str) -> str:
    """Hash the source of a module and, recursively, of its `from` imports within the same top-level package."""
    source = inspect.getsource(sys.modules[module_name])
    package = module_name.partition(".")[0]
    import_hashes = map(_hash_module_source, re.findall(rf"^from ({package}\.[\w.]+) import", source, re.MULTILINE))
    return hashlib.sha256("".join([source, *import_hashes]).encode()).hexdigest()[:8]


def inline_ir(function: Callable[..., Any]) -> Callable[..., Any]:
    """Define a Numba intrinsic, which emits LLVM IR into the calling kernel. This is `intrinsic` with type hints.

    Callers omit the first parameter of `function`, the typing context.
    """
    return numba.extending.intrinsic(function)


@inline_ir
def copy_bytes(typing_context: Any, target: Any, source: Any) -> Any:
    """Fill the flat array `target` from the start of `source` with memcpy. Numba's slice assignment is element-wise."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target_array, source_array = (
            context.make_array(array_type)(context, builder, argument)
            for array_type, argument in zip(signature.args, arguments, strict=True)
        )
        cgutils.raw_memcpy(builder, target_array.data, source_array.data, target_array.nitems, target_array.itemsize)

    return numba.types.void(target, source), generate_code
