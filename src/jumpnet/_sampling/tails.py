"""How much of the mean lies on paths that are seldom drawn, from the payoff's change at far quantiles.

With a change c(p) at tail probability p, the part of the mean beyond p is the integral of p c(p) over log p. That
says whether the mean exists, which marks need a tilt, and how much any number of paths is likely to miss.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core import limits
from .._paths.jumps.tilting import Tilt, can_tilt
from .._paths.simulator import Simulator
from .._paths.state import FORCED

# Intervals are never narrower than this many of the largest distance from a typical value, over the paths' number.
UNSEEN = 5
TOO_HEAVY = (
    "the payoff's tail is too heavy, so that much of the mean lies on paths that are almost never drawn "
    "(for a call, price the put and use parity)"
)
CHANCES = 10.0 ** -np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24, 32, 48, 64, 128, 256])
# Uniform draws have 32 bits, and a tilt's values must stay well within double precision.
_LEAST_DRAWN = 2.0**-33
_LEAST_TILTED = 1e-64
# A tilt begins where a path has this chance of a mark beyond it.
_TILTED_SHARE = 1e-3
# A tail is worth a tilt if its variance alone would call for this many paths.
_PATHS_WORTH_SAVING = 1e5
# The probes give an order of magnitude, so what they find counts twice.
_SAFETY = 2
_PATH_COUNTS = 2.0 ** np.arange(8, 41)


class Tail(NamedTuple):
    """One end of one source of noise, from one start. A path draws from that source `draws` times."""

    chances: np.ndarray
    changes: np.ndarray
    draws: float
    # For marks: the term's place in the model, and the side.
    place: int | None = None
    side: int = 1

    @classmethod
    def of(cls, changes: np.ndarray, draws: float, place: int | None = None, side: int = 1) -> "Tail":
        """It ends where the payoff overflows. Where the payoff is NaN, it is for the paths to object."""
        finite = int(np.cumprod(~np.isinf(changes)).sum())
        return cls(CHANCES[:finite], np.nan_to_num(changes[:finite]), draws, place, side)

    def beyond(self, power: int = 1) -> np.ndarray:
        """The part of a moment of the change that lies beyond each chance. It is infinite if the moment is."""
        if len(self.chances) < 4:
            return np.zeros(len(self.chances))
        depths = -np.log(self.chances)
        with np.errstate(all="ignore"):
            logs = np.maximum(np.log(self.draws * self.chances) + power * np.log(self.changes), -1e3)
            # Between two chances the integrand is taken as a power of the chance.
            decays = np.maximum(np.abs(np.diff(logs)), 1e-9)
            parts = np.exp(np.maximum(logs[1:], logs[:-1])) * -np.expm1(-decays) / decays * np.diff(depths)
            rate = (logs[-3] - logs[-1]) / (depths[-1] - depths[-3])
            has_trend = (self.changes[-3:] > 0).all()
            rest = np.exp(logs[-1]) / (rate if has_trend else 1) if rate > 1e-6 or not has_trend else np.inf
        return np.cumsum(np.append(parts, rest)[::-1])[::-1]

    def at(self, chance: np.ndarray | float, values: np.ndarray) -> np.ndarray:
        """Values that belong to the chances, interpolated."""
        logs = np.log(np.clip(values, 1e-300, 1e300))
        return np.exp(np.interp(-np.log(chance), -np.log(self.chances), logs))

    def missed(self) -> np.ndarray:
        """For each of `_PATH_COUNTS`: the mean that so many paths miss, unless `UNSEEN` already allows for it."""
        seen = _PATH_COUNTS * max(self.draws, FORCED.least)
        chances = np.maximum(1 / seen, _LEAST_DRAWN)
        missed = self.at(chances, self.beyond())
        is_covered = missed <= UNSEEN * self.draws * chances * self.at(chances, self.changes) + 1e-290
        return np.where(is_covered, 0, missed)


@dataclass(frozen=True)
class Tails:
    ends: list[Tail]

    def tilts(self, simulator: Simulator, allowed: float) -> list[Tilt]:
        """For the marks whose variance lies mostly far out, and is large beside the error that is allowed."""
        tilts: dict[tuple[int, int], Tilt] = {}
        for tail in self.ends:
            if tail.place is None or not can_tilt(term := simulator.model.terms[tail.place]):
                continue
            chance = _TILTED_SHARE / max(tail.draws, 1)
            squares = tail.beyond(2)
            far = tail.at(chance / 10, squares)
            is_heavy = far >= min(squares[0], 1e300) / 2 and far > _PATHS_WORTH_SAVING * (allowed / 3) ** 2
            if is_heavy and far > 1e-290 and tail.draws <= limits.VISITED_JUMPS * term.clocks:
                is_enough = (tail.beyond() <= allowed / 1000) & (tail.chances < chance / 100)
                least = max(tail.chances[is_enough.argmax() if is_enough.any() else -1], _LEAST_TILTED)
                earlier = tilts.get((tail.place, tail.side), Tilt(tail.place, tail.side, chance, least))
                tilts[tail.place, tail.side] = earlier._replace(least=min(earlier.least, least))
        return [tilt for tilt in tilts.values() if tilt.least < tilt.chance]

    def missed(self, tilts: list[Tilt]) -> "Missed":
        least: dict[tuple[int | None, int], float] = {(tilt.place, tilt.side): tilt.least for tilt in tilts}
        masses = np.zeros(len(_PATH_COUNTS))
        for tail in self.ends:
            key = tail.place, tail.side
            masses = np.maximum(masses, tail.at(least[key], tail.beyond()) if key in least else tail.missed())
        return Missed(_SAFETY * np.maximum.accumulate(masses[::-1])[::-1])


@dataclass(frozen=True)
class Missed:
    """How much of the mean lies on paths so rare that a given number of them is likely to hold none."""

    masses: np.ndarray

    def __call__(self, paths: np.ndarray | float) -> np.ndarray:
        return self.masses[np.maximum(np.searchsorted(_PATH_COUNTS, paths, side="right") - 1, 0)]

    @property
    def always(self) -> float:
        """What no number of paths would find."""
        return float(self.masses[-1])
