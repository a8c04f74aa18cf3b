"""Where a network must be right, and which points lie there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .laws import Law

_MOST_DESCRIBED = 6


@dataclass(frozen=True, eq=False)
class Region:
    """x follows `law`, and t is uniform on `times`, which default to (0, horizon)."""

    law: Law
    times: Any = None


@dataclass(frozen=True, eq=False)
class Domain:
    """The inputs of a solution: their names and, where there is a region, their law.

    A *point* is a row (t, x, parameters) of doubles.
    """

    names: tuple[str, ...]
    horizon: float
    parameters: dict[str, tuple[float, float]]
    law: Law | None
    times: tuple[float, float]

    @property
    def dimension(self) -> int:
        return len(self.names)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("t", *self.names, *self.parameters)

    @property
    def x_columns(self) -> slice:
        return slice(1, 1 + self.dimension)

    @property
    def parameter_columns(self) -> slice:
        return slice(1 + self.dimension, None)

    def split(self, points: Any) -> tuple[Any, ...]:
        """t, x and, if there are any, the parameters."""
        t, x, parameters = points[:, 0], points[:, self.x_columns], points[:, self.parameter_columns]
        return (t, x, parameters) if self.parameters else (t, x)

    @cached_property
    def box(self) -> np.ndarray:
        """The lowest and the highest value of each column."""
        space = np.outer([-np.inf, np.inf], np.ones(self.dimension)) if self.law is None else self.law.support()
        return np.column_stack([self.times, np.array(space), *self.parameters.values()])

    @cached_property
    def padded_box(self) -> np.ndarray:
        # An edge that went through single precision is still the edge.
        width = np.ptp(self.box, axis=0)
        return self.box + [[-1], [1]] * np.minimum(1.2e-7 * np.abs(self.box), np.where(width > 0, 1e-3 * width, np.inf))

    def outside(self, points: np.ndarray) -> np.ndarray:
        """For each point, whether it lies outside the region."""
        low, high = self.padded_box
        outside = ~((points >= low) & (points <= high)).all(1)
        if self.law is not None and type(self.law).contains is not Law.contains:
            outside[~outside] = ~self.law.contains(points[~outside, 1 : 1 + self.dimension])
        return outside

    def why_outside(self, point: np.ndarray) -> str:
        low, high = self.padded_box
        for column in np.flatnonzero(~((point >= low) & (point <= high))):
            least, most = self.box[:, column]
            return f"{self.columns[column]} = {point[column]:.10g} is not within [{least:.10g}, {most:.10g}]"
        return f"x is not a point that the region's {self.law and self.law.name} law produces"

    def describe(self) -> str:
        def span(low: float, high: float) -> str:
            return f"= {low:g}" if low == high else f"in [{low:g}, {high:g}]"

        parts = [f"t {span(*self.times)}", *self._describe_law()]
        return "; ".join([*parts, *(f"{name} {span(*ends)}" for name, ends in self.parameters.items())])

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
        return [*parts, f"{_some(others)} {self.law.name}"] if others else parts


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3:,} more"
