"""A network with its region and its certificate: values, derivatives and summaries."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._certify.certificate import Certificate
from .._core.arrays import is_traced, jax, jnp
from .._core.errors import InputError, ToleranceError
from .._core.evaluation import Network, evaluate
from .._problem.equation import Problem, ProblemFile
from .._problem.inputs import as_points
from .._problem.region import Domain

_OUTSIDE = ("refuse", "extrapolate", "estimate")


class LazyProblem(Protocol):
    """A problem's file, which is not read until the problem is needed."""

    @property
    def file(self) -> ProblemFile: ...

    @property
    def problem(self) -> Problem: ...


@dataclass(frozen=True, eq=False, repr=False)
class CertifiedNetwork:
    """A `Solution` without its files, so that pictures and reports can be made from it."""

    network: Network
    domain: Domain
    certificate: Certificate
    run: dict[str, Any]
    # None if the solution came from a file that does not hold its problem.
    _problem: Problem | LazyProblem | None

    @property
    def problem(self) -> Problem:
        if self._problem is None:
            raise InputError(
                "this solution was solved from Python functions, which a file cannot hold; "
                "open it with jumpnet.load(path, problem=...)"
            )
        return self._problem if isinstance(self._problem, Problem) else self._problem.problem

    @property
    def problem_file(self) -> ProblemFile | None:
        """The problem's file, if it came from one."""
        return self._problem.file if self._problem else None

    @property
    def has_problem(self) -> bool:
        return self._problem is not None

    @property
    def size(self) -> int:
        """The number of nonzero weights."""
        return self.network.size

    def __call__(self, t: Any, x: Any = None, parameters: Any = None, *, outside: str = "refuse") -> Any:
        return self._at(t, x, parameters, outside, 0)

    def gradient(self, t: Any, x: Any = None, parameters: Any = None, *, outside: str = "refuse") -> Any:
        """The derivatives in each coordinate and then in each parameter, on the last axis."""
        return self._at(t, x, parameters, outside, 1)[..., 1:]

    def time_derivative(self, t: Any, x: Any = None, parameters: Any = None, *, outside: str = "refuse") -> Any:
        self._require_smooth("time derivative", outside)
        if self.domain.times[0] == self.domain.times[1]:
            raise InputError("the region is one time slice, so the network knows nothing of the time derivative")
        return self._at(t, x, parameters, outside, 1)[..., 0][()]

    def hessian(self, t: Any, x: Any = None, parameters: Any = None, *, outside: str = "refuse") -> Any:
        """The second derivatives in the coordinates and the parameters, on the last two axes."""
        self._require_smooth("second derivative", outside)
        return self._at(t, x, parameters, outside, 2)[..., 1:, 1:]

    def _require_smooth(self, what: str, outside: str) -> None:
        if not self.network.is_smooth:
            raise InputError(
                f"a constructed network is piecewise linear, with steep gates in t, so it has no useful {what}"
            )
        if outside == "estimate":
            raise InputError(f'outside="estimate" gives values and gradients, but no {what}')

    def _at(self, t: Any, x: Any, parameters: Any, outside: str, order: int) -> Any:
        points, shape = as_points(self.domain, t, x, parameters)
        values = self.at_points(points, order, outside)
        return values.reshape(shape + values.shape[1:])[()]

    def at_points(self, points: Any, order: int = 0, outside: str = "refuse", *, once: bool = False) -> Any:
        """Values, or derivatives of order 1 or 2 in every column, at rows (t, x, parameters). See `evaluate`."""
        if outside not in _OUTSIDE:
            raise InputError(f"outside must be one of {', '.join(_OUTSIDE)}, not {outside!r}")
        if is_traced(points):
            return self._traced(points, order, outside)
        rows = np.flatnonzero(self.domain.outside(points))
        for row in rows[~np.isfinite(points[rows]).all(1) | (outside == "refuse")][:1]:
            hint = "; nothing is known there (see the option outside)" if np.isfinite(points[row]).all() else ""
            raise InputError(f"row {row + 1} is outside the region: {self.domain.why_outside(points[row])}{hint}")
        values = self._masked(evaluate(self.network, points, order, once=once), order)
        if outside == "estimate" and len(rows):
            try:
                result, failure = self._estimate(points[rows], bool(order)), None
            except ToleranceError as error:
                result, failure = error.result, error
            except InputError as error:
                raise InputError(f"among the rows outside the region, {error}") from None
            values[rows] = np.column_stack([np.nan * rows, result.gradient]) if order else result.value
            if failure:
                raise ToleranceError(f"for the rows outside the region, {failure}", values)
        return values

    def _estimate(self, points: np.ndarray, gradient: bool) -> Any:
        """As accurate as the network was asked to be, or to 1e-3 of these values."""
        from .._sampling.estimate_front import estimate

        allowed = min(self.certificate.tolerance.allows(self.certificate.norm), self.certificate.absolute_bound)
        abs_tol = allowed if 0 < allowed < np.inf else None
        return estimate(self.problem, *self.domain.split(points), tol=1e-3, abs_tol=abs_tol, gradient=gradient)

    def _masked(self, derivatives: Any, order: int) -> Any:
        """Along a column in which the region has no width, the network has learnt nothing."""
        known = np.where(np.ptp(self.domain.box, axis=0) > 0, 1, np.nan) if order else None
        return derivatives if known is None else derivatives * (known if order == 1 else np.outer(known, known))

    def _traced(self, points: Any, order: int, outside: str) -> Any:
        if outside == "estimate":
            raise InputError('outside="estimate" cannot be used inside JAX transformations')
        low, high = self.domain.padded_box

        def value(point: Any) -> Any:
            is_known = ((point >= low) & (point <= high)).all() | (outside == "extrapolate")
            return self.network.apply(point[None])[0] * jnp.where(is_known, 1, jnp.nan)

        with jax.default_matmul_precision("highest"):
            return self._masked(jax.vmap((value, jax.grad(value), jax.hessian(value))[order])(points), order)

    def certify(self, *, seed: int | None = None, budget: float = 600) -> Certificate:
        """A new certificate, from fresh randomness unless a seed is given."""
        from .._certify.any_function import certify_candidate
        from .._certify.residuals import Candidate

        return certify_candidate(self.problem, Candidate.of(self.network), self.certificate.tolerance, seed, budget)

    def summary(self) -> dict[str, Any]:
        """The facts that `jumpnet info --json` prints."""
        domain = self.domain
        run = {key: value for key, value in self.run.items() if key not in ("history", "losses", "equation")}
        inputs = {"dimension": domain.dimension, "horizon": domain.horizon, "names": domain.names}
        inputs |= {"parameters": domain.parameters, "region": domain.describe(), "network": self.network.describe()}
        return self.certificate.as_dict() | run | {"size": self.size} | inputs

    def flatten(self) -> Any:
        """A constructed network in the paper's plain form: a `jumpnet.relu.Network` of (t, x)."""
        if not hasattr(self.network, "flatten"):
            raise InputError('only a network from method="construct" is a plain ReLU network')
        return self.network.flatten()

    def __str__(self) -> str:
        lines = [
            f"network         {self.run['method']}, {self.size:,} weights: {self.network.describe()}",
            f"region          {self.domain.describe()}",
        ]
        return "\n".join([*lines, str(self.certificate)])

    def __repr__(self) -> str:
        facts = f"method={self.run['method']!r}, dimension={self.domain.dimension}, size={self.size}"
        return f"Solution({facts}, met={self.certificate.met}, relative_bound={self.certificate.relative_bound:.2e})"
