"""Familiar models under their pricing measure, as thin wrappers of `Problem`.

Each takes a payoff and the horizon first. Further keywords, such as `region`, `parameters` and `correlation`, go to
`Problem`. In `merton` and `kou`, any number may be a list with one entry for each asset, or the name of a parameter.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from ._problem.equation import Jump, Problem
from ._problem.laws import DoubleExponential, Law, Normal


def _joined(function: Callable[..., Any], *values: Any) -> Any:
    """`function` of the values, which may name parameters."""
    if not any(isinstance(value, str) for value in values):
        return function(*map(np.asarray, values))
    return lambda **named: function(
        *(named[value] if isinstance(value, str) else np.asarray(value) for value in values)
    )


def _value(value: Any) -> Any:
    return _joined(lambda same: same, value)


def _assets(
    payoff: Any,
    horizon: float,
    vol: Any,
    rate: Any,
    dividend: Any,
    intensity: Any,
    law: type[Law],
    *marks: Any,
    **more: Any,
) -> Problem:
    # Without lists, one draw moves every asset on a shared clock.
    dimension = None if any(np.ndim(value) for value in marks) else 1
    jump = Jump(_value(intensity), law(*map(_value, marks), dimension=dimension), clock=more.pop("clock"))
    rates = {"drift": _joined(lambda r, q: r - q, rate, dividend), "discount": _value(rate), "diffusion": _value(vol)}
    return Problem(more.pop("assets"), horizon, payoff, kind="geometric", jumps=[jump], **rates, **more)


def merton(
    payoff: Any,
    horizon: float,
    *,
    vol: Any,
    intensity: Any,
    jump_mean: Any,
    jump_std: Any,
    rate: Any = 0.0,
    dividend: Any = 0.0,
    assets: int = 1,
    clock: str | None = None,
    **more: Any,
) -> Problem:
    """Black-Scholes with normal jumps in the logarithm. Several assets need a `clock`: "shared" or "own"."""
    return _assets(
        payoff, horizon, vol, rate, dividend, intensity, Normal, jump_mean, jump_std, assets=assets, clock=clock, **more
    )


def kou(
    payoff: Any,
    horizon: float,
    *,
    vol: Any,
    intensity: Any,
    up_probability: Any,
    up_rate: Any,
    down_rate: Any,
    rate: Any = 0.0,
    dividend: Any = 0.0,
    assets: int = 1,
    clock: str | None = None,
    **more: Any,
) -> Problem:
    """Black-Scholes with double-exponential jumps in the logarithm."""
    marks = DoubleExponential, up_probability, up_rate, down_rate
    return _assets(payoff, horizon, vol, rate, dividend, intensity, *marks, assets=assets, clock=clock, **more)


def bates(
    payoff: Any,
    horizon: float,
    *,
    kappa: float,
    theta: float,
    xi: float,
    rho: float,
    intensity: float = 0.0,
    jump_mean: float = 0.0,
    jump_std: float = 0.0,
    rate: float = 0.0,
    dividend: float = 0.0,
    **more: Any,
) -> Problem:
    """Heston's model with Merton's jumps, and without them by default. The coordinates are S and v."""
    marks = Normal(jump_mean, jump_std, dimension=1)
    return Problem(
        2,
        horizon,
        payoff,
        names=["S", "v"],
        kind=["geometric", "additive"],
        drift=lambda t, x: jnp.array([rate - dividend, kappa * (theta - x[1])]),
        diffusion=lambda t, x: jnp.sqrt(x[1]) * np.array([1, xi]),
        correlation=rho,
        floor={"v": 0},
        jumps=[Jump(intensity, marks, size=lambda t, x, z: z * np.array([1, 0]), clock="shared")] if intensity else [],
        discount=rate,
        **more,
    )
