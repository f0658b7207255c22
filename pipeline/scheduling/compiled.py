"""How kernels are compiled: cached on disk, and without the GIL so that shards can share a process."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

Function = TypeVar("Function", bound=Callable[..., object])


class _QuickCache(FunctionCache):
    """Numba sets up its whole compiler before it looks in the cache, which would be a third of a short `plan`."""

    def load_overload(self, sig: object, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]


def kernel(function: Function) -> Function:
    """A function that Python calls."""
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = _QuickCache(function)  # type: ignore[no-untyped-call]  # in place of cache=True
    return cast(Function, dispatcher)


def step(function: Function) -> Function:
    """A function that only kernels call. It may not allocate, which spares counting references to every array."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(Function, numba.njit(**options)(function))  # type: ignore[call-overload]
