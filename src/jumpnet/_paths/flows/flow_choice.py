"""The best way to move a model's paths between jumps."""

from ..model_structure import Structure
from .exponential import ExponentialFlow
from .flow import Flow, JumpTimes
from .gaussian import GaussianFlow
from .square_root import SquareRootFlow

# The first that applies is taken, so the most special come first. The last applies to every model.
FLOWS: tuple[type[Flow], ...] = (
    GaussianFlow,
    SquareRootFlow,
    ExponentialFlow,
)


def choose_flow(structure: Structure, jump_times: JumpTimes) -> Flow:
    offers = (kind.for_model(structure, jump_times) for kind in FLOWS)
    return next(flow for flow in offers if flow is not None)
