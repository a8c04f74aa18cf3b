"""Probability laws, for the marks of jumps and for the region.

A user's law holds numbers, arrays or functions of the parameters. `resolved` turns it into one that holds
arrays, with a last axis of the law's dimension; the other methods need that form.
"""

import dataclasses
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from ._arrays import STATIC, Array, jax, jnp, namespace, pytree
from ._errors import InputError, about
from ._variates import check_correlation, correlate, correlated_normals, correlation_root, far_normal, normal, uniform

LAWS: dict[str, type["Law"]] = {}
# A point is outside an unbounded region when a tail beyond it has this probability: 5.5 standard deviations.
_TAIL = 2e-8
_REACH = -NormalDist().inv_cdf(_TAIL)


def _law(cls: Any) -> Any:
    LAWS[cls.name] = cls
    return pytree(cls)


def _require(holds: Any, name: str, values: Any, wanted: str) -> None:
    if not np.all(holds):
        raise InputError(f"{name}: must be {wanted}, not {np.ravel(values)[np.argmin(np.ravel(holds))]:g}")


class Tails(Protocol):
    def far_quantile(self, chance: Array, side: int) -> Array:
        """The value that each component passes, upward for side 1 and downward for -1, with this probability.

        `chance` broadcasts against (dimension, paths). It may be far smaller than `sample` can reach with 32 bits.
        """


@dataclass(frozen=True, eq=False)
class Law:
    """`dimension=1` makes a draw one number. Otherwise lists set its length, which defaults to the problem's."""

    name: ClassVar[str]
    is_bounded: ClassVar[bool] = False
    # Its upper tail falls more slowly than any exponential, so that E exp(a z) is infinite for every a > 0.
    is_subexponential: ClassVar[bool] = False
    dimension: int | None = field(default=None, kw_only=True, metadata=STATIC)

    def fields(self) -> dict[str, Any]:
        names = [f.name for f in dataclasses.fields(self) if f.name != "dimension"]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def length(self) -> int | None:
        """The dimension, where a law of arrays shows it."""
        lengths = [len(value) for value in self.fields().values() if value.ndim]
        return self.dimension or (lengths[0] if lengths else None)

    def resolved(self, size: int) -> Self:
        values = {}
        for name, value in self.fields().items():
            if name != "correlation" and value.shape not in ((), (size,)):
                raise InputError(f"{name}: must be one number or {size} of them, not of shape {value.shape}")
            values[name] = value if name == "correlation" else namespace(value).broadcast_to(value, (size,))
        return dataclasses.replace(self, dimension=size, **values)

    def check(self) -> None:
        """Refuse impossible values."""

    def prepared(self) -> Self:
        """The form that `sample` and `log_mgf` read."""
        return self

    def sample(self, lead: Array | None, bulk: Array) -> Array:
        """Draws of shape (..., dimension, paths) from bits of that shape, and one leading word for each path.

        Without `lead`, each entry comes from its own bits alone, with the marginal law of its component.
        """
        return self._quantile(lead[None] if lead is not None and len(bulk) == 1 else bulk)

    def _quantile(self, bits: Array) -> Array:
        raise NotImplementedError

    def tails(self) -> "Tails":
        """The far quantiles of a prepared law."""
        return self

    def far_quantile(self, chance: Array, side: int) -> Array:
        raise NotImplementedError

    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of each component."""
        raise NotImplementedError

    def log_mgf(self, a: Array) -> Array:
        """log E exp(a_i z_i) for each component; `a` broadcasts against them."""
        raise NotImplementedError

    def joint_log_mgf(self, a: Array) -> Array:
        """log E exp(a . z) for each row of `a`."""
        return self.log_mgf(a).sum(-1)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of each component, cut far out in the tails where it is unbounded."""
        raise NotImplementedError

    def contains(self, x: np.ndarray) -> np.ndarray:
        """Whether each row, known to be within `support`, is a point that the law can be said to cover."""
        return np.ones(len(x), bool)


