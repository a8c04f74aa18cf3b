"""The accuracy that was asked for."""

import math
import numbers
from dataclasses import dataclass

from .._core.errors import InputError


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value}")


def check_seed(seed: object) -> None:
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise InputError(f"the seed must be a whole number, 0 or more, not {seed}")


@dataclass(frozen=True)
class Tolerance:
    """Either part is enough."""

    relative: float | None = None
    absolute: float | None = None

    @classmethod
    def of(cls, relative: float | None, absolute: float | None, default: float) -> "Tolerance":
        for value in (relative, absolute):
            if value is not None:
                check_positive("a tolerance", value)
        if relative is None and absolute is None:
            return cls(default)
        return cls(None if relative is None else float(relative), None if absolute is None else float(absolute))

    def is_met(self, relative_error: float, absolute_error: float) -> bool:
        is_relatively_met = self.relative is not None and relative_error <= self.relative
        return is_relatively_met or (self.absolute is not None and absolute_error <= self.absolute)

    def allows(self, norm: float) -> float:
        """The absolute error that meets it, where u has this root mean square."""
        return max((self.relative or 0) * norm, self.absolute or 0)

    def __str__(self) -> str:
        parts = [f"{value:g} {name}" for name, value in vars(self).items() if value]
        return " or ".join(parts) or "none"
