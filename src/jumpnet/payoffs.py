"""The usual payoffs, as functions of x. `on` picks what the option is written on; by default, the first coordinate.

A strike may be a number or the name of a parameter.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from ._problem.underlyings import underlying

# It takes x, and the parameters by name.
Payoff = Callable[..., Array]


def _payoff(of_excess: Callable[[Array], Array], strike: float | str, on: str | ArrayLike) -> Payoff:
    """`of_excess` takes the underlying less the strike."""
    level_of = underlying(on)

    def payoff(x: Array, **parameters: Array) -> Array:
        level = parameters[strike] if isinstance(strike, str) else strike
        return of_excess(level_of(x) - level)

    return payoff


def call(strike: float | str, on: str | ArrayLike = "first") -> Payoff:
    """max(underlying - strike, 0).

    `on` is "first", "mean", "geometric_mean", "best", "worst", "spread", or a vector of weights.
    """
    return _payoff(lambda excess: jnp.maximum(excess, 0), strike, on)


def put(strike: float | str, on: str | ArrayLike = "first") -> Payoff:
    """max(strike - underlying, 0)."""
    return _payoff(lambda excess: jnp.maximum(-excess, 0), strike, on)


def digital(strike: float | str, on: str | ArrayLike = "first") -> Payoff:
    """One unit of cash if the underlying ends above the strike."""
    return _payoff(lambda excess: (excess > 0) * 1.0, strike, on)
