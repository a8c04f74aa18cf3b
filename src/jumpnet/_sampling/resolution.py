"""The coarsest level at which time steps can be trusted to converge.

Payoffs that agree from level to level prove nothing: unstable steps can all run off to one side, where a bounded
payoff is flat. So the level comes from the coefficients, read along paths, and the states must then bear it out.
"""

import math
from typing import NamedTuple

import numpy as np

from .._core.arrays import Float, Points, Seeds
from .._core.errors import Unresolved
from .._paths.bridge import MAX_LEVEL
from .._paths.noise import seeds
from .._paths.rates import step_rates
from .._paths.schemes.stepped import Stepped
from .._paths.simulator import VISIT_PATHS, Simulator
from .._paths.state import FORCED
from .._paths.visits import Visits
from .multilevel import LEVELS_FOR_BIAS

# More levels must fit above the coarsest one, to measure its bias.
FINEST_BASE = MAX_LEVEL - LEVELS_FOR_BIAS
# The most for a step times a rate. An explicit step turns unstable at 2.
_STEP_TIMES_RATE = 1.5
# The most jumps that a cell may expect. Far beyond one, the jumps cut the steps and levels stop refining them.
_JUMPS_IN_CELL = 4
# The most that one step's noise may change the diffusion, as (new - old)^2 / (new^2 + old^2).
_NOISE_CHANGE = 0.3
# Rates are judged where paths mostly are: at this quantile. The very largest can add only so many levels.
_TYPICAL = 0.9
_LEVELS_FOR_LARGEST = 4
# Two levels agree if their states' laws are within this share of their spread, or else of the way that they have come.
_SHARE_OF_SPREAD = 0.3
_SHARE_OF_MOVE = 1e-3
# Rows for each start: times at which rates are read, and seeds with which the laws are compared.
_ROWS = 16
# The most modelled work, and the most numbers, for one visit.
_WORK = 3e8
_NUMBERS = 2**21


def coarsest_level(simulator: Simulator, starts: Points, rng: np.random.Generator) -> int:
    """For a simulator in double precision, which is also told how many jumps to expect.

    The first of the `starts` matter most: where paths are dear, only those are followed.
    """
    span = float(simulator.problem.horizon - starts[:, 0].min())
    simulator.expect(simulator.intensities(starts).mean(1) * span, span)
    if not isinstance(simulator.scheme, Stepped) or not span:
        return 0
    survey = _Survey(simulator, starts, seeds(rng, len(starts) * _ROWS), rng)
    if not simulator.scheme.is_exact:
        return survey.converging_level(survey.resolving_level())
    model = simulator.model
    if any("x" in term.intensity.uses or model.reads_memory(term.intensity) for term in model.terms):
        survey.count_jumps(survey.visited(0, is_final=True))
    return 0


def explicit_level(simulator: Simulator, starts: Points, rng: np.random.Generator) -> int:
    """The first level at which plain Euler steps over the whole time would be stable at these points."""
    if not isinstance(simulator.scheme, Stepped):
        return 0
    steps = simulator.problem.horizon - starts[:, 0]
    return max(_levels_over(step_rates(simulator.scheme, starts[:, None], steps, rng).drift.max()), 0)


def _levels_over(multiple: float, limit: float = _STEP_TIMES_RATE) -> int:
    """How often a step must be halved for this multiple of it to come within the limit. It may be negative."""
    return math.ceil(math.log2(np.clip(multiple / limit, 2.0**-MAX_LEVEL, 2.0**MAX_LEVEL)))


class _Ends(NamedTuple):
    """For each start, the sorted ends of its paths: each coordinate's displacement, and the log discount."""

    values: Float[np.ndarray, "starts d+1 paths"]

    def agrees_with(self, finer: "_Ends") -> bool:
        """By the Wasserstein distance between the laws, less their outer twentieths.

        It is never more than the distance between coupled paths, and unlike that it also falls for a variance that
        sits on its floor, whose paths converge in law but hardly at all one by one.
        """
        count = min(len(self.values), len(finer.values))
        coarse = self.values[:count]
        fine = finer.values[:count]
        cut = fine.shape[2] // 20
        distance = np.abs(coarse - fine)[..., cut:-cut].mean(2)
        middle = np.median(fine, 2)
        spread = np.abs(fine - middle[..., None]).mean(2)
        return bool((distance <= _SHARE_OF_SPREAD * spread + _SHARE_OF_MOVE * np.abs(middle) + 1e-12).all())


