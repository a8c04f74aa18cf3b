"""The raw randomness of whole paths, for a network that freezes it into its weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.kernels import kernel, precision
from .._core.variates import correlate, normals, uniform
from .bridge import BrownianBridge
from .jumps.counts import BLOCKS
from .noise import SOBOL_DIMENSIONS, Noise, Sobol, sobol
from .traced_model import Model, over_paths

BLOCK = 64
_LEADS, _JUMP_DRAWS = 64, 4


class Jumps(NamedTuple):
    """One term's jumps. Slot k of a clock is a real jump where k < `counts`; `spares` are marks, one for each cell."""

    counts: Any
    times: Any
    marks: Any
    spares: Any


class Frozen(NamedTuple):
    """Paths lie on the last axis. Times are shares of the span; `shocks` is sigma dW for each cell."""

    source_time: Any
    shocks: Any
    gate_times: Any
    jumps: tuple[Jumps, ...]


@kernel("level", "slots")
def _draw(
    model: Model, table: Sobol, seed: Array, blocks: Array, span: Array, level: int, slots: tuple[int, ...]
) -> Frozen:
    def block(number: Array) -> Frozen:
        noise = Noise(table, min(_LEADS, len(table.block)), seed, number)
        cells = jnp.arange(1 << level, dtype=jnp.int32)
        whole = normals(*noise.take(model.drivers))
        bridge = BrownianBridge(noise, model.drivers, jnp.int32(level), 1, 1, min(1 << level, 4) - 1)
        source_time = uniform(noise.take(1)[0])

        def cell(stack: Array, number: Array) -> tuple[Array, Array]:
            increments, stack = bridge.increments(0, number, stack)
            increments = correlate(model.correlation(), increments * span**0.5)
            return stack, model.shock(over_paths(model.diffusion, {}), increments)

        jumps = []
        for term, count in zip(model.terms, slots, strict=True):
            # Jumps are numbered from the horizon, so those that a start at any t sees have the first dimensions.
            gaps, numbers = noise.stream(term.clocks, _JUMP_DRAWS, lead=term.clocks == 1), jnp.arange(count)
            back = jnp.cumsum(1e-30 - jnp.log(uniform(lax.map(gaps, numbers)[1])), 0) / (
                over_paths(term.intensity, {}) * span
            )
            marks = lax.map(term.mark_stream(noise, {}, _JUMP_DRAWS), numbers).value
            spares = lax.map(term.mark_stream(noise, {}, 0), cells).value if term.needs_spare else None
            jumps.append(Jumps((back < 1).sum(0), jnp.maximum(1 - back, 0), marks, spares))
        offset = uniform(noise.take(1)[0])
        shocks = lax.scan(cell, bridge.empty_stack.at[0].set(whole), cells)[1]
        return Frozen(source_time, shocks, (cells[:, None] + offset) / len(cells), tuple(jumps))

    return jax.vmap(block, axis_name=BLOCKS, out_axes=-2)(blocks)


def freeze(model: Model, seed: np.ndarray, paths: int, span: float, level: int, *, plain: bool = False) -> Frozen:
    """For a model in double precision. `plain` takes independent paths, as the paper does, in place of Sobol's."""
    dimensions = _LEADS + min(max(2048, 3 * model.dimension), 16 * model.dimension * (1 + len(model.terms)))
    table = sobol(min(dimensions, SOBOL_DIMENSIONS), BLOCK)
    table = Sobol(table.block[:0], table.columns[:0, :0]) if plain else table

    def draw(slots: tuple[int, ...]) -> Frozen:
        with precision(np.float64):
            blocks = _draw(model, table, seed, np.arange(paths // BLOCK), span, level, slots)
            return jax.tree.map(lambda array: np.asarray(array).reshape(*array.shape[:-2], paths), blocks)

    # A first guess at the most jumps on any clock; no count is ever cut to fit it.
    with precision(np.float64):
        means = [float(np.max(term.intensity())) * span for term in model.terms]
    slots = [int(mean + 6 * mean**0.5 + 4) for mean in means]
    while True:
        frozen = draw(tuple(slots))
        most = [max(int(jumps.counts.max()), 1) for jumps in frozen.jumps]
        if all(np.less(most, slots)):
            break
        slots = [2 * count for count in slots]
    trimmed = (j._replace(times=j.times[:n], marks=j.marks[:n]) for j, n in zip(frozen.jumps, most, strict=True))
    return frozen._replace(jumps=tuple(trimmed))
