"""Progress on standard error: one live line in a terminal, and a few plain lines in a pipe."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._solve.run import Progress

# In a pipe, a stage that goes on is repeated this often.
_REPEAT_SECONDS = 30


def _line(event: "Progress") -> str:
    error = "" if event.error is None else f", relative error so far {event.error:.1e}"
    return f"{event.seconds:6.1f} s  {event.stage}{error}"


class _PlainLines:
    def __init__(self) -> None:
        self._last: Progress | None = None

    def __call__(self, event: "Progress") -> None:
        last = self._last
        if last is None or event.stage != last.stage or event.seconds > last.seconds + _REPEAT_SECONDS:
            self._last = event
            # A log that is full, or that nobody reads any more, is no reason to lose the run.
            with contextlib.suppress(OSError):
                print(_line(event), file=sys.stderr, flush=True)


@contextlib.contextmanager
def display(is_silent: bool) -> Iterator[Callable[["Progress"], None] | None]:
    """It gives the `progress` argument for `solve`."""
    if is_silent:
        yield None
    elif sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True).status("starting", refresh_per_second=4) as status:
            yield lambda event: status.update(_line(event))
    else:
        yield _PlainLines()
