"""What every probability law does, for the marks of jumps and for the region."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arrays import STATIC, Array, Bool, Float, namespace, pytree
from ..._core.errors import InputError

_Law = TypeVar("_Law", bound="Law")

LAWS: dict[str, type["Law"]] = {}
# A point is outside an unbounded region when a tail beyond it has this probability: 5.5 standard deviations.
TAIL = 2e-8
# What `Law.length` gives for a law that is known to be a vector, but not of what length.
PROBLEM_DIMENSION = -1


def register(cls: type[_Law]) -> type[_Law]:
    """Make a law known by its name, and let kernels take it as an argument."""
    LAWS[cls.name] = cls
    return pytree(cls)


def require(holds: ArrayLike, name: str, values: ArrayLike, wanted: str) -> None:
    """Refuse the first of the values for which the condition does not hold."""
    if not np.all(holds):
        first_failure = np.argmin(np.ravel(holds))
        raise InputError(f"{name}: must be {wanted}, not {np.ravel(values)[first_failure]:g}")


class FarQuantiles(Protocol):
    def far_quantile(self, chance: Array, side: int) -> Array:
        """The value that each component passes, upward for side 1 and downward for -1, with this probability.

        `chance` broadcasts against (dimension, paths). It may be far smaller than `sample` can reach with 32 bits.
        """


@dataclass(frozen=True, eq=False)
class Law:
    """`dimension=1` makes a draw one number. Otherwise lists set its length, which defaults to the problem's.

    One class holds a law in each of three states, so its fields have no single type.

    1. *As given.* A field is a number, a list, an array or a function of the parameters. This is the state of
       `Jump.marks` and `Region.law`. Only `fields` and `has_functions` apply and, once each field has been
       evaluated to an array, `length` and `resolved`.
    2. *Resolved*, by `resolved`. `dimension` is set, and a field is an array with an entry for each component; a
       correlation and the outcomes of `Discrete` have shapes of their own. This is the state of `Problem.marks` and
       `Domain.law`, and the one that is stored. `check`, `describe`, `support` and `contains` need it.
    3. *Prepared*, by `prepared`, which is called once, on a resolved law. A field may be replaced by what sampling
       needs: a correlation by its square root, weights by their running sums. Kernels take this state. `sample`,
       `tails`, `moments`, `log_mgf` and `joint_log_mgf` need it.

    The arrays are NumPy's, or JAX's inside a kernel and where they depend on a traced parameter.
    """

    name: ClassVar[str]
    is_bounded: ClassVar[bool] = False
    # Its upper tail falls more slowly than any exponential, so that E exp(a z) is infinite for every a > 0.
    is_subexponential: ClassVar[bool] = False
    dimension: int | None = field(default=None, kw_only=True, metadata=STATIC)

    def fields(self) -> dict[str, Any]:
        """The values that were given, by name, in the order of their declaration."""
        names = [entry.name for entry in dataclasses.fields(self) if entry.name != "dimension"]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def with_values(self, **values: Any) -> Self:
        """A copy in which these fields are replaced."""
        return dataclasses.replace(self, **values)

    @property
    def has_functions(self) -> bool:
        """Whether any of its values is given as a function of the parameters."""
        return any(map(callable, self.fields().values()))

    @property
    def components(self) -> int:
        """The dimension of a resolved law."""
        assert self.dimension is not None
        return self.dimension

    def length(self) -> int | None:
        """The dimension, where a law of arrays shows it."""
        if self.dimension:
            return self.dimension
        return next((len(value) for value in self.fields().values() if value.ndim), None)

    def resolved(self, size: int) -> Self:
        """From a law of arrays, the resolved one with this many components."""
        values = self.fields()
        values.pop("correlation", None)
        for name, value in values.items():
            if value.shape not in ((), (size,)):
                raise InputError(f"{name}: must be one number or {size} of them, not of shape {value.shape}")
            values[name] = namespace(value).broadcast_to(value, (size,))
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
        """From a resolved law, the prepared one."""
        return self

    def sample(self, lead: Array | None, bulk: Array) -> Array:
        """Draws of shape (..., dimension, paths) from bits of that shape, and one leading word for each path.

        Without `lead`, each entry comes from its own bits alone, with the marginal law of its component.
        """
        if lead is not None and len(bulk) == 1:
            return self._quantile(lead[None])
        return self._quantile(bulk)

    def _quantile(self, bits: Array) -> Array:
        """The inverse of each component's distribution function, at `uniform(bits)`."""
        raise NotImplementedError

    def tails(self) -> "FarQuantiles":
        """The far quantiles of a prepared law."""
        return self

    def far_quantile(self, chance: Array, side: int) -> Array:
        """As in `FarQuantiles`. A law that overrides `tails` does without it."""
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

    def contains(self, x: Float[np.ndarray, "n d"]) -> Bool[np.ndarray, " n"]:
        """Whether each row, known to be within `support`, is a point that the law can be said to cover."""
        return np.ones(len(x), bool)
