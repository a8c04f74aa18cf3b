"""Where a network must be right, and which points lie there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ._laws import Law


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

    def split(self, points: Any) -> tuple[Any, ...]:
        """t, x and, if there are any, the parameters."""
        t, x, parameters = points[:, 0], points[:, 1 : 1 + self.dimension], points[:, 1 + self.dimension :]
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

        def text(value: np.ndarray) -> str:
            return f"{value.flat[0]:g}" if np.ptp(value) == 0 else f"{value.min():g} to {value.max():g}"

        parts = [f"t {span(*self.times)}"]
        if self.law is not None:
            values = ", ".join(f"{name} {text(value)}" for name, value in self.law.fields().items())
            parts.append(f"x {self.law.name} ({values}) in {self.dimension} dimension{'s' * (self.dimension > 1)}")
        return "; ".join([*parts, *(f"{name} {span(*ends)}" for name, ends in self.parameters.items())])
