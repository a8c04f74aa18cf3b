"""What a model's formulas say of how each coefficient depends on t and on each coordinate.

Schemes, flows and jump processes read these facts to say whether they apply. Each is worked out when first asked for.
"""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Bool
from .._core.dependence import Dependence, Form, dependence
from .._core.kernels import precision
from .._core.programs import Program
from .._problem.equation import Problem
from .traced_model import Model, Term

# True for some of the coordinates.
Coordinates = Bool[np.ndarray, " d"]


class Part(NamedTuple):
    """A coefficient, and the jump term whose marks it may read."""

    program: Program
    term: Term | None = None


class Structure:
    """A coordinate is *moving* if it changes between jumps. The others are fixed until the next jump."""

    def __init__(self, problem: Problem, model: Model) -> None:
        self.problem = problem
        self.model = model
        self.everything: Coordinates = np.ones(model.dimension, bool)

    def on(self, program: Program, coordinates: Coordinates, term: Term | None = None) -> Dependence:
        """How a program depends on the displacement of some of the coordinates."""
        return dependence(program, self.forms(coordinates), self._mark(term) if term else 1)

    def forms(self, coordinates: Coordinates) -> np.ndarray:
        """Of each coordinate, as a function of the displacement of some of them."""
        forms = np.where(self.problem.geometric, Form.EXPONENTIAL, Form.AFFINE)
        forms = np.where(np.isfinite(self.problem.floors), Form.OTHER, forms)
        return np.where(coordinates, forms, Form.FIXED)

    def _mark(self, term: Term) -> np.ndarray:
        """For each component of a mark, whether it can be other than zero."""
        if term.action or term.clocks > 1 or self.problem.jumps[term.index].marks.has_functions:
            return np.ones(term.mark_shape)
        return np.any(self.problem.marks(term.index).support(), axis=0).reshape(term.mark_shape)

    def is_nonzero(self, program: Program, term: Term | None = None) -> Coordinates:
        return ~self.on(program, self.everything, term).is_zero

    def are_separate(self, parts: list[Part]) -> bool:
        """Whether entry i of each part reads no coordinate but i."""
        d = self.model.dimension
        entries = (self.on(program, self.everything, term) for program, term in parts if "x" in program.uses)
        return d == 1 or all(entry.form.shape == (d,) and entry.is_own.all() for entry in entries)

    def dynamics_use(self, name: str) -> bool:
        """Whether anything that is read along a path takes this argument."""
        return any(name in program.uses for program in self.model.dynamics)

    @property
    def needs_no_steps(self) -> bool:
        """Whether the displacement is a normal draw plus compound Poisson sums, with laws that do not depend on x."""
        has_fixed_jumps = not any(term.samples_compensator or "t" in term.size.uses for term in self.model.terms)
        return has_fixed_jumps and self.may_sum_jumps and not self.dynamics_use("x")

    @property
    def may_sum_jumps(self) -> bool:
        """Whether the contract lets jumps wait for the next date, and all paths have the same jump terms."""
        model = self.model
        return not model.contract.acts_between_dates and not model.reads_memory(*model.jump_programs)

    @property
    def has_no_discount(self) -> bool:
        return bool(self.discount.form == Form.ZERO)

    @cached_property
    def is_noisy(self) -> Coordinates:
        return self.is_nonzero(self.model.diffusion)

    @cached_property
    def is_moving(self) -> Coordinates:
        is_moving = self.is_noisy | self.is_nonzero(self.model.drift)
        for term in self.model.terms_with_sampled_compensator:
            is_moving |= self.is_nonzero(term.size, term)
        return is_moving

    @cached_property
    def drift(self) -> Dependence:
        """On the moving coordinates."""
        return self.on(self.model.drift, self.is_moving)

    @cached_property
    def diffusion(self) -> Dependence:
        """On the moving coordinates."""
        return self.on(self.model.diffusion, self.is_moving)

    @cached_property
    def discount(self) -> Dependence:
        """On the moving coordinates."""
        return self.on(self.model.discount, self.is_moving)

    @cached_property
    def is_linear(self) -> Coordinates:
        """Whether a coordinate's drift is affine in its own displacement, and reads no other, moving or not."""
        drift = self.on(self.model.drift, self.everything)
        return drift.is_own & (drift.form <= Form.AFFINE)

    @property
    def has_own_feedback(self) -> Coordinates:
        """Whether a coordinate's drift varies with that coordinate, and with no other that moves."""
        return self.drift.varies & self.drift.is_own

    @cached_property
    def jacobian_diagonal(self) -> Program:
        """The derivative of each coordinate's drift in its own displacement, where that drift `is_linear`."""
        geometric = self.problem.geometric

        def diagonal(x: Array, **values: Array) -> Array:
            direction = jnp.where(geometric, x, 1)
            return jax.jvp(lambda x: self.model.drift(x=x, **values), (x,), (direction,))[1]

        return self.problem.program(diagonal, self.model.knots.dtype)

    @property
    def has_varying_noise(self) -> bool:
        return bool(self.diffusion.varies.any())

    @property
    def has_affine_drift(self) -> bool:
        return bool((self.drift.form <= Form.AFFINE).all()) and not self.model.terms_with_sampled_compensator

    @property
    def has_diagonal_drift(self) -> bool:
        """Whether the drift is affine, with a diagonal Jacobian."""
        return self.has_affine_drift and bool(self.drift.is_own.all())

    @property
    def is_gaussian(self) -> bool:
        """Whether between jumps the drift is affine and the noise is constant, and no coefficient uses t."""
        model = self.model
        uses_time = any("t" in program.uses for program in (model.drift, model.diffusion, model.discount))
        return self.has_affine_drift and not self.has_varying_noise and not uses_time

    @cached_property
    def is_ornstein_uhlenbeck(self) -> bool:
        """Whether between jumps each coordinate reverts by itself, so that a step needs no matrix to be exact."""
        return self.is_gaussian and self.has_diagonal_drift and not self.discount.varies and self._damps_alike()

    def _damps_alike(self) -> bool:
        """Whether damping each coordinate's noise at its own rate gives the right covariances between them."""
        noisy = self.is_noisy
        if self.model.is_uncorrelated or noisy.sum() <= 1 or not self.has_own_feedback[noisy].any():
            return True
        program = self.jacobian_diagonal
        if not self.is_linear[noisy].all() or program.uses - {"x"}:
            return False
        with precision(self.model.knots.dtype):
            rates = jax.jit(lambda program, x: program(x=x))(program, np.ones(self.model.dimension))
        return bool(np.ptp(np.asarray(rates)[noisy]) == 0)

    @property
    def may_have_windows(self) -> bool:
        """Whether a coefficient could be large in a narrow range of states that paths pass through at one time."""
        model = self.model
        for program in (model.drift, model.diffusion, model.discount, *(term.intensity for term in model.terms)):
            suspects = self.is_moving & ~self.is_noisy if program.is_continuous("x") else self.is_moving
            if "x" in program.uses and (self.on(program, suspects).form == Form.OTHER).any():
                return True
        return False

    @property
    def has_separate_paths(self) -> bool:
        """Whether each coordinate's path depends on its own start alone, with a derivative that stays moderate."""
        model = self.model
        moves = [Part(model.drift), Part(model.diffusion), *(Part(term.size, term) for term in model.terms)]
        rates = [model.discount, *(term.intensity for term in model.terms)]
        has_floor_in_noise = model.floors is not None and "x" in model.diffusion.uses
        if has_floor_in_noise or any("x" in program.uses for program in rates):
            return False
        if any(program.may_jump("x") or program.has_roots("x") for program, _ in moves):
            return False
        return self.are_separate(moves)
