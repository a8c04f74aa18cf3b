"""Upper confidence bounds on a mean squared error, from labels that are noisier than the error itself."""

import numpy as np
from scipy import special

from .._core.arrays import Float

# Independent replicates in a label. Their variance is what lets its noise be subtracted.
LABEL_REPLICATES = 4
# Hall's bound is asymptotic and these samples are very skewed, so it is taken at this share of the claimed rate.
_NOMINAL = 0.5
# Lower limits play a small part in a bound, and lie this many standard errors down. They get no share of alpha.
_STANDARD_ERRORS = 2

Samples = Float[np.ndarray, " n"]


def margin(samples: Samples, alpha: float, count: int | None = None) -> float:
    """How far the true mean may lie above the samples' mean, but with probability `alpha` (Hall, 1992).

    With the deviation s, the normal quantile z, and a the skewness over sqrt(n), it is

        s / sqrt(n) * 3 / a * (1 - cbrt(1 - a (z + a / 6))),

    which tends to the usual z s / sqrt(n) as a falls to 0. Negative skewness is given no credit. `count` forecasts the
    margin for another n.
    """
    count = count or len(samples)
    centred = samples - samples.mean()
    scale = np.abs(centred).max()
    if not scale > 0:
        return float(scale)
    deviation = (centred / scale).std()
    z = -special.ndtri(_NOMINAL * alpha)
    a = max(np.mean((centred / scale / deviation) ** 3) / count**0.5, 1e-6)
    return float(scale * deviation / count**0.5 * 3 / a * (1 - np.cbrt(1 - a * (z + a / 6))))


class SquaredError:
    """With R replicates of mean y and variance s^2, (value - y)^2 - s^2 / R is unbiased for (value - u)^2.

    `errors` has that for each point, times its weight, and `squares` has the same for a value of 0.
    """

    # What is not finite shows in the bound.
    @np.errstate(all="ignore")
    def __init__(self, values: Samples | float, labels: Float[np.ndarray, "n replicates"], weights: Samples) -> None:
        mean = labels.mean(1)
        self.variances = weights * labels.var(1, ddof=1) / labels.shape[1]
        self.errors = weights * (values - mean) ** 2 - self.variances
        self.squares = weights * mean**2 - self.variances

    @property
    def _mean(self) -> float:
        return max(float(self.errors.mean()), 0)

    @property
    def _standard_error(self) -> float:
        return float(self.errors.std()) / len(self.errors) ** 0.5

    @property
    def estimate(self) -> float:
        """The mean of a normal law cut off at 0. Noise can make the sample's mean negative, and 0 would mislead."""
        mean = float(self.errors.mean())
        noise = self._standard_error
        if not 0 < noise < np.inf:
            return self._mean
        return mean + noise * (2 / np.pi) ** 0.5 / float(special.erfcx(-mean / noise / 2**0.5))

    @property
    def norm(self) -> float:
        """The root mean square of u."""
        return max(float(self.squares.mean()), 0) ** 0.5

    @property
    def least_norm(self) -> float:
        """The norm, at the lower limit of its square."""
        return max(self.norm**2 - _STANDARD_ERRORS * float(self.squares.std()) / len(self.squares) ** 0.5, 0) ** 0.5

    def bound(self, alpha: float) -> float:
        return self._mean + margin(self.errors, alpha)

    def lower_bound(self) -> float:
        return max(self._mean - _STANDARD_ERRORS * self._standard_error, 0)

    def relative_bound(self, alpha: float) -> float:
        """A bound on the squared error over the mean of u^2. The delta method allows for the noise in both."""
        if not self.norm > 0:
            return np.inf
        ratio = self._mean / self.norm**2
        return ratio + margin(self.errors - ratio * self.squares, alpha) / self.norm**2

    def is_dominated(self, floor: float) -> bool:
        """Whether one sample outweighs all the others, and an error of `floor` everywhere."""
        return bool(self.errors.max() > (np.abs(self.errors).sum() + len(self.errors) * floor**2) / 2)
