"""Termination signals, and standard streams that tolerate a closed terminal."""

import errno
import io
import signal
from types import FrameType
from typing import Any, TextIO


def install_signal_handlers() -> None:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP, as on SIGINT, so that runs checkpoint."""
    signal.signal(signal.SIGTERM, _raise_interrupt)
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        # `nohup` and a shell's `&` start the process with the signal ignored.
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, _raise_interrupt)


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    # The shell and the kernel each send SIGHUP, and a repeat must not abort the checkpoints.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise KeyboardInterrupt


def reopen_stream(stream: TextIO) -> TextIO:
    """Return a stream on the same descriptor that discards output once its terminal or pipe closes.

    Characters that `stream.encoding` lacks are written as backslash escapes.
    """
    buffer = io.BufferedWriter(_DiscardingFile(stream.fileno()))
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)


class _DiscardingFile(io.FileIO):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        # On a regular file, EIO is a disk error and must propagate.
        self._disconnect_errors = {errno.EPIPE, errno.EIO} if self.isatty() else {errno.EPIPE}

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in self._disconnect_errors:
                raise
            return len(data)
