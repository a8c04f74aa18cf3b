"""The Brownian increments between dates, built coarse to fine, so that the best Sobol dimensions shape the whole path.

Neighbouring intervals form *groups*. The groups' increments come from halving the whole path's, and are then split
among their runs in order. Every split is a rotation, so the increments are independent standard normals whatever
the shares are, and the rounding of a time cannot bias them.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.variates import normal
from ..bridge import normal_stream, split_normal
from ..lockstep import anywhere
from ..noise import Noise
from ..state import Probe
from ..traced_contract import Contract
from .itinerary import Itinerary


def _halvings(groups: int) -> np.ndarray:
    """Rows (begin, middle, end) that cut the groups in two, and the parts again, breadth first."""
    parts = [(0, groups)]
    rows = []
    for begin, end in parts:
        if end - begin > 1:
            middle = (begin + end) // 2
            rows.append((begin, middle, end))
            parts += [(begin, middle), (middle, end)]
    return np.array(rows, np.int32)


class DateBridge:
    """For a contract with several dates. What it holds does not grow with their number."""

    def __init__(
        self, noise: Noise, drivers: int, contract: Contract, way: Itinerary[Array], probe: Probe | None
    ) -> None:
        self._dates = jnp.asarray(contract.dates)
        self._edges = jnp.asarray(contract.groups)
        self._way = way
        groups = len(self._edges) - 1
        normals = normal_stream(noise, drivers, groups)
        halvings = jnp.asarray(_halvings(groups))

        def halve(number: Array, increments: Array) -> Array:
            begin, middle, _ = halvings[number]
            share = self._share(*self._edges[halvings[number]])
            # Where a part has no length, the other takes the whole increment, and nothing need be drawn.
            is_cut = (share > 0) & (share < 1)
            fresh = lax.cond(anywhere(is_cut), lambda: normals(number + 1), lambda: jnp.zeros_like(whole))
            # Without the barrier, XLA would copy all the increments to keep this one.
            left, right = lax.optimization_barrier(split_normal(increments[begin], share, fresh))
            return increments.at[begin].set(left).at[middle].set(right)

        whole = normals(0)
        self._increments = lax.fori_loop(0, groups - 1, halve, jnp.zeros((groups, *whole.shape)).at[0].set(whole))
        if probe is not None:
            self._increments = self._probed(probe)
        are_split = len(contract.runs) > len(contract.groups)
        self._fresh = noise.stream(drivers, 0, lead=False) if are_split and drivers else None
        self.start = jnp.zeros_like(whole) if self._fresh else None

    def _probed(self, probe: Probe) -> Array:
        lengths = jnp.diff(self._elapsed(self._edges))
        lengths *= (jnp.arange(len(lengths)) < probe.groups) | (probe.groups == 0)
        weights = jnp.sqrt(lengths / jnp.maximum(lengths.sum(), 1e-30))[:, None, None]
        total = (weights * self._increments).sum(0)
        return self._increments + weights * (probe.applied(total) - total)

    def _elapsed(self, interval: Array) -> Array:
        """The time from the path's start to that of an interval."""
        way = self._way
        within = jnp.clip(self._dates[jnp.clip(interval - 1, 0, len(self._dates) - 1)] - way.t, 0, way.span)
        return jnp.where(interval <= way.first, 0, jnp.where(interval > way.last, way.span, within))

    def _share(self, begin: Array, middle: Array, end: Array) -> Array:
        start = self._elapsed(begin)
        return (self._elapsed(middle) - start) / jnp.maximum(self._elapsed(end) - start, 1e-30)

    def increment(self, begin: Array, end: Array, rest: Array | None) -> tuple[Array, Array | None]:
        """Over a run of intervals, at variance one. `rest` is what the last call gave, and at first `start`."""
        group = (self._edges <= begin).sum() - 1
        whole = lax.dynamic_index_in_dim(self._increments, group, keepdims=False)
        if self._fresh is None or rest is None:
            return whole, None
        whole = jnp.where((begin == self._edges[group]) | (begin <= self._way.first), whole, rest)
        share = jnp.minimum(self._share(begin, end, self._edges[group + 1]), 1)
        return split_normal(whole, share, lax.optimization_barrier(normal(self._fresh(begin).bulk)))
