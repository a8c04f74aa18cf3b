"""How a run's time is shared between better networks and their certificates."""

from typing import NamedTuple

from .._certify.planner import Planner, Validation
from .._core.budget import Clock
from .._methods.interface import Method

# The share of the budget that is kept for the last certificate.
_RESERVE = 0.12
# And the further share, when the tolerance is within reach.
_PROOF = 0.15
# A round with less than this share is not worth starting.
SHORTEST_ROUND = 0.04
# The error falls about as this power of the work, at best.
_BEST_RATE = 0.9
_OUT_OF_REACH = 10


class NextRound(NamedTuple):
    """With no `growth`, it fills its seconds."""

    growth: float | None
    seconds: float


def free_seconds(planner: Planner, clock: Clock) -> float:
    """The time left, beyond what the last certificate needs."""
    planned = min(2 * planner.work / planner.speed, clock.budget / 3)
    return clock.left() - max(_RESERVE * clock.budget, planned)


def next_round(method: Method, validation: Validation, allowed: float, free: float, budget: float) -> NextRound | None:
    """None if the time that is left would do more for the certificate."""
    if method.seconds(min(validation.error / allowed, 1e9) ** _BEST_RATE) > _OUT_OF_REACH * free:
        # A tolerance that no run of this length could reach gets one long round.
        return NextRound(None, free) if free > max(SHORTEST_ROUND * budget, method.seconds(1)) else None
    # One that is within reach needs time to be proved.
    seconds = free - _PROOF * budget
    shortfall = max(validation.forecast / allowed, 1)
    growth = method.growth(shortfall)
    wanted = NextRound(growth, seconds)
    if 2.5 * method.seconds(growth) > seconds:
        # Time for little more than the next round is best spent on one, no larger than the shortfall calls for.
        enough = 1.5 * method.seconds(max(growth, min(shortfall, 1e9) ** 2))
        wanted = NextRound(None, min(seconds, enough))
    # A round that is hardly larger than the last would gain nothing.
    return wanted if wanted.seconds > method.seconds(1.3) else None