@dataclass(frozen=True, eq=False)
class _Gaussian(Law):
    def _parts(self) -> tuple[Any, Any, Any]:
        centre, spread, *correlation = self.fields().values()
        return centre, spread, correlation[0] if correlation else None

    def length(self) -> int | None:
        correlation = self._parts()[2]
        # -1 stands for the problem's dimension: a correlation shows that there are several components.
        return super().length() or (None if correlation is None else -1)

    def check(self) -> None:
        _, spread, correlation = self._parts()
        _require(spread >= 0, list(self.fields())[1], spread, "0 or more")
        if correlation is not None:
            with about("correlation"):
                check_correlation(correlation, len(spread))

    def prepared(self) -> Self:
        _, spread, correlation = self._parts()
        factor: dict[str, Any] = {"correlation": None}
        if correlation is not None:
            factor["correlation"] = correlation_root(correlation, len(spread))
        return dataclasses.replace(self, **factor)

    def scatter(self, lead: Array | None, bulk: Array) -> Array:
        """Draws of the underlying normal vector, less its mean."""
        _, spread, factor = self._parts()
        return spread[:, None] * (normal(bulk) if lead is None else correlated_normals(factor, lead, bulk))

    def _plausible(self, offsets: np.ndarray) -> np.ndarray:
        """Whether the Mahalanobis length is one that the law produces."""
        from scipy import special

        _, spread, correlation = self._parts()
        if not (size := int((varies := spread > 0).sum())):
            return np.ones(len(offsets), bool)
        scores = offsets[:, varies] / spread[varies]
        if correlation is None:
            length = (scores**2).sum(1)
        elif correlation.ndim == 0:
            common = size * scores.mean(1) ** 2
            length = ((scores**2).sum(1) - common) / max(1 - correlation, 1e-6)
            length += common / max(1 + (size - 1) * correlation, 1e-6)
        else:
            values, vectors = np.linalg.eigh(correlation[varies][:, varies])
            length = ((scores @ vectors) ** 2 / np.maximum(values, 1e-6)).sum(1)
        return length <= special.chdtri(size, _TAIL)


@_law
@dataclass(frozen=True, eq=False)
class Normal(_Gaussian):
    """`correlation` is one number for all pairs, or a matrix."""

    name = "normal"
    mean: Any
    std: Any
    correlation: Any = None

    def sample(self, lead: Array | None, bulk: Array) -> Array:
        return self.mean[:, None] + self.scatter(lead, bulk)

    def far_quantile(self, chance: Array, side: int) -> Array:
        return self.mean[:, None] + side * self.std[:, None] * far_normal(chance)

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.std

    def log_mgf(self, a: Array) -> Array:
        return a * self.mean + (a * self.std) ** 2 / 2

    def joint_log_mgf(self, a: Array) -> Array:
        return a @ self.mean + (correlate(self.correlation, (a * self.std).T) ** 2).sum(0) / 2

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        reach = _REACH * self.std
        return self.mean - reach, self.mean + reach

    def contains(self, x: np.ndarray) -> np.ndarray:
        return self._plausible(x - self.mean)


@_law
@dataclass(frozen=True, eq=False)
class LogNormal(_Gaussian):
    """The exponential of a normal law; `correlation` is that of the logarithms."""

    name = "lognormal"
    is_subexponential = True
    median: Any
    log_std: Any
    correlation: Any = None

    def check(self) -> None:
        _require(self.median > 0, "median", self.median, "positive")
        super().check()

    def sample(self, lead: Array | None, bulk: Array) -> Array:
        return self.median[:, None] * jnp.exp(self.scatter(lead, bulk))

    def far_quantile(self, chance: Array, side: int) -> Array:
        logarithm = side * self.log_std[:, None] * far_normal(chance)
        return self.median[:, None] * namespace(logarithm).exp(logarithm)

    def moments(self) -> tuple[Array, Array]:
        mean = self.median * jnp.exp(self.log_std**2 / 2)
        return mean, mean * jnp.sqrt(jnp.expm1(self.log_std**2))

    def log_mgf(self, a: Array) -> Array:
        # It has no closed form for negative a, which NaN says.
        return jnp.where(a * self.log_std == 0, a * self.median, jnp.where(a > 0, jnp.inf, jnp.nan))

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        reach = np.exp(_REACH * self.log_std)
        return self.median / reach, self.median * reach

    def contains(self, x: np.ndarray) -> np.ndarray:
        return self._plausible(np.log(x / self.median))


