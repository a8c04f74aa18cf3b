"""What a few paths show before the real work: the precision and the coarsest level to use, and what cannot be done."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import InputError
from .._paths.averaged import resolving_level
from .._paths.bridge import MAX_LEVEL
from .._paths.noise import seeds
from .._paths.simulator import NotFiniteError, Simulator
from .._problem import Problem
from .tails import refuse_infinite_variance
from .tolerance import Tolerance

_POINTS, _REPLICATES = 32, 8


def rms(values: np.ndarray) -> float:
    scale = np.abs(values).max(initial=0)
    return float(scale * np.sqrt(np.mean((values / scale) ** 2))) if 0 < scale < np.inf else float(scale)


@dataclass(frozen=True)
class Pilot:
    """`simulator` has the precision that is enough, and `rounding` bounds its error; `double` always has double.

    `norm` is a rough root mean square of u.
    """

    simulator: Simulator
    double: Simulator
    level: int
    norm: float
    rounding: float

    @property
    def has_levels(self) -> bool:
        return not self.simulator.model.is_exact

    @property
    def extrapolation(self) -> float:
        """The multiple of the last level difference that, added once more, removes the leading bias."""
        model = self.simulator.model
        # Near a floor no order can be expected and levels couple weakly, so extrapolation would only add noise.
        return 0 if model.has_square_roots else 1 / (2**model.weak_order - 1)


def run_pilot(
    double: Simulator,
    points: np.ndarray,
    tolerance: Tolerance,
    rng: np.random.Generator,
    solution: Any = None,
    remote: np.ndarray | None = None,
) -> Pilot:
    """Single precision is used only if the same paths in double precision show that it is enough.

    Time steps are made stable from the `remote` points too.
    """
    sample = points[np.linspace(0, len(points) - 1, _POINTS).astype(int)][: max(2, 2**15 // double.problem.dimension)]
    refuse_infinite_variance(double, points)
    single = Simulator(double.problem, np.float32)
    words = seeds(rng, _POINTS, _REPLICATES)

    def means(simulator: Simulator, starts: np.ndarray, level: int) -> np.ndarray:
        sums = simulator.run(starts[:, None], words[: len(starts)], simulator.block, level=level, solution=solution)
        return sums.mean

    def settled(simulator: Simulator, starts: np.ndarray | None, first: int) -> int:
        if starts is None or simulator.model.is_exact:
            return first
        return _coarsest_level(functools.partial(means, simulator, starts), first)

    level = settled(double, sample, resolving_level(double.problem, double.model) if double.model.is_direct else 0)
    fine = 0 if double.model.is_exact else min(level + 3, MAX_LEVEL)
    exact = means(double, sample, fine)
    norm = rms(exact.mean(1))
    try:
        rounding = 3 * rms((means(single, sample, fine) - exact).mean(1)) + 2e-7 * norm
    except NotFiniteError:
        rounding = np.inf
    if rounding <= tolerance.allows(norm) / 10 and not 0 < norm < 1e-25:
        return Pilot(single, double, settled(single, remote, level), norm, rounding)
    return Pilot(double, double, settled(double, remote, level), norm, 1e-9 * norm)


def _coarsest_level(means: Any, first: int) -> int:
    """The first level whose steps are stable, and which the next level changes little."""
    coarse, failure = None, None
    for level in range(first, MAX_LEVEL - 3):
        try:
            fine, failure = means(level), None
        except NotFiniteError as error:
            # Long steps can overflow where short ones do not, but not for ever.
            if level >= 8:
                raise
            coarse, failure = None, error
            continue
        if coarse is not None:
            noise, change = rms(fine.std(1)), fine - coarse
            is_near = rms(change.mean(1)) <= 0.1 * rms(fine.mean(1)) + noise
            if is_near and (rms(change.std(1)) <= 0.5 * noise + 1e-4 * rms(fine) or level >= 5):
                return level - 1
        coarse = fine
    raise failure or InputError(f"process: time steps do not settle by {2 ** (MAX_LEVEL - 4)} steps; it is too stiff")


def pathwise_inputs(
    pilot: Pilot, groups: np.ndarray, lengths: np.ndarray, rng: np.random.Generator, solution: Any = None
) -> tuple[str, ...]:
    """The inputs ("x" and parameter names) in which the derivative of each path can be trusted.

    The functions' structure decides. A difference quotient then checks it, since a ramp can be continuous and yet
    too steep for any path to land on. `lengths` gives each column of x and the parameters a scale.
    """
    simulator, model, d = pilot.simulator, pilot.simulator.model, pilot.simulator.problem.dimension
    names = tuple(name for name in ("x", *model.parameters) if model.is_pathwise(name))
    if not names:
        return names
    paths = 16 * simulator.block
    count = max(int(2e8 / (_REPLICATES * paths * groups.shape[1] * simulator.cost(pilot.level, groups.shape[1]))), 4)
    groups, lengths = groups[:count], np.broadcast_to(lengths, groups[..., 1:].shape)[:count]
    words, columns, valid = seeds(rng, len(groups), _REPLICATES), slope_columns(simulator.problem, names), []
    base = simulator.run(groups, words, paths, level=pilot.level, slopes=names, solution=solution)
    for name in names:
        step, own = np.zeros_like(groups), slope_columns(simulator.problem, (name,))
        inward = np.sign(simulator.problem.domain.box[:, own[-1]].mean() - groups[..., own]) if name != "x" else None
        signs = rng.choice([-1.0, 1.0], d) if inward is None else inward
        step[..., own] = 0.02 * signs * lengths[..., own - 1]
        try:
            moved = simulator.run(groups + step, words, paths, level=pilot.level, slopes=names, solution=solution)
        except NotFiniteError:
            continue
        change = moved.mean - base.mean
        predicted = ((moved.slopes + base.slopes) / 2 * step[:, None][..., columns]).sum(-1)
        mismatch = predicted - change
        certain = np.maximum(np.abs(mismatch.mean(1)) - 3 * mismatch.std(1, ddof=1) / _REPLICATES**0.5, 0)
        if max(rms(certain) / 0.005, rms(mismatch) / 0.3) <= rms(change) + 200 * pilot.rounding:
            valid.append(name)
    return tuple(valid)


def slope_columns(problem: Problem, names: tuple[str, ...]) -> np.ndarray:
    """The columns of a point that the named inputs occupy."""
    d, order = problem.dimension, list(problem.parameters)
    return np.array([c for n in names for c in (range(1, d + 1) if n == "x" else [1 + d + order.index(n)])], int)
