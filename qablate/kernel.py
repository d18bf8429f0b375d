"""The decorator for all numba code in the package."""

import functools
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, sigutils
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from qablate.cache import lock_entry, read_entry, write_entry
from qablate.kernel_dependencies import Dependencies


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with numba on its first call, and cache the result on disk.

    Args:
        function: A function that numba can compile in nopython mode. Division by zero follows
            numpy's rules instead of raising.

    Returns:
        A numba dispatcher, callable from Python and from other kernels.
    """
    dispatcher: Any = numba.njit(error_model="numpy")(function)
    dispatcher._cache = _KernelCache(dispatcher)
    return dispatcher


class _KernelCache(NullCache):
    """A cache whose key covers everything that is compiled into the kernel.

    numba's cache is invalidated only by an edit to the function's own file, and raises on a
    truncated entry.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._keys: dict[Any, str | None] = {}  # by signature, between a miss and its save
        self._compiled_digests: set[str] = set()
        self._locks: list[ExitStack] = []  # one for each compilation in progress
        dispatcher.compile = functools.partial(self._compile_and_unlock, dispatcher.compile)

    def _compile_and_unlock(self, compile_signature: Callable[[Any], Any], signature: Any) -> Any:
        with global_compiler_lock, ExitStack() as locks:
            self._locks.append(locks)
            locks.callback(self._locks.pop)
            return compile_signature(signature)

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        target_context.refresh()
        key = self._keys[sig] = self._compute_key(sig, target_context.codegen())
        payload = key and read_entry("numba", key)
        if key and not payload:  # Wait for any other worker that is compiling this kernel.
            self._locks[-1].enter_context(lock_entry("numba", key))
            payload = read_entry("numba", key)
        return CompileResult._rebuild(target_context, *pickle.loads(payload)) if payload else None

    def save_overload(self, sig: Any, cres: CompileResult) -> None:
        key = self._keys.pop(sig, None)
        # Object mode and pointers into this process's memory cannot be serialized.
        if key and not (cres.lifted or cres.library.has_dynamic_globals):
            write_entry("numba", key, dumps(cres._reduce()))

    def _compute_key(self, signature: Any, codegen: Any) -> str | None:
        """Return the cache key, or None if the kernel must not be cached."""
        dependencies = Dependencies(self._dispatcher)
        self._compiled_digests.add(dependencies.compute_digest())
        # A list, so that every callee is visited.
        are_current = [_prepare_callee(callee) for callee in dependencies.dispatchers]
        dependencies.add(sigutils.normalize_signature(signature))
        if not (dependencies.is_complete and all(are_current)):
            return None
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        options = config.OPT, config.BOUNDSCHECK, config.LOOP_VECTORIZE, config.SLP_VECTORIZE
        return repr((dependencies.compute_digest(), codegen.magic_tuple(), versions, options))


def _prepare_callee(callee: Any) -> bool:
    """Return whether the code that `callee` has already loaded matches its dependencies.

    This also replaces the cache of a `numba.njit(cache=True)` function, which may be stale.
    """
    if isinstance(callee._cache, FunctionCache) and not callee.stats.cache_hits:
        callee._cache = _KernelCache(callee)
    if not isinstance(callee._cache, _KernelCache):
        return not callee.stats.cache_hits
    digests = callee._cache._compiled_digests
    return not digests or digests == {Dependencies(callee).compute_digest()}
