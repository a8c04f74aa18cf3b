"""The command line. Each command imports what it needs, so that the help does not wait for JAX."""

import atexit
import contextlib
import gc
import io
import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, cast

import typer

import jumpnet as jn

from .._core import signals
from .._core.errors import InputError, InputWarning, Interrupted, ToleranceError, WorkerError
from .._io import bundled
from .destinations import check_out, free_name, inputs_of, save_solution
from .progress import display

if TYPE_CHECKING:
    from .._problem.equation import Problem

_BAD_INPUT, _MISSED = 2, 3

app = typer.Typer(
    help="Neural networks with certified error for high-dimensional jump-diffusion equations.\n\n"
    "Exit status: 0 done, 2 bad input, 3 tolerance missed (the best result is still written).",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


class Method(StrEnum):
    fit = "fit"
    construct = "construct"


class Outside(StrEnum):
    refuse = "refuse"
    estimate = "estimate"
    extrapolate = "extrapolate"


def _shared(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Several processes", **more)


ProblemPath = Annotated[Path, typer.Argument(metavar="PROBLEM", help="A problem file (TOML).")]
SolutionPath = Annotated[Path, typer.Argument(metavar="SOLUTION", help="A file that solve wrote.")]
AbsTol = Annotated[float | None, typer.Option(help="Absolute tolerance. Given both, either is enough.")]
Budget = Annotated[float, typer.Option(metavar="SECONDS", help="Wall time.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result, unless the budget cuts it short.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a definition, or fix a parameter.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Gradient = Annotated[bool, typer.Option("--gradient", help="Add the derivative in each coordinate and parameter.")]
TableOut = Annotated[
    Path | None, typer.Option("--out", help="A .csv, .tsv, .xlsx or .parquet file. Default: standard output.")
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of --points, if several could be meant.")]
Cluster = Annotated[bool, _shared("Join the processes of a SLURM or Open MPI job.", "--cluster")]
Coordinator = Annotated[str | None, _shared("The process of rank 0, if the job does not name it.", metavar="HOST:PORT")]
Processes = Annotated[int | None, _shared("With --coordinator: how many processes there are.")]
Rank = Annotated[int | None, _shared("With --coordinator: this process's number, from 0.")]
_POINTS = "A table (CSV, .xlsx or Parquet) with a column for t, each coordinate and each parameter."


@contextlib.contextmanager
def _joined(cluster: bool, *layout: Any) -> Iterator[bool]:
    """It gives whether this is the first process, the only one that prints and writes."""
    import jax

    from .._core.collectives import running

    if cluster or any(value is not None for value in layout):
        # The collectives library greets on standard output, where only results belong.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        jn.join_cluster(*layout)
    with running():
        yield jax.process_index() == 0


def _problem(path: Path, settings: list[str] | None) -> "Problem":
    pairs = [setting.partition("=") for setting in settings or []]
    for name, _, _ in (pair for pair in pairs if not pair[2].strip()):
        raise InputError(f"--set takes NAME=VALUE, not {name!r}")
    return jn.load_problem(path, {name.strip(): value for name, _, value in pairs})


def _left(budget: float, started: float) -> float:
    """Start-up counts against the budget. A bad budget passes through, to be refused by name."""
    return max(budget - (time.perf_counter() - started), 1e-3) if budget > 0 else budget


def _missed(message: object, is_first: bool = True) -> NoReturn:
    if is_first:
        print(f"jumpnet: {message}", file=sys.stderr)
    raise typer.Exit(_MISSED)


@app.command()
def solve(
    problem: ProblemPath,
    method: Annotated[Method, typer.Option(help="Train a small network, or build the paper's ReLU one.")] = Method.fit,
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

    options: Any = {"method": method.value, "tol": tol, "abs_tol": abs_tol, "seed": seed, "checkpoint": checkpoint}
    default = Path(f"{problem.stem}.jumpnet")
    failure = None
    with _joined(cluster, coordinator, processes, rank) as is_first:
        with together():
            if is_first:
                check_out(out or free_name(default), *inputs_of(problem))
            equation = _problem(problem, settings)
        # Naming it loads its module, whose time counts against the budget.
        run = jn.solve
        try:
            with display(not is_first) as progress:
                solution = run(equation, budget=_left(budget, started), progress=progress, **options)
        except (ToleranceError, Interrupted) as error:
            solution, failure = error.solution, error
            if solution is None:
                _missed(error, is_first)
        if is_first:
            solution = replace(solution, run=solution.run | {"seconds": time.perf_counter() - started})
            # The work is done, so a request to stop can wait until it is safe.
            with signals.deferred():
                out = save_solution(solution, out, default)
            print(
                json.dumps(solution.summary() | {"file": str(out)}) if as_json else f"{solution}\nwritten to      {out}"
            )
    if failure:
        _missed(f"{failure}. The best network is in {out}", is_first)


@app.command("eval")
def evaluate(
    solution: SolutionPath,
    points: Annotated[Path, typer.Option(help=_POINTS)],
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

    check_out(out, solution, points)
    network = jn.load(solution)
    table = read_points(points, network.domain.columns, sheet)
    names = ["u", *(f"du_d{name}" for name in network.domain.columns[1:] if gradient)]
    output = Results(table, names, out)
    results, failure = [], None
    for order in range(1 + gradient):
        try:
            values = network.at_points(table.points, order, outside.value, once=True)
        except ToleranceError as error:
            values, failure = error.result, error
        results.append(values[:, 1:] if order else values[:, None])
    output.write(np.hstack(results))
    if failure:
        _missed(failure)
    if not network.certificate.met:
        print("jumpnet: note: this network did not meet its tolerance; see jumpnet info", file=sys.stderr)


@app.command()
def estimate(
    problem: ProblemPath,
    points: Annotated[Path | None, typer.Option(help=_POINTS)] = None,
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
    options: Any = {"tol": tol, "abs_tol": abs_tol, "gradient": gradient, "seed": seed}
    failure = None
    with _joined(cluster, coordinator, processes, rank) as is_first:
        with together():
            if is_first and out:
                check_out(out, points, *inputs_of(problem))
            equation = _problem(problem, settings)
            domain = equation.domain
            if points:
                table = read_points(points, domain.columns, sheet)
            else:
                table = Table.of(domain.columns, parse_point(at or "", domain))
            slopes = [f"du_d{name}" for name in domain.columns[1:] if gradient]
            output = Results(table, ["u", "error", *slopes, *(f"error_{name}" for name in slopes)], out)
        run = jn.estimate
        try:
            result = run(equation, *domain.split(table.points), budget=_left(budget, started), **options)
        except ToleranceError as error:
            result, failure = error.result, error
        if is_first:
            more = [result.gradient, result.gradient_error] if gradient else []
            output.write(np.column_stack([result.value, result.error, *more]))
    if failure:
        _missed(failure, is_first)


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
        _missed("this certificate does not meet the solution's tolerance", is_first)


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
        print("\n".join(f"{name:24}{title}" for name, title in bundled.titles().items()))
    else:
        print(bundled.example_path(name).read_text("utf-8"), end="")


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    kind = "note" if category is InputWarning else "warning"
    print(f"jumpnet: {kind}: {message}", file=sys.stderr)


def main() -> None:
    # Imports and tracing make many objects that last, and searching them for garbage takes a tenth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A name that the terminal cannot show is no reason to fail.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        with signals.interruptible(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            # These are NumPy's, about values that the results show or that a refusal explains.
            warnings.simplefilter("ignore", RuntimeWarning)
            try:
                app()
            finally:
                sys.stdout.flush()
    except InputError as error:
        print(f"jumpnet: error: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except OSError as error:
        if error.filename:
            raise
        # Files report their own errors, so this is standard output. Python would try it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        print(f"jumpnet: error: cannot write the output: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except WorkerError as error:
        print(
            f"jumpnet: error: {error}. If there is a checkpoint, the same command resumes from it",
            file=sys.stderr,
            flush=True,
        )
        # An ordinary exit would wait at a barrier for the lost process.
        os._exit(1)
