"""Ctrl-C, and SIGTERM, which a scheduler sends and which means the same."""

import contextlib
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

# The signals that came during the outermost of the blocks below, and how many requests were acted on.
_received: Counter[int] = Counter()
_answered = 0


def requests() -> int:
    """How often this process was asked to stop. Launchers pass one SIGTERM on by several routes, so it counts once."""
    return _received[signal.SIGINT] + min(_received[signal.SIGTERM], 1)


def answer(count: int) -> None:
    """Raise `KeyboardInterrupt` if this many requests hold a new one."""
    global _answered
    if count > _answered:
        _answered = count
        raise KeyboardInterrupt


def _note(number: int, _: FrameType | None) -> None:
    _received[number] += 1


def _interrupt(number: int, frame: FrameType | None) -> None:
    _note(number, frame)
    answer(requests())


@contextlib.contextmanager
def _handled(handler: Any, replaces: tuple[Any, ...]) -> Iterator[None]:
    """A handler that the program has set for itself stays, and so does a signal that it ignores."""
    global _answered
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    is_outermost = is_main and not any(old in (_note, _interrupt) for old in earlier.values())
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    earlier = {number: old for number, old in earlier.items() if old in (*defaults, *replaces)}
    try:
        for number in earlier:
            signal.signal(number, handler)
        yield
    finally:
        for number, old in earlier.items():
            signal.signal(number, old)
        if is_outermost:
            _received.clear()
            _answered = 0


def interruptible() -> AbstractContextManager[None]:
    """Either signal raises `KeyboardInterrupt` at once, unless an enclosing block defers it."""
    return _handled(_interrupt, ())


def deferred() -> AbstractContextManager[None]:
    """Either signal is only counted, for a later `answer`."""
    return _handled(_note, (_interrupt,))


def fatal() -> AbstractContextManager[None]:
    """Either signal ends the process. It is for long waits outside Python, where no handler would run."""
    return _handled(signal.SIG_DFL, (_interrupt, _note))
