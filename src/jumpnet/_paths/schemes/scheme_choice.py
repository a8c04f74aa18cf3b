"""The cheapest scheme that is right for a model."""

from ..._problem.equation import Problem
from ..model_structure import Structure
from ..traced_model import Model
from .held import HeldSteps
from .levy import Levy
from .scheme import Scheme
from .stepped import Stepped
from .term_structure import TermStructure

# The first that applies is taken, so the cheapest come first. The last applies to every model.
SCHEMES: tuple[type[Scheme], ...] = (
    Levy,
    TermStructure,
    HeldSteps,
    Stepped,
)


def choose_scheme(problem: Problem, model: Model) -> Scheme:
    structure = Structure(problem, model)
    offers = (kind.for_model(structure) for kind in SCHEMES)
    return next(scheme for scheme in offers if scheme is not None)
