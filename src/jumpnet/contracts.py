"""Familiar contracts, as memory and events that are added to a problem.

Each takes a `Problem` that states the market, and returns a copy. Its own events, such as dividends, stay and come
first. `on` picks the underlying, as in `payoffs.call`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ._core.errors import InputError, about
from ._problem.contract import ALWAYS, Event, Memory
from ._problem.equation import Problem
from ._problem.given_functions import Coefficient
from ._problem.given_numbers import as_finite
from ._problem.underlyings import underlying


def _with(problem: Problem, terminal: Coefficient, memory: dict[str, Memory], events: Sequence[Event]) -> Problem:
    for name in memory.keys() & problem.memory.keys():
        raise InputError(f"memory.{name}: the problem has it already")
    return replace(problem, terminal=terminal, memory={**problem.memory, **memory}, events=[*problem.events, *events])


def _range_in_region(problem: Problem, level: Callable[[Array], Array]) -> tuple[float, float]:
    """Of the underlying, between the lowest and the highest corner of the region."""
    if problem.region is None:
        return 0, 0
    low, high = sorted(float(level(corner)) for corner in problem.domain.box[:, problem.domain.x_columns])
    return low, high


def asian(
    problem: Problem,
    fixings: ArrayLike,
    strike: float | str,
    *,
    put: bool = False,
    on: str | ArrayLike = "first",
    averages: tuple[float, float] | None = None,
) -> Problem:
    """A call or a put on the arithmetic average at the `fixings`, in place of the problem's payoff.

    The memory `average` is that of the fixings so far, and has no effect before the first. The region takes it from
    the range `averages`, by default that of the underlying. The strike may be the name of a parameter.
    """
    level = underlying(on)
    low, high = averages or _range_in_region(problem, level)
    fixing = Event(
        fixings,
        per_time={"fixing": 1 + np.arange(np.size(fixings))},
        set={"average": lambda t, x, average, fixing: average * (1 - 1 / fixing) + level(x) / fixing},
    )

    def terminal(x: Array, average: Array, **parameters: Array) -> Array:
        excess = average - (parameters[strike] if isinstance(strike, str) else strike)
        return jnp.maximum(-excess if put else excess, 0)

    return _with(problem, terminal, {"average": Memory((low + high) / 2, low=low, high=high)}, [fixing])


def barrier(
    problem: Problem,
    *,
    down: float | None = None,
    up: float | None = None,
    knock: str = "out",
    times: ArrayLike | str = ALWAYS,
    rebate: float = 0,
    on: str | ArrayLike = "first",
) -> Problem:
    """The problem's payoff, knocked "out" or "in" when the underlying is at or below `down`, or at or above `up`.

    A knock-out pays its rebate at the hit. A knock-in has the memory `knocked`, and pays its rebate at the horizon
    if it was never hit.
    """
    level = underlying(on)
    conditions = []
    if down is not None:
        conditions.append(lambda t, x: level(x) <= down)
    if up is not None:
        conditions.append(lambda t, x: level(x) >= up)
    if not conditions:
        raise InputError("a barrier needs down, up or both")
    if knock == "out":
        events = [Event(times, when=when, pay=rebate or None, stop=True) for when in conditions]
        return _with(problem, problem.terminal, {}, events)
    if knock != "in":
        raise InputError(f'knock: must be "out" or "in", not {knock!r:.60}')
    payoff = problem.function(problem.terminal, "x")

    def terminal(x: Array, knocked: Array, **scalars: Array) -> Array:
        return jnp.where(knocked, payoff(x=x, **scalars), rebate)

    events = [Event(times, when=when, set={"knocked": 1}) for when in conditions]
    return _with(problem, terminal, {"knocked": Memory(0, values=[0, 1])}, events)


def autocallable(
    problem: Problem,
    dates: ArrayLike,
    *,
    coupon: float,
    coupon_level: float,
    call_level: ArrayLike,
    knock_in_level: float,
    knock_in_times: ArrayLike | str | None = None,
    remembers: bool = True,
    strike: float = 100,
    notional: float = 100,
    on: str | ArrayLike = "worst",
) -> Problem:
    """A note that pays coupons and may end early, in place of the problem's payoff.

    On each of the `dates` it pays the coupon if the underlying is at or above `coupon_level`, with those that were
    `missed` if it `remembers`. It then repays the notional and ends if the underlying is at or above `call_level`,
    which is one number or one for each date. At the horizon it repays the notional, times the underlying over the
    `strike` if that is less than 1 and the note was `knocked` in. That happens below `knock_in_level` at any of
    `knock_in_times`, by default the horizon alone.
    """
    level = underlying(on)
    with about("call_level"):
        levels = as_finite(call_level)
    count = np.size(dates)

    def earns(x: Array) -> Array:
        return level(x) >= coupon_level

    def terminal(x: Array, knocked: Array) -> Array:
        return notional * jnp.where(knocked, jnp.minimum(level(x) / strike, 1), 1)

    memory = {"knocked": Memory(0, values=[0, 1])}
    coupons = Event(dates, when=lambda t, x: earns(x), pay=coupon)
    if remembers:
        memory["missed"] = Memory(0, values=np.arange(count))
        coupons = Event(
            dates,
            pay=lambda t, x, missed: earns(x) * coupon * (1 + missed),
            set={"missed": lambda t, x, missed: jnp.where(earns(x), 0, missed + 1)},
        )
    knock_in = Event(
        problem.horizon if knock_in_times is None else knock_in_times,
        when=lambda t, x: level(x) < knock_in_level,
        set={"knocked": 1},
    )
    call = Event(
        dates,
        per_time={"call_level": np.full(count, levels) if levels.ndim == 0 else levels},
        when=lambda t, x, call_level: level(x) >= call_level,
        pay=notional,
        stop=True,
    )
    return _with(problem, terminal, memory, [knock_in, coupons, call])
