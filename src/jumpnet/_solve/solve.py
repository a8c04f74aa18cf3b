"""`solve`: its arguments, and what it returns or raises for each way that a run can end."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from .._certify.task import DEFAULT_TOLERANCE
from .._core import signals
from .._core.budget import Budget
from .._core.collectives import running, together
from .._core.errors import Halt, InputError, Interrupted, ToleranceError, Unresolved
from .._methods.registry import method_named
from .._paths.fingerprint import check_shared
from .._problem.equation import Problem
from .._sampling.tolerance import Tolerance, check_positive, check_seed
from .checkpoint import claimed
from .run import Options, Progress, Run
from .solution import Solution


def solve(
    problem: Problem,
    *,
    method: str = "fit",
    tol: float | None = None,
    abs_tol: float | None = None,
    budget: float = 600,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """A network for the problem's whole region, whose error is within the tolerance with 95% confidence.

    `method` is "fit", which trains a small network, or "construct", which builds the paper's ReLU network. `tol`
    (default 1e-2) is relative; given `abs_tol` too, either is enough. If the tolerance is not met in `budget`
    seconds, `ToleranceError` carries the best solution, or None if there is none. With a `checkpoint` folder, the
    same call resumes.
    """
    with running(), contextlib.ExitStack() as stack:
        with together():
            method_named(method)
            if problem.region is None:
                raise InputError("region: is required by solve, to say where the network must be right")
            check_positive("the budget", budget)
            check_seed(seed)
            tolerance = Tolerance.of(tol, abs_tol, DEFAULT_TOLERANCE)
        check_shared(problem, "solve", methods=method, tolerances=tolerance, seeds=seed, checkpoints=not checkpoint)
        clock = Budget(budget)
        folder = None if checkpoint is None else stack.enter_context(claimed(Path(checkpoint)))
        try:
            run = Run(problem, Options(method, tolerance, seed, folder, progress), clock)
        except Unresolved as unresolved:
            raise ToleranceError(f"the tolerance {tolerance} was missed: unresolved: {unresolved}") from None
        return _finish(run, tolerance)


def _finish(run: Run, tolerance: Tolerance) -> Solution:
    missed = f"the tolerance {tolerance} was missed"
    cause = "the budget ran out"
    try:
        certificate = run.until_met()
    except Halt as halt:
        cause = str(halt)
        if run.method.network is None:
            raise ToleranceError(f"{missed}: {cause} before there was a network") from None
        certificate = run.give_up(cause)
    except KeyboardInterrupt:
        if run.method.network is None:
            raise
        signals.acknowledge()
        raise Interrupted(run.solution(run.give_up("interrupted before the tolerance was met"))) from None
    solution = run.solution(certificate)
    if not certificate.met:
        bound = f"the relative error is at most {certificate.relative_bound:.2g}"
        raise ToleranceError(f"{missed}: {cause}; {bound}", solution)
    return solution
