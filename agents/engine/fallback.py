"""Tracking of the operations that compiled programs run through torch, lacking a native form."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_operations: ContextVar[set[str]] = ContextVar("fallback_operations")


@contextmanager
def track_fallbacks() -> Iterator[set[str]]:
    """Yield the names of such operations in the programs that are bound in this block."""
    operations: set[str] = set()
    with _operations.set(operations):
        yield operations


def report_fallback(operations: Iterable[str]) -> None:
    _operations.get(set()).update(operations)
