"""Exact sampling with no time steps, for constant coefficients."""

from dataclasses import dataclass
from typing import Self

from ..._core.arrays import pytree
from ..._core.variates import correlate, correlated_normals, normals, root
from ..jumps.summed import SummedJumps, mark_draws
from ..model_structure import Structure
from ..noise import Noise
from ..state import Interval, Setting, State
from ..traced_model import Model, over_paths
from .scheme import Advance, Scheme, SobolDraws


@pytree
@dataclass(frozen=True, eq=False)
class Levy(Scheme):
    """The displacement is a Levy process: a drift, one normal draw, and a compound Poisson sum for each term."""

    is_exact = True
    shares_noise = True

    @classmethod
    def for_model(cls, structure: Structure) -> Self | None:
        return cls(structure.model) if structure.needs_no_steps and not structure.dynamics_use("t") else None

    def realise(self, noise: Noise, setting: Setting) -> Advance:
        return self._realise(self.model, noise, setting)

    def _realise(self, model: Model, noise: Noise, setting: Setting) -> Advance:
        """For a model with constant coefficients, which stands for the scheme's own."""
        parameters = setting.parameters
        factor = model.correlation(**parameters)
        if setting.leg is not None:
            draws = correlate(factor, setting.leg.increment)
        elif setting.probe is not None:
            draws = correlate(factor, setting.probe.applied(normals(*noise.take(model.drivers))))
        else:
            draws = correlated_normals(factor, *noise.take(model.drivers))
        terms = [SummedJumps(term, noise, setting) for term in model.terms]

        def advance(state: State, interval: Interval) -> State:
            span = interval.span
            coefficients = model.drift, model.diffusion, model.discount
            drift, sigma, rate = (over_paths(program, parameters, **state.memory) for program in coefficients)
            y = state.y + drift * span + model.shock(sigma, draws) * root(span)
            state = state._replace(y=y, log_discount=state.log_discount - rate * span)
            for term in terms:
                state = term.add(state, span)
            # A path with dates is checked once, at its end.
            return state.showing_nan() if setting.leg is None and _could_hide_nan(self.model) else state

        return advance

    @property
    def block(self) -> int:
        return 256 if self.model.dimension <= 2 else 64

    @property
    def width(self) -> int:
        return max((term.window // 8 for term in self.model.terms), default=1)

    def paths_at_once(self, width: int) -> float:
        # A CPU works fastest within its cache.
        return 2**16 / width

    def draws(self) -> SobolDraws:
        return SobolDraws(1, [1 + mark_draws(term) for term in self.model.terms])

    def cost(self, level: int, group: int, width: int, jumps: list[float]) -> float:
        return self._noise_cost(level, width, jumps) / group + 0.6 * width + 2

    def _noise_cost(self, level: int, width: int, jumps: list[float]) -> float:
        model = self.model
        counts = [
            count / term.clocks for term, count in zip(model.terms, jumps, strict=True) if not term.has_closed_sum
        ]
        visits = sum(0.7 * (count + 2 * count**0.5 + 1) for count in counts)
        is_dense = any(len(shape) == 2 for shape in (model.diffusion.shape, *model.correlation.code.shapes))
        matrix_product = model.drivers**2 / 30 if is_dense else 0
        return (model.dimension + 6) * (1.5 + 1.2 * len(model.terms) + visits) + matrix_product

    def moves_smoothly_with(self, name: str) -> bool:
        model = self.model
        is_random = any(name in program.uses for program in (model.correlation, *model.jump_programs))
        is_continuous = all(program.is_continuous(name) for program in (model.drift, model.diffusion, model.discount))
        return is_continuous and not is_random


def _could_hide_nan(model: Model) -> bool:
    """Whether a state that is NaN could give a finite payoff, as it does in a comparison or in XLA's maximum."""
    only_compares = not all(payoff.is_continuous("x") for payoff in model.contract.programs)
    moves = (model.drift, model.diffusion, model.correlation, *model.jump_programs)
    return only_compares or any(program.may_make_nan for program in moves)
