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

from .._devices import kernel, power_of_two, precision
from .._problem import Problem
from .._tracing import Program, constant
from .._variates import root, uniform
from .model import Model, over_paths
from .noise import Noise
from .stepped import Start

# Nodes at level 0. They come in pairs, mirrored in a cell, which are exact for a straight line.
NODES = 64
# A scan has up to this many shifts of those nodes, and the coarsest level is at most this fine.
_SHIFTS, _FINEST_START = 2**12, 9
# How far a mean may vary with the shift, at the coarsest level.
_SCATTER = 0.03


def averaged(model: Model, noise: Noise, start: Start) -> Model:
    """A model with constant coefficients, whose paths end with the same law. It needs `model.is_direct`."""
    bits, sweeps = noise.take(1, lead=False)[0][0] ^ ((start.mirror < 0) * jnp.uint32(2**31)), 1 << start.level
    nodes = (np.arange(NODES // 2) + uniform(jnp.stack([bits, ~bits]))[:, None]).ravel() / (NODES // 2)

    def sweep(number: Any) -> tuple[Any, Array]:
        """The means over one of the equal parts of the time, and the diffusion where it is largest there."""
        times = start.t + start.remaining * (number + nodes) / sweeps
        drift, discount, sigma, *rates = (over_paths(p, start.parameters, t=times) for p in _programs(model))
        values = [drift, discount, sigma**2, *(jnp.where(rate >= 0, rate, jnp.nan) for rate in rates)]
        peak = sigma[..., jnp.abs(sigma).reshape(-1, sigma.shape[-1]).max(0).argmax()]
        return [value.mean(-1) / sweeps for value in lax.optimization_barrier(values)], peak

    def add(number: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        (totals, peak), (means, other) = carry, sweep(number)
        return jax.tree.map(jnp.add, totals, means), jnp.where(jnp.abs(other).max() > jnp.abs(peak).max(), other, peak)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sweep, sweeps))
    (drift, discount, variance, *rates), peak = lax.fori_loop(jnp.int32(0), sweeps, add, zeros)
    sigma = root(variance)
    if not model.is_uncorrelated:
        # The entries keep their proportions, signs included.
        lead = jnp.abs(peak).argmax()
        sigma = peak / jnp.where(peak.ravel()[lead] == 0, 1, peak.ravel()[lead]) * sigma.ravel()[lead] + 0 * variance
    means = {"drift": drift, "discount": discount, "diffusion": sigma}
    changes: Any = {name: constant(mean) for name, mean in means.items() if "t" in getattr(model, name).uses}
    terms = (replace(term, intensity=constant(rate)) for term, rate in zip(model.terms, rates, strict=True))
    return replace(model, terms=tuple(terms), **changes)


def _programs(model: Model) -> list[Program]:
    return [model.drift, model.discount, model.diffusion, *(term.intensity for term in model.terms)]


@kernel("power")
def _scan(program: Program, parameters: dict[str, Array], times: Array, power: int) -> tuple[Array, Array]:
    def shift(times: Array) -> tuple[Array, Array]:
        sizes = jnp.abs(over_paths(program, parameters, t=times)) ** power
        return sizes.mean(-1).reshape(*program.shape[:1], -1).sum(-1), sizes.max()

    return lax.map(shift, times)


def scan(problem: Problem, program: Program, power: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """For each shift of the nodes, each coordinate's mean of a power of a program's size, and the largest of all.

    The program depends on t and not on x, and has double precision. The last axis is for some values of the parameters.
    """
    samples = problem.parameter_samples[: None if program.uses - {"t"} else 1]
    shifts = int(np.clip(power_of_two(2**21 / len(samples) / np.prod(program.shape)), 8, _SHIFTS))
    times = problem.horizon * (np.arange(NODES) + (np.arange(shifts)[:, None] + 0.5) / shifts) / NODES
    with precision(np.float64):
        means, peaks = zip(*(_scan(program, sample, times, power) for sample in samples), strict=True)
    return np.nan_to_num(np.stack(means, -1), posinf=0), np.nan_to_num(np.stack(peaks, -1), posinf=0)


def resolving_level(problem: Problem, model: Model) -> int:
    """The first level that resolves short spikes. Below it, levels could agree because all their nodes miss one."""
    level = 0
    for program in (program for program in _programs(model) if "t" in program.uses):
        means, _ = scan(problem, program, 2 if program is model.diffusion else 1)
        while level < _FINEST_START and 2**level < len(means):
            shifted = means.reshape(2**level, len(means) >> level, -1).mean(0)
            if (shifted.std(0) <= _SCATTER * shifted.mean(0)).all():
                break
            level += 1
    return level
