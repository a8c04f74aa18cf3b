"""The commands. Each imports what it needs, so that the help does not wait for JAX."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jumpnet as jn

from .._core import signals
from .._core.errors import InputError, Interrupted, ToleranceError
from .._io import bundled
from .destinations import check_out, check_solution_name, free_name, inputs_of, save_solution, tables_of
from .exits import STATUS_HELP, exit_missed
from .options import (
    DEFAULT_METHOD,
    POINTS_HELP,
    AbsTol,
    Budget,
    Cluster,
    Coordinator,
    Gradient,
    Json,
    MethodName,
    Outside,
    ProblemPath,
    Processes,
    Rank,
    Seed,
    Settings,
    Sheet,
    SolutionPath,
    TableOut,
)
from .progress import display

if TYPE_CHECKING:
    from .._problem.region import Domain

# A budget that start-up has spent must stay positive, or it would be refused as bad input.
_LEAST_SECONDS = 1e-3

app = typer.Typer(
    help=f"Neural networks with certified error for high-dimensional jump-diffusion equations.\n\n{STATUS_HELP}",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@contextlib.contextmanager
def _joined(cluster: bool, coordinator: str | None, processes: int | None, rank: int | None) -> Iterator[bool]:
    """Join any other processes. It gives whether this is the first, the only one that prints and writes."""
    import jax

    from .._core.collectives import running

    if cluster or any(value is not None for value in (coordinator, processes, rank)):
        # The collectives library greets on standard output, where only results belong.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        jn.join_cluster(coordinator, processes, rank)
    with running():
        yield jax.process_index() == 0


def _overrides(settings: list[str] | None) -> dict[str, str]:
    """The values of --set, by name."""
    overrides = {}
    for setting in settings or []:
        name, _, value = setting.partition("=")
        if not value.strip():
            raise InputError(f"--set takes NAME=VALUE, not {name!r}")
        overrides[name.strip()] = value
    return overrides


def _seconds_left(budget: float, started: float) -> float:
    """Start-up counts against the budget. A bad budget passes through, to be refused by name."""
    spent = time.perf_counter() - started
    return max(budget - spent, _LEAST_SECONDS) if budget > 0 else budget


def _derivative_names(domain: "Domain") -> list[str]:
    return [f"du_d{name}" for name in domain.columns[1:]]


@app.command()
def solve(
    problem: ProblemPath,
    method: Annotated[
        MethodName, typer.Option(help="Train a small network, or build the paper's ReLU one.")
    ] = DEFAULT_METHOD,
    out: Annotated[
        Path | None,
        typer.Option(help="Default: the problem's name with .jumpnet, and a number if that holds other work."),
    ] = None,
    tol: Annotated[float | None, typer.Option(help="Relative tolerance. Default: 1e-2.")] = None,
    abs_tol: AbsTol = None,
    budget: Budget = 600,
    seed: Seed = 0,
    settings: Settings = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save progress here, and resume from it.")
    ] = None,
    as_json: Json = False,
    cluster: Cluster = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Find a network for the whole region, with a certificate of its error."""
    started = time.perf_counter()
    from .._core.collectives import together

    default = Path(f"{problem.stem}.jumpnet")
    failure = None
    with _joined(cluster, coordinator, processes, rank) as is_first:
        with together():
            if is_first:
                check_out(free_name(default) if out is None else out, *inputs_of(problem))
                check_solution_name(out or default)
            equation = jn.load_problem(problem, _overrides(settings))
        # Naming it loads its module, whose time counts against the budget.
        run = jn.solve
        try:
            with display(is_silent=not is_first) as progress:
                solution = run(
                    equation,
                    method=method.value,
                    tol=tol,
                    abs_tol=abs_tol,
                    budget=_seconds_left(budget, started),
                    seed=seed,
                    checkpoint=checkpoint,
                    progress=progress,
                )
        except (ToleranceError, Interrupted) as error:
            failure = error
            solution = error.solution
            if solution is None:
                exit_missed(error, is_first)
        if is_first:
            solution = replace(solution, run=solution.run | {"seconds": time.perf_counter() - started})
            # The work is done, so a request to stop can wait until it is safe.
            with signals.deferred():
                out = save_solution(solution, out, default)
            if as_json:
                print(json.dumps(solution.summary() | {"file": str(out)}))
            else:
                print(f"{solution}\nwritten to      {out}")
    if failure:
        exit_missed(f"{failure}. The best network is in {out}", is_first)


