"""Coefficients that depend on t alone, replaced by their means over the interval.

Paths then need no steps. Only the means are approximate: level l takes them at 2^l times as many nodes in each piece
of the timeline, so that their bias is measured as that of steps is. The nodes are shifted at random, so that a
breakpoint which is not a knot cannot give the same wrong mean on several levels.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import pytree
from ..._core.programs import constant
from ..._core.variates import root, uniform
from ..noise import Noise
from ..state import Interval, Setting, State
from ..timeline import inside, offsets
from ..traced_model import Model, over_paths
from .levy import Levy
from .scheme import Advance

# Nodes at level 0, in all and at least in each piece. They come in mirrored pairs, which are exact for a line.
_NODES = 64
_NODES_IN_PIECE = 4


@pytree
@dataclass(frozen=True, eq=False)
class TermStructure(Levy):
    """All paths of a block must have the same span."""

    is_exact = False

    @staticmethod
    def suits(model: Model) -> bool:
        # A mean volatility for each coordinate does not give the covariances, unless all change in proportion.
        has_enough = model.is_uncorrelated or model.diffusion.is_scaled_by("t")
        # A source would need the means up to another time on each path.
        return has_enough and model.source is None

    @property
    def _nodes_in_piece(self) -> int:
        return max(_NODES // (len(self.model.knots) - 1), _NODES_IN_PIECE)

    def realise(self, noise: Noise, setting: Setting) -> Advance:
        bits = noise.take(1, lead=False)[0][0] ^ ((setting.antithetic < 0) * jnp.uint32(2**31))
        pairs = self._nodes_in_piece // 2
        nodes = (jnp.arange(pairs) + uniform(jnp.stack([bits, ~bits]))[:, None]).ravel() / pairs

        def advance(state: State, interval: Interval) -> State:
            averaged = _averaged(self.model, setting, interval, nodes)
            return self._realise(averaged, noise, setting)(state, interval)

        return advance

    def draws(self) -> tuple[int, list[int]]:
        return 2, super().draws()[1]

    def _noise_cost(self, level: int, width: int, jumps: list[float]) -> float:
        nodes = 2**level * self._nodes_in_piece * (len(self.model.knots) - 1)
        return super()._noise_cost(level, width, jumps) + nodes * width / 2 / self.block


def _averaged(model: Model, setting: Setting, interval: Interval, nodes: Array) -> Model:
    """A model with constant coefficients, whose paths end with the same law."""
    sweeps = 1 << setting.level
    span = interval.span[0]
    edges = offsets(model.knots, interval.t, span)[:, None]
    lengths = jnp.diff(edges, axis=0)
    weights = jnp.repeat(lengths[:, 0] / jnp.maximum(span, 1e-30) / len(nodes) / sweeps, len(nodes))
    programs = [model.drift, model.discount, model.diffusion, *(term.intensity for term in model.terms)]

    def sweep(number: Any) -> tuple[Any, Array]:
        """The part of the means from one of the equal parts of each piece, and the largest diffusion there."""
        times = interval.t + edges[:-1] + lengths * (number + nodes) / sweeps
        times = inside(times, model.knots[:-1, None], model.knots[1:, None]).ravel()
        # Pieces outside the interval have no weight, and the coefficients need not even exist there.
        times = jnp.where(weights > 0, times, times[weights.argmax()])
        drift, discount, sigma, *rates = (over_paths(program, setting.parameters, t=times) for program in programs)
        values = [drift, discount, sigma**2, *(jnp.where(rate >= 0, rate, jnp.nan) for rate in rates)]
        peak = sigma[..., jnp.abs(sigma).reshape(-1, sigma.shape[-1]).max(0).argmax()]
        return [jnp.where(weights > 0, value * weights, 0).sum(-1) for value in lax.optimization_barrier(values)], peak

    def add(number: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        totals, peak = carry
        means, other = sweep(number)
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
