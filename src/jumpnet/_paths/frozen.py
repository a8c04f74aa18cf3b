"""The raw randomness of whole paths, for a network that freezes it into its weights."""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Bool, Float, Int, Seeds
from .._core.kernels import kernel, precision
from .._core.variates import correlate, normals, uniform
from .bridge import BrownianBridge
from .lockstep import BLOCKS
from .noise import SOBOL_DIMENSIONS, Noise, Sobol, sobol
from .traced_model import Model, Term, over_paths

# Paths are drawn in blocks of this many.
BLOCK = 64
# How many Sobol dimensions are kept for `Noise`'s lead rows.
_LEADS = 64
# How many of a term's jumps, and of the bridge's cells, draw from the Sobol net.
_JUMP_DRAWS = 4
_SOBOL_CELLS = 4

# JAX arrays inside the kernel, and NumPy arrays outside it.
_Array = TypeVar("_Array", bound=Array | np.ndarray)


class Jumps(NamedTuple, Generic[_Array]):
    """One term's jumps, numbered from the horizon backwards. Slot k of a clock is a real jump where k < `counts`."""

    counts: Int[_Array, "clocks paths"]
    times: Float[_Array, "slots clocks paths"]
    marks: Float[_Array, "slots *mark paths"]
    # Further marks, from which each cell estimates a compensator that has no closed form.
    compensator_marks: Float[_Array, "cells *mark paths"] | None

    def is_real(self) -> Bool[np.ndarray, "slots clocks paths"]:
        return np.arange(len(self.times))[:, None, None] < self.counts


class Frozen(NamedTuple, Generic[_Array]):
    """All times are fractions of the span."""

    source_time: Float[_Array, " paths"]
    # sigma dW.
    shocks: Float[_Array, "cells d paths"]
    # A uniform time within each cell.
    gate_times: Float[_Array, "cells paths"]
    jumps: tuple[Jumps[_Array], ...]


def _draw_jumps(term: Term, noise: Noise, span: Array, cells: Array, slots: int) -> Jumps[Array]:
    """A Poisson process, from its exponential waiting times.

    It runs back from the horizon, so the jumps that a start at any t sees have the first dimensions.
    """
    stream = noise.stream(term.clocks, _JUMP_DRAWS, lead=term.clocks == 1)
    numbers = jnp.arange(slots)
    _, bits = lax.map(stream, numbers)
    # The tiny term keeps 0 / 0 from a clock whose intensity is zero.
    arrivals = jnp.cumsum(1e-30 - jnp.log(uniform(bits)), 0)
    before_horizon = arrivals / (over_paths(term.intensity, {}) * span)
    marks = lax.map(term.mark_stream(noise, {}, _JUMP_DRAWS), numbers).value
    compensator_marks = lax.map(term.mark_stream(noise, {}, 0), cells).value if term.samples_compensator else None
    return Jumps((before_horizon < 1).sum(0), jnp.maximum(1 - before_horizon, 0), marks, compensator_marks)


@kernel("level", "slots")
def _draw(
    model: Model, table: Sobol, seed: Array, blocks: Array, span: Array, level: int, slots: tuple[int, ...]
) -> Frozen[Array]:
    """Each array ends in the axes (blocks, BLOCK)."""

    def block(number: Array) -> Frozen[Array]:
        noise = Noise(table, min(_LEADS, len(table.block)), seed, number)
        cells = jnp.arange(1 << level, dtype=jnp.int32)
        whole = normals(*noise.take(model.drivers))
        bridge_draws = min(1 << level, _SOBOL_CELLS) - 1
        bridge = BrownianBridge(noise, model.drivers, jnp.int32(level), 1, 1, bridge_draws)
        source_time = uniform(noise.take(1)[0])

        def shock(stack: Array, cell: Array) -> tuple[Array, Array]:
            increments, stack = bridge.increments(0, cell, stack)
            increments = correlate(model.correlation(), increments * span**0.5)
            return stack, model.shock(over_paths(model.diffusion, {}), increments)

        jumps = [_draw_jumps(term, noise, span, cells, count) for term, count in zip(model.terms, slots, strict=True)]
        gate_offset = uniform(noise.take(1)[0])
        _, shocks = lax.scan(shock, bridge.empty_stack.at[0].set(whole), cells)
        gate_times = (cells[:, None] + gate_offset) / len(cells)
        return Frozen(source_time, shocks, gate_times, tuple(jumps))

    return jax.vmap(block, axis_name=BLOCKS, out_axes=-2)(blocks)


def _sobol_table(model: Model, *, plain: bool) -> Sobol:
    wanted = 16 * model.dimension * (1 + len(model.terms))
    limit = max(2048, 3 * model.dimension)
    table = sobol(min(_LEADS + min(wanted, limit), SOBOL_DIMENSIONS), BLOCK)
    # With no dimensions in the table, all noise comes from the hash.
    return Sobol(table.block[:0], table.columns[:0, :0]) if plain else table


def freeze(
    model: Model, seed: Seeds, paths: int, span: float, level: int, *, plain: bool = False
) -> Frozen[np.ndarray]:
    """For a model in double precision. `plain` takes independent paths, as the paper does, in place of Sobol's."""
    table = _sobol_table(model, plain=plain)

    def draw(slots: tuple[int, ...]) -> Frozen[np.ndarray]:
        with precision(np.float64):
            blocks = _draw(model, table, seed, np.arange(paths // BLOCK), span, level, slots)
            return jax.tree.map(lambda array: np.asarray(array).reshape(*array.shape[:-2], paths), blocks)

    # A first guess at the most jumps on any clock; no count is ever cut to fit it.
    with precision(np.float64):
        means = [float(np.max(term.intensity())) * span for term in model.terms]
    slots = tuple(int(mean + 6 * mean**0.5 + 4) for mean in means)
    while True:
        frozen = draw(slots)
        used = [max(int(jumps.counts.max()), 1) for jumps in frozen.jumps]
        if all(np.less(used, slots)):
            break
        slots = tuple(2 * count for count in slots)
    trimmed = [
        jumps._replace(times=jumps.times[:count], marks=jumps.marks[:count])
        for jumps, count in zip(frozen.jumps, used, strict=True)
    ]
    return frozen._replace(jumps=tuple(trimmed))
