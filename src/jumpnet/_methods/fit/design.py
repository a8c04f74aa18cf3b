"""Choosing a network's scaling, layout and first weights from a sample of labels and gradients."""

from dataclasses import replace

import numpy as np

from ..._problem.equation import Problem
from .fitted import CODE, Fitted, Layout, Scaling

# By size of run: units in a layer, the most projections, and pooled features for each side.
TIERS = ((32, 12, 8), (48, 24, 8), (96, 64, 16))
# A wide network is needed if points whose squared weight is below this lie so many spreads from the others.
_RARE = 0.25
_WIDE = 30


def _scaling(problem: Problem, points: np.ndarray, values: np.ndarray, logs: np.ndarray) -> Scaling:
    d, span = problem.dimension, max(problem.horizon - problem.domain.times[0], 1e-12 * problem.horizon)
    output = np.array([values.mean(), max(values.std(), 1e-3 * np.abs(values).mean()) or 1])
    flags = (False, *map(bool, logs), *[False] * len(problem.parameters))
    scaling = Scaling(np.float64(problem.horizon), np.float64(span), None, None, output, flags)
    raw = scaling.raw(points.T, np)
    centre, spread = raw.mean(1), raw.std(1) * (np.ptp(raw, axis=1) > 0)
    # Coordinates that differ only by sampling noise get one scaling, so that pooling sees them as equals.
    x, noise = slice(2, 2 + d), 6 * spread[2 : 2 + d].mean() / len(points) ** 0.5
    if np.abs(centre[x] - centre[x].mean()).max() <= noise and np.abs(spread[x] - spread[x].mean()).max() <= 2 * noise:
        centre[x], spread[x] = centre[x].mean(), spread[x].mean()
    return replace(scaling, centre=centre, gain=np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0))


