"""What the payoff does where paths seldom go.

Each source of noise is set to its far quantiles, one direction at a time, and the change in the payoff is read there.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Float, Points, Seeds
from .._core.errors import InputError, Unresolved
from .._core.kernels import Effort, kernel, precision
from .._core.variates import far_normal
from .._paths.noise import seeds
from .._paths.simulator import VISIT_PATHS, Simulator
from .._paths.state import Probe
from .._paths.traced_model import Term, over_paths
from .._paths.visits import Visits
from .tails import CHANCES, TOO_HEAVY, Tail, Tails

# Time steps that are stable on real paths need not be so further out than this.
_LEAST_CHANCE_FOR_STEPS = 1e-24
# How the payoff grows is judged at the horizon, so the dates before it need only the chances that paths can reach.
_LEAST_CHANCE_FOR_DATES = 1e-12
# Doublings of a mark that has no exponential moment, and the growth over one of them that no polynomial has.
_DOUBLINGS = 2.0 ** np.arange(1, 31)
_EXPONENTIAL_GROWTH = 2.0**60
# It must also end beyond this, since a smooth step grows as fast while it is tiny.
_VAST = 1e30
# Paths whose moves stay within this power of their start have not been blown up by the time steps.
_TAME_POWER = 8
# The exponential of anything less is zero in double precision.
_UNDERFLOW = -745
_MOST_STARTS = 4
_MOST_DIRECTIONS = 4
_NUMBERS = 2**21
_WORK = 3e8


@np.errstate(all="ignore")
def probe_tails(simulator: Simulator, starts: Points, level: int, rng: np.random.Generator) -> Tails:
    """For a simulator in double precision. A payoff whose mean is infinite is refused."""
    problem = simulator.problem
    rows = 2 * len(CHANCES) * VISIT_PATHS
    affordable = min(_NUMBERS / problem.dimension, _WORK / simulator.cost(level)) / rows
    directions = int(np.clip(affordable, 1, _MOST_DIRECTIONS))
    live = starts[starts[:, 0] < problem.horizon]
    ends = []
    for start in live[: int(np.clip(affordable / directions, 1, _MOST_STARTS))]:
        prober = _Prober(simulator, start, level, seeds(rng, 1), directions)
        prober.check_collapse()
        ends += prober.brownian_tails()
        for place in range(len(simulator.model.terms)):
            ends += prober.mark_tails(place)
    return Tails([tail for tail in ends if len(tail.chances)])


@kernel("count")
def _far_moves(term: Term, t: Array, x: Array, parameters: dict[str, Array], count: int) -> Array:
    """The sizes of marks at each far quantile, with shape (components, d, marks).

    One component of the mark goes far at a time, for the `count` that go furthest. The marks are those of the upper
    tail, then those of the lower one, and then, for a law with no exponential moment, doublings of the median.
    """
    law = term.marks(**parameters)
    tails = law.tails()
    median = tails.far_quantile(jnp.full((1, 1), 0.5), 1)
    far = [tails.far_quantile(jnp.asarray(CHANCES)[None], side) for side in (1, -1)]
    marks = jnp.hstack([*far, median * _DOUBLINGS] if law.is_subexponential else far)

    def sizes(marks: Array) -> Array:
        z = jnp.broadcast_to(marks, (*term.mark_shape, marks.shape[1])) if term.mark_shape else marks[0]
        moves = over_paths(term.size, parameters, t=t, x=x[:, None], z=z)
        return jnp.broadcast_to(moves, (len(x), marks.shape[1]))

    def one_at_a_time(distances: Array) -> Array:
        chosen = lax.top_k(distances, min(count, len(distances)))[1]
        return (chosen[:, None] == jnp.arange(len(distances)))[..., None]

    if term.clocks > 1:
        moves = sizes(marks)
        return jnp.where(one_at_a_time(jnp.abs(moves[:, 3] - moves[:, len(CHANCES) + 3])), moves, 0)
    if len(marks) == 1:
        return sizes(marks)[None]
    return jax.vmap(sizes)(jnp.where(one_at_a_time(far[0][:, 3] - far[1][:, 3]), marks, median))


class _Prober:
    """The probes from one start."""

    def __init__(self, simulator: Simulator, start: Points, level: int, words: Seeds, directions: int) -> None:
        self.simulator = simulator
        self.start = start
        self.level = level
        self.words = words
        self.directions = directions
        self.span = simulator.problem.horizon - start[0]
        plain = self._visit(1, None)
        simulator.checked(plain, start[None], words, level)
        self.plain = self._payoffs(plain)
        self.typical = np.median(self.plain, axis=-1, keepdims=True)
        # A median could fall between two values that memory takes.
        self.memory = plain.memory[0, :, 0]
        self.centre = Visits(*(np.median(part, axis=-1, keepdims=True) for part in plain))

    def _visit(self, rows: int, probe: Probe | None) -> Visits:
        starts = np.tile(self.start, (rows, 1))
        return self.simulator.visit(starts, np.tile(self.words, (rows, 1)), VISIT_PATHS, self.level, probe=probe)

    def _payoffs(self, visits: Visits) -> Float[np.ndarray, "payoffs rows paths"]:
        """What the contract has paid and pays at the visits, and then the source, which counts for all the time."""
        model = self.simulator.model
        rows, _, paths = visits.position.shape
        starts = np.tile(self.start, (rows, 1))
        values = [self.simulator.closing(visits, starts)]
        if model.contract.source:
            points = visits.as_points(starts, starts[:, 0] + self.span / 2).reshape(rows * paths, -1)
            # A u that does not grow: how the source grows with u is bounded elsewhere.
            u = np.full(len(points), self.simulator.payoff(self.start[None])[0])
            source = self.simulator.evaluate(model.contract.source, points, u)
            values.append(self.span * visits.discounted(source.reshape(rows, paths)))
        return np.array(values)

    def _ending_at(self, positions: Float[np.ndarray, "rows d marks"]) -> Float[np.ndarray, "payoffs rows marks"]:
        """The `_payoffs` of a typical path that is put at these positions just before the horizon, and is alive."""
        problem = self.simulator.problem
        rows, _, marks = positions.shape
        ends = np.tile(self.start, (rows * marks, 1))
        ends[:, 0] = problem.horizon
        ends[:, problem.domain.x_columns] = positions.swapaxes(1, 2).reshape(rows * marks, -1)
        ends[:, problem.domain.memory_columns] = self.memory
        visits = self.simulator.at_once(ends)
        return self._payoffs(visits).reshape(-1, rows, marks) * np.exp(self.centre.log_discount)

    def brownian_tails(self) -> list[Tail]:
        """Along the diagonal of the drivers, and along single ones, for the increments up to the horizon and dates."""
        scheme = self.simulator.scheme
        if not scheme.drivers:
            return []
        count = self.directions - 1 if scheme.drivers > 1 else 0
        singles = np.unique(np.linspace(0, scheme.drivers - 1, count).round())
        directions = np.vstack(
            [np.full(scheme.drivers, scheme.drivers**-0.5), singles[:, None] == range(scheme.drivers)]
        )
        chances = CHANCES if scheme.is_exact else CHANCES[CHANCES >= _LEAST_CHANCE_FOR_STEPS]
        directions = np.vstack([directions, -directions])
        tails = self._along(directions, chances, np.zeros(1))
        early_chances = CHANCES[CHANCES >= _LEAST_CHANCE_FOR_DATES]
        groups = self._early_groups(len(directions) * len(early_chances))
        return tails + self._along(directions, early_chances, groups) if len(groups) else tails

    def _early_groups(self, rows: int) -> np.ndarray:
        """As `Probe.groups`. A far quantile at the horizon is no far one at an early date, where a payment may wait."""
        contract = self.simulator.model.contract
        ends = contract.dates[contract.groups[1:-1] - 1]
        ahead = 1 + np.flatnonzero(ends > self.start[0])
        affordable = min(_NUMBERS / self.simulator.problem.dimension, _WORK / self.simulator.cost(self.level))
        count = max(int(affordable / rows / VISIT_PATHS), 2)
        if len(ahead) <= count:
            return ahead
        return ahead[np.unique(np.geomspace(1, len(ahead), count).round().astype(int)) - 1]

    def _along(self, directions: np.ndarray, chances: np.ndarray, groups: np.ndarray) -> list[Tail]:
        places = np.indices((len(groups), len(directions), len(chances))).reshape(3, -1)
        scores = np.asarray(far_normal(chances))[places[2]]
        probe = Probe(directions[places[1]], scores, groups[places[0]])
        changes = np.abs(self._payoffs(self._visit(len(scores), probe)) - self.typical).sum(0).mean(1)
        return [Tail.of(row, 1.0) for row in changes.reshape(-1, len(chances))]

    def check_collapse(self) -> None:
        """A volatility of 100 takes every path to zero, far quantiles too, while the price keeps its mean."""
        problem = self.simulator.problem
        collapses = problem.geometric & (self.centre.displacement[0, :, 0] < _UNDERFLOW)
        if collapses.any() and self.simulator.scheme.drivers:
            risen = np.where(collapses[:, None], _VAST**2, self.centre.position)
            if (np.abs(self._ending_at(risen)) > _VAST**0.5).any():
                raise Unresolved(TOO_HEAVY)

    def mark_tails(self, place: int) -> list[Tail]:
        """One more jump: at the end of a typical path and, if the rest of a path could notice it, at the start."""
        model = self.simulator.model
        term = model.terms[place]
        count = self.simulator.jumps[place] * self.span / self.simulator.span
        if "z" not in term.size.uses or not count > 0:
            return []
        at_end = self._jumped(term, self.simulator.problem.horizon, self.centre.position[0])
        changes = np.abs(self._ending_at(at_end) - self._ending_at(self.centre.position)).sum(0)
        tails = self._judged(place, count, changes)
        is_noticed = any("x" in program.uses for program in (model.drift, model.diffusion, model.discount))
        has_events = bool(model.contract.actions)
        may_come_early = (is_noticed or has_events) and self.simulator.intensities(self.start[None])[place, 0] > 0
        # A vast jump would set off a storm of others under an intensity that depends on the state.
        if may_come_early and not any("x" in other.intensity.uses for other in model.terms):
            if self.simulator.scheme.is_exact or not is_noticed:
                tails += self._judged(place, count, self._after_early_jump(term)[0])
            elif has_events or self.simulator.problem.jumps[term.index].marks.is_subexponential:
                changes, is_stable = self._after_early_jump(term)
                # Time steps are not made for such states, so only the growth of paths that stay tame counts.
                changes = np.where(is_stable, changes, np.nan)
                if _grows_exponentially(changes):
                    raise Unresolved(TOO_HEAVY)
                if has_events:
                    tails += self._judged(place, count, changes)
        return tails

    def _jumped(self, term: Term, t: float, x: np.ndarray) -> np.ndarray:
        """The states after the `_far_moves` from x, which has shape (d, 1)."""
        problem = self.simulator.problem
        parameters = dict(zip(problem.domain.scalars, self.start[problem.domain.scalar_columns], strict=True))
        with precision(np.float64):
            moves = np.asarray(
                _far_moves(term, np.float64(t), x[:, 0], parameters, self.directions, effort=Effort.DRAFT)
            )
        return np.maximum(np.where(problem.geometric[:, None], x * np.exp(moves), x + moves), problem.floors[:, None])

    def _after_early_jump(self, term: Term) -> tuple[np.ndarray, np.ndarray]:
        """The change in the payoff, (components, marks), and whether the paths moved by a power of the jump at most."""
        x = self.simulator.problem.domain.x_columns
        states = self._jumped(term, self.start[0], self.start[x, None]).swapaxes(1, 2)
        starts = np.tile(self.start, (states.shape[0] * states.shape[1], 1))
        starts[:, x] = states.reshape(len(starts), -1)
        visits = self.simulator.visit(starts, np.tile(self.words, (len(starts), 1)), VISIT_PATHS, self.level)
        changes = np.abs(self._payoffs(visits) - self.plain).sum(0).mean(1)
        is_stable = np.abs(visits.displacement).max((1, 2)) <= (2 + np.abs(starts[:, x]).max(1)) ** _TAME_POWER
        return changes.reshape(states.shape[:2]), is_stable.reshape(states.shape[:2])

    def _judged(self, place: int, count: float, changes: np.ndarray) -> list[Tail]:
        """The two tails that changes of shape (components, marks) show. An infinite mean is refused."""
        term = self.simulator.model.terms[place]
        # The components that were tried stand for all of them. On own clocks the count is that of all clocks.
        components = 1 if term.clocks > 1 else int(np.prod(term.mark_shape))
        by_side = (components * changes.mean(0))[: 2 * len(CHANCES)].reshape(2, -1)
        tails = [Tail.of(row, count, place, side) for row, side in zip(by_side, (1, -1), strict=True)]
        if _grows_exponentially(changes) or any(np.isinf(tail.beyond()).any() for tail in tails):
            raise InputError(
                f"process.jumps[{term.index}].marks: their tail is so heavy that the payoff's mean is infinite"
            )
        return tails


def _grows_exponentially(changes: np.ndarray) -> bool:
    """Over the doublings of a mark, which only a law with no exponential moment has."""
    doubled = changes[:, 2 * len(CHANCES) :]
    before = doubled[:, :-1]
    after = doubled[:, 1:]
    return bool((np.isfinite(after) & (after > _VAST) & (before > 0) & (after / before > _EXPONENTIAL_GROWTH)).any())
