"""Choosing a network's scaling, layout and first weights from a sample of labels and gradients."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Bool, Float, Int, Points
from ..._problem.contract import Event
from ..._problem.equation import Problem
from ..._problem.periods import main_dates
from ..._problem.schedule import SAME_TIME
from .fitted import (
    CENTRE,
    CODE,
    CODE_START,
    COMMON_ROWS,
    LARGEST,
    SMALLEST,
    TIME_INPUTS,
    Bank,
    Fitted,
    Layout,
    Scaling,
    Weights,
)


class Tier(NamedTuple):
    """The units in a layer, the most projections, and the pooled features for each side."""

    units: int
    rank: int
    pooled: int


# By size of run.
TIERS = (Tier(32, 12, 8), Tier(48, 24, 8), Tier(96, 64, 16))
# A point is rare if its squared weight is below this.
_RARE = 0.25
# A wide network is needed if rare points lie more than so many spreads from the centre.
_WIDE = 30
# A ridge function is one whose gradient has all but a small fraction of its energy in a few directions.
_RIDGE_DIRECTIONS = 4
_RIDGE_REMAINDER = 2e-3
# Its projections are those that hold all but this fraction of the energy, and two or more besides.
_NEGLIGIBLE_ENERGY = 1e-4
_MOST_DIRECTIONS = max(tier.rank for tier in TIERS)
# An extreme coordinate gets pooled features if it has this many times an average coordinate's part of the energy.
_PROMINENCE = 1.5

# Two independent samples of the gradient in x, at the same points.
_GradientPairs = Float[np.ndarray, "2 m d"]


class _Spectrum(NamedTuple):
    """The gradient's principal directions, and the fraction of its energy (its mean square) along each."""

    directions: Float[np.ndarray, "k d"]
    energy: Float[np.ndarray, " k"]

    @property
    def remainder(self) -> float:
        """The fraction outside the first few directions, which are never all d of them."""
        d = self.directions.shape[1]
        return 1 - self.energy[: min(_RIDGE_DIRECTIONS, d - 1)].sum()

    @property
    def is_ridge(self) -> bool:
        return self.remainder < _RIDGE_REMAINDER and self.directions.shape[1] > _RIDGE_DIRECTIONS


def design(
    problem: Problem,
    points: Points,
    values: Float[np.ndarray, " labelled"],
    path_weights: Float[np.ndarray, " n"],
    gradients: _GradientPairs | None,
    tier: int,
    rng: np.random.Generator,
) -> Fitted:
    """An untrained network. `values`, and `gradients` where they are known, are at the first points.

    `path_weights` is below 1 for a point that a forced jump led to.
    """
    d = problem.dimension
    sizes = TIERS[tier]
    assert problem.domain.law is not None
    lowest, _ = problem.domain.law.support()
    is_positive = problem.geometric & (lowest > 0)
    scaling = _scaling(problem, points, values, logs=is_positive)
    wide_scaling = _wide_scaling(scaling, points, values, path_weights**2)

    # Without gradients to go by, the projections are random and every side is pooled.
    rank = min(sizes.rank, d)
    projection = rng.normal(0, 1, (d, rank))
    sides = [LARGEST, SMALLEST, CENTRE]
    if wide_scaling is not None:
        scaling = wide_scaling
    elif gradients is not None and gradients.any():
        known = points[: gradients.shape[1]]
        x_columns = np.arange(points.shape[1])[problem.domain.x_columns]
        spectrum = _spectrum(scaling, known, gradients, x_columns)
        if is_positive.any():
            # A function of few directions in x itself, such as a basket, is none in log x; and the reverse.
            linear = _scaling(problem, points, values, logs=np.zeros(d, bool))
            linear_spectrum = _spectrum(linear, known, gradients, x_columns)
            if linear_spectrum.remainder < min(0.5 * spectrum.remainder, 0.01):
                scaling = linear
                spectrum = linear_spectrum
        projection = _projection(spectrum, rank)
        sides = [] if spectrum.is_ridge else [*_prominent_extremes(scaling, known, gradients, x_columns), CENTRE]

    layout = Layout(
        dimension=d,
        parameters=len(problem.domain.scalars),
        rank=projection.shape[1],
        units=sizes.units,
        banks=_banks(sides, sizes.pooled) if d > 1 else (),
        steps=_has_discontinuous_payoff(problem),
        is_wide=wide_scaling is not None,
        periods=1 + len(scaling.dates),
    )
    return Fitted(_first_weights(layout, projection, rng), scaling, layout)