def _wide_scaling(scaling: Scaling, points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Scaling | None:
    """The scaling of the points that count, if rare jumps take others far beyond it."""

    def standardised(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centre = np.median(samples, -1)
        # Only the first of the points have values.
        spread = np.sqrt(np.average((samples - centre[..., None]) ** 2, -1, weights[: samples.shape[-1]]))
        quartiles = np.ptp(np.quantile(samples, [0.25, 0.75], -1), axis=0)
        return centre, np.where(quartiles > 0, np.minimum(spread, quartiles), spread)

    raw = scaling.raw(points.T, np)
    centre, spread = standardised(raw)
    if (np.abs(raw - centre[:, None]) <= _WIDE * spread[:, None])[:, weights < _RARE].all():
        return None
    middle, size = standardised(values)
    scale = float(max(size, 0.1 * abs(middle))) or 1
    output = np.array([middle, scale, np.arcsinh(10 * np.abs(values - middle).max() / scale) + 1])
    gain = np.divide(1, spread, out=np.zeros_like(spread), where=(spread > 0) & (np.ptp(raw, axis=1) > 0))
    return replace(scaling, centre=centre, gain=gain, output=output)


def standard_slopes(scaling: Scaling, points: np.ndarray, slopes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Derivatives in the given columns of the points, as derivatives of the standardised value in its inputs."""
    gain = scaling.gain[columns + 1] * scaling.output[1]
    slopes = slopes * np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)
    return np.where(np.array(scaling.logs)[columns], slopes * points[:, columns], slopes)


def _spectrum(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leading directions of two independent samples of the same gradients, and each one's share of the energy.

    Products across the samples are free of their noise.
    """
    half = len(first) // 2
    directions = np.linalg.svd((first + second)[:half], full_matrices=False)[2][:64]
    first, second = first[half:], second[half:]
    energy = ((first @ directions.T) * (second @ directions.T)).sum(0) / max((first * second).sum(), 1e-300)
    return directions, energy


def design(
    problem: Problem,
    points: np.ndarray,
    values: np.ndarray,
    path_weights: np.ndarray,
    slopes: np.ndarray | None,
    tier: int,
    rng: np.random.Generator,
) -> Fitted:
    """`slopes`, where known, holds two independent samples of the gradient in x at the first points: (2, n, d).

    `path_weights` is below 1 for a point that a forced jump led to.
    """
    d, (units, rank, pooled) = problem.dimension, TIERS[tier]
    assert problem.domain.law is not None
    positive = problem.geometric & (problem.domain.law.support()[0] > 0)
    scaling, rank = _scaling(problem, points, values, positive), min(rank, d)
    wide = _wide_scaling(scaling, points, values, path_weights**2) if (path_weights**2 < _RARE).any() else None
    if wide:
        scaling, slopes = wide, None
    projection, sides = rng.normal(0, 1, (d, rank)), [1, -1, 0]
    if slopes is not None and slopes.any():
        known, columns = points[: slopes.shape[1]], np.arange(1, d + 1)
        options = [scaling] + [_scaling(problem, points, values, 0 * positive)] * bool(positive.any())
        spectra = [_spectrum(*(standard_slopes(option, known, s, columns) for s in slopes)) for option in options]
        # A function of few directions in x itself, such as a basket, is none in log x; and the reverse.
        rests = [1 - energy[: min(4, d - 1)].sum() for _, energy in spectra]
        choice = int(len(rests) > 1 and rests[1] < min(0.5 * rests[0], 0.01))
        scaling, (directions, energy) = options[choice], spectra[choice]
        is_ridge = rests[choice] < 2e-3 and d > 4
        needed = int(np.count_nonzero(np.cumsum(energy) < 1 - 1e-4)) + 3
        rank = min(rank, len(directions), 4 * -(-needed // 4) if is_ridge else rank)
        # Where few paths pay, the two samples may have nothing in common, and so prefer no direction.
        shares = energy[:rank] / energy.max() if energy.max() > 0 else np.ones(rank)
        projection = directions[:rank].T * d**0.5 * np.maximum(shares, 1e-6) ** 0.25
        x, pull = scaling.inputs(known.T, np)[3 : 3 + d].T, np.prod(slopes, axis=0) * known[:, columns].std(0) ** 2
        leaders = {side: np.take_along_axis(pull, (side * x).argmax(1)[:, None], 1).sum() for side in (1, -1)}
        sides = [] if is_ridge else [side for side, lead in leaders.items() if lead > 1.5 / d * pull.sum()] + [0]
    banks = tuple((side, pooled if side or len(sides) == 1 else pooled // 2) for side in sides) if d > 1 else ()
    layout = Layout(d, len(problem.parameters), rank, units, banks, _jumps(problem), wide is not None)
    return Fitted(_weights(layout, projection, rng), scaling, layout)


def _jumps(problem: Problem) -> bool:
    terminal = problem.program(problem.function(problem.terminal, "x"))
    return not all(map(terminal.is_continuous, terminal.uses))


def _weights(layout: Layout, projection: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    weights = {name: rng.normal(0, shape[-2] ** -0.5, shape) for name, shape in layout.shapes().items()}
    weights["projection"], weights["last"] = projection, 0.1 * weights["last"]
    if layout.banks:
        weights["codes"] = rng.normal(0, 0.1, weights["codes"].shape) * (np.arange(CODE + 2) >= 2)
        # Ramps start at a spread of depths below the extreme, or across the region.
        ramps = [
            (np.full(n, 2.0 * side), np.linspace(0, 1.5, n))
            if side
            else ((-1.0) ** np.arange(n), np.linspace(-1, 1, n))
            for side, n in layout.banks
        ]
        slopes, offsets = np.concatenate(ramps, axis=1)
        weights["pooling"][:4] = slopes, 0 * slopes, offsets, 0 * offsets
        weights["pooling"][4:] *= 0.5
    return {name: matrix.astype(np.float32) for name, matrix in weights.items()}
