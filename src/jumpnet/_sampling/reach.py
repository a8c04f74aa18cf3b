"""How far paths go, and how large a payoff they could have missed when none of them has paid."""

import numpy as np

from .._core.arrays import Float, Points
from .._paths.bridge import MAX_LEVEL
from .._paths.noise import seeds
from .._paths.simulator import VISIT_PATHS
from .pilot import Pilot

_PATHS = 64
_MOST_NUMBERS = 1024
# Each path's move is multiplied by these in turn. Twice as far is the least that is tried, both ways.
_STRETCHES = np.outer(1.3 ** np.arange(22), [1, -1]).ravel()
_LEAST_STRETCH = 2


def path_ends(pilot: Pilot, points: Points) -> Float[np.ndarray, "n d paths"]:
    # In rows of the pilot's width, whose kernel is compiled already.
    rows = _PATHS // VISIT_PATHS
    words = np.tile(seeds(np.random.default_rng(0), rows), (len(points), 1))
    visits = pilot.double.visit(np.repeat(points, rows, 0), words, VISIT_PATHS, min(pilot.level + 2, MAX_LEVEL))
    return np.concatenate([visits.position[row::rows] for row in range(rows)], 2)


def reach_of(pilot: Pilot, points: Points) -> float:
    """How far a payoff can be from its usual value. Paths are stretched until some of them pay something else."""
    simulator = pilot.double
    model = simulator.model
    problem = simulator.problem
    stride = -(-len(points) * model.dimension // _MOST_NUMBERS)
    points = points[::stride]
    ends = path_ends(pilot, points).swapaxes(1, 2)
    x = points[:, None, problem.domain.x_columns]
    moved = np.repeat(points[:, None], _PATHS, 1)
    contract = model.contract
    # Paths may all have missed what changes the memory, so it takes values from all over its range.
    shares = np.random.default_rng(0).random((_PATHS, len(model.scalars)))
    remembered = problem.domain.scalars_at(shares)[:, : len(model.memory)]

    def payoffs(stretch: float) -> Float[np.ndarray, "payoffs n paths"]:
        states = np.where(model.geometric, x * np.abs(ends / x) ** stretch, x + stretch * (ends - x))
        moved[..., problem.domain.x_columns] = np.maximum(states, problem.floors)
        rows = moved.reshape(-1, moved.shape[2])
        values = [simulator.payoff(rows)]
        if contract.source:
            # A source counts for all the time.
            values.append(problem.horizon * simulator.evaluate(contract.source, rows))
        if contract.actions:
            # Events before the horizon show only along whole paths from the stretched states.
            visits = simulator.visit(rows, seeds(np.random.default_rng(0), len(rows)), VISIT_PATHS, pilot.level)
            values.append(simulator.closing(visits, rows)[:, 0])
        return np.reshape(values, (len(values), *moved.shape[:2]))

    is_certain = (ends == ends[:, :1]).all() and not model.terms
    if is_certain or not any("x" in program.uses for program in (*contract.programs, model.discount)):
        return float(np.finfo(float).tiny)
    largest = 0.0
    with np.errstate(all="ignore"):
        usual = np.median(payoffs(1), axis=2, keepdims=True)
        moved[:, ::2, problem.domain.memory_columns] = remembered[::2]
        for stretch in _STRETCHES:
            largest = max(largest, float(np.nan_to_num(np.abs(payoffs(stretch) - usual), posinf=1e38).max()))
            if largest and stretch <= -_LEAST_STRETCH:
                return largest
    # The payoff never changed, so its own size, or else that of x, is the only scale at hand.
    return float(np.nan_to_num(np.abs(usual)).max()) or max(float(np.abs(x).max()), 1)
