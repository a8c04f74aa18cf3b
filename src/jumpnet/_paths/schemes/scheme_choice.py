"""The cheapest scheme that is right for a model."""

from ..._problem.equation import Problem
from ..model_structure import Structure
from ..traced_model import Model
from .levy import Levy
from .monitored import Monitored
from .scheme import Scheme
from .stepped import Stepped
from .term_structure import TermStructure

# The first that applies is taken, so the cheapest come first. The last applies to every model.
SCHEMES: tuple[type[Scheme], ...] = (
    Monitored,
    Levy,
    TermStructure,
    Stepped,
)


def choose_scheme(problem: Problem, model: Model) -> Scheme:
    structure = Structure(problem, model)
    offers = (kind.for_model(structure) for kind in SCHEMES)
    return next(scheme for scheme in offers if scheme is not None)