def _reciprocal(values: np.ndarray) -> np.ndarray:
    """1 / values, or 0 where they are not positive."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def _scaling(problem: Problem, points: Points, values: np.ndarray, logs: Bool[np.ndarray, " d"]) -> Scaling:
    """By means and standard deviations. An input that does not vary gets no gain."""
    horizon = problem.horizon
    span = max(horizon - problem.domain.times[0], 1e-12 * horizon)
    scale = max(values.std(), 1e-3 * np.abs(values).mean())
    is_log = np.zeros(points.shape[1], bool)
    is_log[problem.domain.x_columns] = logs
    dates = main_dates(problem)
    rough = np.append(main_dates(problem, lambda event: _is_rough(problem, event)), horizon)
    unscaled = Scaling(
        horizon=np.float64(horizon),
        span=np.float64(span),
        centre=np.zeros(1 + len(is_log)),
        gain=np.ones(1 + len(is_log)),
        output=np.array([values.mean(), scale if scale != 0 else 1]),
        dates=dates + SAME_TIME * horizon,
        deadlines=rough[np.searchsorted(rough, dates)],
        logs=tuple(is_log.tolist()),
    )
    raw = unscaled.raw(points.T, np)
    centre = raw.mean(1)
    spread = np.where(np.ptp(raw, axis=1) > 0, raw.std(1), 0)
    # Coordinates that differ only by sampling noise get one scaling, so that pooling sees them as equals.
    x = slice(2, 2 + problem.dimension)
    noise = 6 * spread[x].mean() / len(points) ** 0.5
    if _largest_deviation(centre[x]) <= noise and _largest_deviation(spread[x]) <= 2 * noise:
        centre[x] = centre[x].mean()
        spread[x] = spread[x].mean()
    return replace(unscaled, centre=centre, gain=_reciprocal(spread))


def _largest_deviation(values: np.ndarray) -> float:
    return np.abs(values - values.mean()).max()


def _robust_location(samples: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along the last axis: the median, and the weighted deviation from it, capped by the interquartile range."""
    median = np.median(samples, -1)
    deviation = np.sqrt(np.average((samples - median[..., None]) ** 2, -1, weights))
    interquartile = np.ptp(np.quantile(samples, [0.25, 0.75], -1), axis=0)
    return median, np.where(interquartile > 0, np.minimum(deviation, interquartile), deviation)


def _wide_scaling(scaling: Scaling, points: Points, values: np.ndarray, weights: np.ndarray) -> Scaling | None:
    """The scaling of the points that count, if rare jumps take others far beyond it."""
    is_rare = weights < _RARE
    if not is_rare.any():
        return None
    raw = scaling.raw(points.T, np)
    centre, spread = _robust_location(raw, weights)
    is_near = np.abs(raw - centre[:, None]) <= _WIDE * spread[:, None]
    if is_near[:, is_rare].all():
        return None
    value_centre, value_spread = _robust_location(values, weights[: len(values)])
    scale = float(max(value_spread, 0.1 * abs(value_centre)))
    if scale == 0:
        scale = 1
    ceiling = np.arcsinh(10 * np.abs(values - value_centre).max() / scale) + 1
    gain = _reciprocal(np.where(np.ptp(raw, axis=1) > 0, spread, 0))
    return replace(scaling, centre=centre, gain=gain, output=np.array([value_centre, scale, ceiling]))


def standardised_gradients(
    scaling: Scaling, points: Points, gradients: Float[np.ndarray, "n k"], columns: Int[np.ndarray, " k"]
) -> Float[np.ndarray, "n k"]:
    """Derivatives in the given columns of the points, as derivatives of the standardised value in its inputs."""
    # The inputs have s before the columns of a point.
    gain = scaling.gain[columns + 1] * scaling.output[1]
    derivatives = gradients * _reciprocal(gain)
    is_log = np.array(scaling.logs)[columns]
    return np.where(is_log, derivatives * points[:, columns], derivatives)


