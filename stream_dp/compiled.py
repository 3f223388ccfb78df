"""What compiled kernels share: the decorator, read-only inputs, a bit mixer, a cache hint and a clock."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=np.generic)

# Each is called whenever a kernel is not on disk, and so is about to be compiled.
before_compiling: list[Callable[[], None]] = []


class _DiskCache(FunctionCache):  # type: ignore[misc]
    """numba's own, except that loading a kernel does not import the compiler's library of typed functions.

    That import is most of the time that loading takes. Compiled code needs only numba's runtime, and the compiler
    imports the library for itself.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba holds its global lock, so no other thread can compile while `refresh` is replaced.
        context.refresh = partial(rtsys.initialize, context)
        try:
            loaded = super().load_overload(signature, context)
        finally:
            del context.refresh
        if loaded is None:
            for listener in before_compiling:
                listener()
        return loaded


def kernel(function: F, **options: bool) -> F:
    """Compile on first use, and keep the result on disk if there is anywhere to write it."""
    compiled: Any = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):
        compiled._cache = _DiskCache(function)
    return cast(F, compiled)


def plain_kernel(function: F) -> F:
    """A kernel that allocates nothing, and so need not count references to arrays in its loop."""
    return kernel(function, _nrt=False)


def inline(function: F) -> F:
    return cast(F, numba.njit(inline="always")(function))


def frozen(array: NDArray[T]) -> NDArray[T]:
    """A read-only, contiguous view. numba compiles once for each combination of these flags."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@inline
def mix(x: Any) -> Any:
    """A bijection on 64 bits in which every output bit depends on every input bit (SplitMix64's)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _prefetch(_context: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        address = builder.gep(builder.bitcast(view.data, pointer), [offset])
        signature = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
        builder.call(hint, [address, word(0), word(3), word(1)])

    return numba.void(array, numba.int64), emit


# prefetch(array, row) starts loading a row into the cache. It has no other effect, whatever the row.
prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)

# The C library's own, for kernels.
usleep: Callable[[int], int] = numba.types.ExternalFunction("usleep", numba.intc(numba.uintc))
clock_gettime: Callable[[int, int], int] = numba.types.ExternalFunction(
    "clock_gettime", numba.intc(numba.intc, numba.uintp)
)
