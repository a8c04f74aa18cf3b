"""Measuring a callable's error: cheap readings that steer, and certificates from fresh randomness."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.budget import Clock
from .._core.collectives import capacity
from .._core.kernels import power_of_two
from .._paths.noise import seeds
from .._sampling.confidence import REPLICATES, SquaredError, margin
from .._sampling.importance import TiltedSampler, Values
from .._sampling.labels import Ladder, StepBias
from .._sampling.pilot import Pilot
from .._sampling.region_sampler import RegionSampler
from .._sampling.tails import TOO_HEAVY
from .._sampling.tolerance import Tolerance
from .certificate import Certificate
from .gronwall import PathSampler

_POINTS, _MOST_POINTS, _READING_POINTS = 4096, 65536, 1024
# The part of a certificate's failure rate that the bound on the step bias spends.
_BIAS_SHARE = 0.2
# Until the payoffs add up to this many of the largest, as many again may not have been seen.
_UNSEEN_OUTLIERS = 100
# A certificate's own estimate is noisy, so a forecast allows this many of its margin.
_CAUTION = 1.3


class Measured(NamedTuple):
    """A function from points to values, the pytree that a semilinear source calls for it, and a value's cost."""

    values: Values
    solution: Any = None
    cost: float = 0


class Reading(NamedTuple):
    """Absolute figures. `forecast` is the bound that a certificate would likely give, and `noise` a label's."""

    error: float
    forecast: float
    noise: float
    norm: float


class _Sample(NamedTuple):
    points: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    paths: int
    # Of the payoffs' distances from a typical one: the largest, and how many of that size would add up to all.
    largest: float
    support: float


def _compare(values: Values, sample: _Sample) -> SquaredError:
    return SquaredError(values(sample.points), sample.labels, sample.weights)


class _Part:
    """One term of the bound: the residual over the region, or, for a semilinear source, along the paths."""

    def __init__(self, pilot: Pilot, draw: Callable[..., Any]) -> None:
        self.draw = draw
        self.bias = StepBias(pilot, lambda rng, count: self.draw(rng, count, 1.5))
        self.paths = pilot.simulator.block
        self.kept: tuple[Any, _Sample] | None = None
        self._shares = np.ones(1)

    @property
    def plan(self) -> tuple[int, int]:
        return self.paths, self.bias.ladder.top

    @property
    def mean_paths(self) -> float:
        return float(np.maximum(self._shares * self.paths, self.bias.pilot.simulator.block).mean())

    def sample(self, rng: np.random.Generator, count: int, solution: Any) -> _Sample:
        """A point's noise counts by its weight, so light points get fewer paths: down to a sixteenth of `paths`."""
        points, weights = self.draw(rng, count, 4)
        with np.errstate(all="ignore"):
            relative = np.nan_to_num(weights / weights.max(), nan=1)
        self._shares = 2 ** np.ceil(np.log2(relative.clip(1 / 16, 1)))
        counts = np.maximum(self._shares * self.paths, self.bias.pilot.simulator.block).astype(int)
        labels, total, largest = np.empty((count, REPLICATES)), 0.0, 1e-300
        for paths in np.unique(counts).tolist():
            rows = counts == paths
            sums = self.bias.ladder.draw(rng, points[rows, None], REPLICATES, paths, solution)
            labels[rows], sizes = sums.mean[..., 0], np.sqrt(relative[rows])[:, None, None]
            total, largest = total + (sizes * sums.magnitude).sum() * paths, max(largest, (sizes * sums.largest).max())
        return _Sample(points, weights, labels, REPLICATES * int(counts.sum()), largest, total / largest)