def _spectrum(scaling: Scaling, points: Points, gradients: _GradientPairs, x_columns: np.ndarray) -> _Spectrum:
    """The active subspace (Constantine, 2015) in the standardised inputs.

    Half of the points give the directions, and the other half their energy, from products across the two samples,
    which are free of their noise.
    """
    first, second = (standardised_gradients(scaling, points, sample, x_columns) for sample in gradients)
    half = len(first) // 2
    directions = np.linalg.svd((first + second)[:half], full_matrices=False).Vh[:_MOST_DIRECTIONS]
    first = first[half:]
    second = second[half:]
    energy = ((first @ directions.T) * (second @ directions.T)).sum(0)
    total = max((first * second).sum(), 1e-300)
    return _Spectrum(directions, energy / total)


def _projection(spectrum: _Spectrum, most: int) -> Float[np.ndarray, "d rank"]:
    """The leading directions, each the longer the more energy it has."""
    directions, energy = spectrum
    count, d = directions.shape
    rank = min(most, count)
    if spectrum.is_ridge:
        needed = int(np.count_nonzero(np.cumsum(energy) < 1 - _NEGLIGIBLE_ENERGY)) + 3
        rank = min(rank, 4 * math.ceil(needed / 4))
    # Where few paths pay, the two samples may have nothing in common, and so prefer no direction.
    relative_energy = energy[:rank] / energy.max() if energy.max() > 0 else np.ones(rank)
    return directions[:rank].T * d**0.5 * np.maximum(relative_energy, 1e-6) ** 0.25


def _prominent_extremes(
    scaling: Scaling, points: Points, gradients: _GradientPairs, x_columns: np.ndarray
) -> list[int]:
    """The sides whose extreme coordinate moves u more than the others do, as in a best-of or a worst-of payoff."""
    d = len(x_columns)
    x = scaling.inputs(points.T, np)[TIME_INPUTS : TIME_INPUTS + d].T
    energy = np.prod(gradients, axis=0) * points[:, x_columns].std(0) ** 2
    sides = []
    for side in (LARGEST, SMALLEST):
        extreme = (side * x).argmax(1)
        at_extreme = np.take_along_axis(energy, extreme[:, None], 1).sum()
        if at_extreme > _PROMINENCE / d * energy.sum():
            sides.append(side)
    return sides


def _banks(sides: list[int], features: int) -> tuple[Bank, ...]:
    """Beside an extreme, the centre gets half as many features."""
    at_centre = features if sides == [CENTRE] else features // 2
    return tuple(Bank(side, at_centre if side == CENTRE else features) for side in sides)


def _has_discontinuous_payoff(problem: Problem) -> bool:
    terminal = problem.program(problem.function(problem.terminal, "x"))
    parts = [problem.event_program(event, part) for event in problem.events for part in event.parts.values()]
    return not all(program.is_continuous(name) for program in (terminal, *parts) for name in program.uses)


def _is_rough(problem: Problem, event: Event) -> bool:
    """Whether u has a kink or a jump in x just before it, of the event's own making."""
    # A dividend has a kink only where it would take all of a price.
    parts = [part for key, part in event.parts.items() if key.removeprefix("set.") not in ("x", *problem.domain.names)]
    return not all(problem.event_program(event, part).is_smooth("x") for part in parts)


def _first_weights(layout: Layout, projection: Float[np.ndarray, "d rank"], rng: np.random.Generator) -> Weights:
    """Normal, with a variance of one over the fan-in, except where something better is known."""
    weights = {name: rng.normal(0, shape[-2] ** -0.5, shape) for name, shape in layout.shapes().items()}
    weights["projection"] = projection
    weights["last"] *= 0.1
    if layout.banks:
        # Each coordinate's own gain and shift start at zero.
        is_code = np.arange(CODE_START + CODE) >= CODE_START
        weights["codes"] = rng.normal(0, 0.1, weights["codes"].shape) * is_code
        slopes, offsets = np.concatenate([_first_ramps(bank) for bank in layout.banks], axis=1)
        # At first, neither depends on s.
        weights["pooling"][:COMMON_ROWS] = slopes, 0 * slopes, offsets, 0 * offsets
        weights["pooling"][COMMON_ROWS:] *= 0.5
    return {name: matrix.astype(np.float32) for name, matrix in weights.items()}


def _first_ramps(bank: Bank) -> tuple[np.ndarray, np.ndarray]:
    """Their slopes and offsets. Ramps start across the region, or at a range of depths below the extreme."""
    if bank.side == CENTRE:
        return (-1.0) ** np.arange(bank.features), np.linspace(-1, 1, bank.features)
    return np.full(bank.features, 2.0 * bank.side), np.linspace(0, 1.5, bank.features)
