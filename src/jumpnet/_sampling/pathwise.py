"""Where the derivative of each path is an unbiased estimate of u's (Glasserman, 2004, section 7.2)."""

import numpy as np

from .._core.arrays import Float, Int, Points
from .._paths.noise import seeds
from .._paths.simulator import NotFiniteError
from .._paths.valuation import is_pathwise
from .._problem.equation import Problem
from .pilot import Pilot, rms

_REPLICATES = 8
_BLOCKS = 16
_WORK = 2e8
# The check steps by this share of each input's length.
_STEP = 0.02
# The derivatives must predict the change over that step to these shares of it: in the mean, beyond three standard
# errors, and in each replicate.
_MOST_BIAS = 0.005
_MOST_NOISE = 0.3
# A mismatch within this many rounding errors says nothing.
_ROUNDINGS = 200


def pathwise_inputs(
    pilot: Pilot, groups: Points, lengths: Float[np.ndarray, "... inputs"], rng: np.random.Generator
) -> tuple[str, ...]:
    """The inputs, "x" and parameters' names, in which the derivative of each path can be trusted.

    The functions' structure decides. A difference quotient then checks it, since a ramp can be continuous and yet
    too steep for any path to land on. `lengths` gives each column of x and the parameters a scale.
    """
    simulator = pilot.simulator
    problem = simulator.problem
    names = tuple(name for name in ("x", *problem.domain.scalars) if is_pathwise(simulator.scheme, name))
    names = tuple(name for name in names if not problem.domain.is_discrete[input_columns(problem, (name,))].any())
    if not names:
        return names
    paths = _BLOCKS * simulator.block
    group = groups.shape[1]
    count = max(int(_WORK / (_REPLICATES * paths * group * simulator.cost(pilot.level, group))), 4)
    lengths = np.broadcast_to(lengths, groups[..., 1:].shape)[:count]
    groups = groups[:count]
    words = seeds(rng, len(groups), _REPLICATES)
    base = simulator.run(groups, words, paths, level=pilot.level, wrt=names)
    valid = []
    for name in names:
        own = input_columns(problem, (name,))
        if name == "x":
            signs = rng.choice([-1.0, 1.0], problem.dimension)
        else:
            # Toward the middle of its range.
            signs = np.sign(problem.domain.box[:, own[-1]].mean() - groups[..., own])
        step = np.zeros_like(groups)
        step[..., own] = _STEP * signs * lengths[..., own - 1]
        try:
            moved = simulator.run(groups + step, words, paths, level=pilot.level, wrt=names)
        except NotFiniteError:
            continue
        change = moved.mean - base.mean
        predicted = ((moved.gradient + base.gradient) / 2 * step[:, None][..., input_columns(problem, names)]).sum(-1)
        mismatch = predicted - change
        bias = np.maximum(np.abs(mismatch.mean(1)) - 3 * mismatch.std(1, ddof=1) / _REPLICATES**0.5, 0)
        if max(rms(bias) / _MOST_BIAS, rms(mismatch) / _MOST_NOISE) <= rms(change) + _ROUNDINGS * pilot.rounding:
            valid.append(name)
    return tuple(valid)


def input_columns(problem: Problem, names: tuple[str, ...]) -> Int[np.ndarray, " columns"]:
    """The columns of a point that the named inputs occupy."""
    domain = problem.domain
    columns = np.arange(len(domain.columns))
    places = dict(zip(domain.scalars, columns[domain.scalar_columns, None], strict=True))
    places["x"] = columns[domain.x_columns]
    return np.array([column for name in names for column in places[name]], int)