@_law
@dataclass(frozen=True, eq=False)
class Uniform(Law):
    """Uniform on a box."""

    name, is_bounded = "uniform", True
    low: Any
    high: Any

    def check(self) -> None:
        _require(self.high >= self.low, "high", self.high, "at least low")

    def _quantile(self, bits: Array) -> Array:
        return self.low[:, None] + (self.high - self.low)[:, None] * uniform(bits)

    def far_quantile(self, chance: Array, side: int) -> Array:
        end = self.high if side > 0 else self.low
        return end[:, None] - side * (self.high - self.low)[:, None] * chance

    def moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, (self.high - self.low) / 12**0.5

    def log_mgf(self, a: Array) -> Array:
        width = jnp.maximum(jnp.abs(a * (self.high - self.low)), 1e-30)
        return jnp.maximum(a * self.low, a * self.high) + jnp.log(-jnp.expm1(-width) / width)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return self.low, self.high


@_law
@dataclass(frozen=True, eq=False)
class Exponential(Law):
    """Positive, with mean 1 / rate."""

    name = "exponential"
    rate: Any

    def check(self) -> None:
        _require(self.rate > 0, "rate", self.rate, "positive")

    def _quantile(self, bits: Array) -> Array:
        return -jnp.log(uniform(~bits)) / self.rate[:, None]

    def far_quantile(self, chance: Array, side: int) -> Array:
        xp = namespace(chance)
        return -(xp.log(chance) if side > 0 else xp.log1p(-chance)) / self.rate[:, None]

    def moments(self) -> tuple[Array, Array]:
        return 1 / self.rate, 1 / self.rate

    def log_mgf(self, a: Array) -> Array:
        return jnp.where(a < self.rate, -jnp.log1p(-a / self.rate), jnp.inf)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return 0 * self.rate, -np.log(_TAIL) / self.rate


@_law
@dataclass(frozen=True, eq=False)
class DoubleExponential(Law):
    """Kou's law: up with mean length 1 / up_rate, or down with mean length 1 / down_rate."""

    name = "double-exponential"
    up_probability: Any
    up_rate: Any
    down_rate: Any

    def check(self) -> None:
        chance = self.up_probability
        _require((chance >= 0) & (chance <= 1), "up_probability", chance, "between 0 and 1")
        _require(self.up_rate > 0, "up_rate", self.up_rate, "positive")
        _require(self.down_rate > 0, "down_rate", self.down_rate, "positive")

    def _quantile(self, bits: Array) -> Array:
        chance = self.up_probability[:, None]
        up = (uniform(~bits) <= chance) & (chance > 0)
        length = -jnp.log(jnp.where(up, uniform(~bits) / chance, uniform(bits) / (1 - chance)))
        return length / jnp.where(up, self.up_rate[:, None], -self.down_rate[:, None])

    def far_quantile(self, chance: Array, side: int) -> Array:
        xp = namespace(chance, self.fields())
        share = (self.up_probability if side > 0 else 1 - self.up_probability)[:, None]
        near_rate, far_rate = (self.up_rate, self.down_rate)[::side]
        is_within = chance <= share
        length = xp.log(xp.where(is_within, share / chance, (1 - share) / (1 - chance)))
        return side * length / xp.where(is_within, near_rate[:, None], -far_rate[:, None])

    def moments(self) -> tuple[Array, Array]:
        up, down = self.up_probability / self.up_rate, (1 - self.up_probability) / self.down_rate
        return up - down, jnp.sqrt(2 * up / self.up_rate + 2 * down / self.down_rate - (up - down) ** 2)

    def log_mgf(self, a: Array) -> Array:
        def side(chance: Array, a: Array, rate: Array) -> Array:
            return jnp.where(chance == 0, 0, jnp.where(a < rate, chance * a / (rate - a), jnp.inf))

        chance = self.up_probability
        return jnp.log1p(side(chance, a, self.up_rate) + side(1 - chance, -a, self.down_rate))

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        up, down = np.maximum(self.up_probability, _TAIL), np.maximum(1 - self.up_probability, _TAIL)
        return np.log(_TAIL / down) / self.down_rate, np.log(up / _TAIL) / self.up_rate


