"""Time and peak memory against dimension, points and processes."""

import json
import os
import socket
import subprocess
import sys

import numpy as np

import jumpnet as jn

from .common import SCRATCH, command, header, problem_path, region_points, row, timed, write_points


def basket(dimension):
    text = problem_path("geometric_basket_100d").read_text().replace("dimension = 100", f"dimension = {dimension}")
    (path := SCRATCH / "basket.toml").write_text(text)
    return path


def dimensions():
    header("d", "`estimate`, s", "GB", "`solve`, s", "GB", "Bound")
    for d in (10, 100, 1000, 5000, 10_000):
        point, cells = command("estimate", basket(d), "--at", "0,100"), ["", "", ""]
        if d <= 5000:
            run = command("solve", basket(d), "--out", SCRATCH / "network", "--json", "--budget", 300)
            cells = [run.seconds, run.gigabytes, json.loads(run.out)["relative_bound"]]
        row(f"{d:,}", point.seconds, point.gigabytes, *cells)


def point_counts():
    header("Points, each at its own t", "`estimate`, s", "GB")
    problem = jn.load_problem(basket(10))
    for count in (100, 1000, 10_000, 100_000):
        table = write_points(problem, region_points(problem, count))
        run = command("estimate", basket(10), "--points", table, "--tol", 5e-2, "--out", SCRATCH / "out.csv")
        row(f"{count:,}", run.seconds, run.gigabytes)


def worker(port, count, rank):
    if count > 1:
        jn.join_cluster(f"127.0.0.1:{port}", count, rank)
    problem = jn.example("best_of_10d")
    points = region_points(problem, 200)
    jn.estimate(problem, points[:, 0], points[:, 1:], tol=1e-2)
    print("\n", timed(lambda: jn.estimate(problem, points[:, 0], points[:, 1:], tol=1e-3))[0])


def processes():
    """Each process is held to one core. Compilation is left out."""
    header("Processes", "`estimate`, s", "Throughput")
    cores, times = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        scripts = [f"from benchmarks.scaling import worker; worker({port}, {count}, {rank})" for rank in range(count)]
        lines = [
            ["taskset", "-c", str(core), sys.executable, "-c", script]
            for core, script in zip(cores, scripts, strict=False)
        ]
        workers = [subprocess.Popen(line, stdout=subprocess.PIPE, text=True) for line in lines]
        times.append(max(float(worker.communicate()[0].split()[-1]) for worker in workers))
        row(str(count), times[-1], times[0] / times[-1])


def traffic():
    """What the processes would exchange in training: every result of the simulator, and nothing else."""
    from jumpnet._methods.fit import optimisation
    from jumpnet._paths import path_jobs

    counts, run, train = {"bytes": 0, "steps": 0, "on": False}, path_jobs.run_everywhere, optimisation.train

    def counted_run(jobs, shapes, dtype):
        counts["bytes"] += counts["on"] * 8 * sum(map(np.prod, shapes))
        return run(jobs, shapes, dtype)

    def counted_train(*arguments):
        counts["steps"] += optimisation.STEPS
        return train(*arguments)

    path_jobs.run_everywhere, optimisation.train = counted_run, counted_train
    jn.solve(jn.example("best_of_10d"), tol=1e-3, progress=lambda event: counts.update(on=event.stage == "training"))
    path_jobs.run_everywhere, optimisation.train = run, train
    header("Problem", "Steps", "Kilobytes for each step")
    row("best_of_10d", counts["steps"], counts["bytes"] / counts["steps"] / 1e3)


PARTS = {"dimensions": dimensions, "point_counts": point_counts, "processes": processes, "traffic": traffic}
