"""Refusing a coefficient of the wrong shape or value, by tracing it, before anything is compiled.

The caller puts the coefficient's key in front of each message. `arguments` has a letter for each argument, as in "tx".
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from .._core import limits
from .._core.errors import InputError
from .._core.programs import Program
from .correlation import check_correlation
from .given_functions import Coefficient
from .given_numbers import Shape, as_finite, check_shape


class _Problem(Protocol):
    """What the checks need of the `Problem` that calls them."""

    @property
    def dimension(self) -> int: ...

    @property
    def horizon(self) -> float: ...

    def function(self, value: Coefficient, *positional: str) -> Callable[..., object]: ...

    def program(self, function: Callable[..., object], *, z: Shape = ()) -> Program: ...

    def values(self, program: Program) -> list[np.ndarray]: ...


def check_scalar(problem: _Problem, value: Coefficient, arguments: str) -> None:
    """For the terminal value, the source and the discount."""
    program = _traced(problem, value, arguments)
    check_shape(program.shape, [(), (1,)], "one number (reduce with sum, mean or max)")
    _finite_values(problem, program)


def check_vector(problem: _Problem, value: Coefficient, arguments: str, mark_shape: Shape = ()) -> None:
    """For the drift and the size of a jump."""
    d = problem.dimension
    program = _traced(problem, value, arguments, mark_shape)
    check_shape(program.shape, [(), (d,)], f"one number or {d} of them")
    _finite_values(problem, program)


def check_diffusion(problem: _Problem, value: Coefficient) -> int:
    """Returns the number of Brownian motions that it takes."""
    d = problem.dimension
    program = _traced(problem, value, "tx")
    _finite_values(problem, program)
    noises = program.shape[1] if len(program.shape) == 2 else d
    check_shape(program.shape, [(), (d,), (d, noises)], f"one number, {d} of them, or a matrix with {d} rows")
    return noises


def check_noise_correlation(problem: _Problem, value: Coefficient, noises: int) -> None:
    for sample in _finite_values(problem, _traced(problem, value, "")):
        check_correlation(sample, noises)


def check_intensity(problem: _Problem, value: Coefficient, clock: str | None) -> None:
    d = problem.dimension
    program = _traced(problem, value, "tx")
    shapes: Sequence[Shape] = [(), (d,)] if clock == "own" or d == 1 else [()]
    wanted = f"one number or {d} of them" if clock == "own" else "one number on a shared clock"
    check_shape(program.shape, shapes, wanted)
    for sample in _finite_values(problem, program):
        if sample.min() < 0:
            raise InputError(f"must not be negative, but is {sample.min():g}")
        expected_jumps = sample.max() * problem.horizon
        if expected_jumps > limits.JUMPS:
            raise InputError(f"a clock may expect {limits.JUMPS:,} jumps, not {expected_jumps:.6g}")


def _traced(problem: _Problem, value: Coefficient, arguments: str, mark_shape: Shape = ()) -> Program:
    return problem.program(problem.function(value, *arguments), z=mark_shape)


def _finite_values(problem: _Problem, program: Program) -> list[np.ndarray]:
    """The values that are known without a state. One that is not finite is refused."""
    return [as_finite(sample) for sample in problem.values(program)]
