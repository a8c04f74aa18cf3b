"""Problems from the literature, and random deep splitting on the one that it was published for."""

import json

import numpy as np

import jumpnet as jn

from .common import SCRATCH, command, header, problem_path, region_points, relative_error, row, timed


def cases():
    header("Problem", "Seconds", "Result", "Bound")
    for name in ("han_allen_cahn_100d", "han_default_risk_100d", "neufeld_vasicek_jumps_100d", "parametric_heat_150d"):
        tol = 1e-3 if "heat" in name else 2e-3
        run = command(
            "solve", problem_path(name), "--out", SCRATCH / "network", "--tol", tol, "--budget", 180, "--json"
        )
        solution = jn.load(SCRATCH / "network")
        points = region_points(solution.problem, 4000)
        result = f"{solution.at_points(points[:1])[0]:.5g}"
        if "heat" in name:
            spread = 1 + 2 * points[:, -1] ** 2 * (1 - points[:, 0])
            exact = spread**-75 * np.exp(-(points[:, 1:-1] ** 2).sum(1) / spread)
            result = f"error {relative_error(solution.at_points(points), exact):.1e}"
        row(name, run.seconds, result, json.loads(run.out)["relative_bound"])


def deep_splitting(rng, paths, steps=12, features=100):
    """u(0, 100) of the Vasicek problem: backward in time, least squares on random features of the state."""
    h, states = 0.5 / steps, [np.full((paths, 100), 100, np.float32)]
    for _ in range(steps):
        x, counts = states[-1].copy(), rng.poisson(0.5 * h, paths)
        x += (0.01 * (100 - x) - 0.25) * h + 2 * h**0.5 * rng.standard_normal(x.shape, np.float32)
        for jump in range(counts.max()):
            x[counts > jump] += rng.random(((counts > jump).sum(), 100), np.float32)
        states.append(x)
    values = states.pop().min(1).clip(80, 100) - 85
    weights, bias = rng.standard_normal((100, features), np.float32) / 10, rng.standard_normal(features, np.float32)
    for x in states[:0:-1]:
        basis = np.column_stack([np.tanh((x - x.mean()) / x.std() @ weights + bias), np.ones(paths)])
        values = basis @ np.linalg.solve(basis.T @ basis, basis.T @ (values - 0.03 * h * np.minimum(values, 0)))
    return (values - 0.03 * h * np.minimum(values, 0)).mean()


def splitting():
    """With enough paths for a 95% half-width of 2e-3."""
    rng = np.random.default_rng(0)
    pilot = np.array([deep_splitting(rng, 1000) for _ in range(20)])
    paths = int(1000 * (1.96 * pilot.std(ddof=1) / (2e-3 * pilot.mean())) ** 2)
    seconds, value = timed(lambda: deep_splitting(rng, paths))
    header("Method", "Paths", "Seconds", "Result")
    row("random deep splitting", paths, seconds, f"{value:.5g}")


PARTS = {"cases": cases, "splitting": splitting}
