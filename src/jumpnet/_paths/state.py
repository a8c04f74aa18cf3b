"""What a scheme is given and what it carries. Paths lie on the last axis, which has length 1 where all agree."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Bool, Float, Int
from .._core.programs import Program
from .traced_model import Model, over_paths


class Forcing(NamedTuple):
    """A term is simulated with at least `least` expected jumps, if it has any. Each path's weight undoes that."""

    least: Array | float

    def simulated(self, expected: Array, clocks: int) -> Array:
        """The expected count to simulate on each of a term's clocks."""
        return jnp.where(expected > 0, jnp.maximum(expected, self.least / clocks), expected)


# Without this, a rare and large jump could be missed by every path, and leave no trace in the interval.
FORCED = Forcing(1 / 32)
UNFORCED = Forcing(0)


class Probe(NamedTuple):
    """Sets an interval's whole Brownian increment to a normal `score` along a unit `direction`, unless that is 0.

    On a path with dates, it is the increment over the first `groups` of the `DateBridge`, or over all if that is 0.
    Outside a kernel, all have a first axis with a row for each point.
    """

    direction: Float[np.ndarray, "*n drivers"]
    score: Float[np.ndarray, "*n"]
    groups: Float[np.ndarray, "*n"]

    @classmethod
    def idle(cls, rows: int, drivers: int) -> "Probe":
        """Probes that change nothing."""
        return cls(np.zeros((rows, drivers)), np.zeros(rows), np.zeros(rows))

    def select(self, rows: Int[np.ndarray, " rows"]) -> "Probe":
        return Probe(*(part[rows] for part in self))

    def applied(self, draws: Array) -> Array:
        return draws + self.direction[:, None] * (self.score - self.direction @ draws)


class Leg(NamedTuple):
    """What a path crosses of one run: some `intervals`, whose lengths are the first of the `spans`.

    `dates` numbers the dates that end them. The path `passes` those that it reaches, but for the run's last.
    `increment` is the run's Brownian one, as independent standard normals, which the scheme then does not draw.
    """

    intervals: Int[Array, ""]
    spans: Float[Array, " longest_run"]
    dates: Int[Array, " longest_run"]
    passes: Bool[Array, " longest_run"]
    increment: Float[Array, "drivers paths"]


class Setting(NamedTuple):
    """Level l has 2^l times the steps of level 0. `antithetic`, 1 or -1, multiplies the finest Brownian detail.

    `parameters` has the memory at the start too. Only a path with several dates has a `leg`.
    """

    parameters: dict[str, Array]
    level: Array
    antithetic: Array | int = 1
    forcing: Forcing = FORCED
    probe: Probe | None = None
    leg: Leg | None = None


class Interval(NamedTuple):
    """From t, one number, for a length of time. A length stays exact near the horizon where an end would not."""

    t: Float[Array, ""]
    span: Float[Array, " #paths"]


class Account(NamedTuple):
    """What events have done. `cash` is discounted to the start, and `survival` is the chance that none has stopped."""

    memory: dict[str, Float[Array, " #paths"]]
    cash: Float[Array, " #paths"]
    survival: Float[Array, " #paths"]


class State(NamedTuple):
    """Paths that began at x, or were put there, and have been displaced by y, with what they gathered on the way.

    Only a contract with events has an `account`. `carried` is the scheme's own.
    """

    x: Float[Array, " d #paths"]
    y: Float[Array, " d #paths"]
    log_discount: Float[Array, " #paths"]
    log_weight: Float[Array, " #paths"]
    account: Account | None = None
    carried: Any = None

    @classmethod
    def at(cls, x: Array) -> "State":
        return cls(x, jnp.zeros((len(x), 1)), jnp.zeros(1), jnp.zeros(1))

    @property
    def memory(self) -> dict[str, Array]:
        """Where events can have changed it. The parameters have the memory at the start."""
        return {} if self.account is None else self.account.memory

    def for_each(self, paths: int, *, in_x: bool = False) -> "State":
        """With room for each path to differ, as the carry of a loop needs."""
        wide = jax.tree.map(lambda part: jnp.broadcast_to(part, (*part.shape[:-1], paths)), self)
        return wide if in_x else wide._replace(x=self.x)

    def showing_nan(self) -> "State":
        """A state that is NaN must show in the weight, also behind a payoff that only compares it."""
        return self._replace(log_weight=jnp.where((self.y < jnp.inf).all(0), self.log_weight, jnp.nan))

    def while_alive(self, values: Array) -> Array:
        """The values times the survival. They need not exist where the contract has ended."""
        if self.account is None:
            return values
        return jnp.where(self.account.survival > 0, self.account.survival * values, 0)

    def held_if_ended(self, earlier: "State", *, in_y: bool = True) -> "State":
        """Paths whose contract had ended stay as they were, since the coefficients need not exist where they are."""
        if earlier.account is None:
            return self
        is_alive = earlier.account.survival > 0
        return self._replace(
            y=jnp.where(is_alive, self.y, earlier.y) if in_y else self.y,
            log_discount=jnp.where(is_alive, self.log_discount, earlier.log_discount),
            log_weight=jnp.where(is_alive, self.log_weight, earlier.log_weight),
        )


def position_of(model: Model, state: State) -> Array:
    return lax.optimization_barrier(model.position(state.x, state.y, is_y_shared=True))


def _no_correlation(**parameters: Array) -> None:
    """Stands in for a model's `correlation` where that is only called."""


class Coefficients(NamedTuple):
    """A model's coefficients as functions of the displacement from x.

    `compensator_marks` has a fresh mark z for each term whose compensator is sampled. The intensity times the move
    c(t, x, z) is an unbiased estimate of that compensator.
    """

    model: Model
    parameters: dict[str, Array]
    x: Array
    compensator_marks: tuple[Array, ...] = ()
    memory: Mapping[str, Array] = MappingProxyType({})

    def seeing(self, state: State) -> "Coefficients":
        """With what events have made of x and the memory."""
        return self if state.account is None else self._replace(x=state.x, memory=state.memory)

    def read(self, program: Program, time: Array, y: Array, **more: Array) -> Array:
        return over_paths(program, self.parameters, t=time, x=self.model.position(self.x, y), **self.memory, **more)

    def drift(self, time: Array, y: Array) -> Array:
        total = self.read(self.model.drift, time, y)
        for term, mark in zip(self.model.terms_with_sampled_compensator, self.compensator_marks, strict=False):
            move = self.model.relative_move(self.read(term.size, time, y, z=mark))
            total -= self.read(term.intensity, time, y) * move
        return total

    def diffusion(self, time: Array, y: Array) -> Array:
        return self.read(self.model.diffusion, time, y)

    def discount(self, time: Array, y: Array) -> Array:
        return self.read(self.model.discount, time, y)

    def for_directional_derivatives(self) -> "Coefficients":
        drift = self.model.drift.for_directional_derivatives()
        discount = self.model.discount.for_directional_derivatives()
        return self._replace(model=replace(self.model, drift=drift, discount=discount))

    def without_correlation(self) -> "Coefficients":
        """For steps whose draws have been correlated already."""
        return self._replace(model=replace(self.model, correlation=_no_correlation))  # type: ignore[arg-type]

    def first_path(self) -> "Coefficients":
        """For reading what is known to be the same on every path."""
        return self._replace(x=self.x[:, :1])
