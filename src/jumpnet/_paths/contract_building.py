"""From a problem's payoff, source and events to its `Contract`."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from .._core.programs import Program
from .._problem.contract import Event
from .._problem.equation import Problem
from .._problem.given_functions import Coefficient
from .._problem.schedule import SAME_TIME
from .traced_contract import Action, Contract, Dated

# The Brownian motion has Sobol draws for this many groups of intervals.
_MOST_GROUPS = 32
# Knots become dates where the dates are this many times as numerous.
_DATES_FOR_KNOT = 4


def path_dates(problem: Problem, knots: np.ndarray) -> np.ndarray:
    """The dates at which paths stop. Among many dates, a few knots cost less as dates than as cuts of an interval."""
    dates = problem.schedule.dates
    inner = np.unique(knots[knots > 0])
    if len(dates) < _DATES_FOR_KNOT * len(inner):
        return dates
    near = SAME_TIME * problem.horizon
    is_new = np.searchsorted(dates, inner - near) == np.searchsorted(dates, inner + near)
    return np.union1d(dates, inner[is_new])


def bridge_groups(problem: Problem, dates: np.ndarray) -> np.ndarray:
    """They end on the dates of the rarest events that pay or stop, which matter most, and are else evenly spread."""
    edges = np.array([0, len(dates)])
    for index in problem.schedule.rarest_first:
        event = problem.events[index]
        more = np.union1d(edges, 1 + np.searchsorted(dates, problem.schedule.times(index)))
        if (event.stop or event.pay is not None) and len(more) <= _MOST_GROUPS + 1:
            edges = more
    while len(edges) <= min(_MOST_GROUPS, len(dates)):
        longest = np.diff(edges).argmax()
        edges = np.insert(edges, longest + 1, (edges[longest] + edges[longest + 1]) // 2)
    return edges.astype(np.int32)


def scalar_program(problem: Problem, value: Coefficient, arguments: str, dtype: DTypeLike) -> Program:
    function = problem.function(value, *arguments)
    return problem.program(lambda **values: function(**values).reshape(()), dtype)


def build_contract(problem: Problem, dates: np.ndarray, dtype: DTypeLike) -> Contract:
    events = problem.events
    actions = [_action(problem, index, dtype) for index in range(len(events))]
    has_source = callable(problem.source) or np.any(problem.source)
    return Contract(
        terminal=scalar_program(problem, problem.terminal, "x", dtype),
        source=scalar_program(problem, problem.source, "txu", dtype) if has_source else None,
        dated=tuple(_dated(problem, action, dates, dtype) for action in actions if events[action.index].is_dated),
        barriers=tuple(action for action in actions if events[action.index].is_barrier),
        random=tuple(action for action in actions if events[action.index].intensity is not None),
        dates=dates.astype(dtype),
        gaps=np.diff(dates, prepend=0).astype(dtype),
        runs=np.arange(len(dates) + 1, dtype=np.int32),
        groups=bridge_groups(problem, dates),
        longest_run=1,
    )


def _action(problem: Problem, index: int, dtype: DTypeLike) -> Action:
    event = problem.events[index]
    domain = problem.domain

    def traced(function: Callable[..., Array]) -> Program:
        # The signature is that of any part of an event.
        return problem.event_program(event, lambda t, x, /, **values: function(t=t, x=x, **values), dtype)

    def number(value: Coefficient) -> Program:
        function = problem.event_function(event, value)
        return traced(lambda **values: function(**values).reshape(()))

    # Nothing that is set matters once the contract has ended.
    changes = {} if event.stop else event.set
    moves = np.array(["x" in changes or name in changes for name in domain.names])
    return Action(
        when=None if event.when is None else number(event.when),
        pay=None if event.pay is None else number(event.pay),
        memory={name: number(value) for name, value in changes.items() if name in domain.memory},
        x=traced(_new_x(problem, event)) if moves.any() else None,
        moves=moves,
        stops=bool(event.stop),
        index=index,
    )


def _new_x(problem: Problem, event: Event) -> Callable[..., Array]:
    names = problem.domain.names
    functions = {name: problem.event_function(event, value) for name, value in event.set.items()}

    def new_x(**values: Array) -> Array:
        if "x" in functions:
            return jnp.broadcast_to(functions["x"](**values), len(names))
        x = values["x"]
        for name in sorted(functions.keys() & set(names)):
            x = jnp.where(np.array(names) == name, functions[name](**values).reshape(()), x)
        return x

    return new_x


def _dated(problem: Problem, action: Action, dates: np.ndarray, dtype: DTypeLike) -> Dated:
    count = len(dates)
    places = np.searchsorted(dates, problem.schedule.times(action.index))
    # Where it is not due, the values of its next or last time stand in.
    nearest = np.minimum(np.searchsorted(places, np.arange(count)), len(places) - 1)
    per_time = problem.per_time(problem.events[action.index])
    return Dated(
        action,
        is_due=np.isin(np.arange(count), places),
        per_time={name: rows[nearest].astype(dtype) for name, rows in per_time.items()},
        is_sparse=2 * len(places) < count,
    )
