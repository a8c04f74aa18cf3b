"""What a few paths show before the real work: the precision and the coarsest level to use, and what cannot be done."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .._devices import precision
from .._errors import InputError
from .._laws import DoubleExponential, Exponential
from .._paths.noise import seeds
from .._paths.simulator import NotFiniteError, Simulator
from .._paths.stepped import MAX_LEVEL
from .._problem import Problem
from .tolerance import Tolerance

_POINTS, _REPLICATES = 32, 8


def rms(values: np.ndarray) -> float:
    scale = np.abs(values).max(initial=0)
    return float(scale * np.sqrt(np.mean((values / scale) ** 2))) if 0 < scale < np.inf else float(scale)


@dataclass(frozen=True)
class Pilot:
    """`rounding` bounds the error of the simulator's precision; `norm` is a rough root mean square of u."""

    simulator: Simulator
    level: int
    norm: float
    rounding: float

    @property
    def is_stepped(self) -> bool:
        return not self.simulator.model.is_exact

    @property
    def extrapolation(self) -> float:
        """The multiple of the last level difference that, added once more, removes the leading bias."""
        model = self.simulator.model
        # Near a floor no order can be expected and levels couple weakly, so extrapolation would only add noise.
        return 0 if model.has_square_roots else 1 / (2**model.weak_order - 1)


def run_pilot(
    problem: Problem, points: np.ndarray, tolerance: Tolerance, rng: np.random.Generator, solution: Any = None
) -> Pilot:
    """Single precision is used only if the same paths in double precision show that it is enough."""
    sample = points[np.linspace(0, len(points) - 1, _POINTS).astype(int)][: max(2, 2**15 // problem.dimension)]
    single, double = Simulator(problem, np.float32), Simulator(problem, np.float64)
    _refuse_infinite_variance(double, sample)
    words = seeds(rng, len(sample), _REPLICATES)

    def means(simulator: Simulator, level: int) -> np.ndarray:
        return simulator.run(sample[:, None], words, simulator.block, level=level, solution=solution).mean

    # The two precisions compile side by side, except across processes, whose calls must keep one order.
    with ThreadPoolExecutor(1) as pool:
        if jax.process_count() == 1:
            pool.submit(means, single, 0)
        level = 0 if double.model.is_exact else _coarsest_level(lambda level: means(double, level))
    fine = 0 if double.model.is_exact else min(level + 3, MAX_LEVEL)
    exact = means(double, fine)
    norm = rms(exact.mean(1))
    try:
        rounding = 3 * rms((means(single, fine) - exact).mean(1)) + 2e-7 * norm
    except NotFiniteError:
        rounding = np.inf
    if rounding <= tolerance.allows(norm) / 10 and not 0 < norm < 1e-25:
        return Pilot(single, level, norm, rounding)
    return Pilot(double, level, norm, 1e-9 * norm)


def _coarsest_level(means: Any) -> int:
    """The first level whose steps are stable, and which the next level changes little."""
    coarse, failure = None, None
    for level in range(MAX_LEVEL - 3):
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


def _refuse_infinite_variance(simulator: Simulator, points: np.ndarray) -> None:
    """No interval survives a payoff whose square grows as fast as an exponential tail of the marks falls."""
    problem, model, d = simulator.problem, simulator.model, simulator.problem.dimension
    point = points[np.argmax(points[:, 1:].sum(1))]
    lowest = points[np.argmin(points[:, 1:].sum(1))]
    for start in (point, lowest) if problem.parameters else (point,):
        values = dict(zip(problem.parameters, start[1 + d :], strict=True))
        for index, jump in enumerate(problem.jumps):
            law = problem.marks(index, **values)
            if isinstance(law, DoubleExponential):
                tails = [
                    ("up_rate", law.up_rate, law.up_probability),
                    ("down_rate", -law.down_rate, 1 - law.up_probability),
                ]
            else:
                tails = [("rate", law.rate, law.rate)] if isinstance(law, Exponential) else []
            term = model.terms[index]
            if not tails or not any(rate.any() for rate in problem.values(term.intensity) or [np.ones(1)]):
                continue
            for name, rate, chance in tails:
                # Marks whose tails have probability exp(-40) and exp(-80).
                marks = [np.broadcast_to(depth * (chance > 0) / rate, term.mark_shape or 1) for depth in (40, 80)]
                with precision(np.float64):
                    state = {"t": start[0], "x": start[1 : 1 + d], **values}
                    sizes = np.array([term.size(**state, z=mark.reshape(term.mark_shape)) for mark in marks])
                alone = np.arange(d) == np.argsort(-np.abs(sizes[0]))[:32, None]
                moves = sizes[:, None] * (alone if jump.clock == "own" else np.vstack([np.ones(d), alone]))
                moved = np.tile(start, (*moves.shape[:2], 1))
                x = moved[..., 1 : 1 + d]
                with np.errstate(over="ignore", invalid="ignore"):
                    x[:] = np.maximum(np.where(problem.geometric, x * np.exp(moves), x + moves), problem.floors)
                for program in filter(None, (model.terminal, model.source)):
                    near, far = np.abs(simulator.evaluate(program, moved.reshape(-1, len(start)))).reshape(2, -1)
                    if ((near > 0) & (far >= 0.99 * np.exp(20) * near)).any():
                        raise InputError(
                            f"process.jumps[{index}].marks.{name}: at {np.abs(rate).min():g} the payoff has infinite "
                            "variance, so no error bound would hold; for a call, price the put and use parity"
                        )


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
    words, columns, valid = seeds(rng, len(groups), 1), slope_columns(simulator.problem, names), []
    base = simulator.run(groups, words, 8 * simulator.block, slopes=names, solution=solution)
    for name in names:
        step, own = np.zeros_like(groups), slope_columns(simulator.problem, (name,))
        inward = np.sign(simulator.problem.domain.box[:, own[-1]].mean() - groups[..., own]) if name != "x" else None
        signs = rng.choice([-1.0, 1.0], d) if inward is None else inward
        step[..., own] = 0.05 * signs * lengths[..., own - 1]
        try:
            moved = simulator.run(groups + step, words, 8 * simulator.block, slopes=names, solution=solution)
        except NotFiniteError:
            continue
        change = moved.mean - base.mean
        predicted = ((moved.slopes + base.slopes) / 2 * step[:, None][..., columns]).sum(-1)
        if rms(predicted - change) <= 0.3 * rms(change) + 10 * pilot.rounding:
            valid.append(name)
    return tuple(valid)


def slope_columns(problem: Problem, names: tuple[str, ...]) -> np.ndarray:
    """The columns of a point that the named inputs occupy."""
    d, order = problem.dimension, list(problem.parameters)
    return np.array([c for n in names for c in (range(1, d + 1) if n == "x" else [1 + d + order.index(n)])], int)
