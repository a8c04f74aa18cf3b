"""Familiar models under their pricing measure, as thin wrappers of `Problem`.

Each takes a payoff and the horizon first. Further keywords, such as `region`, `parameters` and `correlation`, go to
`Problem`. In `merton` and `kou`, any number may be a list with one entry for each asset, or the name of a parameter.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ._problem.equation import Jump, Problem
from ._problem.laws import DoubleExponential, Law, Normal

# A number, a list with one for each asset, or the name of a parameter.
_Value = ArrayLike | str
# A constant, or a function as `Problem` takes it.
_Coefficient = ArrayLike | Callable[..., ArrayLike]


def _combined(function: Callable[..., ArrayLike], *values: _Value) -> _Coefficient:
    """`function` of the values: a constant, or a function of the parameters if any value names one."""

    def coefficient(**parameters: ArrayLike) -> ArrayLike:
        arguments = [parameters[value] if isinstance(value, str) else np.asarray(value) for value in values]
        return function(*arguments)

    names_parameter = any(isinstance(value, str) for value in values)
    return coefficient if names_parameter else coefficient()


def _coefficient(value: _Value) -> _Coefficient:
    return _combined(lambda same: same, value)


def _jump(intensity: _Value, law: type[Law], law_values: Sequence[_Value], clock: str | None) -> Jump:
    # Without lists, one draw moves every asset on a shared clock.
    has_lists = any(np.ndim(value) > 0 for value in law_values)
    marks = law(*map(_coefficient, law_values), dimension=None if has_lists else 1)
    return Jump(_coefficient(intensity), marks, clock=clock)


def _black_scholes_with(
    jump: Jump,
    payoff: _Coefficient,
    horizon: float,
    vol: _Value,
    rate: _Value,
    dividend: _Value,
    assets: int,
    /,
    **more: Any,
) -> Problem:
    return Problem(
        assets,
        horizon,
        payoff,
        kind="geometric",
        drift=_combined(operator.sub, rate, dividend),
        diffusion=_coefficient(vol),
        jumps=[jump],
        discount=_coefficient(rate),
        **more,
    )


def merton(
    payoff: _Coefficient,
    horizon: float,
    *,
    vol: _Value,
    intensity: _Value,
    jump_mean: _Value,
    jump_std: _Value,
    rate: _Value = 0.0,
    dividend: _Value = 0.0,
    assets: int = 1,
    clock: str | None = None,
    **more: Any,
) -> Problem:
    """Black-Scholes with normal jumps in the logarithm (Merton, 1976).

    Several assets need a `clock`: "shared" or "own".
    """
    jump = _jump(intensity, Normal, [jump_mean, jump_std], clock)
    return _black_scholes_with(jump, payoff, horizon, vol, rate, dividend, assets, **more)


def kou(
    payoff: _Coefficient,
    horizon: float,
    *,
    vol: _Value,
    intensity: _Value,
    up_probability: _Value,
    up_rate: _Value,
    down_rate: _Value,
    rate: _Value = 0.0,
    dividend: _Value = 0.0,
    assets: int = 1,
    clock: str | None = None,
    **more: Any,
) -> Problem:
    """Black-Scholes with double-exponential jumps in the logarithm (Kou, 2002)."""
    jump = _jump(intensity, DoubleExponential, [up_probability, up_rate, down_rate], clock)
    return _black_scholes_with(jump, payoff, horizon, vol, rate, dividend, assets, **more)


def bates(
    payoff: _Coefficient,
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
    """Heston's model (1993) with Merton's jumps (Bates, 1996), and without them by default.

    The coordinates are S and its variance v, with dv = kappa (theta - v) dt + xi sqrt(v) dW. Only S jumps.
    """
    marks = Normal(jump_mean, jump_std, dimension=1)
    jump = Jump(intensity, marks, size=lambda t, x, z: z * np.array([1, 0]), clock="shared")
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
        jumps=[jump] if intensity else [],
        discount=rate,
        **more,
    )
