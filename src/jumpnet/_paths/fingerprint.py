"""Telling whether two runs work on the same thing."""

import hashlib
import importlib.metadata

import jax
import numpy as np

from .._core.collectives import differing, together
from .._core.errors import InputError
from .._core.programs import Program
from .._problem.equation import Problem
from .._problem.region import Domain
from .building import build
from .traced_model import Model


def fingerprint(model: Model, domain: Domain) -> str:
    """A hash of the equation and its region. It also changes with the way that JAX traces them."""
    nodes = jax.tree.leaves_with_path(model, lambda node: isinstance(node, Program))
    # A program's place tells a condition from a payment, and which memory it sets.
    programs = [(jax.tree_util.keystr(place), node.text()) for place, node in nodes if isinstance(node, Program)]
    structure = (
        domain.columns,
        type(domain.law).__name__,
        [term.clocks for term in model.terms],
        [(action.index, action.stops) for action in model.contract.actions],
        [sorted(event.per_time) for event in model.contract.dated],
        [len(memory.values) for memory in domain.memory.values()],
    )
    digest = hashlib.sha256(repr((structure, programs)).encode())
    memory = [(each.start, *each.values) for each in domain.memory.values()]
    for array in (*jax.tree.leaves((model, domain.law)), domain.box, domain.horizon, *memory):
        # Single precision, since derived constants may differ in their last bits from one machine to the next.
        with np.errstate(over="ignore"):
            digest.update(np.asarray(array).astype(np.float32).tobytes())
    return digest.hexdigest()


def check_shared(problem: Problem, command: str, **given: object) -> None:
    """Processes that pool their paths would otherwise blend different problems, or wait for different things."""
    if jax.process_count() == 1:
        return
    with together():
        equation = fingerprint(build(problem, np.float64), problem.domain)
    versions = [importlib.metadata.version(name) for name in ("jumpnet", "jax", "numpy")]
    common = {
        "commands": command,
        "versions of jumpnet, JAX or NumPy": versions,
        "kinds of device": jax.default_backend(),
    }
    # What is given depends on the command, so that comes first.
    for facts in (common, {"problems": equation} | given):
        names = differing({name: _hash(value) for name, value in facts.items()})
        if names:
            raise InputError(f"the processes of this run have different {names[0]}; all must have the same")


def _hash(value: object) -> int:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(value):
        digest.update(leaf.tobytes() if isinstance(leaf, np.ndarray) else str(leaf).encode())
    return int(digest.hexdigest()[:12], 16)
