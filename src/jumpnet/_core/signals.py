"""Ctrl-C, and SIGTERM, which a scheduler sends and which means the same."""

import contextlib
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import FrameType

# A function, or one of the codes for ignoring a signal and for its default action.
_Handler = Callable[[int, FrameType | None], object] | int


@dataclass
class _Requests:
    """Requests to stop, since the outermost of the blocks below began."""

    received: Counter[int] = field(default_factory=Counter)
    raised: int = 0
    acknowledged: int = 0


_requests = _Requests()


def requests() -> int:
    """How often this process was asked to stop. Launchers pass one SIGTERM on by several routes, so it counts once."""
    return _requests.received[signal.SIGINT] + min(_requests.received[signal.SIGTERM], 1)


def answer(count: int) -> None:
    """Raise `KeyboardInterrupt` unless this many requests have been acknowledged.

    Long work calls it again and again, since Python drops an exception that lands in a finaliser.
    """
    if count > _requests.acknowledged:
        _requests.raised = count
        raise KeyboardInterrupt


def acknowledge() -> None:
    """The interruption was caught, and only a further request should stop what follows."""
    _requests.acknowledged = _requests.raised


def _note(number: int, _: FrameType | None) -> None:
    _requests.received[number] += 1


def _interrupt(number: int, frame: FrameType | None) -> None:
    _note(number, frame)
    if requests() > _requests.raised:
        answer(requests())


@contextlib.contextmanager
def _handled(handler: _Handler, replaces: tuple[_Handler, ...]) -> Iterator[None]:
    """A handler that the program has set for itself stays, and so does a signal that it ignores."""
    global _requests
    if threading.current_thread() is not threading.main_thread():
        # Only the main thread may set handlers.
        yield
        return
    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    is_outermost = not any(old in (_note, _interrupt) for old in earlier.values())
    replaceable = (signal.SIG_DFL, signal.default_int_handler, *replaces)
    replaced = {number: old for number, old in earlier.items() if old in replaceable}
    try:
        for number in replaced:
            signal.signal(number, handler)
        yield
    finally:
        for number, old in replaced.items():
            signal.signal(number, old)
        if is_outermost:
            _requests = _Requests()


def interruptible() -> AbstractContextManager[None]:
    """Either signal raises `KeyboardInterrupt` at once, unless an enclosing block defers it."""
    return _handled(_interrupt, ())


def deferred() -> AbstractContextManager[None]:
    """Either signal is only counted, for a later `answer`."""
    return _handled(_note, (_interrupt,))


def fatal() -> AbstractContextManager[None]:
    """Either signal ends the process. It is for long waits outside Python, where no handler would run."""
    return _handled(signal.SIG_DFL, (_interrupt, _note))
