"""First passage of a Brownian motion with unit variance, from z > 0, over a time s."""

import numpy as np
from scipy import special


def discounted_hit(z, s, trend, discount):
    """The mean of exp(-discount * time of the hit at 0), over the paths that hit within s."""
    root = np.sqrt(trend**2 + 2 * discount)
    logs = [-(trend + side * root) * z + special.log_ndtr((side * root * s - z) / np.sqrt(s)) for side in (1, -1)]
    return np.exp(logs).sum(0)


def unless_hit(mean, z, s, trend):
    """By reflection. `mean(m, deviation)` is the normal mean of a payoff that is zero below 0."""
    return mean(z + trend * s, np.sqrt(s)) - np.exp(-2 * trend * z) * mean(trend * s - z, np.sqrt(s))


def in_corridor(z, s, trend, discount, rebates, terminal):
    """The value of rebates at 0 and at 1, and of a constant at the end: the steady state plus a sine series."""
    root = np.sqrt(trend**2 + 2 * discount)
    low, high = rebates[0], rebates[1] * np.exp(trend)
    steady = (low * np.sinh(root * (1 - z)) + high * np.sinh(root * z)) / np.sinh(root)
    n = np.arange(1, 10 + 3 / np.sqrt(s)).round()
    w = np.pi * n
    signs = (-1) ** n
    of_terminal = terminal * (1 - signs * np.exp(trend)) / (trend**2 + w**2)
    of_steady = (low - signs * high) / (root**2 + w**2)
    amplitudes = 2 * w * (of_terminal - of_steady) * np.exp(-(root**2 + w**2) * s / 2)
    return np.exp(-trend * z) * (steady + np.sin(np.outer(z, w)) @ amplitudes)


def in_quadrant(z, s, correlation):
    """The chance that neither of two correlated motions with no trend hits 0, by the Bessel series for a wedge."""
    opening = np.arccos(-correlation)
    point = (z[:, 0] - correlation * z[:, 1]) / np.sqrt(1 - correlation**2) + 1j * z[:, 1]
    size = np.abs(point[:, None]) ** 2 / (4 * s)
    n = np.arange(1, 40 + 20 * np.sqrt(size.max()), 2)
    orders = n * np.pi / opening
    bessels = special.ive((orders + 1) / 2, size) + special.ive((orders - 1) / 2, size)
    return (np.sqrt(8 * size / np.pi) * np.sin(np.outer(np.angle(point), orders)) * bessels / n).sum(1)
