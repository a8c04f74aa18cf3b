"""Coefficients that depend on t alone, such as term structures, replaced by their means over the time that is left.

Paths then need no steps. Only the means are approximate: level l takes them at 2^l times as many nodes, so that their
bias is measured as that of steps is. The nodes are shifted at random, for the reason given in `stepped`.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._tracing import constant
from .._variates import root, uniform
from .model import Model, over_paths
from .noise import Noise
from .stepped import Start

# Cells at level 0. Each has a node and its mirror image, which together are exact for a straight line.
_CELLS = 32


def averaged(model: Model, noise: Noise, start: Start) -> Model:
    """A model with constant coefficients, whose paths end with the same law. It needs `model.is_direct`."""
    offset, sweeps = uniform(noise.take(1, lead=False)[0][0]), 1 << start.level
    nodes = jnp.concatenate([np.arange(_CELLS) + offset, np.arange(_CELLS) + (1 - offset)]) / _CELLS

    def sweep(number: Any) -> tuple[Any, Array]:
        """The means over one of the equal parts of the time, and the diffusion where it is largest there."""
        times = start.t + start.remaining * (number + nodes) / sweeps
        drift, discount, sigma, *rates = (
            over_paths(program, start.parameters, t=times)
            for program in (model.drift, model.discount, model.diffusion, *(term.intensity for term in model.terms))
        )
        values = [drift, discount, sigma**2, *(jnp.where(rate >= 0, rate, jnp.nan) for rate in rates)]
        peak = sigma[..., jnp.abs(sigma).reshape(-1, sigma.shape[-1]).max(0).argmax()]
        return [value.mean(-1) / sweeps for value in lax.optimization_barrier(values)], lax.stop_gradient(peak)

    def add(number: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        (totals, peak), (means, other) = carry, sweep(number)
        return jax.tree.map(jnp.add, totals, means), jnp.where(jnp.abs(other).max() > jnp.abs(peak).max(), other, peak)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sweep, sweeps))
    (drift, discount, variance, *rates), peak = lax.fori_loop(jnp.int32(0), sweeps, add, zeros)
    means = {"drift": drift, "discount": discount, "diffusion": jnp.where(peak < 0, -1, 1) * root(variance)}
    changes: Any = {name: constant(mean) for name, mean in means.items() if "t" in getattr(model, name).uses}
    terms = (replace(term, intensity=constant(rate)) for term, rate in zip(model.terms, rates, strict=True))
    return replace(model, terms=tuple(terms), **changes)