class _Survey:
    def __init__(self, simulator: Simulator, starts: Points, words: Seeds, rng: np.random.Generator) -> None:
        self.simulator = simulator
        self.starts = starts
        self.words = words
        self.rng = rng

    def _rows(self, level: int) -> np.ndarray:
        paths = _ROWS * VISIT_PATHS
        affordable = min(_WORK / self.simulator.cost(level), _NUMBERS / self.simulator.problem.dimension) / paths
        return np.repeat(self.starts[: max(int(affordable), 1)], _ROWS, 0)

    def _visit(self, rows: Points, level: int, until: np.ndarray | None, is_final: bool) -> Visits | None:
        """None if some paths are not finite, unless that `is_final`."""
        words = self.words[: len(rows)]
        visits = self.simulator.visit(rows, words, VISIT_PATHS, level, until, FORCED)
        if is_final:
            return self.simulator.checked(visits, rows, words, level)
        return visits if visits.is_finite.all() else None

    def visited(self, level: int, is_final: bool) -> np.ndarray | None:
        """Points on the paths, with shape (starts * times, paths, .)."""
        rows = self._rows(level)
        shares = np.resize(np.arange(1, _ROWS + 1) / _ROWS, len(rows))
        times = rows[:, 0] + shares * (self.simulator.problem.horizon - rows[:, 0])
        visits = self._visit(rows, level, times, is_final)
        return None if visits is None else visits.as_points(rows, times)

    def count_jumps(self, visited: np.ndarray | None) -> None:
        assert visited is not None
        rates = self.simulator.intensities(visited.reshape(-1, visited.shape[2]))
        self.simulator.expect(rates.mean(1) * self.simulator.span, self.simulator.span)

    def _wanted(self, points: Points, level: int) -> tuple[int, int]:
        """The levels that the typical rates at these points call for, and that the largest explicit rate does."""
        scheme = self.simulator.scheme
        assert isinstance(scheme, Stepped)
        knots = np.unique(scheme.model.knots)
        if len(knots) > 2:
            # A rate may be large only within one piece, which no visit need have fallen in.
            pieces = np.argsort(np.diff(knots))[np.linspace(0, len(knots) - 2, len(points)).astype(int)]
            moved = points.copy()
            moved[..., 0] = (knots[pieces] + knots[pieces + 1])[:, None] / 2
            points = np.concatenate([points, moved])
        piece_lengths = np.diff(knots)[np.clip(np.searchsorted(knots, points[:, 0, 0]) - 1, 0, len(knots) - 2)]
        longest = min(scheme.longest_step, self.simulator.span)
        steps = np.minimum(piece_lengths, longest) / 2**level
        rates = step_rates(scheme, points, steps, self.rng)

        def typical(values: np.ndarray) -> float:
            return float(np.quantile(values, _TYPICAL, axis=1).max())

        more = max(_levels_over(typical(rates.drift)), _levels_over(typical(rates.discount)))
        more = max(more, _levels_over(typical(rates.jumps), _JUMPS_IN_CELL))
        # Margins can move against each other by chance, but not on every path.
        more = max(more, _levels_over(rates.corridor.min(1).max()))
        noise_change = (rates.noise_change.sum(0) / (rates.noise.sum(0) + 1e-300)).max()
        more = max(more, _levels_over(noise_change, _NOISE_CHANGE))
        # A rate that varies gets larger on paths that the survey has not seen.
        largest = 3 * rates.explicit.max() - 2 * np.median(rates.explicit)
        return level + more, level + _levels_over(largest)

    def resolving_level(self) -> int:
        """The first level whose steps are short beside every rate along its own paths."""
        typical, stable = self._wanted(np.repeat(self.starts[:, None], VISIT_PATHS, 1), 0)
        # Long steps can overflow where short ones do not, but not for ever.
        last_chance = min(max(8, typical + 2, stable + 2), FINEST_BASE)
        level = 0
        least = 0
        while True:
            visited = self.visited(level, is_final=level >= last_chance)
            if visited is None:
                least = level + 1
                wanted = last_chance
            else:
                self.count_jumps(visited)
                typical, stable = self._wanted(visited, level)
                wanted = max(typical, min(stable, max(typical, 0) + _LEVELS_FOR_LARGEST), least)
                if wanted <= level:
                    return max(wanted, level - 1)
            if level >= FINEST_BASE:
                raise Unresolved(f"the process changes too fast for {2**FINEST_BASE:,} time steps to follow")
            # Rates along unresolved paths can be far too large, so the search does not leap to what they call for.
            level = min(wanted, level + 2, FINEST_BASE)

    def _ends(self, level: int) -> _Ends | None:
        visits = self._visit(self._rows(level), level, None, is_final=level > FINEST_BASE)
        if visits is None:
            return None
        values = np.concatenate([visits.displacement, np.maximum(visits.log_discount, -50)[:, None]], 1)
        by_start = np.nan_to_num(values).reshape(-1, _ROWS, *values.shape[1:]).swapaxes(1, 2)
        return _Ends(np.sort(by_start.reshape(*by_start.shape[:2], -1)))

    def converging_level(self, first: int) -> int:
        """The first level, from this one on, whose states the next level changes little."""
        coarse = self._ends(first)
        for level in range(first, FINEST_BASE + 1):
            fine = self._ends(level + 1)
            if coarse and fine and coarse.agrees_with(fine):
                return level
            coarse = fine
        raise Unresolved(f"the states do not converge by {2**FINEST_BASE:,} time steps")
