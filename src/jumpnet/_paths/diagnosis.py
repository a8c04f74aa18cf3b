"""Why a path's value is not finite."""

from typing import TYPE_CHECKING

import numpy as np

from .._tracing import Program

if TYPE_CHECKING:
    from .simulator import Simulator


def diagnose(simulator: "Simulator", point: np.ndarray, seed: np.ndarray, level: int) -> str:
    """Name the part of the problem that is not finite, from more paths that start at the same point."""
    problem = simulator.problem
    model, d, count = simulator.model, problem.dimension, max(2, min(256, 2**15 // simulator.width))
    starts, seeds = np.tile(point, (count, 1)), seed + np.arange(count, dtype=np.uint32)[:, None]
    times = np.maximum(np.linspace(2 * problem.horizon - point[0], point[0], count), point[0])
    times = np.minimum(times, problem.horizon)
    x, discount = simulator.positions(starts, seeds, simulator.block, level, times)
    visited = np.repeat(starts, simulator.block, 0)
    visited[:, 0], visited[:, 1 : 1 + d] = np.repeat(times, simulator.block), x.transpose(0, 2, 1).reshape(-1, d)
    origin = f"on some paths from t = {point[0]:.6g}, x = {np.array2string(point[1 : 1 + d], threshold=6)}"

    def fails(program: Program, points: np.ndarray) -> bool:
        return not np.isfinite(simulator.evaluate(program, points)).all()

    for index, term in enumerate(model.terms):
        known = np.isfinite(visited).all(1) | ("x" not in term.intensity.uses)
        if not (simulator.evaluate(term.intensity, np.vstack([point, visited[known]])) >= 0).all():
            return f"process.jumps[{index}].intensity: is negative or NaN {origin}"
    if not np.isfinite(x).all():
        return f"process: the state is NaN or infinite {origin}; a root or logarithm of a coordinate may need a floor"
    if fails(model.discount, visited):
        return f"equation.discount: is NaN or infinite {origin}"
    if not np.isfinite(discount).all():
        peak = ", or has a narrow peak in a parameter's range" * bool(model.parameters)
        return f"process.jumps: an intensity is negative, or passes the limit on jumps{peak}, {origin}"
    if model.source is None or fails(model.terminal, visited[visited[:, 0] == problem.horizon]):
        return f"equation.terminal: the payoff is NaN or infinite {origin}"
    if "u" in model.source.uses or fails(model.source, visited):
        return f"equation.source: is NaN or infinite {origin}"
    return f"equation.terminal or equation.source: is NaN or infinite {origin}"
