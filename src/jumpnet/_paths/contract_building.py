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
from .traced_contract import Action, Contract, Dated


def scalar_program(problem: Problem, value: Coefficient, arguments: str, dtype: DTypeLike) -> Program:
    function = problem.function(value, *arguments)
    return problem.program(lambda **values: function(**values).reshape(()), dtype)


def build_contract(problem: Problem, dtype: DTypeLike) -> Contract:
    events = problem.events
    actions = [_action(problem, index, dtype) for index in range(len(events))]
    dates = problem.schedule.dates
    has_source = callable(problem.source) or np.any(problem.source)
    return Contract(
        terminal=scalar_program(problem, problem.terminal, "x", dtype),
        source=scalar_program(problem, problem.source, "txu", dtype) if has_source else None,
        dated=tuple(_dated(problem, action, dtype) for action in actions if events[action.index].is_dated),
        barriers=tuple(action for action in actions if events[action.index].is_barrier),
        random=tuple(action for action in actions if events[action.index].intensity is not None),
        dates=dates.astype(dtype),
        gaps=np.diff(dates, prepend=0).astype(dtype),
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


def _dated(problem: Problem, action: Action, dtype: DTypeLike) -> Dated:
    count = len(problem.schedule.dates)
    places = problem.schedule.places[action.index]
    # Where it is not due, the values of its next or last time stand in.
    nearest = np.minimum(np.searchsorted(places, np.arange(count)), len(places) - 1)
    per_time = problem.per_time(problem.events[action.index])
    return Dated(
        action,
        is_due=np.isin(np.arange(count), places),
        per_time={name: rows[nearest].astype(dtype) for name, rows in per_time.items()},
        is_sparse=2 * len(places) < count,
    )
