"""The result of `solve`, and its files."""

from pathlib import Path

from .._core.errors import InputError
from .._io import stored
from .._methods.approximation import CertifiedNetwork
from .._problem.equation import Problem
from .._problem.signature import differences, signature


class Solution(CertifiedNetwork):
    """A network for u over a region, with its certificate.

    Each method takes t, x and, if the problem has any, the parameters, as a dict or an array. They broadcast; x has
    the coordinates on its last axis. One pandas frame with a column for each input may stand for all three.

    Nothing is known outside the region, so such points are refused, unless `outside` is "extrapolate" or, for
    values and gradients, "estimate", which prices them by Monte Carlo. A solution can be jitted and differentiated
    in your own JAX code; there a refusal is not possible, and a point outside the region's box gives NaN.
    """

    def save(self, path: str | Path) -> None:
        """Write one self-contained file, atomically."""
        stored.save(path, stored.Contents(self.network, self.domain, self.certificate, self.run, self.problem_file))

    def export(self, path: str | Path) -> None:
        """Write an ONNX model, with the region and the certificate in its metadata. Needs the `onnx` extra."""
        from .._io.onnx import export

        export(path, self.network, self.domain, self.certificate)

    def report(self, path: str | Path) -> None:
        """Write one self-contained HTML page."""
        from .._io.report import write_report

        write_report(self, path)


def load(path: str | Path, *, problem: Problem | None = None) -> Solution:
    """Open a solution file. No code in it is run.

    A solution from a problem file carries that problem. One from Python functions evaluates without them, and needs
    `problem` only to be certified again or compared with Monte Carlo. Any problem but the one solved is refused.
    """
    contents = stored.load(path)
    known: Problem | stored.StoredProblem | None = None
    if problem is not None:
        _check_is_solved(problem, contents, path)
        known = problem
    elif contents.file is not None:
        known = stored.StoredProblem(contents.file)
    return Solution(contents.network, contents.domain, contents.certificate, contents.run, known)


def _check_is_solved(problem: Problem, contents: stored.Contents, path: str | Path) -> None:
    """Refuse a problem that is not the one which the file solves."""
    domain = contents.domain
    if problem.domain.columns != domain.columns or (problem.domain.box != domain.box).any():
        raise InputError(f"the problem's inputs or region are not those of {path}")
    if contents.file is not None:
        solved = signature(stored.StoredProblem(contents.file).problem)
    else:
        solved = contents.run.get("equation", {})
    # A file of version 1 does not identify its equation, but that had no events.
    if not solved and not problem.events:
        return
    parts = differences(solved, signature(problem)) if solved else ["events"]
    if parts:
        raise InputError(
            f"{parts[0]}: is not that of the problem which {path} solves, so its certificate would not hold"
        )
