"""Coefficients that depend on t alone, replaced by their means over the interval.

Paths then need no steps. Only the means are approximate: level l takes them at 2^l times as many nodes in each piece
of the timeline, so that their bias is measured as that of steps is. The nodes are shifted at random, so that a
breakpoint which is not a knot cannot give the same wrong mean on several levels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import pytree
from ..._core.programs import Program, constant
from ..._core.variates import root, uniform
from ..model_structure import Structure
from ..noise import Noise
from ..state import Interval, Setting, State
from ..timeline import inside, offsets
from ..traced_model import Model, over_paths
from .levy import Levy
from .scheme import Advance, SobolDraws

# Nodes at level 0, in all and at least in each piece. They come in antithetic pairs, which are exact for a line.
_NODES = 64
_NODES_IN_PIECE = 4


@pytree
@dataclass(frozen=True, eq=False)
class TermStructure(Levy):
    """All paths of a block must have the same span."""

    is_exact = False

    @classmethod
    def for_model(cls, structure: Structure) -> Self | None:
        model = structure.model
        # A source would need the means up to another time on each path.
        if not structure.needs_no_steps or model.contract.source is not None:
            return None
        # So would memory need other means on each path.
        if model.reads_memory(*model.dynamics):
            return None
        # A mean volatility for each coordinate does not give the covariances, unless all change in proportion.
        return cls(model) if model.is_uncorrelated or model.diffusion.is_scaled_by("t") else None

    @property
    def _nodes_in_piece(self) -> int:
        return max(_NODES // (len(self.model.knots) - 1), _NODES_IN_PIECE)

    def realise(self, noise: Noise, setting: Setting) -> Advance:
        # The antithetic path shifts the nodes by half of the part that each pair covers.
        bits = noise.take(1, lead=False).lead[0] ^ ((setting.antithetic < 0) * jnp.uint32(2**31))
        pairs = self._nodes_in_piece // 2
        nodes = (jnp.arange(pairs) + uniform(jnp.stack([bits, ~bits]))[:, None]).ravel() / pairs

        def advance(state: State, interval: Interval) -> State:
            averaged = _averaged(self.model, setting, interval, nodes)
            return self._realise(averaged, noise, setting)(state, interval)

        return advance

    def draws(self) -> SobolDraws:
        return super().draws()._replace(brownian=2)

    def _noise_cost(self, level: int, width: int, jumps: list[float]) -> float:
        nodes = 2**level * self._nodes_in_piece * (len(self.model.knots) - 1)
        return super()._noise_cost(level, width, jumps) + nodes * width / 2 / self.block


class _Means(NamedTuple):
    drift: Array
    discount: Array
    variance: Array
    intensities: list[Array]


class _Sweep(NamedTuple):
    """What some nodes add to the means, and the diffusion at the node where it is largest."""

    means: _Means
    peak: Array


def _integrated(model: Model, setting: Setting, interval: Interval, nodes: Array) -> _Sweep:
    """The means over the interval. Each piece is cut into 2^level equal parts, each with these nodes in (0, 1]."""
    sweeps = 1 << setting.level
    span = interval.span[0]
    edges = offsets(model.knots, interval.t, span)[:, None]
    lengths = jnp.diff(edges, axis=0)
    weights = jnp.repeat(lengths[:, 0] / jnp.maximum(span, 1e-30) / len(nodes) / sweeps, len(nodes))
    programs = [model.drift, model.discount, model.diffusion, *(term.intensity for term in model.terms)]

    def sweep(number: Array) -> _Sweep:
        """Through one of the equal parts of each piece."""
        times = interval.t + edges[:-1] + lengths * (number + nodes) / sweeps
        times = inside(times, model.knots[:-1, None], model.knots[1:, None]).ravel()
        # Pieces outside the interval have no weight, and the coefficients need not even exist there.
        times = jnp.where(weights > 0, times, times[weights.argmax()])
        drift, discount, sigma, *rates = (over_paths(program, setting.parameters, t=times) for program in programs)
        values = _Means(drift, discount, sigma**2, [jnp.where(rate >= 0, rate, jnp.nan) for rate in rates])
        peak = sigma[..., jnp.abs(sigma).reshape(-1, sigma.shape[-1]).max(0).argmax()]
        return _Sweep(jax.tree.map(weighted_sum, lax.optimization_barrier(values)), peak)

    def weighted_sum(values: Array) -> Array:
        return jnp.where(weights > 0, values * weights, 0).sum(-1)

    def add(number: Array, total: _Sweep) -> _Sweep:
        part = sweep(number)
        means = jax.tree.map(jnp.add, total.means, part.means)
        return _Sweep(means, jnp.where(jnp.abs(part.peak).max() > jnp.abs(total.peak).max(), part.peak, total.peak))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sweep, sweeps))
    return lax.fori_loop(jnp.int32(0), sweeps, add, zeros)


def _averaged(model: Model, setting: Setting, interval: Interval, nodes: Array) -> Model:
    """A model with constant coefficients, whose paths end with the same law."""
    means, peak = _integrated(model, setting, interval, nodes)
    sigma = root(means.variance)
    if not model.is_uncorrelated:
        # The entries keep their proportions, signs included.
        lead = jnp.abs(peak).argmax()
        proportions = peak / jnp.where(peak.ravel()[lead] == 0, 1, peak.ravel()[lead])
        sigma = proportions * sigma.ravel()[lead] + 0 * means.variance

    def mean_of(program: Program, mean: Array) -> Program:
        return constant(mean) if "t" in program.uses else program

    intensities = zip(model.terms, means.intensities, strict=True)
    return replace(
        model,
        drift=mean_of(model.drift, means.drift),
        discount=mean_of(model.discount, means.discount),
        diffusion=mean_of(model.diffusion, sigma),
        terms=tuple(replace(term, intensity=constant(mean)) for term, mean in intensities),
    )
