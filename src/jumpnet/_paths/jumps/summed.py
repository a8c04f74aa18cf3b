"""Jumps that nothing notices on the way, added to the state all at once at the end of an interval.

Their intensity is constant, and their size depends on the mark alone.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ..._core.variates import uniform
from ..lockstep import largest
from ..noise import Noise
from ..state import Setting, State
from ..traced_model import Term, over_paths
from .counts import log_ratio, poisson

# The most marks of one path that come from the Sobol net.
_MOST_DRAWS = 64
MOST_DECAYING_DRAWS = 16


def mark_draws(term: Term) -> int:
    """How many of a path's marks come from the Sobol net. That removes the noise of each one's own effect."""
    return 1 if term.has_closed_sum else min(term.window // 2, _MOST_DRAWS)


class SummedJumps:
    """A compound Poisson sum.

    Where n jumps come with m expected and m' simulated, a path's log weight is n log(m / m') + m' - m.
    """

    def __init__(self, term: Term, noise: Noise, setting: Setting) -> None:
        self.term = term
        self.setting = setting
        self._count_bits = noise.take(term.clocks, lead=term.clocks == 1).bulk
        self._marks = term.mark_stream(noise, setting.parameters, self._mark_draws())

    def _mark_draws(self) -> int:
        return mark_draws(self.term)

    def add(self, state: State, span: Array, diagonal: Array | float = 0.0) -> State:
        """`diagonal` is that of the drift's Jacobian."""
        expected = over_paths(self.term.intensity, self.setting.parameters) * span
        simulated = self.setting.forcing.simulated(expected, self.term.clocks)
        counts = poisson(simulated, self._count_bits, self.term.window)
        ratio = lax.optimization_barrier(log_ratio(expected, simulated))
        if len(expected) == 1:
            log_weight = counts.sum(0) * ratio[0] + self.term.clocks * (simulated - expected)[0]
        else:
            log_weight = (counts * ratio).sum(0) + (simulated - expected).sum(0)
        moves, marks_log_weight = self._total(counts, span, diagonal)
        return state._replace(y=state.y + moves, log_weight=state.log_weight + log_weight + marks_log_weight)

    def _size(self, mark: Array) -> Array:
        return over_paths(self.term.size, self.setting.parameters, z=mark)

    def _total(self, counts: Array, span: Array, diagonal: Array | float) -> tuple[Array, Array | float]:
        term = self.term
        if not term.has_closed_sum:
            return self._visit(counts, lambda number, carry: (1.0, carry))
        if "z" not in term.size.uses:
            return counts * over_paths(term.size, self.setting.parameters), 0.0
        # The size is affine, and the average of n normal marks is normal, with 1 / n of the variance.
        mean = term.marks(**self.setting.parameters).mean[:, None]
        average = mean + (self._marks(0).value - mean) * lax.rsqrt(jnp.maximum(counts, 1))
        average = average.reshape(*term.mark_shape, -1)
        return counts * self._size(average if term.mark_shape else lax.optimization_barrier(average)), 0.0

    def _visit(
        self, counts: Array, factor: Callable[[Array, Array], tuple[Array | float, Array]], start: Array | float = 0.0
    ) -> tuple[Array, Array | float]:
        """The sum of the sizes, each times a factor that may carry a value from one jump to the next."""

        def add(number: Array, totals: tuple[Array, Array | float, Array]) -> tuple[Array, Array | float, Array]:
            moves, log_weight, carried = totals
            mark = self._marks(number)
            scale, carried = factor(number, carried)
            moves += jnp.where(number < counts, scale * self._size(mark.value), 0)
            if mark.log_weight is not None:
                log_weight += jnp.where(number < counts, mark.log_weight, 0).sum(0)
            return moves, log_weight, carried

        most = largest(jnp.nan_to_num(counts)).astype(jnp.int32)
        # A count that is NaN must show.
        moves = jnp.zeros((*self.term.size.shape, counts.shape[1])) + 0 * counts
        log_weight = jnp.zeros(counts.shape[1]) if self.term.is_tilted else 0.0
        return lax.fori_loop(0, most, add, (moves, log_weight, start))[:2]


class DecayingJumps(SummedJumps):
    """Jumps that only a linear drift notices. With its derivative a, one of age s is exp(a s) times its size.

    They are numbered from the end, so that the latest ones, which matter most, have the Sobol dimensions.
    """

    def __init__(self, term: Term, noise: Noise, setting: Setting) -> None:
        super().__init__(term, noise, setting)
        self._times = noise.stream(term.clocks, self._mark_draws(), lead=term.clocks == 1)

    def _mark_draws(self) -> int:
        return min(self.term.window // 2, MOST_DECAYING_DRAWS)

    def _total(self, counts: Array, span: Array, diagonal: Array | float) -> tuple[Array, Array | float]:
        def decay(number: Array, log_time: Array) -> tuple[Array, Array]:
            # The largest of n uniform times is a uniform number to the power 1 / n.
            log_time += jnp.log(uniform(self._times(number).bulk)) / jnp.maximum(counts - number, 1)
            return jnp.exp(-jnp.expm1(log_time) * span * diagonal), log_time

        return self._visit(counts, decay, jnp.zeros_like(counts))
