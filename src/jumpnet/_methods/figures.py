"""The numbers behind the pictures."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .._certify.confidence import LABEL_REPLICATES, SquaredError
from .._certify.failure_budget import ALPHA
from .._certify.planner import Planner
from .._certify.residuals import Candidate
from .._certify.task import prepare
from .._core.arrays import Float, Int, Points
from .._core.budget import Budget, Clock, work_in
from .._paths.simulator import Simulator
from .._problem.laws import Discrete
from .._problem.region import Domain
from .._sampling.estimate import Estimate, estimate_points
from .._sampling.region_sampler import RegionSampler
from .._sampling.tolerance import Tolerance
from .approximation import CertifiedNetwork

# Each picture may spend about this long on Monte Carlo.
_SECONDS = 10
_SLICES = 3
_POINTS_IN_SLICE = 81
_CHECKED = 9
# Up to this many dates are each drawn from both sides.
_MOST_DATES = 40
# As a share of the horizon. Single precision tells it from nothing.
_JUST_AFTER = 1e-6
# As shares of the region's times. They narrow toward the horizon, where errors gather.
_BANDS = (0, 0.2, 0.4, 0.6, 0.75, 0.87, 0.95, 0.99, 1)
_POINTS_IN_BAND = 512


class Slice(NamedTuple):
    """`reference` holds Monte Carlo values at the places `checked`, where the problem allows them.

    u may jump just before each of the places `breaks`, so a line must not cross them.
    """

    name: str
    places: Float[np.ndarray, " n"]
    values: Float[np.ndarray, " n"]
    checked: Int[np.ndarray, " few"]
    reference: Estimate | None
    breaks: Int[np.ndarray, " jumps"]


class Bands(NamedTuple):
    """Each band's middle, and its error less two standard errors, as estimated, and at most."""

    times: Float[np.ndarray, " bands"]
    low: Float[np.ndarray, " bands"]
    error: Float[np.ndarray, " bands"]
    high: Float[np.ndarray, " bands"]


def _sample(solution: CertifiedNetwork) -> Points:
    points = RegionSampler(solution.domain).draw(np.random.default_rng(0), 256).points
    return points[~solution.domain.outside(points)]


def sensitivities(solution: CertifiedNetwork) -> tuple[tuple[str, ...], Float[np.ndarray, " inputs"]]:
    """Each input but t, and the root mean square of u's derivative in it, times its standard deviation.

    Discrete memory has no derivative, so it gets the like of that: the standard deviation of u over its values.
    """
    points = _sample(solution)
    gradients = np.nan_to_num(solution.at_points(points, 1))
    sizes = np.sqrt((gradients**2).mean(0)) * points.std(0)
    for column in np.flatnonzero(solution.domain.is_discrete):
        shuffled = points.copy()
        shuffled[:, column] = np.random.default_rng(0).permutation(points[:, column])
        changes = solution.at_points(shuffled) - solution.at_points(points)
        sizes[column] = np.sqrt((changes**2).mean() / 2)
    return solution.domain.columns[1:], sizes[1:]


def slices(solution: CertifiedNetwork) -> list[Slice]:
    """Through a typical point: along t, and along the inputs that matter most.

    The centre of a region in many dimensions is far from all the points that it holds, so it would mislead.
    """
    domain = solution.domain
    points = _sample(solution)
    first, last = domain.times
    typical = points[np.argsort(solution.at_points(points))[2 * len(points) // 3]]
    ends = np.quantile(points, [0.01, 0.99], axis=0)
    ends[:, 0] = first, last
    typical[0] = 0.75 * first + 0.25 * last
    is_free = (ends[1] > ends[0]) & ~domain.is_discrete
    if isinstance(domain.law, Discrete):
        # Nothing is known between its outcomes.
        is_free[domain.x_columns] = False
    by_importance = [0, *(1 + np.argsort(-sensitivities(solution)[1]))]
    lines = []
    for column in [column for column in by_importance if is_free[column]][:_SLICES] or [0]:
        places = np.linspace(ends[0, column], ends[1, column], _POINTS_IN_SLICE if is_free[column] else 1)
        if column == 0:
            places = _with_dates(places, domain)
        line = np.tile(typical, (len(places), 1))
        line[:, column] = places
        checked = np.unique(np.searchsorted(places, np.linspace(places[0], places[-1], _CHECKED)))
        breaks = 1 + np.flatnonzero(np.diff(np.searchsorted(domain.dates, line[:, 0])))
        values = solution.at_points(line, 0, "extrapolate")
        lines.append(
            Slice(domain.columns[column], places, values, checked, _reference(solution, line[checked]), breaks)
        )
    return lines


def _with_dates(times: Float[np.ndarray, " n"], domain: Domain) -> Float[np.ndarray, " more"]:
    """Also each date among these times, which includes its events, and a time just after, which does not."""
    dates = domain.dates[(domain.dates >= times[0]) & (domain.dates < times[-1])]
    if len(dates) > _MOST_DATES:
        return times
    # A time that differs from a date by rounding is that date, on whichever side it falls.
    is_apart = (np.abs(times[:, None] - dates) > _JUST_AFTER * domain.horizon).all(1)
    after = np.minimum(dates + _JUST_AFTER * domain.horizon, times[-1])
    return np.unique(np.concatenate([times[is_apart], dates, after]))


def _reference(solution: CertifiedNetwork, points: Points) -> Estimate | None:
    if not solution.has_problem or solution.problem.is_semilinear:
        return None
    error = solution.certificate.absolute_error
    tolerance = Tolerance(absolute=error / 2) if 0 < error < math.inf else Tolerance(1e-3)
    return estimate_points(solution.problem, points, tolerance, Budget(_SECONDS / 2), 0, False)


def error_by_time(solution: CertifiedNetwork) -> Bands:
    """On labels as fine as a certificate's would be."""
    rng = np.random.default_rng(0)
    candidate = Candidate.of(solution.network)
    task = prepare(Simulator(solution.problem, np.float64), solution.certificate.tolerance, rng, candidate.function)
    planner = Planner(task)
    planner.validate(candidate, rng, ALPHA, work_in(_SECONDS / 2), Clock(3 * _SECONDS), tight=True)
    plan = planner.plan(candidate)
    term = plan.terms[0]
    first, last = solution.domain.times
    edges = first + (last - first) * np.array(_BANDS if last > first else (0, 1))
    squares = []
    for start, end in itertools.pairwise(edges):
        points, weights = task.region.draw(rng, _POINTS_IN_BAND)
        points[:, 0] = rng.uniform(start, end, _POINTS_IN_BAND)
        labels = term.hierarchy.draw(plan.simulator, rng, points[:, None], LABEL_REPLICATES, term.paths).mean[..., 0]
        error = SquaredError(candidate.values(points), labels, weights)
        squares.append([error.lower_bound(), error.estimate, max(error.bound(ALPHA), error.estimate)])
    return Bands((edges[1:] + edges[:-1]) / 2, *np.sqrt(squares).T)