class Certifier:
    """Keeps its plan, and the labels of its readings, from one network to the next."""

    def __init__(self, pilot: Pilot, region: RegionSampler, tolerance: Tolerance) -> None:
        self.pilot, self.region, self.tolerance = pilot, region, tolerance
        self.along_paths = PathSampler(pilot, region) if pilot.simulator.problem.is_semilinear else None
        self._parts = [_Part(pilot, sampler.draw) for sampler in (region, self.along_paths) if sampler]
        self._tilted: TiltedSampler | None = None
        self._count, self._error, self._network_cost = _POINTS, 0.0, 0.0
        self._speeds: list[float] = []

    def ladder(self, rng: np.random.Generator, target: float, work: float, solution: Any = None) -> Ladder:
        """Labels whose step bias is small beside an error of `target`, if finding them fits in `work`."""
        self._parts[0].bias.aim(rng, target / 4, work, solution)
        return self._parts[0].bias.ladder

    def _point_work(self, part: _Part) -> float:
        source = self._network_cost / 8 if self.along_paths else 0
        return REPLICATES * part.mean_paths * (part.bias.ladder.cost() + source) + self._network_cost

    @property
    def work(self) -> float:
        """The modelled cost of the next certificate."""
        return sum((self._count + 512) * self._point_work(part) + part.bias.work for part in self._parts)

    @property
    def speed(self) -> float:
        """Modelled work done in a second. Compilation and small calls only ever lower a measurement of it."""
        return max(self._speeds[-3:] or [0.5e9 * capacity()])

    def read(
        self, network: Measured, rng: np.random.Generator, share: float, most: float, clock: Clock, tight: bool = False
    ) -> Reading:
        """Estimate the error, and plan a certificate that costs at most `most` work and fits in the clock's time.

        Paths are added until the forecast is close to the error itself or, unless `tight`, until it is clear
        whether the tolerance is met.
        """
        values, solution, cost = network
        self._network_cost = cost
        if self._tilted is None:
            # Every network of a run has about the gradients of the first, which are those of u.
            self._tilted = TiltedSampler(self.region, values, rng)
            self._parts[0].draw = self._tilted.draw
        if self.along_paths:
            self.along_paths.measure_slopes(rng, values, self._error)
        for part in self._parts:
            part.bias.aim(rng, math.inf, 0, solution)
        while True:
            errors = [self._errors(part, values, rng, solution) for part in self._parts]
            # Readings take up to a third of the time.
            work = min(most, clock.left() * self.speed / 1.5)
            self._error, norm = sum(math.sqrt(error.estimate) for error in errors), errors[0].norm
            target = 0 if tight else self.tolerance.allows(norm)
            aim = max(target / 4, self._error / 5) / len(self._parts)
            biases = [part.bias.aim(rng, aim, work / 2, solution) for part in self._parts]
            # More points cure an error that is concentrated, and are taken when they are cheap.
            point_work = sum(map(self._point_work, self._parts))
            cheap = min(
                max(0.2e9 * capacity(), min(work, 8e9 * capacity()) / 8) / point_work,
                2**23 / self.region.domain.dimension,
            )
            self._count = int(np.clip(power_of_two(cheap), _POINTS, _MOST_POINTS))
            margins = [_CAUTION * margin(error.errors, self._share(share) / 2, self._count) for error in errors]
            bounds = [math.sqrt(error.estimate + more) for error, more in zip(errors, margins, strict=True)]
            missed = float(self.pilot.missed(self._count * REPLICATES * self._parts[0].mean_paths))
            forecast = sum(bounds) + sum(biases) + self.pilot.rounding + missed
            noises = [math.sqrt(error.variances.mean()) for error in errors]
            worst = int(np.argmax(noises))
            least = sum(math.sqrt(error.lower_bound()) for error in errors)
            is_close = least > 1.2 * target > 0 or (least >= 0.6 * self._error and sum(bounds) <= 1.2 * self._error)
            is_clear = noises[worst] <= 0.5 * self._error or noises[worst] <= self.pilot.rounding
            fixed = sum(part.bias.work for part in self._parts)
            room = (work - fixed) / (self.work - fixed)
            if most == math.inf and 1 < room < 2 and forecast > 0.95 * target:
                # The last certificate of a run: time that is too short for twice the paths goes to more points.
                self._count = min(int(self._count * room), _MOST_POINTS)
            # What rare paths hold falls only with more paths, however clear the error is.
            needs_paths = missed > max(target, self._error) / 4 > self.pilot.missed.always
            if forecast <= 0.95 * target or ((is_close or is_clear) and not needs_paths) or room < 2:
                return Reading(self._error, forecast, sum(noises), norm)
            # The step bias and the labels' noise both add to the bound. Work goes to the one that is cheaper to halve.
            rate = (sum(bounds) - self._error) / (self.work - fixed)
            if self._parts[int(np.argmax(biases))].bias.refine(rng, max(biases), rate, work / 2, solution):
                continue
            wanted = (noises[worst] / (2 * max(self._error, target / 2, 1e-300))) ** 1.3
            self._parts[worst].paths *= power_of_two(max(2, min(wanted, room, 16)))

    def _errors(self, part: _Part, values: Values, rng: np.random.Generator, solution: Any) -> SquaredError:
        if part.kept is None or part.kept[0] != part.plan or self.along_paths:
            cheap = 0.1e9 * capacity() / self._point_work(part)
            count = int(np.clip(min(cheap, 2**21 / self.region.domain.dimension), _READING_POINTS, _POINTS))
            timer = Clock(0)
            part.kept = part.plan, part.sample(rng, count, solution)
            seconds, error = timer.elapsed(), _compare(values, part.kept[1])
            # A small network's time is mostly its compilation, which the next call will not need.
            is_heavy = self._network_cost > self._point_work(part) / 4
            self._speeds.append(count * self._point_work(part) / (timer.elapsed() if is_heavy else seconds))
            return error
        return _compare(values, part.kept[1])

    def _share(self, share: float) -> float:
        return share * (1 - _BIAS_SHARE * self.pilot.has_levels) / len(self._parts)

    def certify(self, network: Measured, rng: np.random.Generator, share: float) -> Certificate:
        """One look, as the last `read` planned it, that spends `share` of the allowed failure rate."""
        values, solution, _ = network
        samples = [part.sample(rng, self._count, solution) for part in self._parts]
        errors = [_compare(values, sample) for sample in samples]
        # If this look fails, its larger sample is the better guide to the next.
        for part, sample in zip(self._parts, samples, strict=True):
            part.kept = part.plan, sample
        bias = sum(part.bias.bound(rng, share * _BIAS_SHARE / len(errors), solution) for part in self._parts)
        region, share = errors[0], self._share(share)
        extra = sum(math.sqrt(error.bound(share)) for error in errors[1:]) + bias + self.pilot.rounding
        extra += float(self.pilot.missed(samples[0].paths))
        estimate, norm = sum(math.sqrt(error.estimate) for error in errors), region.norm
        absolute = math.sqrt(region.bound(share)) + extra
        # The norm is itself a sample, and biased by the steps.
        least = math.sqrt(max(norm**2 - 2 * region.squares.std() / self._count**0.5, 0)) - extra
        relative = math.sqrt(region.relative_bound(share))
        relative = relative * (1 + extra / least) + extra / least if least > 0 else math.inf
        notes = [self.along_paths.note] if self.along_paths else []
        if parameters := self.region.domain.parameters:
            notes.append(f"the error is averaged over {', '.join(parameters)}, each uniform on its range")
        if cause := self._unresolved(samples[0], errors, absolute, bias):
            absolute = relative = math.inf
            notes.append(f"unresolved: {cause}")
        met = relative <= (self.tolerance.relative or -1) or absolute <= (self.tolerance.absolute or -1)
        figures = estimate / norm if norm else math.inf, relative, estimate, absolute, norm, bias
        gradient = self._gradient_error(values, rng, solution)
        paths = round(REPLICATES * self._parts[0].mean_paths)
        return Certificate(met, *figures, gradient, self.tolerance, self._count, paths, tuple(notes))

    def by_time(self, network: Measured, rng: np.random.Generator, edges: np.ndarray) -> list[SquaredError]:
        """The squared error in each band of t, on labels as fine as the last `read` planned."""
        part, errors, count = self._parts[0], [], _POINTS // 8
        for low, high in itertools.pairwise(edges):
            points, weights = self.region.draw(rng, count)
            points[:, 0] = rng.uniform(low, high, count)
            labels = part.bias.ladder.draw(rng, points[:, None], REPLICATES, part.paths, network.solution).mean[..., 0]
            errors.append(SquaredError(network.values(points), labels, weights))
        return errors

    def _unresolved(self, sample: _Sample, errors: list[SquaredError], bound: float, bias: float) -> str | None:
        if bias == math.inf:
            return "finer time steps change the value more and more"
        if not math.isfinite(bound):
            return "the network, or the bound, is not finite at some points"
        if self.pilot.missed(sample.paths) > max(bound / 2, self.tolerance.allows(errors[0].norm)):
            return TOO_HEAVY
        could_matter = _UNSEEN_OUTLIERS * sample.largest / sample.paths > bound / 10
        if sample.support < _UNSEEN_OUTLIERS and (could_matter or not errors[0].norm):
            return "almost every path is worth zero, or a few outweigh all the rest"
        if any(error.is_dominated(self.pilot.rounding) for error in errors):
            return "one point outweighs all the others"
        return None

    def _gradient_error(self, values: Values, rng: np.random.Generator, solution: Any) -> float | None:
        """Compare differences across a short step in a random direction, on shared noise. That holds for any payoff."""
        part, domain, d = self._parts[0], self.region.domain, self.region.domain.dimension
        points, weights = self.region.draw(rng, max(self._count // 16, 256), 2)
        step = np.zeros_like(points)
        step[:, 1 : 1 + d] = 0.03 * np.ptp(points[:, 1 : 1 + d], axis=0).astype(bool) * points[:, 1 : 1 + d].std(0)
        step *= rng.choice([-1.0, 1.0], step.shape)
        if not step.any():
            return None
        ends, key = [np.clip(points + sign * step, *domain.box) for sign in (1, -1)], seeds(rng)
        paths = power_of_two(part.mean_paths)
        up, down = (
            part.bias.ladder.draw(np.random.default_rng(key), end[:, None], REPLICATES, paths, solution).mean[..., 0]
            for end in ends
        )
        error = SquaredError(values(ends[0]) - values(ends[1]), up - down, weights)
        is_known = 0 < error.norm < math.inf and math.isfinite(error.estimate)
        return math.sqrt(error.estimate) / error.norm if is_known else None
