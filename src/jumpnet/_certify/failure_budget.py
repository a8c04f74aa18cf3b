"""The chance that a run's bound is wrong, shared among its attempts to certify."""

from dataclasses import dataclass

CONFIDENCE = 0.95
ALPHA = 0.05


@dataclass
class FailureBudget:
    """Attempt k may fail with probability ALPHA / (k (k + 1)). These add up to ALPHA, however many there are.

    So by the union bound a run may stop at the first attempt that meets its tolerance. A checkpoint keeps the count.
    """

    attempts: int = 0

    @property
    def next_alpha(self) -> float:
        return ALPHA / (self.attempts + 1) / (self.attempts + 2)

    def spend(self) -> float:
        """Call it before an attempt draws anything, so that one which is cut short is paid for too."""
        alpha = self.next_alpha
        self.attempts += 1
        return alpha
