"""Calls whose arguments are bound in advance, so that `call_compiler` can compile them.

The arguments are arrays that are updated in place, and constants. A call behaves the same whether
it runs in Python or is compiled.
"""

from collections.abc import Callable
from dataclasses import dataclass

from qablate.task import Mask

type Call = Callable[[], object]
"""A `functools.partial` of a kernel or of a ctypes function, a class below, or any callable."""


class CallSequence:
    """Runs `calls` in order."""

    def __init__(self, *calls: Call) -> None:
        self.calls = calls

    def __call__(self) -> None:
        for call in self.calls:
            call()


@dataclass(frozen=True)
class RepeatedCall:
    """Runs `call` `repeat_count` times."""

    repeat_count: int
    call: Call

    def __call__(self) -> None:
        for _ in range(self.repeat_count):
            self.call()


@dataclass(frozen=True)
class ConditionalCall:
    """Runs `call` if any entry of the contiguous `mask` is true."""

    mask: Mask
    call: Call

    def __call__(self) -> None:
        if self.mask.any():
            self.call()
