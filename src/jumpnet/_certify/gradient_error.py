"""An estimate of a candidate's error in the gradient. It is no bound, and no part of the guarantee."""

import math

import numpy as np

from .._core.arrays import Points
from .._core.kernels import power_of_two
from .._paths.noise import seeds
from .._sampling.region_sampler import RegionSampler
from .attempt import Plan
from .confidence import LABEL_REPLICATES, SquaredError
from .residuals import Candidate

# As a share of each coordinate's standard deviation in the region.
_STEP = 0.03


def gradient_error(
    candidate: Candidate, plan: Plan, region: RegionSampler, paths: float, rng: np.random.Generator
) -> float | None:
    """Compare differences across a short step in a random direction, on shared noise. That holds for any payoff."""
    domain = region.domain
    points, weights = region.draw(rng, max(plan.points // 16, 256), 2)
    x = points[:, domain.x_columns]
    step = np.zeros_like(points)
    step[:, domain.x_columns] = np.where(np.ptp(x, axis=0) > 0, _STEP * x.std(0), 0)
    step *= rng.choice([-1.0, 1.0], step.shape)
    if not step.any():
        return None
    key = seeds(rng)

    def labels(ends: Points) -> np.ndarray:
        shared = np.random.default_rng(key)
        sums = plan.terms[0].hierarchy.draw(
            plan.simulator, shared, ends[:, None], LABEL_REPLICATES, power_of_two(paths)
        )
        return sums.mean[..., 0]

    up = np.clip(points + step, *domain.box)
    down = np.clip(points - step, *domain.box)
    error = SquaredError(candidate.values(up) - candidate.values(down), labels(up) - labels(down), weights)
    is_known = 0 < error.norm < math.inf and math.isfinite(error.estimate)
    return math.sqrt(error.estimate) / error.norm if is_known else None
