"""Timing, running the command, and printing."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jumpnet._io.bundled import example_path

HERE = Path(__file__).parent
_FOLDER = tempfile.TemporaryDirectory()
SCRATCH = Path(_FOLDER.name)


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    status: int
    out: str


def problem_path(name):
    own = HERE / "problems" / f"{name}.toml"
    return own if own.exists() else example_path(name)


def command(*arguments):
    return python("-m", "jumpnet", *arguments)


def python(*arguments):
    """A whole process, start-up included, with its peak memory."""
    started = time.perf_counter()
    line = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        out, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    return Run(time.perf_counter() - started, usage.ru_maxrss / 2**20, os.waitstatus_to_exitcode(status), out)


def timed(function, repeats=1):
    """The least time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        started, result = time.perf_counter(), function()
        times.append(time.perf_counter() - started)
    return min(times), result


def region_points(problem, count, seed=0):
    from jumpnet._sampling.region_sampler import RegionSampler

    points = RegionSampler(problem.domain).draw(np.random.default_rng(seed), count)[0]
    return points[~problem.domain.outside(points)]


def write_points(problem, points):
    import polars as pl

    pl.DataFrame(points, problem.domain.columns, orient="row").write_csv(
        path := SCRATCH / "points.csv", float_precision=6
    )
    return path


def relative_error(values, exact):
    return np.linalg.norm(values - exact) / np.linalg.norm(exact)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    def text(cell):
        return (
            cell
            if isinstance(cell, str)
            else f"{cell:.1e}"
            if 0 < abs(cell) < 0.01
            else f"{cell:,.{2 * (abs(cell) < 10)}f}"
        )

    print("|", " | ".join(map(text, cells)), "|", flush=True)


def figure(panels=1):
    from matplotlib.figure import Figure

    canvas = Figure((3 + 3 * panels, 3.6), layout="constrained")
    axes = canvas.subplots(1, panels, squeeze=False)[0]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.set(xscale="log", yscale="log")
        axis.tick_params(which="minor", labelbottom=False)
        axis.grid(alpha=0.2)
    return canvas, axes


def save(canvas, name):
    for axis in canvas.axes:
        axis.legend(frameon=False, fontsize="small")
    (folder := HERE.parent / "docs" / "figures").mkdir(exist_ok=True)
    canvas.savefig(folder / f"{name}.png", dpi=110)
