"""The interface behind which paths are made."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from jax import Array

from ..model_structure import Structure
from ..noise import Noise
from ..state import Interval, Setting, State
from ..traced_model import Model

Advance = Callable[[State, Interval], State]


class SobolDraws(NamedTuple):
    """How many draws should come from the Sobol net: of the Brownian motion, and for each jump term."""

    brownian: int
    jumps: list[int]


@dataclass(frozen=True, eq=False)
class Scheme(ABC):
    """A way to simulate one model. It is a pytree, which kernels take as an argument."""

    model: Model

    @classmethod
    @abstractmethod
    def for_model(cls, structure: Structure) -> Self | None:
        """The scheme for a model with this structure, or None if it does not apply. `choice.SCHEMES` are asked."""

    @abstractmethod
    def realise(self, noise: Noise, setting: Setting) -> Advance:
        """Take fresh noise, and return the function that it drives, from a state to the state an interval later.

        Successive intervals of one path each need a realisation of their own. Calling one realisation twice gives
        two dependent states, each of which has the right law.
        """

    def alternatives(self, advance: Advance, state: State, t: Array, spans: list[Array]) -> list[State]:
        """The states that one realisation reaches from the same start, after each of the spans."""
        return [advance(state, Interval(t, span)) for span in spans]

    def differentiable(self, states: Callable[[Array], list[State]], x: Array) -> list[State]:
        """`states(x)`, in a form that reverse mode can differentiate in x."""
        return states(x)

    @property
    @abstractmethod
    def is_exact(self) -> bool:
        """Whether paths have no bias, and so no levels."""

    @property
    def extrapolation(self) -> float:
        """The multiple of the last level difference that, added once more, removes the leading bias.

        It is 1 / (2^p - 1) for a bias of order p. Bounds never assume that order.
        """
        return 1 / 3

    @property
    def shares_noise(self) -> bool:
        """Whether the displacement is the same from every x, so that points can share the work for it."""
        return False

    @property
    def drivers(self) -> int:
        """How many independent normals make up a Brownian increment."""
        return self.model.drivers

    @property
    def has_antithetic(self) -> bool:
        """Whether `Setting.antithetic` changes anything."""
        return self.drivers > 0

    @property
    def block(self) -> int:
        """The paths in one block."""
        return 64

    @property
    def paths_alike(self) -> int:
        """The most paths that one rare draw can carry with it. So many count as one chance to see a rare outcome."""
        return 1

    @property
    def width(self) -> int:
        """The most numbers that the scheme itself holds at once for one path."""
        return 1

    @abstractmethod
    def paths_at_once(self, width: int) -> float:
        """How many paths a CPU core should run together, if each holds this many numbers."""

    @abstractmethod
    def draws(self) -> SobolDraws:
        """Draws beyond these come from a hash, so asking for too few adds variance and never a bias."""

    @abstractmethod
    def cost(self, level: int, group: int, width: int, jumps: list[float]) -> float:
        """The work for one run of one path of each point of a group, if each term expects this many `jumps`."""

    @abstractmethod
    def moves_smoothly_with(self, name: str) -> bool:
        """Whether a path is a function of x, or of a parameter, that can be differentiated."""

    def segments(self, jumps: list[float]) -> float:
        """About how many parts of an interval between dates are each refined by the levels."""
        return self.model.pieces_in_interval

    def for_jumps(self, jumps: list[float], span: float) -> Self:
        """The same scheme, tuned to paths on which each term expects this many jumps in this span of time."""
        return self
