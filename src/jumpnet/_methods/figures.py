"""The numbers behind the pictures."""

import math
from typing import NamedTuple

import numpy as np

from .._certify.any_function import measured, new_certifier
from .._core.budget import Budget, Clock
from .._core.collectives import capacity
from .._methods.certified import CertifiedNetwork
from .._paths.simulator import Simulator
from .._problem.laws import Discrete
from .._sampling.estimate import Estimate, estimate_points
from .._sampling.region_sampler import RegionSampler
from .._sampling.tolerance import Tolerance

# Each picture may spend about this long on Monte Carlo.
_SECONDS = 10


class Slice(NamedTuple):
    """`reference` holds Monte Carlo values at the places `checked`, where the problem allows them."""

    name: str
    places: np.ndarray
    values: np.ndarray
    checked: np.ndarray
    reference: Estimate | None


def _sample(solution: CertifiedNetwork, count: int) -> np.ndarray:
    points = RegionSampler(solution.domain).draw(np.random.default_rng(0), count)[0]
    return points[~solution.domain.outside(points)]


def sensitivities(solution: CertifiedNetwork) -> tuple[tuple[str, ...], np.ndarray]:
    points = _sample(solution, 256)
    slopes = np.nan_to_num(solution.at_points(points, 1)[:, 1:])
    return solution.domain.columns[1:], np.sqrt((slopes**2).mean(0)) * points[:, 1:].std(0)


def slices(solution: CertifiedNetwork) -> list[Slice]:
    """Through a typical point: along t, and along the inputs that matter most.

    The centre of a region in many dimensions is far from all the points that it holds, so it would mislead.
    """
    domain, points = solution.domain, _sample(solution, 256)
    values = solution.at_points(points)
    centre = points[np.argsort(values)[2 * len(values) // 3]]
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    (low[0], high[0]), centre[0] = domain.times, 0.75 * domain.times[0] + 0.25 * domain.times[1]
    columns = [0, *(1 + np.argsort(-sensitivities(solution)[1]))]
    is_free = (high > low) & ~(
        isinstance(domain.law, Discrete) & np.isin(range(len(low)), range(1, domain.dimension + 1))
    )
    lines = []
    for column in [column for column in columns if is_free[column]][:3] or [0]:
        line = np.tile(centre, (81 if is_free[column] else 1, 1))
        line[:, column] = np.linspace(low[column], high[column], len(line))
        checked, reference = np.arange(0, len(line), 10), None
        if solution.has_problem and not solution.problem.is_semilinear:
            error = solution.certificate.absolute_error
            tolerance = Tolerance(absolute=error / 2) if 0 < error < math.inf else Tolerance(1e-3)
            reference = estimate_points(solution.problem, line[checked], tolerance, Budget(_SECONDS / 2), 0, False)
        lines.append(
            Slice(
                domain.columns[column], line[:, column], solution.at_points(line, 0, "extrapolate"), checked, reference
            )
        )
    return lines


def error_by_time(solution: CertifiedNetwork) -> np.ndarray:
    """Rows: each band's middle, and its error less two standard errors, as estimated, and plus two."""
    network, rng = measured(solution.problem, solution.network), np.random.default_rng(0)
    double = Simulator(solution.problem, np.float64)
    certifier = new_certifier(double, solution.certificate.tolerance, rng, network.solution)
    certifier.read(network, rng, 1, _SECONDS * 1e9 * capacity() / 2, Clock(3 * _SECONDS), tight=True)
    first, last = solution.domain.times
    edges = first + (last - first) * np.array([0, 0.2, 0.4, 0.6, 0.75, 0.87, 0.95, 0.99, 1] if last > first else [0, 1])
    bands = [[e.lower_bound(), e.estimate, max(e.bound(1), e.estimate)] for e in certifier.by_time(network, rng, edges)]
    return np.vstack([(edges[1:] + edges[:-1]) / 2, np.sqrt(bands).T])
