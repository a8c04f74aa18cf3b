"""The target of a source f that depends on u: Picard's iteration, and a bound from Gronwall's lemma.

Labels that put the network into the source measure its residual rho. With |df/du| <= L and df/du <= L+, and S
uniform on (t, T), the error is at most

    |rho| + RMS[W (T - t) D(S) L exp(L+ (S - t)) rho(S, X_S)],

where D is the discount. The paths have their rare jumps forced, and W is the weight that undoes it. The true term is a
mean over paths, which is at most this root mean square under whichever law they are drawn from (Jensen).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from .._core.arrays import Array, Float, Points, pytree
from .._core.errors import Halt
from .._core.evaluation import Function
from .._paths.noise import seeds
from .._paths.simulator import Simulator
from .._paths.state import FORCED
from .._paths.valuation import THINNING
from .._sampling.importance import Values
from .._sampling.multilevel import LEVELS_FOR_BIAS
from .._sampling.pilot import Pilot, rms
from .._sampling.region_sampler import Draw, RegionSampler, WeightedPoints
from .targets import TrainingPoints

# L and L+ are sampled at this many points, for each u within so many errors, or this share of u, of the network's.
_LIPSCHITZ_POINTS = 1024
_ERRORS = 10
_SHARE_OF_U = 0.1
_DERIVATIVES = 9
_SECANTS = 64
# The solution is needed wherever paths from the region go, so this share of the training points lie on such paths.
_ON_PATHS = 0.7

ByPoint = Float[np.ndarray, " n"]


@pytree
@dataclass(frozen=True)
class _Level:
    """One number as a function."""

    value: np.float32

    def apply(self, points: Float[Array, "n columns"]) -> Float[Array, " n"]:
        return self.value + 0 * points[:, 0]


class _PathPoints(NamedTuple):
    """Points (S, X_S), with weights that make S uniform and that undo the forcing, and T - t, S - t and D(S)."""

    points: Points
    time_weights: ByPoint
    path_weights: ByPoint
    remaining: ByPoint
    elapsed: ByPoint
    discount: ByPoint


@dataclass(frozen=True)
class Semilinear:
    """`lipschitz` is L, and `one_sided` is L+."""

    pilot: Pilot
    region: RegionSampler
    lipschitz: float = 0
    one_sided: float = 0

    labels_go_stale: ClassVar[bool] = True
    keeps_points: ClassVar[bool] = False
    network_calls: ClassVar[float] = 1 / THINNING

    @staticmethod
    def first_u(double: Simulator, rng: np.random.Generator, candidate: Function | None) -> Function:
        if candidate is not None:
            return candidate
        # The payoff's median over the region is a u that the source can take.
        payoffs = double.payoff(RegionSampler(double.problem.domain).draw(rng, 64).points)
        return _Level(np.float32(np.median(np.nan_to_num(payoffs, posinf=0, neginf=0))))

    def simulator(self, network: Function | None) -> Simulator:
        return self.pilot.simulator if network is None else self.pilot.simulator.given(network)

    def _visit(self, rng: np.random.Generator, starts: Points, power: float) -> _PathPoints:
        """A point on a path from each start. Rare jumps are forced: the network must be right where they land."""
        simulator = self.pilot.simulator
        horizon = simulator.problem.horizon
        v = 1 - rng.random(len(starts))
        remaining = horizon - starts[:, 0]
        times = np.maximum(horizon - remaining * v**power, starts[:, 0])
        words = seeds(rng, len(starts))
        level = self.pilot.level + LEVELS_FOR_BIAS
        visits = simulator.checked(simulator.visit(starts, words, 1, level, times, FORCED), starts, words, level)
        return _PathPoints(
            visits.as_points(starts, times)[:, 0],
            time_weights=power * v ** (power - 1),
            path_weights=np.exp(visits.log_weight[:, 0]),
            remaining=remaining,
            elapsed=times - starts[:, 0],
            discount=visits.discounted(np.ones_like(visits.cash))[:, 0],
        )

    def training_points(self, rng: np.random.Generator, drawn: WeightedPoints, power: float) -> TrainingPoints:
        count = len(drawn.points)
        result = TrainingPoints(drawn.points.copy(), drawn.weights.copy(), np.ones(count))
        moved = rng.permutation(count)[: round(_ON_PATHS * count)]
        visits = self._visit(rng, drawn.points[moved], power)
        result.points[moved] = visits.points
        result.weights[moved] *= visits.time_weights
        result.path_weights[moved] = visits.path_weights
        return result

    def _along_paths(self, rng: np.random.Generator, count: int, power: float) -> WeightedPoints:
        """Its weights turn a mean squared residual into the square of the second term."""
        visits = self._visit(rng, self.region.draw(rng, count).points, power)
        with np.errstate(over="ignore"):
            factors = visits.remaining * visits.discount * self.lipschitz * np.exp(self.one_sided * visits.elapsed)
            return WeightedPoints(visits.points, visits.time_weights * (visits.path_weights * factors) ** 2)

    @property
    def further_terms(self) -> Sequence[Draw]:
        return [self._along_paths]

    @property
    def assumptions(self) -> Sequence[str]:
        return [
            f"the source depends on u: the bound is conditional on |df/du| <= {self.lipschitz:.3g} and "
            f"df/du <= {self.one_sided:.3g}, which were sampled along paths near the network's values, not proved"
        ]

    def near(self, rng: np.random.Generator, values: Values, error: float) -> Self:
        simulator = self.pilot.simulator
        source = simulator.model.contract.source
        assert source is not None
        points = self._visit(rng, self.region.draw(rng, _LIPSCHITZ_POINTS).points, 2).points
        u = values(points)
        reach = max(_ERRORS * error, _SHARE_OF_U * rms(u))
        offsets = np.linspace(-1, 1, _DERIVATIVES) * reach
        slopes = np.array([simulator.evaluate(source, points, u + offset, in_u=True) for offset in offsets])
        if not source.is_continuous("u"):
            # A jump in u has no derivative, but shows in the secants.
            offsets = np.linspace(-reach, reach, _SECANTS + 1)
            heights = [simulator.evaluate(source, points, u + offset) for offset in offsets]
            slopes = np.vstack([slopes, np.diff(heights, axis=0) / (offsets[1] - offsets[0])])
        # Beyond the source's own domain, such as a root of a negative u, the true solution cannot lie.
        slopes = slopes[~np.isnan(slopes)]
        return replace(
            self, lipschitz=float(np.abs(slopes).max(initial=0)), one_sided=float(slopes.max(initial=-np.inf))
        )

    def on_divergence(self, detail: str) -> None:
        raise Halt(f"the iteration for the source diverged{detail}") from None
