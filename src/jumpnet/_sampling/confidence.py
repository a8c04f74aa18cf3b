"""Upper confidence bounds on a mean squared error, from labels that are noisier than the error itself."""

from typing import Any

import numpy as np
from scipy import special

REPLICATES = 4
# The nominal one-sided level. It is half of the 5% that a certificate claims, because the samples are skewed.
_LEVEL = 0.025


def margin(samples: np.ndarray, share: float, count: int | None = None) -> float:
    """How far the true mean may lie above the samples' mean: Hall's bound, which allows for skewness.

    `share` is the part of the allowed failure rate that this look spends. `count` forecasts another sample size.
    """
    count, centred = count or len(samples), samples - samples.mean()
    if not (scale := np.abs(centred).max()) > 0:
        return float(scale)
    deviation = (centred / scale).std()
    z, a = -special.ndtri(_LEVEL * share), max(np.mean((centred / scale / deviation) ** 3) / count**0.5, 1e-6)
    return float(scale * deviation / count**0.5 * 3 / a * (1 - np.cbrt(1 - a * (z + a / 6))))


class SquaredError:
    """With R replicates of mean y and variance s^2, (value - y)^2 - s^2 / R is unbiased for (value - u)^2."""

    # What is not finite shows in the bound.
    @np.errstate(all="ignore")
    def __init__(self, values: Any, labels: np.ndarray, weights: np.ndarray) -> None:
        mean, self.variances = labels.mean(1), weights * labels.var(1, ddof=1) / labels.shape[1]
        self.errors = weights * (values - mean) ** 2 - self.variances
        self.squares = weights * mean**2 - self.variances

    @property
    def _mean(self) -> float:
        return max(float(self.errors.mean()), 0)

    @property
    def estimate(self) -> float:
        """The mean, given that it is not negative. Noise can make the sample's so, and 0 would mislead."""
        mean, noise = float(self.errors.mean()), float(self.errors.std()) / len(self.errors) ** 0.5
        if not 0 < noise < np.inf:
            return self._mean
        return mean + noise * (2 / np.pi) ** 0.5 / float(special.erfcx(-mean / noise / 2**0.5))

    @property
    def norm(self) -> float:
        """The root mean square of u."""
        return max(float(self.squares.mean()), 0) ** 0.5

    def bound(self, share: float) -> float:
        return self._mean + margin(self.errors, share)

    def lower_bound(self) -> float:
        return max(self._mean - 2 * float(self.errors.std()) / len(self.errors) ** 0.5, 0)

    def relative_bound(self, share: float) -> float:
        """A bound on the squared error over the mean of u^2, which allows for the noise in both."""
        if not self.norm > 0:
            return np.inf
        ratio = self._mean / self.norm**2
        return ratio + margin(self.errors - ratio * self.squares, share) / self.norm**2

    def is_dominated(self, floor: float) -> bool:
        """Whether one sample outweighs all the others, and an error of `floor` everywhere."""
        return bool(self.errors.max() > (np.abs(self.errors).sum() + len(self.errors) * floor**2) / 2)
