"""The mean move of one jump, E c(t, x, z), which times the intensity is the compensator.

It is a closed form where the size's structure gives one, and else a checked quadrature. A sample mean is never
frozen in: that would bias labels and certificate alike, and so escape both.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from .._core.errors import InputError
from .._core.kernels import kernel, precision
from .._core.programs import Program
from .._problem.equation import Problem
from .._problem.laws import Discrete, DoubleExponential, Exponential, Law, LogNormal

_NODES = 2**16
_QUADRATURE_ERROR = 1e-7


def mean_move(problem: Problem, index: int, size: Callable[..., Any]) -> Callable[..., Any] | None:
    """A function of t, x and the parameters; None if only a spare mark in each time step can estimate it."""
    shape, geometric = problem.mark_shape(index), problem.geometric
    program = problem.program(size, z=shape)
    law = problem.marks(index, **problem.parameter_samples[0])
    is_flat = shape in ((), (1,)) or program.is_elementwise("z")
    if closed := _closed_form(program, shape, is_flat, geometric):

        def mean(**values: Any) -> Array:
            return closed(problem.marks(index, **values).prepared(), lambda z: size(**values | {"z": z.reshape(shape)}))

        traced = problem.program(mean)
        samples = [_evaluate(traced, values) for values in _probes(problem)[: None if traced.uses else 1]]
        if np.isposinf(samples).any():
            raise InputError(_infinite(law))
        if not traced.uses and not np.isnan(samples[0]).any():
            return lambda **_: samples[0]
        # A sum over many outcomes is too slow to repeat in each step, and the lognormal's form is only partial.
        is_slow = isinstance(law, Discrete) and len(law.values) > 64 and "x" in traced.uses
        if traced.uses and not (geometric.any() and (is_slow or isinstance(law, LogNormal))):
            return mean
    if not is_flat and not (isinstance(law, Discrete) and law.values.shape[1] > 1):
        return None
    value, is_accurate = _quadrature(law, program, shape, geometric, _probes(problem)[0])
    is_constant = program.uses <= {"z"} and not problem.jumps[index].marks.has_functions
    return (lambda **_: value) if is_constant and is_accurate else None


def _closed_form(program: Program, shape: tuple[int, ...], is_flat: bool, geometric: np.ndarray) -> Any:
    degree, is_logarithm = program.degree("z"), program.degree("z", of_exponential=True) <= 1
    if (not geometric.all() and degree > 1 + is_flat) or (geometric.any() and degree > 1 and not is_logarithm):
        return None

    def additive(law: Law, size: Callable[[Array], Array]) -> Array:
        mean, std = law.moments()
        return size(mean) if degree <= 1 else (size(mean + std) + size(mean - std)) / 2

    def relative(law: Law, size: Callable[[Array], Array]) -> Array:
        if is_logarithm:
            return jnp.expm1(size(law.moments()[0]))
        zero = jnp.zeros(shape or 1)
        if is_flat:
            intercept, slope = jax.jvp(size, (zero,), (zero + 1,))
            return jnp.expm1(intercept + law.log_mgf(slope))
        return jnp.expm1(size(zero) + law.joint_log_mgf(jax.jacfwd(size)(zero)))

    if geometric.all() or not geometric.any():
        return relative if geometric.all() else additive
    return lambda law, size: jnp.where(geometric, relative(law, size), additive(law, size))


def _probes(problem: Problem) -> list[dict[str, Any]]:
    """Where finiteness is checked. Elsewhere an infinite compensator shows as a path that is not finite."""
    x = np.ones(problem.dimension) if problem.domain.law is None else np.mean(problem.domain.law.support(), 0)
    return [{"t": np.float64(problem.horizon / 2), "x": x, **values} for values in problem.parameter_samples]


@kernel()
def _call(program: Program, values: dict[str, Any]) -> Array:
    return program(**values)


def _evaluate(program: Program, values: dict[str, Any]) -> np.ndarray:
    with precision(np.float64):
        return np.asarray(_call(program, {name: values[name] for name in program.uses}, draft=True))


def _infinite(law: Law) -> str:
    cause = "a jump's mean move is infinite, so it cannot be compensated"
    if isinstance(law, DoubleExponential):
        return f"{cause}: for size z, up_rate must exceed 1 (and for -z, down_rate)"
    return f"{cause}: for size z, rate must exceed 1" if isinstance(law, Exponential) else cause


def _quadrature(
    law: Law, size: Program, shape: tuple[int, ...], geometric: np.ndarray, values: dict[str, Any]
) -> tuple[np.ndarray, bool]:
    """The mean move by a sum over the law's outcomes or quantiles, and whether that sum has converged."""

    def move(z: Array) -> Array:
        sizes = jnp.asarray(size(**values, z=z.reshape(shape)))
        return jnp.where(geometric, jnp.expm1(sizes), sizes)

    def total(mark: Callable[[Array], Array], nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The mean, and the mean magnitude."""

        def add(sums: Array, node: Any) -> tuple[Array, None]:
            moves = node[1] * move(mark(node[0]))
            return sums + jnp.stack([moves, jnp.abs(moves)]), None

        with precision(np.float64):
            return np.asarray(jax.lax.scan(add, jnp.zeros((2, len(geometric))), (nodes, weights))[0])

    if isinstance(law, Discrete):
        outcomes = np.broadcast_to(law.values, (len(law.values), law.dimension or 1))
        mean, _ = total(lambda row: row, outcomes[law.weights > 0], law.weights[law.weights > 0] / law.weights.sum())
        return _finite(mean, law), True

    def rule(count: int, reach: float) -> np.ndarray:
        # Cells of equal width in the normal score resolve the tails, down to the sampler's last bit.
        edges = np.unique(np.round(special.ndtr(np.linspace(-reach, reach, count + 1)) * 2.0**32))
        middles = np.minimum((edges[1:] + edges[:-1]) // 2, 2**32 - 1).astype(np.uint32)
        prepared = law.prepared()
        return total(
            lambda bits: prepared.sample(None, jnp.full((law.dimension, 1), bits)), middles, np.diff(edges) * 2.0**-32
        )

    (mean, magnitude), (coarse, _), (_, body) = rule(_NODES, 6.5), rule(_NODES // 3, 6.5), rule(_NODES // 3, 5.0)
    if (magnitude > 1.05 * body + 1e-300).any():
        raise InputError(_infinite(law) + ", or its tail is too heavy to sample")
    return _finite(mean, law), bool((np.abs(mean - coarse) <= _QUADRATURE_ERROR * magnitude).all())


def _finite(mean: np.ndarray, law: Law) -> np.ndarray:
    if not np.isfinite(mean).all():
        raise InputError("the size is NaN for some marks" if np.isnan(mean).any() else _infinite(law))
    return mean