@app.command("eval")
def evaluate(
    solution: SolutionPath,
    points: Annotated[Path, typer.Option(help=POINTS_HELP)],
    sheet: Sheet = None,
    gradient: Gradient = False,
    outside: Annotated[Outside, typer.Option(help="What to do with a point outside the region.")] = Outside.refuse,
    out: TableOut = None,
) -> None:
    """Evaluate a network at a table of points."""
    # Rows are shared among the cores already, and the threads of NumPy's small products would only fight over them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import numpy as np

    from .._io.tables.point_table import read_points
    from .._io.tables.results import Results

    network = jn.load(solution)
    if out:
        check_out(out, solution, points, *tables_of(network, solution))
    table = read_points(points, network.domain, sheet)
    derivatives = _derivative_names(network.domain) if gradient else []
    output = Results(table, ["u", *derivatives], out)
    columns = []
    failure = None
    for order in (0, 1) if gradient else (0,):
        try:
            values = network.at_points(table.points, order, outside.value, once=True)
        except ToleranceError as error:
            failure = error
            values = error.result
        # The derivative in t is left out.
        columns.append(values if order == 0 else values[:, 1:])
    output.write(np.column_stack(columns))
    if failure:
        exit_missed(failure)
    if not network.certificate.met:
        print("jumpnet: note: this network did not meet its tolerance; see jumpnet info", file=sys.stderr)


@app.command()
def estimate(
    problem: ProblemPath,
    points: Annotated[Path | None, typer.Option(help=POINTS_HELP)] = None,
    at: Annotated[
        str | None, typer.Option(metavar="t,x1,...,xd", help="One point. One x stands for every coordinate.")
    ] = None,
    sheet: Sheet = None,
    gradient: Gradient = False,
    out: TableOut = None,
    tol: Annotated[float | None, typer.Option(help="Relative to the root mean square of u. Default: 1e-3.")] = None,
    abs_tol: AbsTol = None,
    budget: Budget = 600,
    seed: Seed = 0,
    settings: Settings = None,
    cluster: Cluster = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Price points by Monte Carlo, with 95% intervals and no network."""
    started = time.perf_counter()
    import numpy as np

    from .._core.collectives import together
    from .._io.tables.point_table import Table, read_points
    from .._io.tables.results import Results
    from .._problem.inputs import parse_point

    if (points is None) == (at is None):
        raise InputError("give either --points or --at")
    failure = None
    with _joined(cluster, coordinator, processes, rank) as is_first:
        with together():
            if is_first and out:
                check_out(out, points, *inputs_of(problem))
            equation = jn.load_problem(problem, _overrides(settings))
            domain = equation.domain
            if points is not None:
                table = read_points(points, domain, sheet)
            else:
                assert at is not None
                table = Table.of(domain, parse_point(at, domain))
            derivatives = _derivative_names(domain) if gradient else []
            output = Results(table, ["u", "error", *derivatives, *(f"error_{name}" for name in derivatives)], out)
        # Naming it loads its module, whose time counts against the budget.
        run = jn.estimate
        inputs: dict[str, Any] = domain.arguments(table.points)
        try:
            seconds = _seconds_left(budget, started)
            result = run(equation, **inputs, tol=tol, abs_tol=abs_tol, gradient=gradient, budget=seconds, seed=seed)
        except ToleranceError as error:
            failure = error
            result = error.result
        if is_first:
            columns = [result.value, result.error]
            if gradient:
                columns += [result.gradient, result.gradient_error]
            output.write(np.column_stack(columns))
    if failure:
        exit_missed(failure, is_first)


@app.command()
def certify(
    solution: SolutionPath,
    seed: Annotated[int | None, typer.Option(help="Default: fresh randomness.")] = None,
    budget: Budget = 600,
    as_json: Json = False,
    cluster: Cluster = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    rank: Rank = None,
) -> None:
    """Measure a network's error again. The file is left as it is."""
    from .._core.collectives import together

    with _joined(cluster, coordinator, processes, rank) as is_first:
        with together():
            loaded = jn.load(solution)
        certificate = loaded.certify(seed=seed, budget=budget)
    if is_first:
        print(json.dumps(certificate.as_dict()) if as_json else certificate)
    if not certificate.met:
        exit_missed("this certificate does not meet the solution's tolerance", is_first)


@app.command()
def info(solution: SolutionPath, as_json: Json = False) -> None:
    """Describe a solution: its network, its region and its certificate."""
    loaded = jn.load(solution)
    print(json.dumps(loaded.summary()) if as_json else loaded)


@app.command()
def report(solution: SolutionPath, out: Annotated[Path, typer.Option(metavar="FILE.html")]) -> None:
    """Write one self-contained page, with the certificate in plain words and pictures."""
    check_out(out, solution)
    jn.load(solution).report(out)


@app.command()
def export(solution: SolutionPath, out: Annotated[Path, typer.Option(metavar="FILE.onnx")]) -> None:
    """Write the network as an ONNX model."""
    check_out(out, solution)
    jn.load(solution).export(out)


@app.command()
def example(name: Annotated[str | None, typer.Argument(help="Default: list them.")] = None) -> None:
    """List the bundled problem files, or print one."""
    if name is None:
        for stem, title in bundled.titles().items():
            print(f"{stem:24}{title}")
    else:
        print(bundled.example_path(name).read_text("utf-8"), end="")
