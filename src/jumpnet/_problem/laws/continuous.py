"""Laws with a density and independent components."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.arrays import Array, jnp, namespace
from ..._core.variates import uniform
from .law import TAIL, Law, register, require


@register
@dataclass(frozen=True, eq=False)
class Uniform(Law):
    """Uniform on a box."""

    name = "uniform"
    is_bounded = True
    low: Any
    high: Any

    def check(self) -> None:
        require(self.high >= self.low, "high", self.high, "at least low")

    def _quantile(self, bits: Array) -> Array:
        return self.low[:, None] + (self.high - self.low)[:, None] * uniform(bits)

    def far_quantile(self, chance: Array, side: int) -> Array:
        end = self.high if side > 0 else self.low
        return end[:, None] - side * (self.high - self.low)[:, None] * chance

    def moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, (self.high - self.low) / 12**0.5

    def log_mgf(self, a: Array) -> Array:
        # E exp(a z) = exp(max(a low, a high)) (1 - exp(-w)) / w for w = |a| (high - low), which is kept from zero.
        width = jnp.maximum(jnp.abs(a * (self.high - self.low)), 1e-30)
        return jnp.maximum(a * self.low, a * self.high) + jnp.log(-jnp.expm1(-width) / width)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return self.low, self.high


@register
@dataclass(frozen=True, eq=False)
class Exponential(Law):
    """Positive, with mean 1 / rate."""

    name = "exponential"
    rate: Any

    def check(self) -> None:
        require(self.rate > 0, "rate", self.rate, "positive")

    def _quantile(self, bits: Array) -> Array:
        return -jnp.log(uniform(~bits)) / self.rate[:, None]

    def far_quantile(self, chance: Array, side: int) -> Array:
        xp = namespace(chance)
        log_survival = xp.log(chance) if side > 0 else xp.log1p(-chance)
        return -log_survival / self.rate[:, None]

    def moments(self) -> tuple[Array, Array]:
        return 1 / self.rate, 1 / self.rate

    def log_mgf(self, a: Array) -> Array:
        return jnp.where(a < self.rate, -jnp.log1p(-a / self.rate), jnp.inf)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        return 0 * self.rate, -np.log(TAIL) / self.rate


@register
@dataclass(frozen=True, eq=False)
class DoubleExponential(Law):
    """The law of Kou (2002): up with mean length 1 / up_rate, or down with mean length 1 / down_rate."""

    name = "double-exponential"
    up_probability: Any
    up_rate: Any
    down_rate: Any

    def check(self) -> None:
        chance = self.up_probability
        require((chance >= 0) & (chance <= 1), "up_probability", chance, "between 0 and 1")
        require(self.up_rate > 0, "up_rate", self.up_rate, "positive")
        require(self.down_rate > 0, "down_rate", self.down_rate, "positive")

    def _quantile(self, bits: Array) -> Array:
        chance = self.up_probability[:, None]
        is_up = (uniform(~bits) <= chance) & (chance > 0)
        length = -jnp.log(jnp.where(is_up, uniform(~bits) / chance, uniform(bits) / (1 - chance)))
        return length / jnp.where(is_up, self.up_rate[:, None], -self.down_rate[:, None])

    def far_quantile(self, chance: Array, side: int) -> Array:
        xp = namespace(chance, self.fields())
        side_probability = (self.up_probability if side > 0 else 1 - self.up_probability)[:, None]
        side_rate = self.up_rate if side > 0 else self.down_rate
        other_rate = self.down_rate if side > 0 else self.up_rate
        # A chance above that of the whole side puts the quantile on the other side of zero.
        is_on_side = chance <= side_probability
        length = xp.log(xp.where(is_on_side, side_probability / chance, (1 - side_probability) / (1 - chance)))
        return side * length / xp.where(is_on_side, side_rate[:, None], -other_rate[:, None])

    def moments(self) -> tuple[Array, Array]:
        # The means of the positive and the negative part.
        up = self.up_probability / self.up_rate
        down = (1 - self.up_probability) / self.down_rate
        return up - down, jnp.sqrt(2 * up / self.up_rate + 2 * down / self.down_rate - (up - down) ** 2)

    def log_mgf(self, a: Array) -> Array:
        # E exp(a z) - 1 = p a / (up_rate - a) - (1 - p) a / (down_rate + a).
        def side(chance: Array, a: Array, rate: Array) -> Array:
            return jnp.where(chance == 0, 0, jnp.where(a < rate, chance * a / (rate - a), jnp.inf))

        chance = self.up_probability
        return jnp.log1p(side(chance, a, self.up_rate) + side(1 - chance, -a, self.down_rate))

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        up = np.maximum(self.up_probability, TAIL)
        down = np.maximum(1 - self.up_probability, TAIL)
        return np.log(TAIL / down) / self.down_rate, np.log(up / TAIL) / self.up_rate
