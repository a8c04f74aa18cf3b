"""Importance sampling for the far tails of marks.

A term is split in two. Its body keeps its marks, but those beyond a far quantile move nothing. Its tail is a term
of its own, so rare that it is forced, whose marks are spread evenly over the logarithm of their probability.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import STATIC, pytree
from ..._core.variates import uniform
from ..._problem.equation import Problem
from ..._problem.laws import FarQuantiles
from ..traced_model import Model, Term
from .counts import SMALLEST_WINDOW


class Tilt(NamedTuple):
    """Of the model's term at `place`: the marks on one `side` whose tails have from `chance` down to `least`."""

    place: int
    side: int
    chance: float
    least: float


@pytree
@dataclass(frozen=True, eq=False)
class _FarMarks:
    """Marks whose tails have the probability `chance` exp(-`depth` U), for a uniform U.

    Each has the weight `depth` exp(-`depth` U), which is the true density over the one that is drawn from.
    """

    tails: FarQuantiles
    chance: float
    depth: float
    side: int = field(metadata=STATIC)
    dimension: int = field(metadata=STATIC)

    def sample(self, lead: Array | None, bulk: Array) -> Array:
        return self.tails.far_quantile(self.chance * jnp.exp(-self.depth * uniform(bulk)), self.side)

    def log_weight(self, bulk: Array) -> Array:
        return jnp.log(self.depth) - self.depth * uniform(bulk)


def can_tilt(term: Term) -> bool:
    """Each clock's mark must be one number of one law, and the compensator must not be sampled."""
    return int(np.prod(term.mark_shape)) == term.clocks and not term.samples_compensator and not term.has_marks_by_path


def tilted(problem: Problem, model: Model, tilts: list[Tilt]) -> Model:
    """The same equation, for a model in double precision."""
    terms = list(model.terms)
    for tilt in tilts:
        terms[tilt.place] = _masked(problem, terms[tilt.place], tilt, keeps_tail=False)
        terms.append(_tail(problem, model.terms[tilt.place], tilt))
    return replace(model, terms=tuple(terms))


def _masked(problem: Problem, term: Term, tilt: Tilt, keeps_tail: bool) -> Term:
    """The term with only the marks on one side of the quantile. An outcome that lies on it belongs to the body."""

    def size(z: Array, **values: Array) -> Array:
        with jax.ensure_compile_time_eval():
            edge = term.marks(**values).tails().far_quantile(np.full((1, 1), tilt.chance), tilt.side)[:, 0]
        is_far = tilt.side * (z - edge) > 0
        return jnp.where(is_far == keeps_tail, term.size(z=z, **values), 0)

    return replace(term, size=problem.program(size, z=term.mark_shape), is_gaussian=False)


def _tail(problem: Problem, term: Term, tilt: Tilt) -> Term:
    def marks(**values: Array) -> _FarMarks:
        law = term.marks(**values)
        depth = np.log(tilt.chance / tilt.least)
        return _FarMarks(law.tails(), np.float64(tilt.chance), depth, tilt.side, law.dimension)

    return replace(
        _masked(problem, term, tilt, keeps_tail=True),
        intensity=problem.program(lambda **values: tilt.chance * term.intensity(**values)),
        marks=problem.program(marks),
        window=SMALLEST_WINDOW,
        is_tilted=True,
    )
