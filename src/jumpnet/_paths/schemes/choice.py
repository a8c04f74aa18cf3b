"""The cheapest scheme that is right for a model, from the structure of its coefficients."""

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.dependence import Dependence, Form, dependence
from ..._core.kernels import precision
from ..._core.programs import Program
from ..._problem.equation import Problem
from ..flows.exponential import ExponentialFlow
from ..flows.flow import Flow, Slopes
from ..flows.gaussian import GaussianFlow
from ..flows.square_root import SquareRootFlow
from ..jumps.clocks import MarkovClock
from ..jumps.hazard import CommonAndCoordinateClocks, CoordinateClocks, HazardClock
from ..jumps.process import JumpProcess
from ..jumps.summed import DecayingJumps, SummedJumps
from ..traced_model import Model, Term
from .levy import Levy
from .scheme import Scheme
from .stepped import Stepped
from .term_structure import TermStructure

# The matrices of a Gaussian step cost d^3. Beyond these dimensions, for a block and for each path, steps are cheaper.
_MOST_SHARED = 32
_MOST_FOR_EACH = 4
# Below these dimensions, one merged clock costs less than a clock for each coordinate.
_FEWEST_APART = 8
_FEWEST_APART_IF_EXACT = 32


def choose_scheme(problem: Problem, model: Model) -> Scheme:
    uses = set().union(*(program.uses for program in model.dynamics))
    if "x" not in uses and not any(term.needs_spare or "t" in term.size.uses for term in model.terms):
        if "t" not in uses:
            return Levy(model)
        if TermStructure.suits(model):
            return TermStructure(model)
    structure = _Structure(problem, model)
    sums = tuple(structure.sum_for(term) for term in model.terms)
    placed = [term for term, kind in zip(model.terms, sums, strict=True) if kind is None]
    process = structure.process_for(placed)
    flow = structure.flow_for(process)
    fewest = _FEWEST_APART_IF_EXACT if flow.is_exact and process.is_exact else _FEWEST_APART
    if model.dimension >= fewest and type(flow) is ExponentialFlow:
        process = structure.coordinate_process_for(placed) or process
    return Stepped(
        model, flow, model.knots[-1], process, sums, structure.has_separate_paths(), structure.may_have_windows()
    )


class _Structure:
    """A coordinate is *moving* if it changes between jumps. The others are fixed until the next jump."""

    def __init__(self, problem: Problem, model: Model) -> None:
        self.problem = problem
        self.model = model
        self.everything = np.ones(model.dimension, bool)
        self.is_noisy = self._is_nonzero(model.diffusion)
        self.is_moving = self.is_noisy | self._is_nonzero(model.drift)
        for term in model.spare_terms:
            self.is_moving |= self._is_nonzero(term.size, term)
        self.drift = self.on(model.drift, self.is_moving)
        self.diffusion = self.on(model.diffusion, self.is_moving)
        self.discount = self.on(model.discount, self.is_moving)
        whole_drift = self.on(model.drift, self.everything)
        self.is_linear = whole_drift.is_own & (whole_drift.form <= Form.AFFINE)

    def on(self, program: Program, coordinates: np.ndarray, term: Term | None = None) -> Dependence:
        """How a program depends on some of the coordinates."""
        forms = np.where(self.problem.geometric, Form.EXPONENTIAL, Form.AFFINE)
        forms = np.where(np.isfinite(self.problem.floors), Form.OTHER, forms)
        return dependence(program, np.where(coordinates, forms, Form.FIXED), self._mark(term) if term else 1)

    def _mark(self, term: Term) -> np.ndarray:
        """For each component of a mark, whether it can be other than zero."""
        if term.clocks > 1 or self.problem.jumps[term.index].marks.has_functions:
            return np.ones(term.mark_shape)
        return np.any(self.problem.marks(term.index).support(), axis=0).reshape(term.mark_shape)

    def _is_nonzero(self, program: Program, term: Term | None = None) -> np.ndarray:
        return ~self.on(program, self.everything, term).is_zero

    def _slope_program(self) -> Program:
        """The slope of each coordinate's drift in its own displacement, where that drift `is_linear`."""
        geometric = self.problem.geometric

        def slopes(x: jax.Array, **values: jax.Array) -> jax.Array:
            direction = jnp.where(geometric, x, 1)
            return jax.jvp(lambda x: self.model.drift(x=x, **values), (x,), (direction,))[1]

        return self.problem.program(slopes, self.model.knots.dtype)

    def sum_for(self, term: Term) -> type[SummedJumps] | None:
        """The class that can add the term up at the end of an interval, if its jumps go unnoticed until then."""
        model = self.model
        if term.needs_spare or (term.intensity.uses | term.size.uses) & {"t", "x"}:
            return None
        moved = self._is_nonzero(term.size, term)
        readers = [self.on(program, moved) for program in (model.diffusion, model.discount)]
        readers += [self.on(part, moved, other) for other in model.terms for part in (other.intensity, other.size)]
        if any(reader.varies.any() for reader in readers):
            return None
        notices = self.on(model.drift, moved).varies
        if not notices.any():
            return SummedJumps
        if self.is_linear[notices | moved].all() and "t" not in self._slope_program().uses:
            return DecayingJumps
        return None

    def process_for(self, terms: list[Term]) -> type[JumpProcess]:
        if not terms:
            return JumpProcess
        varies = any(
            "t" in term.intensity.uses or self.on(term.intensity, self.is_moving).varies.any() for term in terms
        )
        return HazardClock if varies else MarkovClock

    def coordinate_process_for(self, terms: list[Term]) -> type[JumpProcess] | None:
        """A process that lets each coordinate keep its own time, if no coordinate notices another's own jumps."""
        model = self.model
        own = [term for term in terms if term.clocks > 1]
        common = [term for term in terms if term.clocks == 1]
        if not own or model.spare_terms or "x" in model.discount.uses:
            return None
        if any(len(term.mark_shape) > 1 for term in own) or any(term.intensity.uses & {"t", "x"} for term in common):
            return None
        programs: list[tuple[Program, Term | None]] = [(model.drift, None), (model.diffusion, None)]
        programs += [(program, term) for term in own for program in (term.intensity, term.size)]
        if len(model.diffusion.shape) > 1 or not self._are_separate(programs):
            return None
        return CommonAndCoordinateClocks if common else CoordinateClocks

    def _are_separate(self, programs: list[tuple[Program, Term | None]]) -> bool:
        """Whether entry i of each program reads no coordinate but i."""
        d = self.model.dimension
        entries = (self.on(program, self.everything, term) for program, term in programs if "x" in program.uses)
        return d == 1 or all(entry.form.shape == (d,) and entry.is_own.all() for entry in entries)

    def flow_for(self, process: type[JumpProcess]) -> Flow:
        model = self.model
        has_slope = self.drift.varies & self.drift.is_own
        slopes = Slopes(
            is_own=has_slope if has_slope.any() else None,
            is_affine=self.drift.form <= Form.AFFINE,
            is_moving=self.is_moving,
            is_uniform=bool(self.is_linear[has_slope].all()),
        )
        is_timeless = not any("t" in program.uses for program in (model.drift, model.diffusion, model.discount))
        is_affine = (self.drift.form <= Form.AFFINE).all() and not model.spare_terms
        is_gaussian = is_timeless and is_affine and not self.diffusion.varies.any()
        is_diagonal = is_affine and self.drift.is_own.all()
        is_exact = is_gaussian and is_diagonal and not self.discount.varies and self._damps_alike(has_slope)
        if is_gaussian and not is_exact and process.is_exact and self.discount.form <= Form.AFFINE:
            is_shared = not process.ends_segments and model.source is None and len(model.knots) == 2
            if model.dimension <= (_MOST_SHARED if is_shared else _MOST_FOR_EACH):
                return GaussianFlow(slopes, model.dimension, True, bool(self.discount.varies), is_shared)
        has_varying_noise = bool(self.diffusion.varies.any())
        is_vector = len(model.diffusion.shape) == 1
        kind = SquareRootFlow if model.floors is not None and is_vector and has_varying_noise else ExponentialFlow
        return kind(
            slopes,
            drivers=model.drivers if self.is_noisy.any() else 0,
            is_exact=bool(is_exact),
            has_curved_drift=not is_diagonal,
            has_varying_noise=has_varying_noise,
            has_local_noise=has_varying_noise and is_vector and bool(self.diffusion.is_own.all()),
            has_varying_discount=bool(self.discount.varies),
        )

    def _damps_alike(self, has_slope: np.ndarray) -> bool:
        """Whether damping each coordinate's noise by its own slope gives the right covariances between them."""
        if self.model.is_uncorrelated or self.is_noisy.sum() <= 1 or not has_slope[self.is_noisy].any():
            return True
        program = self._slope_program()
        if not self.is_linear[self.is_noisy].all() or program.uses - {"x"}:
            return False
        with precision(self.model.knots.dtype):
            slopes = jax.jit(lambda program, x: program(x=x))(program, np.ones(self.model.dimension))
        return bool(np.ptp(np.asarray(slopes)[self.is_noisy]) == 0)

    def may_have_windows(self) -> bool:
        """Whether a coefficient could be large in a narrow range of states that paths pass through at one time."""
        model = self.model
        for program in (model.drift, model.diffusion, model.discount, *(term.intensity for term in model.terms)):
            read = self.is_moving & (~self.is_noisy | (not program.is_continuous("x")))
            if "x" in program.uses and (self.on(program, read).form == Form.OTHER).any():
                return True
        return False

    def has_separate_paths(self) -> bool:
        model = self.model
        moves: list[tuple[Program, Term | None]] = [(model.drift, None), (model.diffusion, None)]
        moves += [(term.size, term) for term in model.terms]
        rates = [model.discount, *(term.intensity for term in model.terms)]
        has_floor_in_noise = model.floors is not None and "x" in model.diffusion.uses
        if has_floor_in_noise or any("x" in program.uses for program in rates):
            return False
        if any(program.may_jump("x") or program.has_roots("x") for program, _ in moves):
            return False
        return self._are_separate(moves)
