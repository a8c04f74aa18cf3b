"""The course of a run, over all of its starts."""

from dataclasses import asdict, dataclass, field, replace

from .._certify.failure_budget import FailureBudget
from .._core.arrays import Document


@dataclass
class Record:
    """`starts` makes a resumed run's randomness fresh. Errors and misfits are relative."""

    starts: int = 0
    seconds: float = 0
    failure_budget: FailureBudget = field(default_factory=FailureBudget)
    # Rows of the seconds, a validation's error and its forecast.
    history: list[list[float]] = field(default_factory=list)
    # Rows of the seconds and the misfit of training.
    losses: list[list[float]] = field(default_factory=list)

    def pack(self) -> Document:
        return asdict(self)

    @classmethod
    def unpack(cls, packed: Document) -> "Record":
        return replace(cls(**packed), failure_budget=FailureBudget(**packed["failure_budget"]))

    def note_misfit(self, seconds: float, misfit: float) -> None:
        """Thinned, so that a long run keeps a short list."""
        if not self.losses or seconds > 1.01 * self.losses[-1][0]:
            self.losses.append([seconds, misfit])
