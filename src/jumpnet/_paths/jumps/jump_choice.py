"""Which jump terms can be added up at the end of an interval, and which process places the others."""

from ..model_structure import Part, Structure
from ..traced_model import Term
from .clocks import MarkovClock
from .hazard import CommonAndCoordinateClocks, CoordinateClocks, HazardClock
from .process import JumpProcess
from .summed import DecayingJumps, SummedJumps


def choose_sum(structure: Structure, term: Term) -> type[SummedJumps] | None:
    """The class that can add the term up at the end of an interval, if its jumps go unnoticed until then."""
    model = structure.model
    if not structure.may_sum_jumps or term.samples_compensator or (term.intensity.uses | term.size.uses) & {"t", "x"}:
        return None
    moved = structure.is_nonzero(term.size, term)
    readers = [Part(model.diffusion), Part(model.discount)]
    readers += [Part(program, other) for other in model.terms for program in (other.intensity, other.size)]
    if any(structure.on(program, moved, other).varies.any() for program, other in readers):
        return None
    drift_notices = structure.on(model.drift, moved).varies
    if not drift_notices.any():
        return SummedJumps
    if structure.is_linear[drift_notices | moved].all() and "t" not in structure.jacobian_diagonal.uses:
        return DecayingJumps
    return None


def choose_merged_clock(structure: Structure, terms: list[Term]) -> type[JumpProcess]:
    """A process that places the jumps of these terms on one clock. There is one for any model."""
    if not terms:
        return JumpProcess

    def varies_between_jumps(term: Term) -> bool:
        return "t" in term.intensity.uses or bool(structure.on(term.intensity, structure.is_moving).varies.any())

    return HazardClock if any(map(varies_between_jumps, terms)) else MarkovClock


def choose_coordinate_clocks(structure: Structure, terms: list[Term]) -> type[JumpProcess] | None:
    """A process that lets each coordinate keep its own time, if no coordinate notices another's own jumps."""
    model = structure.model
    own = [term for term in terms if term.clocks > 1]
    common = [term for term in terms if term.clocks == 1]
    if not own or model.terms_with_sampled_compensator or "x" in model.discount.uses:
        return None
    if model.contract.acts_between_dates or any(term.has_marks_by_path for term in terms):
        return None
    if any(len(term.mark_shape) > 1 for term in own) or any(term.intensity.uses & {"t", "x"} for term in common):
        return None
    parts = [Part(model.drift), Part(model.diffusion)]
    parts += [Part(program, term) for term in own for program in (term.intensity, term.size)]
    if model.has_matrix_diffusion or not structure.are_separate(parts):
        return None
    return CommonAndCoordinateClocks if common else CoordinateClocks
