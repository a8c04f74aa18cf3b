"""A problem in the form that kernels take: a pytree of traced programs, in one precision.

The state moves by a *displacement* y: x + y for additive coordinates and x exp(y) for geometric ones. In y both
kinds are additive, so one set of formulas serves both.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._arrays import STATIC, pytree
from .._tracing import Program
from .noise import Bits, Noise


def over_paths(program: Program, parameters: dict[str, Array], **arguments: Array) -> Array:
    """Evaluate for each path. Arguments have paths on their last axis, except that t may be one number."""
    varying = {name: value for name, value in arguments.items() if jnp.ndim(value)}
    return program.over_columns(varying, parameters | arguments)


@pytree
@dataclass(frozen=True, eq=False)
class Term:
    """A jump term. On own clocks, `size` takes one mark for each coordinate."""

    intensity: Program
    size: Program
    marks: Program
    clocks: int = field(metadata=STATIC)
    mark_shape: tuple[int, ...] = field(metadata=STATIC)
    # A sum of sizes is the size of one suitably scaled normal mark.
    is_gaussian: bool = field(metadata=STATIC)
    # The compensator has no closed form, so each time step estimates it from a spare mark.
    needs_spare: bool = field(metadata=STATIC)
    # How many counts the Poisson table must span.
    window: int = field(metadata=STATIC)
    # Its jumps are few, at times that no state affects, and their sizes depend on x: it pays to step right up to them.
    may_cut: bool = field(metadata=STATIC)

    @property
    def is_summed(self) -> bool:
        """Whether exact sampling can add up the jumps without visiting each."""
        return self.is_gaussian or "z" not in self.size.uses

    def mark_stream(self, noise: Noise, parameters: dict[str, Array], draws: int) -> Callable[[Any], Array]:
        """A function from a jump's number to its mark, of shape (*mark_shape, paths)."""
        law, shape = self.marks(**parameters), (*self.mark_shape, noise.paths)
        if len(self.mark_shape) == 2:
            whole = noise.stream(self.clocks * (law.dimension + 1), draws, lead=False)

            def marks(number: Any) -> Array:
                rows = jnp.repeat(number, law.dimension + 1, 0) if jnp.ndim(number) else number
                return jax.vmap(lambda bits: law.sample(bits[0], bits[1:]))(
                    whole(rows)[1].reshape(self.clocks, -1, noise.paths)
                )

            return marks
        stream = noise.stream(max(self.clocks, law.dimension), draws, lead=self.clocks == 1)

        def sample(bits: Bits) -> Array:
            return law.sample(bits[0] if self.clocks == 1 else None, bits[1]).reshape(shape)

        return lambda number: sample(stream(number))


