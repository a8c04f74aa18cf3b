"""Familiar contracts, as memory and events that are added to a problem.

Each takes a `Problem` that states the market, and returns a copy. Its own events, such as dividends, stay and come
first. `on` picks the underlying, as in `payoffs.call`. A level or an amount may be the name of a parameter.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ._core.errors import InputError, about, suggestion
from ._problem.contract import ALWAYS, Event, Memory
from ._problem.equation import Problem
from ._problem.given_functions import Coefficient
from ._problem.given_numbers import as_finite, as_range, check_shape
from ._problem.schedule import checked_times
from ._problem.underlyings import underlying

_Level = Callable[[Array], Array]


def _underlying(problem: Problem, on: str | ArrayLike) -> _Level:
    if not isinstance(problem, Problem):
        raise InputError(f"the first argument must be a Problem that states the market, not {type(problem).__name__}")
    with about("on"):
        if not isinstance(on, str):
            check_shape(as_finite(on).shape, [(problem.dimension,)], "a name, or a weight for each coordinate")
        return underlying(on)


def _term(problem: Problem, key: str, given: float | str) -> Callable[[Mapping[str, Array]], Array | float]:
    """A number or a parameter, as a function of all the parameters."""
    with about(key):
        if isinstance(given, str):
            if given not in problem.domain.parameters:
                raise InputError(f"'{given}' is not a parameter{suggestion(given, problem.domain.parameters)}")
            return lambda values: values[given]
        number = as_finite(given)
        check_shape(number.shape, [()], "one number, or the name of a parameter")
    return lambda _: float(number)


def _times(problem: Problem, key: str, given: ArrayLike) -> np.ndarray:
    with about(key):
        return checked_times(given, problem.horizon)


def _watched_times(problem: Problem, key: str, given: ArrayLike | str) -> np.ndarray | str:
    return ALWAYS if isinstance(given, str) and given == ALWAYS else _times(problem, key, given)


def _check_replaceable(problem: Problem) -> None:
    """A payoff that reads memory is part of a contract, which would be lost without a word."""
    read = problem.program(problem.function(problem.terminal, "x")).uses.intersection(problem.memory)
    if read:
        raise InputError(f"this would replace a payoff that uses memory.{min(read)}; add any barrier last")


def _with(problem: Problem, terminal: Coefficient, memory: dict[str, Memory], events: Sequence[Event]) -> Problem:
    if taken := memory.keys() & problem.memory.keys():
        raise InputError(f"memory.{min(taken)}: the problem has it already")
    return replace(problem, terminal=terminal, memory={**problem.memory, **memory}, events=[*problem.events, *events])


def _range_in_region(problem: Problem, level: _Level) -> tuple[float, float]:
    """Of the underlying, which moves one way with each coordinate."""
    if problem.region is None:
        return 0, 0
    box = problem.domain.box[:, problem.domain.x_columns]
    falls = np.asarray(jax.grad(level)(box[1])) < 0
    lowest, highest = np.where(falls, box[::-1], box)
    return float(level(lowest)), float(level(highest))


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
    the range `averages`. By default that is the range of the underlying, so give the problem its region first.
    """
    level = _underlying(problem, on)
    _check_replaceable(problem)
    times = _times(problem, "fixings", fixings)
    strike_in = _term(problem, "strike", strike)
    low, high = _range_in_region(problem, level) if averages is None else as_range("averages", averages)
    fixing = Event(
        times,
        per_time={"fixing": 1 + np.arange(len(times))},
        set={"average": lambda t, x, average, fixing: average * (1 - 1 / fixing) + level(x) / fixing},
    )

    def terminal(x: Array, average: Array, **values: Array) -> Array:
        excess = average - strike_in(values)
        return jnp.maximum(-excess if put else excess, 0)

    return _with(problem, terminal, {"average": Memory((low + high) / 2, low=low, high=high)}, [fixing])


