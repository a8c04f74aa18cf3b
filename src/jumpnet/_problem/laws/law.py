"""Probability laws, for the marks of jumps and for the region.

A user's law holds numbers, arrays or functions of the parameters. `resolved` turns it into one that holds
arrays, with a last axis of the law's dimension; the other methods need that form.
"""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from ..._core.arrays import STATIC, Array, namespace, pytree
from ..._core.errors import InputError

LAWS: dict[str, type["Law"]] = {}
# A point is outside an unbounded region when a tail beyond it has this probability: 5.5 standard deviations.
TAIL = 2e-8


def register(cls: Any) -> Any:
    LAWS[cls.name] = cls
    return pytree(cls)


def require(holds: Any, name: str, values: Any, wanted: str) -> None:
    if not np.all(holds):
        raise InputError(f"{name}: must be {wanted}, not {np.ravel(values)[np.argmin(np.ravel(holds))]:g}")


class Tails(Protocol):
    def far_quantile(self, chance: Array, side: int) -> Array:
        """The value that each component passes, upward for side 1 and downward for -1, with this probability.

        `chance` broadcasts against (dimension, paths). It may be far smaller than `sample` can reach with 32 bits.
        """


@dataclass(frozen=True, eq=False)
class Law:
    """`dimension=1` makes a draw one number. Otherwise lists set its length, which defaults to the problem's."""

    name: ClassVar[str]
    is_bounded: ClassVar[bool] = False
    # Its upper tail falls more slowly than any exponential, so that E exp(a z) is infinite for every a > 0.
    is_subexponential: ClassVar[bool] = False
    dimension: int | None = field(default=None, kw_only=True, metadata=STATIC)

    def fields(self) -> dict[str, Any]:
        names = [f.name for f in dataclasses.fields(self) if f.name != "dimension"]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def has_functions(self) -> bool:
        """Whether any of its values is given as a function of the parameters."""
        return any(map(callable, self.fields().values()))

    def length(self) -> int | None:
        """The dimension, where a law of arrays shows it."""
        lengths = [len(value) for value in self.fields().values() if value.ndim]
        return self.dimension or (lengths[0] if lengths else None)

    def resolved(self, size: int) -> Self:
        values = {}
        for name, value in self.fields().items():
            if name != "correlation" and value.shape not in ((), (size,)):
                raise InputError(f"{name}: must be one number or {size} of them, not of shape {value.shape}")
            values[name] = value if name == "correlation" else namespace(value).broadcast_to(value, (size,))
        return dataclasses.replace(self, dimension=size, **values)

    def describe(self, component: int) -> str:
        """The law of one component, in a few words."""
        values = self.fields()
        correlation = values.pop("correlation", None)
        parts = [f"{name} {value[component]:g}" for name, value in values.items()]
        if correlation is not None:
            parts.append("correlated" if correlation.ndim else f"correlation {correlation:g}")
        return f"{self.name} ({', '.join(parts)})"

    def check(self) -> None:
        """Refuse impossible values."""

    def prepared(self) -> Self:
        """The form that `sample` and `log_mgf` read."""
        return self

    def sample(self, lead: Array | None, bulk: Array) -> Array:
        """Draws of shape (..., dimension, paths) from bits of that shape, and one leading word for each path.

        Without `lead`, each entry comes from its own bits alone, with the marginal law of its component.
        """
        return self._quantile(lead[None] if lead is not None and len(bulk) == 1 else bulk)

    def _quantile(self, bits: Array) -> Array:
        raise NotImplementedError

    def tails(self) -> "Tails":
        """The far quantiles of a prepared law."""
        return self

    def far_quantile(self, chance: Array, side: int) -> Array:
        raise NotImplementedError

    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation of each component."""
        raise NotImplementedError

    def log_mgf(self, a: Array) -> Array:
        """log E exp(a_i z_i) for each component; `a` broadcasts against them."""
        raise NotImplementedError

    def joint_log_mgf(self, a: Array) -> Array:
        """log E exp(a . z) for each row of `a`."""
        return self.log_mgf(a).sum(-1)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of each component, cut far out in the tails where it is unbounded."""
        raise NotImplementedError

    def contains(self, x: np.ndarray) -> np.ndarray:
        """Whether each row, known to be within `support`, is a point that the law can be said to cover."""
        return np.ones(len(x), bool)
