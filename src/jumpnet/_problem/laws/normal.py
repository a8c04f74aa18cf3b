"""The normal law, and its exponential."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from ..._core.arrays import Array, Bool, Float, jnp, namespace
from ..._core.errors import about
from ..._core.variates import correlate, correlated_normals, correlation_root, far_normal, normal
from ..correlation import check_correlation
from .law import PROBLEM_DIMENSION, TAIL, Law, register, require

# The standard deviations beyond which a tail has the probability `TAIL`.
_REACH = -NormalDist().inv_cdf(TAIL)
# The eigenvalues of a singular correlation are raised to this, so that a distance can be divided by them.
_LEAST_EIGENVALUE = 1e-6


@dataclass(frozen=True, eq=False)
class _Gaussian(Law):
    """A function of a normal vector. A subclass's fields are a centre, the standard deviations and `correlation`.

    The prepared law holds the `correlation_root` in place of the correlation.
    """

    @property
    def _std_name(self) -> str:
        return list(self.fields())[1]

    @property
    def _std(self) -> np.ndarray:
        return self.fields()[self._std_name]

    @property
    def _correlation(self) -> np.ndarray | None:
        return self.fields().get("correlation")

    def length(self) -> int | None:
        length = super().length()
        if length:
            return length
        # A correlation shows that there are several components.
        return None if self._correlation is None else PROBLEM_DIMENSION

    def check(self) -> None:
        require(self._std >= 0, self._std_name, self._std, "0 or more")
        if self._correlation is not None:
            with about("correlation"):
                check_correlation(self._correlation, len(self._std))

    def prepared(self) -> Self:
        if self._correlation is None:
            return self
        return self.with_values(correlation=correlation_root(self._correlation, len(self._std)))

    def scatter(self, lead: Array | None, bulk: Array) -> Array:
        """Draws of the underlying normal vector, less its mean."""
        std = self._std[:, None]
        factor = self.fields().get("correlation")
        draws = normal(bulk) if lead is None else correlated_normals(factor, lead, bulk)
        return std * draws

    def _is_plausible(self, offsets: Float[np.ndarray, "n d"]) -> Bool[np.ndarray, " n"]:
        """Whether the squared Mahalanobis distance is below the chi-squared quantile of level 1 - `TAIL`."""
        from scipy import special

        varies = self._std > 0
        size = int(varies.sum())
        if size == 0:
            return np.ones(len(offsets), bool)
        scores = offsets[:, varies] / self._std[varies]
        correlation = self._correlation
        if correlation is None:
            squared_distance = (scores**2).sum(1)
        elif correlation.ndim == 0:
            # The eigenvalues are 1 + (size - 1) rho along the diagonal, and 1 - rho across it.
            along = size * scores.mean(1) ** 2
            across = (scores**2).sum(1) - along
            rho = float(correlation)
            squared_distance = across / max(1 - rho, _LEAST_EIGENVALUE)
            squared_distance += along / max(1 + (size - 1) * rho, _LEAST_EIGENVALUE)
        else:
            values, vectors = np.linalg.eigh(correlation[varies][:, varies])
            squared_distance = ((scores @ vectors) ** 2 / np.maximum(values, _LEAST_EIGENVALUE)).sum(1)
        return squared_distance <= special.chdtri(size, TAIL)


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

    def contains(self, x: Float[np.ndarray, "n d"]) -> Bool[np.ndarray, " n"]:
        return self._is_plausible(x - self.mean)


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

    def contains(self, x: Float[np.ndarray, "n d"]) -> Bool[np.ndarray, " n"]:
        return self._is_plausible(np.log(x / self.median))
