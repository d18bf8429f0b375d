"""Reports training progress: a bar on a terminal, and periodic lines in a log."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LOG_INTERVAL_SECONDS = 30.0
_RATE_WINDOW_SECONDS = 120.0  # the remaining time is extrapolated from this trailing window
_MIN_RATE_WINDOW_SECONDS = 3.0


def print_progress_message(text: str) -> None:
    """Print `text` to stderr with Rich markup disabled, since it can contain the user's names."""
    Console(stderr=True).print(text, markup=False, emoji=False, highlight=False, soft_wrap=True)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


@contextmanager
def show_progress(run_count: int) -> Iterator[Callable[[float, int], None]]:
    """Yield `update_progress(fraction, finished_count)`, where `fraction` is of the total work."""
    console = Console(stderr=True)
    samples: deque[tuple[float, float]] = deque()  # (time, fraction)
    next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
    columns = BarColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task_id = bar.add_task("starting", total=1)

    def update_progress(fraction: float, finished_count: int) -> None:
        nonlocal next_log_time
        now = time.monotonic()
        text = f"{fraction:4.0%}  {finished_count:,} of {run_count:,} runs finished"
        if fraction > 0:
            samples.append((now, fraction))
            while now - samples[0][0] > _RATE_WINDOW_SECONDS:
                samples.popleft()
            elapsed, increase = now - samples[0][0], fraction - samples[0][1]
            if elapsed > _MIN_RATE_WINDOW_SECONDS and increase > 0:
                text += f", about {format_duration((1 - fraction) * elapsed / increase)} left"
        else:
            text += ", compiling or starting up"
        bar.update(task_id, completed=fraction, description=text)
        if not console.is_terminal and now > next_log_time:
            print_progress_message(text)
            next_log_time = now + _LOG_INTERVAL_SECONDS

    with bar:
        yield update_progress
