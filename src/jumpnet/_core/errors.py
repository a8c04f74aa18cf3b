"""The exceptions that users see, and the wording of their messages."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

# A message lists the known names only if there are at most this many.
_MOST_LISTED = 12


class InputError(ValueError):
    """A problem, file or argument is refused. The message names it and the cause."""


class InputWarning(UserWarning):
    """Input was mended, or a file could not be kept up to date, and the work goes on."""


class ToleranceError(RuntimeError):
    """The tolerance was missed. `result` is the best solution or estimate that was reached, if any."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result

    @property
    def solution(self) -> Any:
        """`result`, under the name that suits `solve`."""
        return self.result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped `solve`. `solution` is the best one so far, marked as not met."""

    def __init__(self, solution: Any) -> None:
        super().__init__("interrupted")
        self.solution = solution


class Halt(Exception):
    """A method cannot improve its network any further, for the reason given."""


class Unresolved(Halt):
    """No error bound can be given, for the reason given: paths cannot be shown to converge, or cost too much."""


class OutOfTime(Unresolved):
    """The budget ran out in the middle of a piece of work."""


class WorkerError(RuntimeError):
    """Another process of a distributed run stopped answering."""


@contextlib.contextmanager
def about(key: str) -> Iterator[None]:
    """Put the key in front of a refusal's message. A message that starts with a key of its own gets a dotted path."""
    try:
        yield
    except InputError as error:
        has_key = re.match(r"[\w.]+: ", str(error)) is not None
        joint = "." if has_key else ": "
        raise InputError(f"{key}{joint}{error}") from error.__cause__


def suggestion(name: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name."""
    options = sorted(known)
    close = difflib.get_close_matches(name, options, 1)
    if not close:
        close = [option for option in options if option.lower() == name.lower()]
    if close:
        return f"; did you mean '{close[0]}'?"
    if 0 < len(options) <= _MOST_LISTED:
        return f"; known: {', '.join(options)}"
    return ""


def counted(count: int, noun: str) -> str:
    """The count and its noun, in the singular or the plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
