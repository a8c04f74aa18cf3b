"""Refusing payoffs whose variance is infinite."""

import numpy as np

from .._devices import precision
from .._errors import InputError
from .._laws import DoubleExponential, Exponential
from .._paths.simulator import Simulator


def refuse_infinite_variance(simulator: Simulator, points: np.ndarray) -> None:
    """No interval survives a payoff whose square grows as fast as an exponential tail of the marks falls."""
    problem, model, d = simulator.problem, simulator.model, simulator.problem.dimension
    # The parameters at which the marks' rates are smallest: the extremes of each one, and the first few rows.
    extremes = [*points[:, 1 + d :].argmin(0), *points[:, 1 + d :].argmax(0), *range(min(len(points), 8))]
    for start in points[np.unique(extremes) if problem.parameters else [0]]:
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
