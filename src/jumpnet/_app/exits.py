"""How a command ends when it fails: one line on standard error, and an exit status."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

import typer

from .._core.errors import InputError, WorkerError

_FAILED = 1
_BAD_INPUT = 2
_MISSED = 3
STATUS_HELP = (
    f"Exit status: 0 done, {_BAD_INPUT} bad input, {_MISSED} tolerance missed (the best result is still written)."
)


def exit_missed(message: object, is_first: bool = True) -> NoReturn:
    """The tolerance was missed. Every process exits with that status, and the first says why."""
    if is_first:
        print(f"jumpnet: {message}", file=sys.stderr)
    raise typer.Exit(_MISSED)


@contextlib.contextmanager
def exit_on_failure() -> Iterator[None]:
    """Failures that are not bugs end the process without a traceback."""
    try:
        yield
    except InputError as error:
        print(f"jumpnet: error: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except OSError as error:
        if error.filename:
            raise
        # Files report their own errors, so this is standard output. Python would try it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(_FAILED)
        print(f"jumpnet: error: cannot write the output: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except WorkerError as error:
        advice = "If there is a checkpoint, the same command resumes from it"
        print(f"jumpnet: error: {error}. {advice}", file=sys.stderr, flush=True)
        # An ordinary exit would wait at a barrier for the lost process.
        os._exit(_FAILED)
