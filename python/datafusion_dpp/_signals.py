"""Lets a write end before SIGTERM ends the process."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(BaseException):
    """Cancels a write, as `KeyboardInterrupt` does."""


def terminate(_number: int, _frame: object) -> None:
    raise Terminated


@contextmanager
def sigterm_deferred() -> Iterator[None]:
    """A program's own handler stays. Only the main thread may set one."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    try:
        signal.signal(signal.SIGTERM, terminate)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise
