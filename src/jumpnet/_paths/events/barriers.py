"""What a step needs to know of each barrier: its margins, how fast they vary, and whether one step is exact."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..._core.arrays import STATIC, pytree
from ..._core.programs import Program
from ..model_structure import Structure
from ..traced_contract import Action
from .geometry import Geometry
from .margins import GATE, SEVERAL


@pytree
@dataclass(frozen=True, eq=False)
class Barrier:
    """`variances` are the margins' for a unit of time, or None if no noise reaches them.

    `approach` is the likeliest displacement that lowers the nearest margin by one. It is None if there is no noise, or
    if nothing reads the state at the hit.
    """

    action: Action
    margins: Program
    variances: Program | None
    approach: Program | None
    # One step of any length has the true law, if the flow's step has.
    is_exact: bool = field(metadata=STATIC)
    # A path with no noise could cross it and come back within a step, and leave no sign at the ends.
    may_be_skipped: bool = field(metadata=STATIC)
    # The time of a hit matters, and is drawn from its true law.
    draws_hit_time: bool = field(metadata=STATIC)

    @classmethod
    def of(cls, structure: Structure, action: Action) -> Self:
        geometry = Geometry(structure, action)
        has_noise = bool(structure.on(geometry.condition, structure.is_noisy).varies)
        is_straight = geometry.are_flat and not structure.drift.varies.any() and "t" not in geometry.condition.uses
        is_exact = is_straight and _is_exact(structure, action, geometry.coordinates, has_noise)
        return cls(
            action,
            geometry.program,
            variances=geometry.traced(geometry.variances) if has_noise else None,
            approach=geometry.traced(geometry.approach) if has_noise and action.effects_use("x") else None,
            is_exact=is_exact,
            may_be_skipped=not has_noise and not is_straight,
            draws_hit_time=is_exact and has_noise and _time_matters(structure, action),
        )


def _is_exact(structure: Structure, action: Action, coordinates: np.ndarray, has_noise: bool) -> bool:
    """For flat margins under a constant drift: whether the chance of a hit is exact, and its time if that matters."""
    model = structure.model
    read = coordinates[coordinates != GATE]
    are_independent = model.is_uncorrelated and SEVERAL not in read and len(np.unique(read)) == len(read)
    are_alone = ((coordinates != GATE).sum(1) <= 1).all()
    if len(model.contract.barriers) > 1 or not are_alone or (len(read) > 1 and not (are_independent and has_noise)):
        return False
    if structure.discount.varies or action.effects_use(*action.memory):
        return False
    if any(structure.dynamics_use(name) for name in action.memory):
        return False
    if not action.stops and action.effects_use("t", "x"):
        return False
    if any(structure.on(program, structure.is_noisy).varies.any() for program in action.effects):
        return False
    # Without noise, the time and the place of the hit follow from the ends of the step.
    return not has_noise or len(read) == 1 or not _time_matters(structure, action)


def _time_matters(structure: Structure, action: Action) -> bool:
    is_discounted = action.pay is not None and not structure.has_no_discount
    return is_discounted or action.effects_use("t", "x")
