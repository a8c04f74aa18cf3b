"""The usual payoffs, as functions of x. `on` picks what the option is written on; by default, the first coordinate.

A strike may be a number or the name of a parameter.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from ._core.errors import InputError, suggestion

Payoff = Callable[..., Array]

_UNDERLYINGS: dict[str, Callable[[Array], Array]] = {
    "first": lambda x: x[0],
    "mean": jnp.mean,
    "geometric_mean": lambda x: jnp.exp(jnp.mean(jnp.log(x))),
    "best": jnp.max,
    "worst": jnp.min,
    "spread": lambda x: x[0] - x[1:].sum(),
}


def _payoff(shape: Callable[[Array], Array], strike: float | str, on: Any) -> Payoff:
    if isinstance(on, str) and on not in _UNDERLYINGS:
        raise InputError(f"unknown underlying '{on}'{suggestion(on, _UNDERLYINGS)}")
    level = _UNDERLYINGS[on] if isinstance(on, str) else lambda x: jnp.asarray(on, float) @ x
    return lambda x, **parameters: shape(level(x) - (parameters[strike] if isinstance(strike, str) else strike))


def call(strike: float | str, on: Any = "first") -> Payoff:
    """`on` is "first", "mean", "geometric_mean", "best", "worst", "spread", or a vector of weights."""
    return _payoff(lambda excess: jnp.maximum(excess, 0), strike, on)


def put(strike: float | str, on: Any = "first") -> Payoff:
    return _payoff(lambda excess: jnp.maximum(-excess, 0), strike, on)


def digital(strike: float | str, on: Any = "first") -> Payoff:
    """One unit of cash if the underlying ends above the strike."""
    return _payoff(lambda excess: (excess > 0) * 1.0, strike, on)
