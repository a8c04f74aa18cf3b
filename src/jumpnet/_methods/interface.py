"""What `solve` needs of a method."""

from collections.abc import Iterator
from typing import ClassVar, Protocol

import numpy as np

from .._certify.planner import Planner, Validation
from .._core.arrays import Document
from .._core.budget import Clock
from .._core.evaluation import Network
from .._paths.traced_model import Model
from .._problem.equation import Problem


class Method(Protocol):
    """A way to get ever better networks, in *rounds*. `solve` measures each round's network, and asks for the next."""

    # What progress calls a round, such as "training".
    activity: ClassVar[str]

    def __init__(self, planner: Planner, rng: np.random.Generator) -> None: ...

    @staticmethod
    def check(problem: Problem, model: Model) -> None:
        """Refuse what the method cannot do, before any path is drawn."""

    @property
    def network(self) -> Network | None:
        """The latest, which may be from the middle of a round."""

    @property
    def work(self) -> float:
        """The modelled cost so far."""

    @property
    def is_busy(self) -> bool:
        """Whether a round, restored from a checkpoint, waits to be finished."""

    def growth(self, shortfall: float) -> float:
        """How much larger the next round should be than the last, for an error `shortfall` times smaller."""

    def seconds(self, growth: float) -> float:
        """How long such a round would take."""

    def advance(self, growth: float | None, validation: Validation | None, clock: Clock) -> Iterator[float | None]:
        """Run one round, which fills the clock's time if `growth` is None. `validation` is that of the best network.

        It yields whenever it can be packed: the root mean square misfit of training, or None.
        """

    def pack(self) -> Document:
        """Its state, beside the network, for a checkpoint."""

    def restore(self, network: Network, packed: Document) -> None: ...
