"""Multilevel Monte Carlo (Giles, 2008): the corrections between levels, and the one rule for the bias that is left.

Level l has 2^l time steps. With P_l the value of a path on that level, the *correction* is D_l = P_l - P_(l-1) on
shared noise. A scheme of weak order p is extrapolated (Richardson) to P_L + e D_L, where e = 1 / (2^p - 1). The
*change* C_L is how much the mean of that value moves from level L - 1 to level L.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._paths.schemes.scheme import Scheme

# Values on shared noise, from a level and the sign, 1 or -1, of its finest Brownian detail.
OnLevel = Callable[[int, int], np.ndarray]

# Changes that fall at order p add up to C_L / (2^p - 1) beyond level L. This is that factor at order 1/2.
HALF_ORDER = 1 / (2**0.5 - 1)
# Two changes need three corrections, so the finest level is at least this far above the coarsest.
LEVELS_FOR_BIAS = 3
# One small change may be an accident of sign, so no change is trusted to fall faster than at order 3.
_FASTEST_FALL = 8


def correction(scheme: Scheme, run: OnLevel, level: int) -> np.ndarray:
    """D_l. The fine level is averaged with its antithetic twin, where the scheme has one.

    That keeps the mean, and cancels the leading part of the noise (Giles and Szpruch, 2014).
    """
    fine = (run(level, 1) + run(level, -1)) / 2 if scheme.has_antithetic else run(level, 1)
    return fine - run(level - 1, 1)


def correction_cost(scheme: Scheme) -> float:
    """In paths of the fine level. One on the coarse level costs half as much."""
    return 2.5 if scheme.has_antithetic else 1.5


class BiasRule(NamedTuple):
    """From an upper limit on |C_L| and a lower limit on |C_(L-1)|, which are numbers or arrays."""

    last: np.ndarray | float
    before: np.ndarray | float

    @property
    def factor(self) -> np.ndarray:
        """Order 1/2 is assumed, unless the changes are seen to halve, which is order 1."""
        return np.where(self.before >= 2 * self.last, 1, HALF_ORDER)

    @property
    def floor(self) -> np.ndarray | float:
        return self.before / _FASTEST_FALL

    @property
    def bound(self) -> np.ndarray:
        return np.maximum(self.factor * self.last, self.floor)


def diverges(
    least_last: np.ndarray | float, most_before: np.ndarray | float, rounding: np.ndarray | float
) -> np.ndarray:
    """Whether the changes surely grow from level to level, in which case they bound nothing."""
    return np.asarray(least_last > most_before + rounding)
