"""The experiments that the paper lacks."""

import jax.numpy as jnp
import numpy as np

import jumpnet as jn
from jumpnet._certify.task import prepare
from jumpnet._core.evaluation import evaluate
from jumpnet._io.problem_file import parse_problem
from jumpnet._methods.construct.assembly import Assembler
from jumpnet._methods.construct.constructed import formula
from jumpnet._paths.noise import seeds
from jumpnet._paths.simulator import Simulator
from jumpnet._sampling.tolerance import Tolerance

from .common import figure, header, problem_path, region_points, relative_error, row, save
from .exact import Paper

RNG = np.random.default_rng(0)
EXACT = {"paper_max_20d": Paper().maximum, "paper_clip_10d": Paper().clip}


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def assembler(name, accuracy, dimension=None):
    text, old = problem_path(name).read_text(), name.split("_")[-1][:-1]
    problem = parse_problem(text.replace(f"dimension = {old}", f"dimension = {dimension or old}"), None, None)
    task = prepare(Simulator(problem, np.float64), Tolerance(1e-2), RNG)
    return problem, Assembler(task.pilot, task.region, accuracy, RNG)


def values(network, points):
    """On NumPy arrays the network's formula compiles nothing, which suits a few points in a high dimension."""
    if len(points) > 32:
        return evaluate(network, points)
    return np.array([formula(network.parts, network.batches, p[:1, None], p[1:, None])[0, 0] for p in points])


def errors(maker, points, exact, counts, draws, plain=False):
    """For each number of paths: the size, and the root mean square over draws of the relative error."""
    for paths in counts:
        networks = [maker.assemble(seeds(RNG), paths, 0, plain=plain) for _ in range(draws)]
        found = [relative_error(values(network, points), exact) for network in networks]
        yield networks[0].size, np.sqrt(np.mean(np.square(found)))


def error_against_size():
    header("Problem", "Paths", "Error falls like size to the", "Size grows like delta to the")
    canvas, axes = figure(2)
    for axis, (name, solution) in zip(axes, EXACT.items(), strict=True):
        problem, maker = assembler(name, 1e-4)
        points = region_points(problem, 128)
        exact = solution(points[:, 0], points[:, 1:])
        for label in ("plain", "Sobol"):
            sizes, found = np.transpose(list(errors(maker, points, exact, (64, 256, 1024, 4096), 8, label == "plain")))
            row(name, label, rate := slope(sizes, found), 1 / rate)
            axis.plot(sizes, found, "o-", label=f"{label}, slope {rate:.2f}")
        axis.set(title=name, xlabel="nonzero weights", ylabel="relative error")
    save(canvas, "error-against-size")


def size_against_dimension():
    """At a relative error of 2e-2: the size at 256 paths, scaled to that error by the plain Monte Carlo rate."""
    dimensions = 1, 10, 100, 1000
    header("Problem", *(f"d = {d}" for d in dimensions), "Power of d")
    canvas, [axis] = figure()
    for name, solution in EXACT.items():
        sizes = []
        for d in dimensions:
            problem, maker = assembler(name, 1e-3, d)
            points = region_points(problem, 32)
            [(size, error)] = errors(maker, points, solution(points[:, 0], points[:, 1:]), [256], 4)
            sizes.append(size * (error / 2e-2) ** 2)
        row(name.rpartition("_")[0], *(f"{size:.1e}" for size in sizes), slope(dimensions, sizes))
        axis.plot(dimensions, sizes, "o-", label=name.rpartition("_")[0])
    axis.plot(range(1, 13), 10.0 ** np.arange(2, 14), "--", color="grey", label="a grid, 10 points on each axis")
    axis.set(xlabel="dimension", ylabel="nonzero weights at an error of 2e-2")
    save(canvas, "size-against-dimension")


def size_against_steps():
    _, maker = assembler("paper_reset_10d", 1e-3)
    steps = 2 ** np.arange(2, 8)
    sizes = np.array([maker.assemble(seeds(RNG), 64, level).size / 64 for level in range(2, 8)])
    header("Steps", *map(str, steps), "Power")
    row("Weights for each path", *sizes, slope(steps[2:], sizes[2:]))
    canvas, [axis] = figure()
    axis.plot(steps, sizes, "o-", label="measured")
    axis.plot(np.arange(4, 21), sizes[0] * 2.0 ** np.arange(17), "--", color="grey", label="the paper's $2^N$")
    axis.set(xlabel="time steps", ylabel="nonzero weights for each path")
    save(canvas, "size-against-steps")


def rates():
    """The paper's Euler scheme for d = 1, c = x z / 2, z = +-1 at rate 2, against 1024 steps on the same noise."""
    paths, finest, steps = 20_000, 1024, np.array([4, 8, 16, 32, 64])
    shocks = RNG.normal(0, finest**-0.5, (finest, paths))
    marks = RNG.poisson(1 / finest, (finest, paths)) - RNG.poisson(1 / finest, (finest, paths))

    def euler(count):
        states = [np.ones(paths)]
        for shock, mark in zip(*(a.reshape(count, -1, paths).sum(1) for a in (shocks, marks)), strict=True):
            states.append(states[-1] + shock + states[-1] * mark / 2)
        return np.array(states)

    fine, times = euler(finest), np.arange(finest + 1) / finest
    source = np.abs(fine).mean(1) + times
    found = {
        "Lemma 6: E(X - Euler)^2": (2, [np.mean((euler(n)[-1] - fine[-1]) ** 2) for n in steps]),
        "Lemma 8: squared quadrature bias": (
            3,
            [(source[: -1 : finest // n].mean() - np.trapezoid(source, times)) ** 2 for n in steps],
        ),
        "Lemma 9: squared bias of the sum": (
            2,
            [(np.abs(euler(n)[:-1]).mean() - np.abs(fine[: -1 : finest // n]).mean()) ** 2 for n in steps],
        ),
    }
    header("Quantity", "Order in the paper", "Corrected, worst case", "Measured")
    canvas, [axis] = figure()
    for name, (claimed, values) in found.items():
        row(name, str(claimed), "1", order := -slope(steps, values))
        axis.plot(steps, values, "o-", label=f"{name}, order {order:.2f}")
    axis.set(xlabel="time steps")
    save(canvas, "rates")


def as_printed():
    """d = 1, g = cos, jumps of size 1 at rate lambda. The paper shifts each mark by lambda, and adds no drift."""
    header("Rate", "True u(0, 0)", "The paper's scheme", "jumpnet's construction")
    for rate in (1, 2):
        true = np.exp(-0.5) * np.exp(rate * (np.exp(1j) - 1 - 1j)).real
        printed = np.cos(RNG.normal(size=10**7) + RNG.poisson(rate, 10**7) * (1 - rate)).mean()
        region = jn.Region(jn.Constant(0), (0, 0))
        problem = jn.Problem(1, 1, jnp.cos, jumps=[jn.Jump(rate, jn.Constant(1))], region=region)
        row(str(rate), *(f"{value:.4f}" for value in (true, printed, jn.solve(problem, method="construct")(0, 0))))


PARTS = {f.__name__: f for f in (error_against_size, size_against_dimension, size_against_steps, rates, as_printed)}
