"""How fast a model changes at given states, as multiples of one time step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.kernels import Effort, kernel, power_of_two, precision
from .._core.variates import correlate
from .schemes.stepped import Stepped
from .state import Coefficients

_POWER_ITERATIONS = 16
# Two changes are opposite if their sum is less than this share of their sizes.
_OPPOSITE = 0.2
# For fewer numbers than this, compiling is most of the cost.
_DRAFT_SIZE = 2**17


class Rates(NamedTuple):
    """The first five have shape (rows, paths), and are a step times a rate that the step must resolve.

    `drift` is the spectral radius of the drift's Jacobian, and `explicit` that of the part which the step does not
    integrate exactly. `discount` is zero unless it varies between jumps, and `jumps` counts those that cut a step.
    `corridor` is one over the time that the noise takes to cross between two barriers. A longer step cannot tell which
    of them is hit first.
    The last two are (rows, d), summed over paths: (new - old)^2 and new^2 + old^2, for the diffusion before and after
    one step's noise. Unlike a derivative, that stays finite for a square root at zero.
    """

    drift: np.ndarray
    explicit: np.ndarray
    discount: np.ndarray
    jumps: np.ndarray
    corridor: np.ndarray
    noise_change: np.ndarray
    noise: np.ndarray


def step_rates(scheme: Stepped, points: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> Rates:
    """At points of shape (rows, paths, .). Those of a row share t, the parameters and the length of the step."""
    model = scheme.model
    height = min(power_of_two(2**18 / points[0].size / model.drivers), 32)
    draws = rng.standard_normal((max(model.dimension, model.drivers), points.shape[1]))
    effort = Effort.DRAFT if points.size < _DRAFT_SIZE else Effort.FULL
    parts = []
    for first in range(0, len(points), height):
        rows = np.minimum(np.arange(first, first + height), len(points) - 1)
        with precision(np.float64):
            parts.append(_rates(scheme, points[rows], steps[rows], draws, effort=effort))
    columns = (np.concatenate(column)[: len(points)] for column in zip(*parts, strict=True))
    # Where a rate does not exist, the paths themselves must tell.
    return Rates(*(np.nan_to_num(column, posinf=0) for column in columns))


def _spectral_radius(multiply: Callable[[Array], Array], start: Array) -> Array:
    """By the power method, for each column. Unlike a norm, it does not depend on the coordinates' units."""

    def iterate(vector: Array, _: None) -> tuple[Array, Array]:
        image = multiply(vector)
        growth = jnp.sqrt((image**2).sum(0))
        return image / jnp.where(growth > 0, growth, 1), jnp.log(growth)

    _, log_growths = lax.scan(iterate, start, length=_POWER_ITERATIONS)
    return jnp.exp(log_growths[_POWER_ITERATIONS // 2 :].mean(0))


def _corridor(scheme: Stepped, at: Coefficients, time: Array, shock: Array) -> Array:
    """From the two nearest margins, if a small `shock` takes from one what it adds to the other."""
    barriers = [barrier for barrier in scheme.barriers if barrier.variances is not None and not barrier.is_exact]
    still = 0 * shock

    def distances(y: Array) -> Array:
        """In standard deviations for a unit of time."""
        rows = [jnp.full((2, y.shape[1]), np.inf)]
        for barrier in barriers:
            assert barrier.variances is not None
            scores = at.read(barrier.margins, time, y) / jnp.sqrt(at.read(barrier.variances, time, still))
            rows.append(jnp.where(jnp.isnan(scores), np.inf, scores).max(1) + still[0])
        return jnp.concatenate(rows)

    if not barriers:
        return still[0]
    before = distances(still)
    nearest = jnp.argsort(before, 0)[:2]
    changes = jnp.take_along_axis(distances(shock) - before, nearest, 0)
    width = jnp.take_along_axis(before, nearest, 0).sum(0)
    are_opposite = jnp.abs(changes.sum(0)) < _OPPOSITE * jnp.abs(changes).sum(0)
    return jnp.where(are_opposite & (width > 0), width**-2, 0)


@kernel()
def _rates(scheme: Stepped, points: Array, steps: Array, draws: Array) -> tuple[Array, ...]:
    model = scheme.model
    d = model.dimension

    def row(points: Array, h: Array) -> tuple[Array, ...]:
        time = points[0, 0]
        parameters = dict(zip(model.scalars, points[0, 1 + d :], strict=True))
        at = Coefficients(model, parameters, x=points[:, 1 : 1 + d].T)
        y = jnp.zeros((d, len(points)))
        moving = scheme.flow.diagonal.is_moving[:, None]
        _, jacobian = jax.linearize(lambda y: at.for_directional_derivatives().drift(time, y) + 0 * y, y)
        diagonal = scheme.flow.diagonal(at, time, y)
        drift = _spectral_radius(jacobian, draws[:d] * moving)
        explicit = _spectral_radius(lambda vector: jacobian(vector) - diagonal * vector, draws[:d] * moving)
        discount = jnp.abs(at.discount(time, y)) * scheme.flow.has_varying_discount + 0 * y[0]
        jumps = 0 * y[0]
        for term, kind in zip(model.terms, scheme.sums, strict=True):
            if kind is None:
                jumps += scheme.process.clocks_in_cells(term) * at.read(term.intensity, time, y).mean(0)
        old = at.diffusion(time, y)
        shock = model.shock(old, correlate(model.correlation(**at.parameters), draws[: model.drivers]))
        new = at.diffusion(time, shock * jnp.sqrt(h))
        sums = (jnp.nan_to_num(part, posinf=0).reshape(d, -1).sum(1) for part in ((new - old) ** 2, new**2 + old**2))
        return (
            h * drift,
            h * explicit,
            h * discount,
            h * jumps,
            h * _corridor(scheme, at, time, 1e-3 * shock * jnp.sqrt(h) + 0 * y),
            *sums,
        )

    return jax.vmap(row)(points, steps)
