"""A bound on the root mean square, over weighted points, of the bias that time steps leave in the labels."""

import math
from typing import NamedTuple

import numpy as np

from .._core.arrays import Float
from .._paths.noise import seeds
from .._paths.simulator import Simulator
from .._sampling.labels import on_shared_noise
from .._sampling.multilevel import LEVELS_FOR_BIAS, BiasRule, OnLevel, correction, diverges
from .._sampling.region_sampler import Draw
from .confidence import LABEL_REPLICATES, SquaredError
from .failure_budget import ALPHA

# The points behind a bound on the bias. It is smoother over the region than a network's error, so fewer will do.
BIAS_POINTS = 1024
# The bias falls with the time left, so few points go near the horizon.
_POWER = 1.5


class Resolution(NamedTuple):
    """The finest level, and the paths in each replicate with which its bias is measured."""

    top: int
    paths: int


class StepBias(NamedTuple):
    """`least` is the part of the bound that is no noise."""

    least: float
    bound: float
    # Whether the variance falls faster from level to level than the cost rises.
    is_next_level_cheaper: bool


def sample_levels(
    simulator: Simulator, draw: Draw, count: int, paths: int, rng: np.random.Generator
) -> tuple[OnLevel, Float[np.ndarray, " n"]]:
    """Values of shape (points, replicates) on any level, from the same noise; and the points' weights."""
    points, weights = draw(rng, count, _POWER)
    run = on_shared_noise(simulator, points[:, None], seeds(rng, count, LABEL_REPLICATES), paths)
    return lambda level, antithetic: run(level, antithetic)[..., 0, 0], weights


def measure_step_bias(
    simulator: Simulator,
    draw: Draw,
    resolution: Resolution,
    count: int,
    rounding: float,
    rng: np.random.Generator,
    alpha: float,
) -> StepBias:
    """The last two changes between levels are measured as errors are, and `BiasRule` sums the further ones."""
    run, weights = sample_levels(simulator, draw, count, resolution.paths, rng)
    levels = range(resolution.top - LEVELS_FOR_BIAS + 1, resolution.top + 1)
    corrections = np.array([correction(simulator.scheme, run, level) for level in levels])
    extra = simulator.scheme.extrapolation
    changes = (1 + extra) * corrections[1:] - extra * corrections[:-1]
    before, last = (SquaredError(0, change, weights) for change in changes)
    is_cheaper = bool(last.variances.mean() < before.variances.mean() / 3)
    least_last = math.sqrt(last.lower_bound())
    if diverges(least_last, math.sqrt(before.bound(ALPHA)), rounding):
        return StepBias(math.inf, math.inf, is_cheaper)
    rule = BiasRule(math.sqrt(last.bound(alpha)), math.sqrt(before.lower_bound()))
    return StepBias(float(rule.factor * least_last), float(rule.bound), is_cheaper)
