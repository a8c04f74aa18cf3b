"""Neural networks with certified error for high-dimensional jump-diffusion equations.

Names load on first use, so that the command's help does not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import models, payoffs, plots, relu
    from ._certify.callables import certify
    from ._certify.certificate import Certificate
    from ._cluster import join_cluster
    from ._errors import InputError, InputWarning, Interrupted, ToleranceError, WorkerError
    from ._estimate import estimate
    from ._files.examples import example
    from ._files.problem_file import load_problem
    from ._laws import Constant, Discrete, DoubleExponential, Exponential, LogNormal, Normal, Uniform
    from ._problem import Jump, Problem
    from ._region import Region
    from ._sampling.points import Estimate
    from ._solution import Solution, load
    from ._solve import Progress, solve

__all__ = [
    "Certificate", "Constant", "Discrete", "DoubleExponential", "Estimate", "Exponential", "InputError", "InputWarning",
    "Interrupted", "Jump", "LogNormal", "Normal", "Problem", "Progress", "Region", "Solution", "ToleranceError",
    "Uniform", "WorkerError", "certify", "estimate", "example", "join_cluster", "load", "load_problem", "models",
    "payoffs", "plots", "relu", "solve",
]  # fmt: skip

_HOMES = {
    "_certify.callables": ["certify"],
    "_cluster": ["join_cluster"],
    "_errors": ["InputError", "InputWarning", "Interrupted", "ToleranceError", "WorkerError"],
    "_estimate": ["estimate"],
    "_certify.certificate": ["Certificate"],
    "_sampling.points": ["Estimate"],
    "_files.examples": ["example"],
    "_files.problem_file": ["load_problem"],
    "_laws": ["Constant", "Discrete", "DoubleExponential", "Exponential", "LogNormal", "Normal", "Uniform"],
    "_problem": ["Jump", "Problem"],
    "_region": ["Region"],
    "_solution": ["Solution", "load"],
    "_solve": ["Progress", "solve"],
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jumpnet' has no attribute '{name}'")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(importlib.import_module(f".{home}", __name__), name))
    return importlib.import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return __all__
