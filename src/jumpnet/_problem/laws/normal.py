"""The normal law, and its exponential."""

import dataclasses
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from ..._core.arrays import Array, jnp, namespace
from ..._core.errors import about
from ..._core.variates import correlate, correlated_normals, correlation_root, far_normal, normal
from ..correlation import check_correlation
from .law import TAIL, Law, register, require

_REACH = -NormalDist().inv_cdf(TAIL)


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
        require(spread >= 0, list(self.fields())[1], spread, "0 or more")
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
        return length <= special.chdtri(size, TAIL)


@register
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


@register
@dataclass(frozen=True, eq=False)
class LogNormal(_Gaussian):
    """The exponential of a normal law; `correlation` is that of the logarithms."""

    name = "lognormal"
    is_subexponential = True
    median: Any
    log_std: Any
    correlation: Any = None

    def check(self) -> None:
        require(self.median > 0, "median", self.median, "positive")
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
