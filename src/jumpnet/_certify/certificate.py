"""What is known about a network's error."""

import math
from dataclasses import asdict, dataclass

from .._core.arrays import Document
from .._sampling.tolerance import Tolerance
from .failure_budget import CONFIDENCE


@dataclass(frozen=True)
class Certificate:
    """Estimates and upper confidence bounds of the root mean square of (network - u) over the region.

    The bounds are statistical, not proofs, and include `step_bias`. They are infinite when the samples could not
    resolve the error; `notes` then says why, and also states what a bound assumes. `gradient_error` estimates the
    relative error of slopes in x over steps of 3% of the region's standard deviations. It is no bound on the
    gradient's error, since a ripple that is finer than those steps does not show in it.
    """

    met: bool
    relative_error: float
    relative_bound: float
    absolute_error: float
    absolute_bound: float
    norm: float
    step_bias: float
    gradient_error: float | None
    tolerance: Tolerance
    points: int
    paths: int
    notes: tuple[str, ...] = ()
    confidence: float = CONFIDENCE

    @classmethod
    def unknown(cls, tolerance: Tolerance, note: str) -> "Certificate":
        """For a network that could not be measured."""
        figures = dict.fromkeys(
            ("relative_error", "relative_bound", "absolute_error", "absolute_bound", "norm"), math.inf
        )
        return cls(
            met=False,
            **figures,
            step_bias=0,
            gradient_error=None,
            tolerance=tolerance,
            points=0,
            paths=0,
            notes=(note,),
        )

    def as_dict(self) -> Document:
        """For JSON, which has no infinity: an unresolved figure is None."""
        return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in asdict(self).items()}

    def __str__(self) -> str:
        verdict = "met" if self.met else "NOT met"
        lines = [
            f"tolerance       {self.tolerance}: {verdict}",
            f"relative error  {self.relative_error:.2e}, at most {self.relative_bound:.2e}"
            f" with {self.confidence:.0%} confidence",
            f"absolute error  {self.absolute_error:.2e}, at most {self.absolute_bound:.2e}",
        ]
        if self.step_bias:
            lines.append(f"step bias       at most {self.step_bias:.2e}, included above")
        if self.gradient_error is not None:
            lines.append(f"gradient error  about {self.gradient_error:.1e} relative, over short steps; not a bound")
        return "\n".join([*lines, *(f"note            {note}" for note in self.notes)])

    def __repr__(self) -> str:
        figures = f"relative_error={self.relative_error:.2e}, relative_bound={self.relative_bound:.2e}"
        return f"Certificate(met={self.met}, {figures}, absolute_bound={self.absolute_bound:.2e})"
