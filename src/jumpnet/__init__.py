"""Neural networks with certified error for high-dimensional jump-diffusion equations.

Names load on first use, so that the command's help does not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import contracts as contracts
    from . import models as models
    from . import payoffs as payoffs
    from . import plots as plots
    from . import relu as relu
    from ._certify.any_function import certify as certify
    from ._certify.certificate import Certificate as Certificate
    from ._core.cluster import join_cluster as join_cluster
    from ._core.errors import InputError as InputError
    from ._core.errors import InputWarning as InputWarning
    from ._core.errors import Interrupted as Interrupted
    from ._core.errors import ToleranceError as ToleranceError
    from ._core.errors import WorkerError as WorkerError
    from ._io.bundled import example as example
    from ._io.problem_file import load_problem as load_problem
    from ._problem.contract import Event as Event
    from ._problem.contract import Memory as Memory
    from ._problem.curves import interp as interp
    from ._problem.curves import steps as steps
    from ._problem.curves import surface as surface
    from ._problem.equation import Jump as Jump
    from ._problem.equation import Problem as Problem
    from ._problem.laws import *  # noqa: F403
    from ._problem.region import Region as Region
    from ._sampling.estimate import Estimate as Estimate
    from ._sampling.estimate import estimate as estimate
    from ._solve.run import Progress as Progress
    from ._solve.solution import Solution as Solution
    from ._solve.solution import load as load
    from ._solve.solve import solve as solve

_HOMES = {
    "_certify.any_function": ["certify"],
    "_certify.certificate": ["Certificate"],
    "_core.cluster": ["join_cluster"],
    "_core.errors": ["InputError", "InputWarning", "Interrupted", "ToleranceError", "WorkerError"],
    "_io.bundled": ["example"],
    "_io.problem_file": ["load_problem"],
    "_problem.contract": ["Event", "Memory"],
    "_problem.curves": ["interp", "steps", "surface"],
    "_problem.equation": ["Jump", "Problem"],
    "_problem.region": ["Region"],
    "_sampling.estimate": ["Estimate", "estimate"],
    "_solve.run": ["Progress"],
    "_solve.solve": ["solve"],
    "_solve.solution": ["Solution", "load"],
}
_MODULES = ["contracts", "models", "payoffs", "plots", "relu"]


def _laws() -> dict[str, type]:
    """Each law that is registered is public."""
    return {law.__name__: law for law in importlib.import_module("._problem.laws", __name__).LAWS.values()}


def __dir__() -> list[str]:
    return sorted([*(name for names in _HOMES.values() for name in names), *_MODULES, *_laws()])


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f".{home}", __name__), name))
        if name in _MODULES:
            return importlib.import_module(f".{name}", __name__)
        if name == "__all__":
            return __dir__()
        if name[0].isupper() and name in _laws():
            return _laws()[name]
        raise AttributeError(f"module 'jumpnet' has no attribute '{name}'")
