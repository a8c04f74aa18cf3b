"""Laws with finitely many outcomes."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ..._core.arrays import Array, Bool, Float, Int, jax, jnp, namespace, pytree
from ..._core.errors import InputError, counted
from .law import FarQuantiles, Law, register, require

# A point counts as an outcome within this fraction of the largest one, which allows for single precision.
_OUTCOME_TOLERANCE = 1e-6
# The largest numbers below 2^32: whole, for NumPy's doubles, and in single precision, which JAX may be using.
_LAST_EDGE = 2.0**32 - 1
_LAST_TRACED_EDGE = 2.0**32 - 256


class _PreparedWeights(NamedTuple):
    probabilities: Float[Array, " outcomes"]
    # Their running sums, but for the last, times 2^32: the words at which the next outcome begins.
    edges: Int[Array, " outcomes-1"]


@register
@dataclass(frozen=True, eq=False)
class Constant(Law):
    """One value: jumps of a fixed size, or a region that is a single point."""

    name = "constant"
    is_bounded = True
    value: Any

    def _quantile(self, bits: Array) -> Array:
        return jnp.broadcast_to(self.value[:, None], bits.shape)

    def far_quantile(self, chance: Array, side: int) -> Array:
        return self.value[:, None] + 0 * chance

    def moments(self) -> tuple[Array, Array]:
        return self.value, 0 * self.value

    def log_mgf(self, a: Array) -> Array:
        return a * self.value

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return self.value, self.value


@register
@dataclass(frozen=True, eq=False)
class Discrete(Law):
    """One outcome for each row of `values`, equally likely unless `weights` are given, which need not sum to 1.

    A flat list or a single column is a law of numbers; with a larger `dimension`, components draw from it
    independently.
    """

    name = "discrete"
    is_bounded = True
    # Once resolved, it has a row for each outcome, and one column or one for each component.
    values: Any
    # Once resolved, one for each outcome. Once prepared, `_PreparedWeights`.
    weights: Any = None

    def length(self) -> int | None:
        if self.dimension:
            return self.dimension
        return self.values.shape[1] if self.values.ndim == 2 else 1

    def resolved(self, size: int) -> Self:
        if self.values.ndim not in (1, 2) or self.values.shape[1:] not in ((), (1,), (size,)) or not self.values.size:
            raise InputError(
                f"values: must be a list of numbers or of rows of {size}, not of shape {self.values.shape}"
            )
        count = len(self.values)
        weights = np.ones(count) if self.weights is None else self.weights
        if weights.shape not in ((count,), (count, 1)):
            raise InputError(f"weights: must be {count} numbers, one for each outcome, not of shape {weights.shape}")
        return type(self)(self.values.reshape(count, -1), weights.reshape(count), dimension=size)

    def describe(self, component: int) -> str:
        values = self.values[:, component % self.values.shape[1]]
        return f"discrete ({counted(len(values), 'outcome')} from {values.min():g} to {values.max():g})"

    def check(self) -> None:
        require(self.weights >= 0, "weights", self.weights, "0 or more")
        require(self.weights.sum() > 0, "weights", 0, "positive somewhere")

    def prepared(self) -> Self:
        xp = namespace(self.weights)
        probabilities = self.weights / self.weights.sum()
        last_edge = _LAST_EDGE if xp is np else _LAST_TRACED_EDGE
        edges = xp.minimum(xp.cumsum(probabilities)[:-1] * 2.0**32, last_edge)
        return dataclasses.replace(self, weights=_PreparedWeights(probabilities, edges.astype(np.uint32)))

    def sample(self, lead: Array | None, bulk: Array) -> Array:
        edges = self.weights.edges
        width = self.values.shape[1]
        # One word picks a whole row; else each component picks for itself.
        bits = lead[None] if lead is not None and width == len(bulk) else bulk
        rows = jnp.searchsorted(edges, bits, side="right", method="scan_unrolled") if len(edges) else 0 * bits
        return jnp.asarray(self.values)[rows, np.arange(width)[:, None]]

    def tails(self) -> FarQuantiles:
        xp = namespace(self.values, self.weights)
        order = xp.argsort(self.values.T, axis=1)
        probabilities = xp.asarray(self.weights.probabilities)[order]
        # Each end has running sums of its own, which keep small probabilities exact.
        running = xp.stack([probabilities[:, ::-1].cumsum(1), probabilities.cumsum(1)])
        return _SortedOutcomes(xp.take_along_axis(self.values.T, order, 1), running)

    def moments(self) -> tuple[Array, Array]:
        probabilities = self.weights.probabilities
        mean = probabilities @ self.values
        std = jnp.sqrt(probabilities @ (self.values - mean) ** 2)
        shape = (self.components,)
        return jnp.broadcast_to(mean, shape), jnp.broadcast_to(std, shape)

    def log_mgf(self, a: Array) -> Array:
        excess = jnp.expm1(a[..., None, :] * self.values)
        return jnp.log1p(jnp.einsum("n,...ni->...i", self.weights.probabilities, excess))

    def joint_log_mgf(self, a: Array) -> Array:
        if self.values.shape[1] < a.shape[-1]:
            return super().joint_log_mgf(a)
        return jnp.log1p(jnp.expm1(a @ self.values.T) @ self.weights.probabilities)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        values = self.values[self.weights > 0]
        ones = np.ones(self.components)
        return values.min(0) * ones, values.max(0) * ones

    def contains(self, x: Float[np.ndarray, "n d"]) -> Bool[np.ndarray, " n"]:
        # Nothing is known between the outcomes, so a point must be one of them, up to single precision.
        from scipy.spatial import KDTree

        if not len(x):
            return super().contains(x)
        values = self.values[self.weights > 0]
        scale = np.maximum(np.abs(values).max(0), 1e-300)
        distances, _ = KDTree(values / scale).query(x.reshape(-1, len(scale)) / scale, p=np.inf)
        return np.reshape(distances, (len(x), -1)).max(1, initial=0) <= _OUTCOME_TOLERANCE


@pytree
@dataclass(frozen=True, eq=False)
class _SortedOutcomes:
    """Each component's outcomes in rising order, and their probabilities summed from the top and from the bottom."""

    values: Float[Array, "components outcomes"]
    running: Float[Array, "2 components outcomes"]

    def far_quantile(self, chance: Array, side: int) -> Array:
        chance = jnp.broadcast_to(chance, (max(len(self.values), len(chance)), chance.shape[-1]))
        running = self.running[0 if side > 0 else 1]
        places = jax.vmap(jnp.searchsorted)(running, chance.reshape(len(running), -1))
        farthest_first = self.values[:, ::-1] if side > 0 else self.values
        return jnp.take_along_axis(farthest_first, places, 1, mode="clip").reshape(chance.shape)
