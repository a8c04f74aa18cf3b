"""Evaluating a fitted network, against the same network in onnxruntime and in NumPy."""

import functools
import subprocess
import sys

import numpy as np
import onnxruntime

import jumpnet as jn

from .common import SCRATCH, command, header, region_points, row, timed, write_points


def evaluation():
    solution = jn.solve(jn.example("best_of_10d"))
    solution.save(SCRATCH / "network")
    solution.export(SCRATCH / "model")
    session, points = onnxruntime.InferenceSession(SCRATCH / "model"), region_points(solution.problem, 10**6)
    t, x, single = points[:, 0].copy(), points[:, 1:].copy(), points.astype(np.float32)
    # The others run in chunks that fit the cache, which is their fastest way.
    chunks = np.array_split(single, 1000)
    runtime = timed(lambda: [session.run(None, {"t": c[:, 0], "x": c[:, 1:]}) for c in chunks], 2)[0]
    others = {"onnxruntime": runtime, "NumPy": timed(lambda: [solution.network.apply(c) for c in chunks])[0]}
    best = min(others, key=others.get)
    header("Task", "jumpnet, s", "Other", "Its time, s", "jumpnet / other")
    row("a million points", seconds := timed(lambda: solution(t, x), 3)[0], best, others[best], seconds / others[best])
    seconds, theirs = (
        timed(lambda: solution(0.5, x[0]), 300)[0],
        timed(lambda: solution.network.apply(single[:1]), 300)[0],
    )
    row("one point", seconds, "NumPy", theirs, seconds / theirs)
    table, out = write_points(solution.problem, points), SCRATCH / "out.csv"
    seconds = min(command("eval", SCRATCH / "network", "--points", table, "--out", out).seconds for _ in range(3))
    # These too are whole processes.
    for name, copy in {"pandas": "to_csv({!r}, index=False)", "polars": "write_csv({!r})"}.items():
        script = f"import {name}; {name}.read_csv({str(table)!r}).{copy.format(str(out))}"
        theirs = timed(functools.partial(subprocess.run, [sys.executable, "-c", script], check=True), 3)[0]
        row("`eval`, a million rows", seconds, f"{name}, read and write", theirs, seconds / theirs)


PARTS = {"evaluation": evaluation}
