"""Checkpoints: callbacks that a long computation calls between batches, so that its caller can pause or cancel it."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir

from facespace.core.kernels.jit import inline_ir

type Checkpoint = Callable[[], None]  # It may block, and it raises an exception to cancel the computation.

_C_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64)


def skip_checkpoint() -> None:
    """The checkpoint of a computation that cannot be paused or cancelled."""


@contextmanager
def export_checkpoint(checkpoint: Checkpoint) -> Iterator[int]:
    """Yield the address of a C function that calls `checkpoint`, for `call_checkpoint`.

    Numba leaks a kernel's arrays if an exception unwinds it. An exception from `checkpoint` is therefore reported to
    the kernel as a return value, and raised when the block exits.
    """
    errors: list[BaseException] = []

    def run_checkpoint() -> int:
        try:
            if not errors:
                checkpoint()
        except BaseException as error:
            errors.append(error)
        return len(errors)

    callback = _C_CALLBACK(run_checkpoint)
    yield ctypes.c_size_t.from_buffer(callback).value
    if errors:
        raise errors.pop()


@inline_ir
def call_checkpoint(typing_context: Any, address: Any) -> Any:
    """Call the function at `address`, from `export_checkpoint`. Return non-zero if the kernel should return early."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.call(builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(64), []).as_pointer()), [])

    return numba.types.int64(numba.types.int64), generate_code
