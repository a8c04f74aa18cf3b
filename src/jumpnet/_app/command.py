"""The entry point of the command line: it sets the process up, and runs one of the commands in verbs.py."""

import atexit
import gc
import io
import sys
import warnings
from typing import cast

from .._core import signals
from .._core.errors import InputWarning
from .exits import exit_on_failure
from .verbs import app


def _show_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    kind = "note" if category is InputWarning else "warning"
    print(f"jumpnet: {kind}: {message}", file=sys.stderr)


def main() -> None:
    # Imports and tracing make many objects that last, and searching them for garbage takes a tenth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A name that the terminal cannot show is no reason to fail.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    with exit_on_failure(), signals.interruptible(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        # These are NumPy's, about values that the results show or that a refusal explains.
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            app()
        finally:
            sys.stdout.flush()