def barrier(
    problem: Problem,
    *,
    down: float | str | None = None,
    up: float | str | None = None,
    knock: str = "out",
    times: ArrayLike | str = ALWAYS,
    rebate: float | str = 0,
    on: str | ArrayLike = "first",
) -> Problem:
    """The problem's payoff, knocked "out" or "in" when the underlying is at or below `down`, or at or above `up`.

    A knock-out ends the whole contract, and pays its rebate at the hit. A knock-in has the memory `knocked`, which
    decides only what is paid at the horizon: the payoff, or else the rebate.
    """
    level = _underlying(problem, on)
    watched = _watched_times(problem, "times", times)
    rebate_in = _term(problem, "rebate", rebate)
    conditions = []
    if down is not None:
        down_in = _term(problem, "down", down)
        conditions.append(lambda t, x, **values: level(x) <= down_in(values))
    if up is not None:
        up_in = _term(problem, "up", up)
        conditions.append(lambda t, x, **values: level(x) >= up_in(values))
    if not conditions:
        raise InputError("a barrier needs down, up or both")
    if isinstance(down, float | int) and isinstance(up, float | int) and down >= up:
        raise InputError(f"down: must be below up, but {down:g} >= {up:g}")
    if knock == "out":
        pay = (lambda t, x, **values: rebate_in(values)) if rebate else None
        events = [Event(watched, when=when, pay=pay, stop=True) for when in conditions]
        return _with(problem, problem.terminal, {}, events)
    if knock != "in":
        raise InputError(f'knock: must be "out" or "in", not {knock!r:.60}')
    payoff = problem.function(problem.terminal, "x")

    def terminal(x: Array, knocked: Array, **values: Array) -> Array:
        return jnp.where(knocked, payoff(x=x, **values), rebate_in(values))

    events = [Event(watched, when=when, set={"knocked": 1}) for when in conditions]
    return _with(problem, terminal, {"knocked": Memory(0, values=[0, 1])}, events)


def autocallable(
    problem: Problem,
    dates: ArrayLike,
    *,
    coupon: float | str,
    coupon_level: float | str,
    call_level: ArrayLike,
    knock_in_level: float | str,
    knock_in_times: ArrayLike | str | None = None,
    remembers: bool = True,
    strike: float | str = 100,
    notional: float | str = 100,
    on: str | ArrayLike = "worst",
) -> Problem:
    """A note that pays coupons and may end early, in place of the problem's payoff.

    On each of the `dates` it pays the coupon if the underlying is at or above `coupon_level`, with those that were
    `missed` if it `remembers`. It then repays the notional and ends if the underlying is at or above `call_level`,
    which is one number or one for each date. At the horizon it repays the notional, times the underlying over the
    `strike` if that is less than 1 and the note was `knocked` in. That happens below `knock_in_level` at any of
    `knock_in_times`, by default the horizon alone.
    """
    level = _underlying(problem, on)
    _check_replaceable(problem)
    times = _times(problem, "dates", dates)
    watched = _watched_times(problem, "knock_in_times", problem.horizon if knock_in_times is None else knock_in_times)
    coupon_in = _term(problem, "coupon", coupon)
    coupon_level_in = _term(problem, "coupon_level", coupon_level)
    knock_in_level_in = _term(problem, "knock_in_level", knock_in_level)
    strike_in = _term(problem, "strike", strike)
    notional_in = _term(problem, "notional", notional)
    if not isinstance(strike, str) and strike <= 0:
        raise InputError(f"strike: must be positive, not {strike:g}")
    with about("call_level"):
        call_levels = as_finite(call_level)
        check_shape(call_levels.shape, [(), times.shape], f"one number, or one for each of the {len(times)} dates")

    def earns(t: Array, x: Array, **values: Array) -> Array:
        return level(x) >= coupon_level_in(values)

    def terminal(x: Array, knocked: Array, **values: Array) -> Array:
        return notional_in(values) * jnp.where(knocked, jnp.minimum(level(x) / strike_in(values), 1), 1)

    memory = {"knocked": Memory(0, values=[0, 1])}
    coupons = Event(times, when=earns, pay=lambda t, x, **values: coupon_in(values))
    if remembers:
        memory["missed"] = Memory(0, values=np.arange(len(times)))
        coupons = Event(
            times,
            pay=lambda t, x, missed, **values: earns(t, x, **values) * coupon_in(values) * (1 + missed),
            set={"missed": lambda t, x, missed, **values: jnp.where(earns(t, x, **values), 0, missed + 1)},
        )
    knock_in = Event(watched, when=lambda t, x, **values: level(x) < knock_in_level_in(values), set={"knocked": 1})
    call = Event(
        times,
        per_time={"call_level": np.broadcast_to(call_levels, times.shape)},
        when=lambda t, x, call_level: level(x) >= call_level,
        pay=lambda t, x, **values: notional_in(values),
        stop=True,
    )
    return _with(problem, terminal, memory, [knock_in, coupons, call])
