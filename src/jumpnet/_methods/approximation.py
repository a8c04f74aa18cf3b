"""A network with its region and its certificate: values, derivatives and summaries."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from .._certify.certificate import Certificate
from .._core.arrays import Array, Document, Float, Int, Points, is_traced, jax, jnp
from .._core.errors import InputError, ToleranceError
from .._core.evaluation import Network, evaluate
from .._problem.equation import Problem, ProblemFile
from .._problem.inputs import Scalars, as_points
from .._problem.region import Domain

if TYPE_CHECKING:
    from .. import relu
    from .._sampling.estimate import Estimate

_OUTSIDE = ("refuse", "extrapolate", "estimate")
# The relative tolerance of Monte Carlo at points outside the region.
_OUTSIDE_TOLERANCE = 1e-3
# The entries of `run` that a summary leaves out.
_DETAILS = ("history", "losses", "equation")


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
    run: Document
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
        return None if self._problem is None else self._problem.file

    @property
    def has_problem(self) -> bool:
        return self._problem is not None

    @property
    def size(self) -> int:
        """The number of nonzero weights."""
        return self.network.size

    def __call__(
        self,
        t: ArrayLike,
        x: ArrayLike | None = None,
        parameters: Scalars | None = None,
        *,
        memory: Scalars | None = None,
        outside: str = "refuse",
    ) -> Any:
        """u at each point. Memory may be left out until an event can have changed it, and is then at its start."""
        return self._at(t, x, parameters, memory, outside, order=0)

    def gradient(
        self,
        t: ArrayLike,
        x: ArrayLike | None = None,
        parameters: Scalars | None = None,
        *,
        memory: Scalars | None = None,
        outside: str = "refuse",
    ) -> Any:
        """The derivatives in the coordinates, the memory (NaN if discrete) and the parameters, on the last axis."""
        return self._at(t, x, parameters, memory, outside, order=1)[..., 1:]

    def time_derivative(
        self,
        t: ArrayLike,
        x: ArrayLike | None = None,
        parameters: Scalars | None = None,
        *,
        memory: Scalars | None = None,
        outside: str = "refuse",
    ) -> Any:
        self._require_smooth("time derivative", outside)
        if self.domain.times[0] == self.domain.times[1]:
            raise InputError("the region is one time slice, so the network knows nothing of the time derivative")
        return self._at(t, x, parameters, memory, outside, order=1)[..., 0][()]

    def hessian(
        self,
        t: ArrayLike,
        x: ArrayLike | None = None,
        parameters: Scalars | None = None,
        *,
        memory: Scalars | None = None,
        outside: str = "refuse",
    ) -> Any:
        """The second derivatives in the coordinates, the memory and the parameters, on the last two axes."""
        self._require_smooth("second derivative", outside)
        return self._at(t, x, parameters, memory, outside, order=2)[..., 1:, 1:]

    def _require_smooth(self, what: str, outside: str) -> None:
        if not self.network.is_smooth:
            raise InputError(
                f"a constructed network is piecewise linear, with steep gates in t, so it has no useful {what}"
            )
        if outside == "estimate":
            raise InputError(f'outside="estimate" gives values and gradients, but no {what}')

    def _at(
        self,
        t: ArrayLike,
        x: ArrayLike | None,
        parameters: Scalars | None,
        memory: Scalars | None,
        outside: str,
        order: int,
    ) -> Any:
        """A NumPy array, or a number for the value at one point, or a JAX array inside a transformation."""
        points, shape = as_points(self.domain, t, x, parameters, memory)
        values = self.at_points(points, order, outside)
        return values.reshape(shape + values.shape[1:])[()]

    def at_points(self, points: Points, order: int = 0, outside: str = "refuse", *, once: bool = False) -> np.ndarray:
        """Values, or derivatives of order 1 or 2 in every column, at rows (t, x, memory, parameters). See `evaluate`.

        Traced points give a traced result.
        """
        if outside not in _OUTSIDE:
            raise InputError(f"outside must be one of {', '.join(_OUTSIDE)}, not {outside!r}")
        if is_traced(points):
            return self._masked(self._traced(points, order, outside), order)
        rows = np.flatnonzero(self.domain.outside(points))
        self._check_outside(points, rows, outside)
        values = self._masked(evaluate(self.network, points, order, once=once), order)
        if outside == "estimate" and len(rows) > 0:
            self._estimate_rows(values, points, rows, gradient=order > 0)
        return values

    def _check_outside(self, points: Points, rows: Int[np.ndarray, " outside"], outside: str) -> None:
        """`rows` lie outside the region. One that is not finite is refused, whatever the option says."""
        is_finite = np.isfinite(points[rows]).all(1)
        refused = rows if outside == "refuse" else rows[~is_finite]
        if len(refused) > 0:
            row = refused[0]
            hint = "; nothing is known there (see the option outside)" if np.isfinite(points[row]).all() else ""
            raise InputError(f"row {row + 1} is outside the region: {self.domain.why_outside(points[row])}{hint}")

    def _estimate_rows(
        self, values: np.ndarray, points: Points, rows: Int[np.ndarray, " outside"], gradient: bool
    ) -> None:
        """Replace these rows of `values`, in place, by Monte Carlo estimates."""
        failure = None
        try:
            result = self._estimate(points[rows], gradient)
        except ToleranceError as error:
            failure = error
            result = error.result
        except InputError as error:
            raise InputError(f"among the rows outside the region, {error}") from None
        if gradient:
            # Monte Carlo gives no derivative in t.
            values[rows, 0] = np.nan
            values[rows, 1:] = result.gradient
        else:
            values[rows] = result.value
        if failure:
            raise ToleranceError(f"for the rows outside the region, {failure}", values)

    def _estimate(self, points: Points, gradient: bool) -> "Estimate":
        """As accurate as the network is and was asked to be, or else to a relative tolerance of these values."""
        from .._sampling.estimate import estimate

        certificate = self.certificate
        allowed = min(certificate.tolerance.allows(certificate.norm), certificate.absolute_bound)
        abs_tol = allowed if 0 < allowed < np.inf else None
        inputs: dict[str, Any] = self.domain.arguments(points)
        return estimate(self.problem, **inputs, tol=_OUTSIDE_TOLERANCE, abs_tol=abs_tol, gradient=gradient)

    def _masked(self, derivatives: np.ndarray, order: int) -> np.ndarray:
        """NaN along each column that is discrete or has no width, since there the network has learnt no slope."""
        if order == 0:
            return derivatives
        has_width = np.ptp(self.domain.box, axis=0) > 0
        known = np.where(has_width & ~self.domain.is_discrete, 1, np.nan)
        return derivatives * (known if order == 1 else np.outer(known, known))

    def _traced(self, points: Any, order: int, outside: str) -> Any:
        """Traced points cannot be refused, so those outside the region's box, or between discrete values, give NaN."""
        if outside == "estimate":
            raise InputError('outside="estimate" cannot be used inside JAX transformations')

        def value(point: Float[Array, " columns"]) -> Float[Array, ""]:
            is_known = self.domain.is_within(point).all() | (outside == "extrapolate")
            return self.network.apply(point[None])[0] * jnp.where(is_known, 1, jnp.nan)

        by_order = (value, jax.grad(value), jax.hessian(value))
        with jax.default_matmul_precision("highest"):
            return jax.vmap(by_order[order])(points)

    def certify(self, *, seed: int | None = None, budget: float = 600) -> Certificate:
        """A new certificate, from fresh randomness unless a seed is given."""
        from .._certify.any_function import certify_candidate
        from .._certify.residuals import Candidate

        return certify_candidate(self.problem, Candidate.of(self.network), self.certificate.tolerance, seed, budget)

    def summary(self) -> Document:
        """The facts that `jumpnet info --json` prints."""
        domain = self.domain
        run = {key: value for key, value in self.run.items() if key not in _DETAILS}
        return {
            **self.certificate.as_dict(),
            **run,
            "size": self.size,
            "dimension": domain.dimension,
            "horizon": domain.horizon,
            "names": domain.names,
            "parameters": domain.parameters,
            **domain.contract_facts(),
            "region": domain.describe(),
            "network": self.network.describe(),
        }

    def flatten(self) -> "relu.Network":
        """A constructed network in the paper's plain form: a `jumpnet.relu.Network` of (t, x)."""
        if not hasattr(self.network, "flatten"):
            raise InputError('only a network from method="construct" is a plain ReLU network')
        return self.network.flatten()

    def __str__(self) -> str:
        lines = [
            f"network         {self.run['method']}, {self.size:,} weights: {self.network.describe()}",
            f"region          {self.domain.describe()}",
        ]
        if self.domain.memory:
            lines.append(f"memory          {self.domain.describe_memory()}")
        if len(self.domain.dates):
            lines.append(f"dates           {self.domain.describe_dates()}")
        return "\n".join([*lines, str(self.certificate)])

    def __repr__(self) -> str:
        facts = f"method={self.run['method']!r}, dimension={self.domain.dimension}, size={self.size}"
        return f"Solution({facts}, met={self.certificate.met}, relative_bound={self.certificate.relative_bound:.2e})"
