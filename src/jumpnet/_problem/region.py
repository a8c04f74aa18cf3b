"""Where a network must be right, and which points lie there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, Bool, Document, Float, Points
from .laws import Law
from .memory_input import MemoryInput

_Array = TypeVar("_Array", np.ndarray, Array)

# An edge that went through single precision is still the edge, so the box is padded by that relative precision,
# but by no more than this fraction of its width.
_SINGLE_PRECISION = 1.2e-7
_MOST_PADDING = 1e-3
# A description spells out this many different laws of coordinates, or values of memory.
_MOST_DESCRIBED = 6


@dataclass(frozen=True, eq=False)
class Region:
    """x follows `law`, and t is uniform on `times`, which default to (0, horizon)."""

    law: Law
    times: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class Domain:
    """The inputs of a solution: their names and, where there is a region, their law.

    A *point* is a row (t, x, memory, parameters) of doubles. The *scalars* are the memory and the parameters, which
    functions take by name. `dates` are those of the events before the horizon.
    """

    names: tuple[str, ...]
    horizon: float
    parameters: dict[str, tuple[float, float]]
    law: Law | None
    times: tuple[float, float]
    memory: dict[str, MemoryInput] = field(default_factory=dict)
    dates: Float[np.ndarray, " dates"] = field(default_factory=lambda: np.zeros(0))

    @property
    def dimension(self) -> int:
        return len(self.names)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("t", *self.names, *self.scalars)

    @property
    def scalars(self) -> tuple[str, ...]:
        return (*self.memory, *self.parameters)

    @property
    def x_columns(self) -> slice:
        return slice(1, 1 + self.dimension)

    @property
    def scalar_columns(self) -> slice:
        return slice(1 + self.dimension, None)

    @property
    def memory_columns(self) -> slice:
        return slice(1 + self.dimension, 1 + self.dimension + len(self.memory))

    @property
    def parameter_columns(self) -> slice:
        return slice(self.memory_columns.stop, None)

    @cached_property
    def is_discrete(self) -> Bool[np.ndarray, " columns"]:
        """Whether each column is memory with a list of values, in which u has no derivative."""
        is_discrete = np.zeros(len(self.columns), bool)
        is_discrete[self.memory_columns] = [bool(memory.values) for memory in self.memory.values()]
        return is_discrete

    def scalars_at(self, shares: Float[np.ndarray, "n scalars"]) -> Float[np.ndarray, "n scalars"]:
        """The quantiles of each scalar, so that uniform shares give the region's law."""
        low, high = self.box[:, self.scalar_columns]
        values = (low + (high - low) * shares).clip(low, high)
        for column, memory in enumerate(self.memory.values()):
            values[:, column] = memory.quantile(shares[:, column])
        return values

    def arguments(self, points: _Array) -> dict[str, _Array]:
        """The arguments t, x, memory and parameters, in that order. The last two are there only if there are any."""
        arguments = {"t": points[:, 0], "x": points[:, self.x_columns]}
        if self.memory:
            arguments["memory"] = points[:, self.memory_columns]
        if self.parameters:
            arguments["parameters"] = points[:, self.parameter_columns]
        return arguments

    def split(self, points: _Array) -> tuple[_Array, ...]:
        return tuple(self.arguments(points).values())

    @cached_property
    def box(self) -> Float[np.ndarray, "2 columns"]:
        """The lowest and the highest value of each column."""
        space = np.outer([-np.inf, np.inf], np.ones(self.dimension)) if self.law is None else self.law.support()
        memory = [(each.low, each.high) for each in self.memory.values()]
        return np.column_stack([self.times, np.array(space), *memory, *self.parameters.values()])

    @cached_property
    def padded_box(self) -> Float[np.ndarray, "2 columns"]:
        width = np.ptp(self.box, axis=0)
        most_padding = np.where(width > 0, _MOST_PADDING * width, np.inf)
        padding = np.minimum(_SINGLE_PRECISION * np.abs(self.box), most_padding)
        return self.box + [[-1], [1]] * padding

    def is_within(self, points: _Array) -> Bool[_Array, "*n columns"]:
        """Whether each entry lies in its column's range or, for discrete memory, is one of its values."""
        low, high = self.padded_box
        is_within = (points >= low) & (points <= high)
        for column, memory in enumerate(self.memory.values(), self.memory_columns.start):
            if memory.values:
                values = np.array(memory.values)
                is_listed = abs(points[..., column, None] - values) <= _SINGLE_PRECISION * np.abs(values)
                is_within &= is_listed.any(-1, keepdims=True) | (np.arange(len(low)) != column)
        return is_within

    def outside(self, points: Points) -> Bool[np.ndarray, " n"]:
        """For each point, whether it lies outside the region."""
        outside = np.asarray(~self.is_within(points).all(1))
        # A law that keeps the default `contains` covers its whole box.
        if self.law is not None and type(self.law).contains is not Law.contains:
            outside[~outside] = ~self.law.contains(points[~outside, self.x_columns])
        return outside

    def why_outside(self, point: Float[np.ndarray, " columns"]) -> str:
        is_within = self.is_within(point)
        if not is_within.all():
            column = np.flatnonzero(~is_within)[0]
            name = self.columns[column]
            if self.is_discrete[column]:
                return f"{name} = {point[column]:.10g} is not one of {_listed(self.memory[name].values)}"
            least, most = self.box[:, column]
            return f"{name} = {point[column]:.10g} is not within [{least:.10g}, {most:.10g}]"
        law_name = None if self.law is None else self.law.name
        return f"x is not a point that the region's {law_name} law produces"

    def describe(self) -> str:
        def span(low: float, high: float) -> str:
            return f"= {low:g}" if low == high else f"in [{low:g}, {high:g}]"

        memory = [
            f"{name} in {_listed(each.values)}" if each.values else f"{name} {span(each.low, each.high)}"
            for name, each in self.memory.items()
        ]
        parameters = [f"{name} {span(*ends)}" for name, ends in self.parameters.items()]
        return "; ".join([f"t {span(*self.times)}", *self._describe_law(), *memory, *parameters])

    def contract_facts(self) -> Document:
        """The memory and the dates, as JSON can hold them."""
        return {"memory": {name: each._asdict() for name, each in self.memory.items()}, "dates": self.dates.tolist()}

    def describe_memory(self) -> str:
        return "; ".join(f"{name} starts at {each.start:.10g}" for name, each in self.memory.items())

    def describe_dates(self) -> str:
        return f"{len(self.dates):,} before the horizon: {_listed(self.dates.tolist())}" if len(self.dates) else ""

    def _describe_law(self) -> list[str]:
        """Coordinates with the same law are named together, and the first few laws are spelled out."""
        if self.law is None:
            return []
        groups: dict[str, list[str]] = {}
        for index, name in enumerate(self.names):
            groups.setdefault(self.law.describe(index), []).append(name)
        if len(groups) == 1 and self.dimension > 1:
            return [f"x {next(iter(groups))} in {self.dimension} dimensions"]
        parts = [f"{_some(names)} {text}" for text, names in groups.items()][:_MOST_DESCRIBED]
        others = [name for names in list(groups.values())[_MOST_DESCRIBED:] for name in names]
        if others:
            parts.append(f"{_some(others)} {self.law.name}")
        return parts


def _listed(values: Sequence[float]) -> str:
    texts = [f"{value:.10g}" for value in values]
    if len(texts) > _MOST_DESCRIBED:
        texts[_MOST_DESCRIBED - 2 : -1] = ["..."]
    return f"{{{', '.join(texts)}}}"


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3:,} more"
