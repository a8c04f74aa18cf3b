"""The usual payoffs, as functions of x. `on` picks what the option is written on; by default, the first coordinate.

A strike may be a number or the name of a parameter.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from ._core.errors import InputError, suggestion

# It takes x, and the parameters by name.
Payoff = Callable[..., Array]

_UNDERLYINGS: dict[str, Callable[[Array], Array]] = {
    "first": lambda x: x[0],
    "mean": jnp.mean,
    "geometric_mean": lambda x: jnp.exp(jnp.mean(jnp.log(x))),
    "best": jnp.max,
    "worst": jnp.min,
    "spread": lambda x: x[0] - x[1:].sum(),
}


def _underlying(on: str | ArrayLike) -> Callable[[Array], Array]:
    if not isinstance(on, str):
        return lambda x: jnp.asarray(on, float) @ x
    if on not in _UNDERLYINGS:
        raise InputError(f"unknown underlying '{on}'{suggestion(on, _UNDERLYINGS)}")
    return _UNDERLYINGS[on]


def _payoff(of_excess: Callable[[Array], Array], strike: float | str, on: str | ArrayLike) -> Payoff:
    """`of_excess` takes the underlying less the strike."""
    underlying = _underlying(on)

    def payoff(x: Array, **parameters: Array) -> Array:
        level = parameters[strike] if isinstance(strike, str) else strike
        return of_excess(underlying(x) - level)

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
