"""One attempt to certify. The guarantee rests on this page and what it calls; it has no state, clock or tuning.

For the root mean square over the region, the triangle inequality gives

    |candidate - u| <= sum over the terms of (|candidate - labels' mean| + step bias + rounding + rare paths).

The plan is fixed before anything is drawn here, so its points, paths and levels can make the bound loose, but not
wrong. It is trusted for three things: the pilot's findings, the constants in a term's weights, and a `known_bias`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._paths.simulator import Simulator
from .._sampling.pilot import Pilot
from .._sampling.tails import TOO_HEAVY
from .._sampling.tolerance import Tolerance
from .certificate import Certificate
from .confidence import SquaredError
from .residuals import Candidate, Residual, Sample
from .step_bias import BIAS_POINTS, measure_step_bias

# With fewer points, the skewness of squared errors is too much for Hall's bound.
LEAST_POINTS = 4096
# Where there are time steps, the bounds on their bias spend this share of alpha.
_BIAS_SHARE = 0.2
# Until the payoffs add up to this many of the largest, as many again may not have been seen.
_UNSEEN_OUTLIERS = 100
# They are ignored only if they could not change the bound by this share of it.
_NEGLIGIBLE = 0.1


@dataclass(frozen=True)
class Plan:
    """The first of the `terms` is over the region itself. `notes` say what the bound assumes."""

    pilot: Pilot
    simulator: Simulator
    terms: tuple[Residual, ...]
    points: int
    tolerance: Tolerance
    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        assert self.points >= LEAST_POINTS
        # The bias is bounded on the level that the labels reach.
        assert not self.pilot.has_levels or all(term.hierarchy.top == term.resolution.top for term in self.terms)


class Attempt(NamedTuple):
    """The certificate, and for each term what a later plan may learn from."""

    certificate: Certificate
    samples: list[Sample]
    biases: list[float]


def alpha_of_a_term(alpha: float, terms: int, has_levels: bool) -> float:
    """By the union bound, each bound that is added gets a part of alpha."""
    return alpha * (1 - _BIAS_SHARE if has_levels else 1) / terms


def gain(samples: Sequence[Sample]) -> float:
    """What an error of 1 in every label adds to all the terms. The first has weights of mean one."""
    return 1 + sum(math.sqrt(sample.weights.mean()) for sample in samples[1:])


def certify(candidate: Candidate, plan: Plan, rng: np.random.Generator, alpha: float) -> Attempt:
    """Bounds that are each meant to fail with probability `alpha` at most. The candidate must predate these draws."""
    pilot = plan.pilot
    samples = [term.sample(plan.simulator, plan.points, rng) for term in plan.terms]
    errors = [sample.error_of(candidate) for sample in samples]
    biases = [_bias(term, plan, rng, alpha * _BIAS_SHARE / len(plan.terms)) for term in plan.terms]
    each = alpha_of_a_term(alpha, len(plan.terms), pilot.has_levels)
    on_region, *others = errors
    missed = float(pilot.missed(samples[0].total_paths))
    unsampled = gain(samples) * (pilot.rounding + missed)
    rest = sum(math.sqrt(error.bound(each)) for error in others) + sum(biases) + unsampled
    absolute = math.sqrt(on_region.bound(each)) + rest
    # The norm of u is that of the labels' mean, less `rest` at worst.
    least_norm = on_region.least_norm - rest
    relative = math.inf
    if least_norm > 0:
        relative = math.sqrt(on_region.relative_bound(each)) * (1 + rest / least_norm) + rest / least_norm
    notes = plan.notes
    if cause := _why_unresolved(plan, samples[0], errors, absolute, sum(biases), missed):
        absolute = relative = math.inf
        notes += (f"unresolved: {cause}",)
    estimate = sum(math.sqrt(error.estimate) for error in errors)
    certificate = Certificate(
        met=plan.tolerance.is_met(relative, absolute),
        relative_error=estimate / on_region.norm if on_region.norm else math.inf,
        relative_bound=relative,
        absolute_error=estimate,
        absolute_bound=absolute,
        norm=on_region.norm,
        step_bias=sum(biases),
        gradient_error=None,
        tolerance=plan.tolerance,
        points=plan.points,
        paths=round(samples[0].total_paths / plan.points),
        notes=notes,
    )
    return Attempt(certificate, samples, biases)


def _bias(term: Residual, plan: Plan, rng: np.random.Generator, alpha: float) -> float:
    if not plan.pilot.has_levels:
        return 0
    if term.known_bias is not None:
        return term.known_bias
    rounding = plan.pilot.rounding
    return measure_step_bias(plan.simulator, term.draw, term.resolution, BIAS_POINTS, rounding, rng, alpha).bound


def _why_unresolved(
    plan: Plan, sample: Sample, errors: list[SquaredError], bound: float, bias: float, missed: float
) -> str | None:
    """Signs that the samples are too far from normal for the bound to be trusted."""
    norm = errors[0].norm
    if bias == math.inf:
        return "finer time steps change the value more and more"
    if not math.isfinite(bound):
        return "the network, or the bound, is not finite at some points"
    if missed > max(bound / 2, plan.tolerance.allows(norm)):
        return TOO_HEAVY
    unseen = _UNSEEN_OUTLIERS * plan.simulator.scheme.paths_alike
    could_matter = unseen * sample.largest / sample.total_paths > _NEGLIGIBLE * bound
    if sample.support < unseen and (could_matter or not norm):
        return "almost every path is worth zero, or a few outweigh all the rest"
    if any(error.is_dominated(plan.pilot.rounding) for error in errors):
        return "one point outweighs all the others"
    return None