@pytree
@dataclass(frozen=True, eq=False)
class Model:
    """`drift` is that of the displacement between jumps. `diffusion` is a diagonal or, with C folded in, a matrix."""

    drift: Program
    diffusion: Program
    correlation: Program
    terms: tuple[Term, ...]
    terminal: Program
    source: Program | None
    discount: Program
    geometric: Any
    floors: Any
    kinds: frozenset[bool] = field(metadata=STATIC)
    parameters: tuple[str, ...] = field(metadata=STATIC)

    @property
    def dimension(self) -> int:
        return self.drift.shape[0]

    @property
    def drivers(self) -> int:
        return self.diffusion.shape[-1]

    @property
    def jump_programs(self) -> list[Program]:
        return [program for term in self.terms for program in (term.intensity, term.size, term.marks)]

    @property
    def _coefficients_use(self) -> set[str]:
        return set().union(*(p.uses for p in (self.drift, self.diffusion, self.discount, *self.jump_programs)))

    @property
    def is_direct(self) -> bool:
        """Whether a path's end can be drawn with no time steps, if need be from the coefficients' means over time."""
        uses = self._coefficients_use
        if "x" in uses or any(term.needs_spare or "t" in term.size.uses for term in self.terms):
            return False
        # A mean volatility for each coordinate does not give the covariances, unless all change in proportion.
        is_enough = self.is_uncorrelated or self.diffusion.is_scaled_by("t")
        # A source would need the means up to another time on each path.
        return "t" not in uses or (is_enough and self.source is None)

    @property
    def is_uncorrelated(self) -> bool:
        return len(self.diffusion.shape) == 1 and not self.correlation.code.shapes

    @property
    def is_exact(self) -> bool:
        """Whether paths have no bias, and so no levels."""
        return self.is_direct and "t" not in self._coefficients_use

    @property
    def cutter(self) -> Term | None:
        """The term to whose jump times the grid of steps adapts."""
        return next((term for term in self.terms if term.may_cut), None)

    @property
    def has_square_roots(self) -> bool:
        """Whether a coordinate's noise might vanish at its floor, as a variance's does."""
        return self.floors is not None and len(self.diffusion.shape) == 1 and "x" in self.diffusion.uses

    @property
    def has_local_noise(self) -> bool:
        """Whether each coordinate's noise depends on that coordinate, and on no other."""
        return len(self.diffusion.shape) == 1 and "x" in self.diffusion.uses and self._is_separate(self.diffusion)

    def _is_separate(self, program: Program) -> bool:
        is_elementwise = program.shape == self.drift.shape and program.is_elementwise("x")
        return self.dimension == 1 or "x" not in program.uses or is_elementwise

    @property
    def has_separate_paths(self) -> bool:
        """Whether each coordinate's path depends on its own start alone, and with a slope that stays moderate."""
        moves = [self.drift, self.diffusion, *(term.size for term in self.terms)]
        rates = [self.discount, *(term.intensity for term in self.terms)]
        is_fixed = not self.has_square_roots and not any("x" in program.uses for program in rates)
        return is_fixed and all(self._is_separate(p) and not p.may_jump("x") and not p.has_roots("x") for p in moves)

    @property
    def weak_order(self) -> int:
        """The order that the stepper's bias is expected to have. It guides extrapolation; bounds never assume it."""
        split = [term for term in self.terms if term is not self.cutter]
        coupled = [term for term in split if "x" in term.intensity.uses | term.size.uses]
        commute = not coupled or (len(split) == 1 and coupled[0].clocks == 1)
        plain = "x" not in self.diffusion.uses and not any(term.needs_spare for term in self.terms)
        return 2 if commute and plain else 1

    def is_pathwise(self, name: str) -> bool:
        """Whether differentiating each path in x, or in a parameter, gives the derivative of the mean."""
        payoffs = [self.terminal] + ([self.source] if self.source else [])
        if name == "x":
            is_smooth = self.has_separate_paths
        else:
            is_random = any(name in p.uses for p in (self.correlation, *self.jump_programs))
            is_continuous = all(p.is_continuous(name) for p in (self.drift, self.diffusion, self.discount, *payoffs))
            is_smooth = self.is_direct and is_continuous and not is_random
        moves = name == "x" or name in self.drift.uses | self.diffusion.uses
        return is_smooth and all(p.is_continuous("u") and (not moves or p.is_continuous("x")) for p in payoffs)

    def growth(self, y: Array) -> Array:
        """What `position` needs of a displacement. It is the costly part, and points may share it."""
        if self.kinds == {False}:
            return y
        return jnp.exp(y) if self.kinds == {True} else self._by_kind(jnp.exp(self._by_kind(y, 0 * y)), y)

    def position(self, x: Array, growth: Array) -> Array:
        """The state as coefficients see it, of shape (d, paths), from a start x of shape (d, 1) or (d, paths)."""
        state = self._by_kind(x * growth, x + growth)
        return state if self.floors is None else jnp.maximum(state, self.floors[:, None])

    def relative_move(self, size: Array) -> Array:
        """The c of the equation, per unit of x for geometric coordinates."""
        return self._by_kind(jnp.expm1(size), size)

    def _by_kind(self, geometric: Array, additive: Array) -> Array:
        if len(self.kinds) == 1:
            return geometric if True in self.kinds else additive
        return jnp.where(self.geometric[:, None], geometric, additive)

    def shock(self, diffusion: Array, increments: Array) -> Array:
        """sigma dW, from `over_paths(self.diffusion)` and correlated increments."""
        if diffusion.ndim == 2:
            return diffusion * increments
        return diffusion[..., 0] @ increments if diffusion.shape[-1] == 1 else (diffusion * increments).sum(1)
