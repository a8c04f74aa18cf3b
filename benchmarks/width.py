"""Every interface, on problems that no setting was tuned on."""

import functools

import numpy as np

import jumpnet as jn

from .common import HERE, SCRATCH, command, header, problem_path, region_points, row, timed, write_points

NAMES = [*sorted(path.stem for path in (HERE / "problems").glob("wide_*.toml")), "bates", "stop_loss"]


def attempt(function):
    try:
        return timed(function)[0]
    except (jn.InputError, jn.ToleranceError) as error:
        return "refused" if isinstance(error, jn.InputError) else "missed"


def measure(name):
    if name == NAMES[0]:
        header(
            "Problem",
            "`solve`",
            "construct, 5e-2",
            "`estimate`",
            "with gradient",
            "certify",
            "`eval`",
            "values",
            "gradients",
            "load",
        )
    path, network = problem_path(name), SCRATCH / "network"
    solved, problem = command("solve", path, "--out", network, "--budget", 60), jn.load_problem(path)
    load, solution = timed(lambda: jn.load(network))
    points = region_points(problem, 10**4)
    start = 0, np.median(points[:, 1:], 0)
    evaluated = command("eval", network, "--points", write_points(problem, points), "--out", SCRATCH / "out.csv")
    row(
        name.removeprefix("wide_"),
        "missed" if solved.status else solved.seconds,
        attempt(lambda: jn.solve(problem, method="construct", tol=5e-2, budget=40)),
        *(
            attempt(functools.partial(jn.estimate, problem, *start, tol=3e-3, gradient=g, budget=40))
            for g in (False, True)
        ),
        attempt(lambda: solution.certify(budget=10)),
        evaluated.seconds,
        *(timed(functools.partial(solution.at_points, points, order), 2)[0] for order in (0, 1)),
        load,
    )


PARTS = {name: functools.partial(measure, name) for name in NAMES}
