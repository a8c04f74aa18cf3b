"""The mean move of one jump, E c(t, x, z), which times the intensity is the compensator.

It is a closed form where the size's structure gives one, and else a checked quadrature. A sample mean is never
frozen in: that would bias labels and certificate alike, and so escape both.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from .._core.errors import InputError
from .._core.kernels import Effort, kernel, precision
from .._core.programs import Program
from .._problem.equation import Problem
from .._problem.laws import Discrete, DoubleExponential, Exponential, Law, LogNormal

_NODES = 2**16
# A quadrature is accurate if a third as many nodes change it by at most this share of the mean magnitude.
_QUADRATURE_ERROR = 1e-7
# Normal scores: a little beyond the sampler's last bit, and where the body of a law ends.
_FULL_REACH = 6.5
_BODY_REACH = 5.0
# A tail that makes the mean magnitude more than this many times the body's is too heavy to sample.
_MOST_OVER_BODY = 1.05
# A sum over more outcomes than this is too slow to repeat in each step.
_MOST_OUTCOMES = 64

# From a law, and the size as a function of the mark alone, to the mean move.
_ClosedForm = Callable[[Law, Callable[[Array], Array]], Array]
_Arguments = dict[str, float | np.ndarray]


class _Moments(NamedTuple):
    """E c and E |c|, for each coordinate."""

    mean: np.ndarray
    magnitude: np.ndarray


def mean_move(problem: Problem, index: int, size: Callable[..., Array]) -> Callable[..., Array | np.ndarray] | None:
    """A function of t, x and the parameters; None if it must be sampled, from a fresh mark in each time step."""
    shape = problem.mark_shape(index)
    geometric = problem.geometric
    program = problem.program(size, z=shape)
    law = problem.marks(index, **problem.scalar_samples[0])
    is_flat = shape in ((), (1,)) or program.is_elementwise("z")
    closed = _closed_form(program, shape, is_flat, geometric)
    if closed is not None:

        def mean(**values: Array) -> Array:
            return closed(problem.marks(index, **values).prepared(), lambda z: size(**values | {"z": z.reshape(shape)}))

        traced = problem.program(mean)
        probes = _probes(problem) if traced.uses else _probes(problem)[:1]
        samples = [_evaluate(traced, values) for values in probes]
        if np.isposinf(samples).any():
            raise InputError(_infinite(law))
        if not traced.uses and not np.isnan(samples[0]).any():
            return lambda **_: samples[0]
        is_slow = isinstance(law, Discrete) and len(law.values) > _MOST_OUTCOMES and "x" in traced.uses
        is_partial = isinstance(law, LogNormal)
        if traced.uses and not (geometric.any() and (is_slow or is_partial)):
            return mean
    if not is_flat and not (isinstance(law, Discrete) and law.values.shape[1] > 1):
        return None
    value, is_accurate = _quadrature(law, program, shape, geometric, _probes(problem)[0])
    is_constant = program.uses <= {"z"} and not problem.jumps[index].marks.has_functions
    return (lambda **_: value) if is_constant and is_accurate else None


def _closed_form(program: Program, shape: tuple[int, ...], is_flat: bool, geometric: np.ndarray) -> _ClosedForm | None:
    """`is_flat` says that each entry of the size reads one component of the mark.

    For an additive coordinate, a size of degree two has the mean (c(m + s) + c(m - s)) / 2, for marks with mean m and
    standard deviation s. For a geometric one, the size a + b z has the mean move exp(a) E exp(b z) - 1.
    """
    degree = program.degree("z")
    is_logarithm = program.degree("z", of_exponential=True) <= 1
    if not geometric.all() and degree > (2 if is_flat else 1):
        return None
    if geometric.any() and degree > 1 and not is_logarithm:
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


def _probes(problem: Problem) -> list[_Arguments]:
    """Where finiteness is checked. Elsewhere an infinite compensator shows as a path that is not finite."""
    x = np.ones(problem.dimension) if problem.domain.law is None else np.mean(problem.domain.law.support(), 0)
    return [{"t": np.float64(problem.horizon / 2), "x": x, **values} for values in problem.scalar_samples]


@kernel()
def _call(program: Program, values: dict[str, Array]) -> Array:
    return program(**values)


def _evaluate(program: Program, values: _Arguments) -> np.ndarray:
    with precision(np.float64):
        return np.asarray(_call(program, {name: values[name] for name in program.uses}, effort=Effort.DRAFT))


def _infinite(law: Law) -> str:
    cause = "a jump's mean move is infinite, so it cannot be compensated"
    if isinstance(law, DoubleExponential):
        return f"{cause}: for size z, up_rate must exceed 1 (and for -z, down_rate)"
    return f"{cause}: for size z, rate must exceed 1" if isinstance(law, Exponential) else cause


def _quadrature(
    law: Law, size: Program, shape: tuple[int, ...], geometric: np.ndarray, values: _Arguments
) -> tuple[np.ndarray, bool]:
    """The mean move by a sum over the law's outcomes or quantiles, and whether that sum has converged."""

    def move(z: Array) -> Array:
        sizes = jnp.asarray(size(**values, z=z.reshape(shape)))
        return jnp.where(geometric, jnp.expm1(sizes), sizes)

    def total(mark: Callable[[Array], Array], nodes: np.ndarray, weights: np.ndarray) -> _Moments:
        def add(sums: Array, weighted_node: tuple[Any, Any]) -> tuple[Array, None]:
            node, weight = weighted_node
            moves = weight * move(mark(node))
            return sums + jnp.stack([moves, jnp.abs(moves)]), None

        with precision(np.float64):
            sums, _ = jax.lax.scan(add, jnp.zeros((2, len(geometric))), (nodes, weights))
            return _Moments(*np.asarray(sums))

    if isinstance(law, Discrete):
        outcomes = np.broadcast_to(law.values, (len(law.values), law.dimension or 1))
        is_possible = law.weights > 0
        exact = total(lambda row: row, outcomes[is_possible], law.weights[is_possible] / law.weights.sum())
        return _finite(exact.mean, law), True

    def rule(count: int, reach: float) -> _Moments:
        # Cells of equal width in the normal score resolve the tails, down to the sampler's last bit.
        edges = np.unique(np.round(special.ndtr(np.linspace(-reach, reach, count + 1)) * 2.0**32))
        middles = np.minimum((edges[1:] + edges[:-1]) // 2, 2**32 - 1).astype(np.uint32)
        prepared = law.prepared()
        return total(
            lambda bits: prepared.sample(None, jnp.full((law.dimension, 1), bits)), middles, np.diff(edges) * 2.0**-32
        )

    fine = rule(_NODES, _FULL_REACH)
    coarse = rule(_NODES // 3, _FULL_REACH)
    body = rule(_NODES // 3, _BODY_REACH)
    if (fine.magnitude > _MOST_OVER_BODY * body.magnitude + 1e-300).any():
        raise InputError(_infinite(law) + ", or its tail is too heavy to sample")
    mean = _finite(fine.mean, law)
    return mean, bool((np.abs(mean - coarse.mean) <= _QUADRATURE_ERROR * fine.magnitude).all())


def _finite(mean: np.ndarray, law: Law) -> np.ndarray:
    if not np.isfinite(mean).all():
        raise InputError("the size is NaN for some marks" if np.isnan(mean).any() else _infinite(law))
    return mean
