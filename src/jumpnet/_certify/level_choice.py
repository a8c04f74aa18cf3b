"""Choosing the levels of one term's labels. It uses randomness of its own, so a later bound owes nothing to it."""

import math

import numpy as np

from .._paths.bridge import MAX_LEVEL
from .._paths.simulator import Simulator
from .._sampling.labels import Hierarchy
from .._sampling.multilevel import LEVELS_FOR_BIAS, correction, correction_cost
from .._sampling.pilot import Pilot
from .._sampling.region_sampler import Draw
from .confidence import LABEL_REPLICATES, SquaredError
from .failure_budget import ALPHA
from .step_bias import BIAS_POINTS, Resolution, StepBias, measure_step_bias, sample_levels

_TRIAL_POINTS = 256
_VARIANCE_POINTS = 128
# A measurement runs four levels, which cost about this many paths of the finest, and then any twins of three.
_PATHS_MEASURED = 1.9
_TWINS_MEASURED = 1.7
# Four times as many points narrow the noise's part of the bound by about the fourth root of 4.
_NARROWING = 1.25
# A bound is seldom less than this multiple of the bias that is beyond doubt.
_LEAST_EXCESS = 1.3
# Where that bias is above this share of the aim, more paths will not do, and a finer level is taken.
_MOSTLY_BIAS = 0.4
_LEAST_FRACTION = 1 / 256


class LevelChoice:
    """`hierarchy` and `resolution` are the choice so far. `base_bias` is about how much its corrections add in all."""

    def __init__(self, pilot: Pilot) -> None:
        self._pilot = pilot
        self.hierarchy = Hierarchy()
        self.base_bias = 0.0
        self.resolution = Resolution(pilot.level + LEVELS_FOR_BIAS, pilot.simulator.block)
        self._trial: StepBias | None = None

    @property
    def work(self) -> float:
        """The modelled cost of a bound on the bias."""
        top, paths = self.resolution
        simulator = self._pilot.simulator
        each = _PATHS_MEASURED + (_TWINS_MEASURED if simulator.scheme.has_antithetic else 0)
        return BIAS_POINTS * LABEL_REPLICATES * paths * each * simulator.cost(top)

    def aim(self, simulator: Simulator, draw: Draw, rng: np.random.Generator, bias: float, work: float) -> float:
        """Refine until the bound should be within `bias`, or would cost more than `work`. Returns that forecast."""
        if not self._pilot.has_levels:
            return 0
        while True:
            trial = self._trial or measure_step_bias(
                simulator, draw, self.resolution, _TRIAL_POINTS, self._pilot.rounding, rng, ALPHA
            )
            self._trial = trial
            forecast = max(trial.bound / _NARROWING, min(trial.least * _LEAST_EXCESS, trial.bound))
            if forecast <= bias or 2 * self.work > work:
                break
            top, paths = self.resolution
            if (trial.least > _MOSTLY_BIAS * bias or trial.is_next_level_cheaper) and top < MAX_LEVEL:
                self.resolution = Resolution(top + 1, paths)
            else:
                is_far = forecast > 2 * bias and 4 * self.work <= work
                self.resolution = Resolution(top, 4 * paths if is_far else 2 * paths)
            self._trial = None
        if self.hierarchy.top != self.resolution.top:
            self._choose_hierarchy(simulator, draw, rng)
        return forecast

    def _choose_hierarchy(self, simulator: Simulator, draw: Draw, rng: np.random.Generator) -> None:
        """Each level gets paths in proportion to sqrt(variance / cost), which is optimal (Giles, 2008).

        The total cost then goes as the square of the sum of sqrt(variance * cost), and the base makes that least.
        """
        run, weights = sample_levels(simulator, draw, _VARIANCE_POINTS, simulator.block, rng)
        scheme = simulator.scheme
        levels = range(self._pilot.level, self.resolution.top + 1)
        costs = np.array([simulator.cost(level) for level in levels])
        variances = np.array([run(level, 1).var(1, ddof=1) @ weights for level in levels]) + 1e-300
        corrections = np.array([correction(scheme, run, level) for level in levels[1:]])
        corrections[-1] *= 1 + scheme.extrapolation
        # A correction's mean counts as noise too, where it runs on only some replicates.
        finer_variances = (corrections.var(2, ddof=1) + 0.3 * corrections.mean(2) ** 2) @ weights
        finer_costs = correction_cost(scheme) * costs[1:]
        finer = np.sqrt(finer_variances * finer_costs)
        base = int(np.argmin([np.sqrt(variances[j] * costs[j]) + finer[j:].sum() for j in range(len(finer))]))
        fractions = np.sqrt(finer_variances / finer_costs / (variances[base] / costs[base]))[base:]
        self.hierarchy = Hierarchy(levels[base], tuple(np.clip(fractions, _LEAST_FRACTION, 1)))
        self.base_bias = math.sqrt(SquaredError(0, corrections[base:].sum(0), weights).estimate)
