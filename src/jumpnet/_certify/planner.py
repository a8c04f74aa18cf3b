"""Planning a certificate from cheap validations: how many points, paths and levels it needs, and what it will say.

Its numbers are tuned for speed. No bound rests on them, since `attempt.certify` draws its own points and paths.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from .._core.budget import Clock, work_in
from .._core.kernels import power_of_two
from .._paths.simulator import Simulator
from .._sampling.importance import ImportanceSampler
from .._sampling.labels import Hierarchy
from .._sampling.region_sampler import Draw
from . import attempt
from .attempt import LEAST_POINTS
from .certificate import Certificate
from .confidence import LABEL_REPLICATES, SquaredError, margin
from .gradient_error import gradient_error
from .level_choice import LevelChoice
from .residuals import Candidate, Residual, Sample
from .step_bias import Resolution
from .task import Task

_MOST_POINTS = 65536
_VALIDATION_POINTS = 1024
# The estimate of the gradient's error costs about this many points.
_GRADIENT_POINTS = 512
# A certificate's own estimate is noisy, so a forecast allows this many of its margin.
_CAUTION = 1.3
# A forecast within this share of the tolerance is safe enough to act on.
SAFE = 0.95
# A certificate may take the time left over this, which leaves a third of it for validations.
_TIME_DIVISOR = 1.5
# Sobol paths halve their noise with about 2 to this power times as many, and at most so many times more are added.
_PATHS_POWER = 1.3
_MOST_GROWTH = 16
# Modelled seconds: for a validation's points, and the least and the most for a certificate's extra points.
_VALIDATION_SECONDS = 0.1
_LEAST_EXTRA_SECONDS = 0.2
_MOST_EXTRA_SECONDS = 1
# A validation that takes longer than this shows the speed by itself.
_TELLING_SECONDS = 3
# The most coordinates in all the points of a validation, and of a certificate.
_VALIDATION_NUMBERS = 2**21
_CERTIFICATE_NUMBERS = 2**23
# Two figures within this factor count as close.
_CLOSE = 1.2


class Validation(NamedTuple):
    """Absolute figures. `forecast` is the bound that a certificate would likely give."""

    error: float
    forecast: float
    norm: float


@dataclass
class _Term:
    """What has been chosen and learnt for one term of the bound."""

    draw: Draw
    levels: LevelChoice
    paths: int
    # The last sample, and the paths and the top level that it had.
    sample: Sample | None = None
    sampled_with: tuple[int, int] | None = None
    known_biases: dict[Resolution, float] = field(default_factory=dict)

    @property
    def setting(self) -> tuple[int, int]:
        return self.paths, self.levels.hierarchy.top

    @property
    def residual(self) -> Residual:
        resolution = self.levels.resolution
        return Residual(self.draw, self.levels.hierarchy, self.paths, resolution, self.known_biases.get(resolution))

    def keep(self, sample: Sample) -> None:
        self.sample = sample
        self.sampled_with = self.setting

    def mean_paths(self, block: int) -> float:
        fractions = 1 if self.sample is None else self.sample.fractions
        return float(np.maximum(fractions * self.paths, block).mean())


class _Forecast(NamedTuple):
    """The parts of the bound, as roots. Lists have an entry for each term."""

    error: float
    least_error: float
    sampled_bound: float
    biases: list[float]
    noises: list[float]
    missed: float
    rounding: float

    @property
    def bound(self) -> float:
        return self.sampled_bound + sum(self.biases) + self.rounding + self.missed


class Planner:
    """It keeps its choices, and the labels of its validations, from one candidate to the next."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._pilot = task.pilot
        self._target = task.target
        draws = [task.region.draw, *task.target.further_terms]
        self._terms = [_Term(draw, LevelChoice(task.pilot), task.pilot.simulator.block) for draw in draws]
        self._has_importance = False
        self._points = LEAST_POINTS
        self._last_error = 0.0
        self._network_cost = 0.0
        self._speeds: list[float] = []

    def hierarchy(
        self, simulator: Simulator, rng: np.random.Generator, error: float, harmless: float, work: float
    ) -> Hierarchy:
        """For labels whose step bias is small beside a network's expected error, if finding them fits in `work`.

        Corrections add noise and work, so they are left out if together they change no more than is `harmless`.
        """
        term = self._terms[0]
        allowed = self.task.tolerance.allows(self._pilot.norm)
        term.levels.aim(simulator, term.draw, rng, max(error, allowed) / 4, work)
        hierarchy = term.levels.hierarchy
        return Hierarchy(hierarchy.base) if term.levels.base_bias <= harmless else hierarchy

    def _point_work(self, term: _Term) -> float:
        simulator = self._pilot.simulator
        path = term.levels.hierarchy.cost(simulator) + self._target.network_calls * self._network_cost
        return LABEL_REPLICATES * term.mean_paths(simulator.block) * path + self._network_cost

    def _bias_work(self, term: _Term) -> float:
        is_needed = self._pilot.has_levels and term.levels.resolution not in term.known_biases
        return term.levels.work if is_needed else 0

    @property
    def work(self) -> float:
        """The modelled cost of the next certificate."""
        points = self._points + _GRADIENT_POINTS
        return sum(points * self._point_work(term) + self._bias_work(term) for term in self._terms)

    @property
    def speed(self) -> float:
        """Modelled work done in a second. Compilation and small calls only ever lower a measurement of it."""
        return max(self._speeds[-3:], default=work_in(0.5))

    def plan(self, candidate: Candidate) -> attempt.Plan:
        """As the last validation, of this candidate, left it."""
        notes = list(self._target.assumptions)
        if parameters := self.task.region.domain.parameters:
            notes.append(f"the error is averaged over {', '.join(parameters)}, each uniform on its range")
        if memory := self.task.region.domain.memory:
            notes.append(f"the error is averaged over the memory {', '.join(memory)}, each uniform in the region")
        terms = tuple(term.residual for term in self._terms)
        simulator = self._target.simulator(candidate.function)
        return attempt.Plan(self._pilot, simulator, terms, self._points, self.task.tolerance, tuple(notes))

    def certify(self, candidate: Candidate, rng: np.random.Generator, alpha: float) -> Certificate:
        """Make an attempt with the `plan`, and learn from it."""
        plan = self.plan(candidate)
        certificate, samples, biases = attempt.certify(candidate, plan, rng, alpha)
        for term, sample, bias in zip(self._terms, samples, biases, strict=True):
            # If this attempt fails, its larger sample is the better guide to the next.
            term.keep(sample)
            if not self._target.labels_go_stale:
                term.known_biases[term.levels.resolution] = bias
        paths = self._terms[0].mean_paths(plan.simulator.block)
        return replace(certificate, gradient_error=gradient_error(candidate, plan, self.task.region, paths, rng))

    def validate(
        self,
        candidate: Candidate,
        rng: np.random.Generator,
        alpha: float,
        most_work: float,
        clock: Clock,
        *,
        tight: bool = False,
    ) -> Validation:
        """Estimate the error, and plan a certificate that costs at most `most_work` and fits in the clock's time.

        Paths are added until the forecast is close to the error itself or, unless `tight`, until it is clear
        whether the tolerance is met.
        """
        simulator = self._adapt_to(candidate, rng)
        while True:
            errors = [self._error(term, candidate, simulator, rng) for term in self._terms]
            work = min(most_work, clock.left() * self.speed / _TIME_DIVISOR)
            allowed = 0 if tight else self.task.tolerance.allows(errors[0].norm)
            forecast = self._forecast(errors, simulator, rng, alpha, allowed, work)
            bias_work = sum(map(self._bias_work, self._terms))
            # How many times its present size the certificate could be.
            room = (work - bias_work) / (self.work - bias_work)
            if most_work == math.inf and 1 < room < 2 and forecast.bound > SAFE * allowed:
                # The last certificate of a run: time that is too short for twice the paths goes to more points.
                self._points = min(int(self._points * room), _MOST_POINTS)
            if room < 2 or self._is_settled(forecast, allowed):
                return Validation(forecast.error, forecast.bound, errors[0].norm)
            # The step bias and the labels' noise both add to the bound. Work goes to the one that is cheaper to halve.
            gain_for_work = (forecast.sampled_bound - forecast.error) / (self.work - bias_work)
            if not self._lower_bias(forecast, simulator, rng, gain_for_work, work):
                noisiest = int(np.argmax(forecast.noises))
                wanted = (forecast.noises[noisiest] / (2 * max(forecast.error, allowed / 2, 1e-300))) ** _PATHS_POWER
                self._terms[noisiest].paths *= power_of_two(max(2, min(wanted, room, _MOST_GROWTH)))

    def _adapt_to(self, candidate: Candidate, rng: np.random.Generator) -> Simulator:
        self._network_cost = candidate.cost
        if not self._has_importance:
            # Every network of a run has about the gradients of the first, which are those of u.
            self._terms[0].draw = ImportanceSampler(self.task.region, candidate.values, rng).draw
            self._has_importance = True
        self._target = self._target.near(rng, candidate.values, self._last_error)
        for term, draw in zip(self._terms[1:], self._target.further_terms, strict=True):
            term.draw = draw
        simulator = self._target.simulator(candidate.function)
        for term in self._terms:
            term.levels.aim(simulator, term.draw, rng, math.inf, 0)
        return simulator

    def _error(self, term: _Term, candidate: Candidate, simulator: Simulator, rng: np.random.Generator) -> SquaredError:
        if term.sample is not None and term.sampled_with == term.setting and not self._target.labels_go_stale:
            return term.sample.error_of(candidate)
        affordable = min(
            work_in(_VALIDATION_SECONDS) / self._point_work(term), _VALIDATION_NUMBERS / simulator.problem.dimension
        )
        count = int(np.clip(affordable, _VALIDATION_POINTS, LEAST_POINTS))
        timer = Clock(0)
        sample = term.residual.sample(simulator, count, rng)
        term.keep(sample)
        seconds = timer.elapsed()
        error = sample.error_of(candidate)
        # A small network's time is mostly its compilation, which the next call will not need.
        if self._network_cost > self._point_work(term) / 4:
            seconds = timer.elapsed()
        if seconds > _TELLING_SECONDS:
            # More paths go mostly to points far from the horizon, whose paths may be dearer than the earlier ones.
            self._speeds.clear()
        self._speeds.append(count * self._point_work(term) / seconds)
        return error

    def _forecast(
        self,
        errors: list[SquaredError],
        simulator: Simulator,
        rng: np.random.Generator,
        alpha: float,
        allowed: float,
        work: float,
    ) -> _Forecast:
        """Choose the levels and the points for these errors, and say what bound they would give."""
        self._last_error = sum(math.sqrt(error.estimate) for error in errors)
        small_bias = max(allowed / 4, self._last_error / 5) / len(self._terms)
        biases = [term.levels.aim(simulator, term.draw, rng, small_bias, work / 2) for term in self._terms]
        # More points cure an error that is concentrated, and are taken when they are cheap.
        cheap_work = max(work_in(_LEAST_EXTRA_SECONDS), min(work / 8, work_in(_MOST_EXTRA_SECONDS)))
        affordable = min(
            cheap_work / sum(map(self._point_work, self._terms)), _CERTIFICATE_NUMBERS / simulator.problem.dimension
        )
        self._points = int(np.clip(power_of_two(affordable), LEAST_POINTS, _MOST_POINTS))
        cautious = attempt.alpha_of_a_term(alpha, len(self._terms), self._pilot.has_levels) / 2
        squares = [error.estimate + _CAUTION * margin(error.errors, cautious, self._points) for error in errors]
        paths = self._points * LABEL_REPLICATES * self._terms[0].mean_paths(simulator.block)
        gain = attempt.gain([term.sample for term in self._terms if term.sample])
        return _Forecast(
            error=self._last_error,
            least_error=sum(math.sqrt(error.lower_bound()) for error in errors),
            sampled_bound=sum(map(math.sqrt, squares)),
            biases=biases,
            noises=[math.sqrt(error.variances.mean()) for error in errors],
            missed=gain * float(self._pilot.missed(paths)),
            rounding=gain * self._pilot.rounding,
        )

    def _is_settled(self, forecast: _Forecast, allowed: float) -> bool:
        """Whether more paths would change neither the verdict nor, by much, the bound."""
        if forecast.bound <= SAFE * allowed:
            return True
        # What rare paths hold falls only with more paths, however clear the error is.
        if forecast.missed > max(allowed, forecast.error) / 4 > self._pilot.missed.always:
            return False
        surely_misses = forecast.least_error > _CLOSE * allowed > 0
        is_tight = forecast.least_error >= 0.6 * forecast.error and forecast.sampled_bound <= _CLOSE * forecast.error
        is_quiet = max(forecast.noises) <= max(0.5 * forecast.error, forecast.rounding)
        return surely_misses or is_tight or is_quiet

    def _lower_bias(
        self, forecast: _Forecast, simulator: Simulator, rng: np.random.Generator, gain_for_work: float, work: float
    ) -> bool:
        """Aim below the largest step bias, if it is larger for its cost than this gain. Returns whether it changed."""
        largest = max(forecast.biases)
        term = self._terms[int(np.argmax(forecast.biases))]
        before = term.levels.resolution
        if largest > gain_for_work * term.levels.work:
            term.levels.aim(simulator, term.draw, rng, 0.8 * largest, work / 2)
        return term.levels.resolution != before