@_law
@dataclass(frozen=True, eq=False)
class Constant(Law):
    """One value: jumps of a fixed size, or a region that is a single point."""

    name, is_bounded = "constant", True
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


@_law
@dataclass(frozen=True, eq=False)
class Discrete(Law):
    """One outcome for each row of `values`, equally likely unless `weights` are given, which need not sum to 1.

    A flat list or a single column is a law of numbers; with a larger `dimension`, components draw from it
    independently. `prepared` replaces `weights` by the pair of probabilities and their running sums in bits.
    """

    name, is_bounded = "discrete", True
    values: Any
    weights: Any = None

    def length(self) -> int | None:
        return self.dimension or (self.values.shape[1] if self.values.ndim == 2 else 1)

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

    def check(self) -> None:
        _require(self.weights >= 0, "weights", self.weights, "0 or more")
        _require(self.weights.sum() > 0, "weights", 0, "positive somewhere")

    def prepared(self) -> Self:
        xp, chances = namespace(self.weights), self.weights / self.weights.sum()
        edges = xp.minimum(xp.cumsum(chances)[:-1] * 2.0**32, 2.0**32 - (1 if xp is np else 256))
        return dataclasses.replace(self, weights=(chances, edges.astype(np.uint32)))

    def sample(self, lead: Array | None, bulk: Array) -> Array:
        edges, width = self.weights[1], self.values.shape[1]
        bits = lead[None] if lead is not None and width == len(bulk) else bulk
        rows = jnp.searchsorted(edges, bits, side="right", method="scan_unrolled") if len(edges) else 0 * bits
        return jnp.asarray(self.values)[rows, np.arange(width)[:, None]]

    def tails(self) -> Tails:
        xp = namespace(self.values, self.weights)
        order = xp.argsort(self.values.T, axis=1)
        chances = xp.asarray(self.weights[0])[order]
        # Each end has running sums of its own, which keep small probabilities exact.
        running = xp.stack([chances[:, ::-1].cumsum(1), chances.cumsum(1)])
        return _SortedOutcomes(xp.take_along_axis(self.values.T, order, 1), running)

    def moments(self) -> tuple[Array, Array]:
        mean, shape = self.weights[0] @ self.values, (self.dimension or 1,)
        spread = jnp.sqrt(self.weights[0] @ (self.values - mean) ** 2)
        return jnp.broadcast_to(mean, shape), jnp.broadcast_to(spread, shape)

    def log_mgf(self, a: Array) -> Array:
        return jnp.log1p(jnp.einsum("n,...ni->...i", self.weights[0], jnp.expm1(a[..., None, :] * self.values)))

    def joint_log_mgf(self, a: Array) -> Array:
        if self.values.shape[1] < a.shape[-1]:
            return super().joint_log_mgf(a)
        return jnp.log1p(jnp.expm1(a @ self.values.T) @ self.weights[0])

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        values, ones = self.values[self.weights > 0], np.ones(self.dimension or 1)
        return values.min(0) * ones, values.max(0) * ones

    def contains(self, x: np.ndarray) -> np.ndarray:
        # Nothing is known between the outcomes, so a point must be one of them, up to single precision.
        from scipy.spatial import KDTree

        if not len(x):
            return super().contains(x)
        values = self.values[self.weights > 0]
        scale = np.maximum(np.abs(values).max(0), 1e-300)
        distances, _ = KDTree(values / scale).query(x.reshape(-1, len(scale)) / scale, p=np.inf)
        return np.reshape(distances, (len(x), -1)).max(1, initial=0) <= 1e-6


@pytree
@dataclass(frozen=True, eq=False)
class _SortedOutcomes:
    """Each component's outcomes in rising order, and their probabilities summed from the top and from the bottom."""

    values: Any
    running: Any

    def far_quantile(self, chance: Array, side: int) -> Array:
        chance = jnp.broadcast_to(chance, (max(len(self.values), len(chance)), chance.shape[-1]))
        running = self.running[0 if side > 0 else 1]
        places = jax.vmap(jnp.searchsorted)(running, chance.reshape(len(running), -1))
        return jnp.take_along_axis(self.values[:, ::-side], places, 1, mode="clip").reshape(chance.shape)
