"""Backward induction over dates for one Levy process, by Fourier convolution on a fine grid of scores."""

import functools

import numpy as np
from scipy import fft

from .scales import still_to_come

# The grid is periodic, and wide enough for a score whose variance over the horizon is 1.
_GRID, _STEP = np.linspace(-16, 16, 2**15, endpoint=False, retstep=True)
_FREQUENCIES = 2 * np.pi * fft.rfftfreq(len(_GRID), _STEP)


def backward(symbol, horizon, dates, terminal, settle):
    """The function (tau, scores) -> u, which has a row for each state of the memory.

    `exp(s * symbol(w))` is the discounted characteristic function over a time s, and `terminal(scores)` the payoff.
    `settle(number, scores, after, above)` is u before the events of that date. In it, `above(level)` is 1 where the
    score is above the level; on the grid it is the share of each cell, which keeps the error of second order.
    """
    exponent = symbol(_FREQUENCIES)
    times = np.r_[dates, horizon]

    def carried(values, wait):
        return fft.irfft(fft.rfft(values) * np.exp(wait * exponent)) if wait else values

    def share_above(level):
        return np.clip((_GRID - level) / _STEP + 0.5, 0, 1)

    @functools.cache
    def before_each():
        values = [terminal(_GRID)]
        for number in reversed(range(len(dates))):
            values.append(settle(number, _GRID, carried(values[-1], times[number + 1] - times[number]), share_above))
        return values[::-1]

    def starting(number, wait, scores):
        """u at this wait before a date. With no wait, its events see the scores themselves."""
        if wait:
            return np.array([np.interp(scores, _GRID, row) for row in carried(before_each()[number], wait)])
        if number == len(dates):
            return terminal(scores)
        after = starting(number + 1, times[number + 1] - times[number], scores)
        return settle(number, scores, after, lambda level: 1.0 * (scores > level))

    def u(tau, scores):
        is_ahead, waits = still_to_come(times, horizon, tau)
        return starting(is_ahead.argmax(), waits[0], scores)

    return u
