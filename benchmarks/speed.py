"""The whole `solve` command against the usual recipe, at equal wall time."""

import functools

import numpy as np

import jumpnet as jn

from .baseline import PROBLEMS, train_baseline
from .common import SCRATCH, command, figure, header, problem_path, region_points, relative_error, row, save


@functools.cache
def reference(name):
    """Points and true values. The basket has no closed form, so its values are estimates, with noise near 6e-5."""
    problem, market = jn.load_problem(problem_path(name)), PROBLEMS[name][0]
    points = region_points(problem, 640)
    if name == "basket_100d":
        points[:, 0] = (np.arange(640) // 16 + 0.5) / 40
        return points, jn.estimate(problem, points[:, 0], points[:, 1:], tol=2.5e-4).value
    points[:, 0] = (np.arange(640) + 0.5) / 640
    return points, market.extreme(points[:, 0], points[:, 1:], *((5.5, -1) if name == "worst_of_put_50d" else (130, 1)))


def ours(name, *options):
    run = command("solve", problem_path(name), "--out", SCRATCH / "network", *options)
    solution, (points, exact) = jn.load(SCRATCH / "network"), reference(name)
    return run.seconds, relative_error(solution.at_points(points), exact), solution.certificate.relative_bound


def usual(name, seconds):
    points, exact = reference(name)
    return relative_error(train_baseline(name, seconds)(points), exact)


@functools.cache
def race(name, budget):
    seconds, error, bound = ours(name, "--tol", 1e-6, "--budget", budget)
    return seconds, usual(name, seconds), error, bound


def equal_time():
    header("Problem", "Seconds", "Usual recipe", "jumpnet", "Its bound", "Ratio")
    ratios = []
    for name in PROBLEMS:
        seconds, theirs, error, bound = race(name, 60)
        ratios.append(theirs / error)
        row(name, seconds, f"{theirs:.1e}", error, bound, ratios[-1])
    row("geometric mean", "", "", "", "", np.exp(np.log(ratios).mean()))


def easy_request():
    name = "best_of_10d"
    seconds, error, _ = ours(name)
    theirs = usual(name, 15 * seconds)
    header("Default solve, seconds", "Its true error", "Usual recipe in 15 times as long")
    row(seconds, error, f"{theirs:.1e}")
    (short, full), (canvas, [axis]) = (race(name, budget) for budget in (20, 60)), figure()
    axis.plot(
        [short[0], full[0], 15 * seconds], [short[1], full[1], theirs], "o-", color="#d1641e", label="usual recipe"
    )
    axis.plot(
        [seconds, short[0], full[0]], [error, short[2], full[2]], "o-", color="#1f5fa8", label="jumpnet, whole command"
    )
    axis.set(xlabel="wall time, seconds", ylabel="true relative error", title="A call on the best of 10 Merton assets")
    axis.set_ylim(bottom=full[2] / 4)
    axis.set_xticks([10, 20, 60, 120], ["10", "20", "60", "120"])
    axis.set_xticks([], minor=True)
    save(canvas, "error-against-time")


def time_steps():
    header("Problem at 3e-3", "Seconds", "Met", "Bound")
    for name in ("paper_reset_10d", "paper_manufactured_10d"):
        run = command("solve", problem_path(name), "--out", SCRATCH / "network", "--tol", 3e-3, "--budget", 180)
        row(name, run.seconds, str(run.status == 0), jn.load(SCRATCH / "network").certificate.relative_bound)


PARTS = {"equal_time": equal_time, "easy_request": easy_request, "time_steps": time_steps}
