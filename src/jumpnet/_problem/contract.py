"""What a contract remembers, and the events that pay, change its state or end it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

from numpy.typing import ArrayLike

from .._core.errors import InputError
from .given_functions import Coefficient

ALWAYS = "always"


@dataclass(frozen=True, eq=False)
class Memory:
    """A number that only events change. It is `start` until one does.

    The region takes it uniform on `values`, or else on [`low`, `high`]. Paths may leave both.
    """

    start: float
    _: KW_ONLY
    values: ArrayLike | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, eq=False)
class Event:
    """Something that happens at `times`, at every moment if those are "always", or at random with an `intensity`.

    If `when` holds then, it pays `pay`, gives new values to the memory and the coordinates (or "x") in `set`, and ends
    the contract if `stop`. These and the intensity are numbers or functions of (t, x), and all see the state just
    before the event. Functions also receive the memory, the parameters and the `per_time` values that they name.
    """

    times: ArrayLike | str | None = None
    _: KW_ONLY
    intensity: Coefficient | None = None
    per_time: Mapping[str, ArrayLike] = field(default_factory=dict)
    when: Coefficient | None = None
    pay: Coefficient | None = None
    set: Mapping[str, Coefficient] = field(default_factory=dict)
    stop: bool = False

    def __post_init__(self) -> None:
        for key, given in {"set": self.set, "per_time": self.per_time}.items():
            if not isinstance(given, Mapping):
                raise InputError(f"an event's {key} must be a dict of names and their values, not {given!r:.60}")

    @property
    def is_barrier(self) -> bool:
        return isinstance(self.times, str)

    @property
    def is_dated(self) -> bool:
        return self.times is not None and not self.is_barrier

    @property
    def parts(self) -> dict[str, Coefficient]:
        """Each of its coefficients, by its key."""
        given = {"intensity": self.intensity, "when": self.when, "pay": self.pay}
        given |= {f"set.{name}": value for name, value in self.set.items()}
        return {key: value for key, value in given.items() if value is not None}
