"""Telling whether two runs work on the same thing."""

import hashlib
from typing import Any

import jax
import numpy as np

from .._devices import is_shared
from .._errors import InputError
from .._region import Domain
from .._tracing import Program
from .model import Model


def fingerprint(model: Model, domain: Domain, *settings: Any) -> str:
    """A hash of the equation, of its region, and of further arrays, numbers and strings."""
    nodes = jax.tree.leaves(model, lambda node: isinstance(node, Program))
    structure = domain.columns, type(domain.law).__name__, [term.clocks for term in model.terms]
    digest = hashlib.sha256(repr((structure, [node.text() for node in nodes if isinstance(node, Program)])).encode())
    for array in (*jax.tree.leaves((model, domain.law)), domain.box, domain.horizon):
        # Single precision, since derived constants may differ in their last bits from one machine to the next.
        with np.errstate(over="ignore"):
            digest.update(np.asarray(array).astype(np.float32).tobytes())
    for setting in settings:
        digest.update(setting.tobytes() if isinstance(setting, np.ndarray) else repr(str(setting)).encode())
    return digest.hexdigest()


def check_shared(model: Model, domain: Domain, *settings: Any) -> None:
    """Processes that pool their paths would otherwise blend different problems into one answer."""
    if jax.process_count() > 1 and not is_shared(int(fingerprint(model, domain, *settings)[:12], 16)):
        raise InputError(
            "the processes of this run were given different problems, points or options; all must be given the same"
        )
