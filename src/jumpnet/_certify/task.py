"""What is settled before any network is made or measured."""

from dataclasses import dataclass

import numpy as np

from .._core.evaluation import Function
from .._paths.simulator import Simulator
from .._problem.periods import main_dates
from .._sampling.importance import remotest
from .._sampling.pilot import Pilot, run_pilot
from .._sampling.region_sampler import RegionSampler
from .._sampling.tolerance import Tolerance
from .semilinear import Semilinear
from .targets import Linear, Target

DEFAULT_TOLERANCE = 1e-2
# A network computes in single precision, so its labels never need to be finer than this.
_FINEST = 5e-5
_PILOT_POINTS = 32


@dataclass(frozen=True)
class Task:
    pilot: Pilot
    region: RegionSampler
    target: Target
    tolerance: Tolerance


def prepare(
    double: Simulator, tolerance: Tolerance, rng: np.random.Generator, candidate: Function | None = None
) -> Task:
    """From the problem's simulator in double precision."""
    domain = double.problem.domain
    kind: type[Target] = Semilinear if double.problem.is_semilinear else Linear
    u = kind.first_u(double, rng, candidate)
    region = RegionSampler(domain, np.append(double.model.knots, double.model.source_knots), main_dates(double.problem))
    points = region.draw(rng, _PILOT_POINTS).points
    # Two points go to the ends of the parameters' ranges, where the marks' tails are heaviest.
    points[:2, domain.scalar_columns] = domain.box[:, domain.scalar_columns]
    remote = None if double.scheme.is_exact else remotest(region, rng)
    aim = Tolerance(max(tolerance.relative or 0, _FINEST), tolerance.absolute)
    pilot = run_pilot(double, points, aim, rng, u, remote)
    return Task(pilot, region, kind(pilot, region), tolerance)
