"""A problem in the form that kernels take: a pytree of traced programs, in one precision.

The state moves by a *displacement* y: x + y for additive coordinates and x exp(y) for geometric ones. In y both
kinds are additive, so one set of formulas serves both.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import STATIC, Bool, Float, pytree
from .._core.programs import Program
from .._problem.laws import Law
from .lattice import Lattice, snapped
from .noise import Noise
from .traced_contract import Action, Contract


def over_paths(program: Program, parameters: dict[str, Array], /, **arguments: Array) -> Array:
    """Evaluate for each path. Arguments have paths on their last axis, except that t may be one number."""
    varying = {name: value for name, value in arguments.items() if jnp.ndim(value)}
    return program.over_columns(varying, parameters | arguments)


class Mark(NamedTuple):
    """`value` has shape (*mark_shape, paths). A mark from a tilted law has a log weight for each of its clocks."""

    value: Array
    log_weight: Array | None = None


@pytree
@dataclass(frozen=True, eq=False)
class Term:
    """A jump term of the problem, or a part of one. On own clocks, `size` takes one mark for each coordinate.

    An event at a random rate is a term too, whose jumps have no size and carry out its `action`.
    """

    intensity: Program
    size: Program
    marks: Program
    # Its place among the problem's jumps, or events.
    index: int = field(metadata=STATIC)
    clocks: int = field(metadata=STATIC)
    mark_shape: tuple[int, ...] = field(metadata=STATIC)
    # A sum of sizes is the size of one suitably scaled normal mark.
    is_gaussian: bool = field(metadata=STATIC)
    # The compensator is sampled: it has no closed form, so each time step estimates it from a mark drawn for that.
    samples_compensator: bool = field(metadata=STATIC)
    # How many counts the Poisson table must span.
    window: int = field(metadata=STATIC)
    # Its marks are a far tail of the law, drawn with weights.
    is_tilted: bool = field(default=False, metadata=STATIC)
    # The law of its marks depends on memory, and so differs from path to path.
    has_marks_by_path: bool = field(default=False, metadata=STATIC)
    action: Action | None = None

    @property
    def key(self) -> str:
        return f"process.jumps[{self.index}]" if self.action is None else f"events[{self.index}]"

    @property
    def has_closed_sum(self) -> bool:
        """Whether its jumps can be added up without visiting each."""
        return self.is_gaussian or "z" not in self.size.uses

    def mark_stream(self, noise: Noise, parameters: dict[str, Array], draws: int) -> Callable[..., Mark]:
        """A function from a jump's number, and the paths' memory if the law may read it, to the mark."""
        law = self.marks(**parameters)
        is_for_each_clock = len(self.mark_shape) == 2
        size = self.clocks * (law.dimension + 1) if is_for_each_clock else max(self.clocks, law.dimension)
        stream = noise.stream(size, draws, lead=self.clocks == 1)

        def sample(law: Law, lead: Array, bulk: Array) -> Array:
            if is_for_each_clock:
                bits = bulk.reshape(self.clocks, -1, len(lead))
                return jax.vmap(lambda bits: law.sample(bits[0], bits[1:]))(bits)
            return law.sample(lead if self.clocks == 1 else None, bulk).reshape(*self.mark_shape, len(lead))

        def for_one_path(memory: dict[str, Array], lead: Array, bulk: Array) -> Array:
            return sample(self.marks(**parameters | memory), lead[None], bulk[:, None])[..., 0]

        def mark(number: Array | int, memory: dict[str, Array] | None = None) -> Mark:
            lead, bulk = stream(number)
            if self.has_marks_by_path and memory:
                return Mark(jax.vmap(for_one_path, -1, -1)(memory, lead, bulk))
            return Mark(sample(law, lead, bulk), law.log_weight(bulk) if self.is_tilted else None)

        return mark


@pytree
@dataclass(frozen=True, eq=False)
class Model:
    """`drift` is that of the displacement between jumps. `diffusion` is a diagonal or, with C folded in, a matrix.

    `knots` and `source_knots` are the timelines of the dynamics and of the source. `lattice` describes the coordinates
    that land on exact values, where something compares them; only double precision has it.
    """

    drift: Program
    diffusion: Program
    correlation: Program
    terms: tuple[Term, ...]
    contract: Contract
    discount: Program
    geometric: Bool[np.ndarray, " d"]
    floors: Float[np.ndarray, " d"] | None
    knots: Float[np.ndarray, " knots"]
    source_knots: Float[np.ndarray, " source_knots"]
    lattice: Lattice | None
    # The values that occur in `geometric`.
    kinds: frozenset[bool] = field(metadata=STATIC)
    # The names of the memory, and those with the parameters' after them.
    memory: tuple[str, ...] = field(metadata=STATIC)
    scalars: tuple[str, ...] = field(metadata=STATIC)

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
    def dynamics(self) -> list[Program]:
        """Everything that is read along a path."""
        return [self.drift, self.diffusion, self.discount, *self.jump_programs]

    @property
    def terms_with_sampled_compensator(self) -> list[Term]:
        return [term for term in self.terms if term.samples_compensator]

    @property
    def pieces(self) -> int:
        return len(np.unique(self.knots)) - 1

    @property
    def pieces_in_interval(self) -> float:
        """On average, between one date and the next."""
        return 1 + (self.pieces - 1) / len(self.contract.dates)

    def reads_memory(self, *programs: Program) -> bool:
        return any(program.uses.intersection(self.memory) for program in programs)

    @property
    def has_matrix_diffusion(self) -> bool:
        return len(self.diffusion.shape) == 2

    @property
    def is_uncorrelated(self) -> bool:
        return not self.has_matrix_diffusion and not self.correlation.code.shapes

    def position(
        self, x: Float[Array, " d #paths"], y: Float[Array, " d #paths"], *, is_y_shared: bool = False
    ) -> Float[Array, " d #paths"]:
        """The state as coefficients see it: x + y or x exp(y), put on the lattice and then held to the floors.

        Where several points have the same y, `is_y_shared` keeps XLA from repeating the exponential for each.
        """
        growth = lax.optimization_barrier(self._growth(y)) if is_y_shared else self._growth(y)
        state = self._by_kind(x * growth, x + growth)
        if self.lattice is not None:
            state = snapped(state, x, self.lattice.units[:, None], self.geometric[:, None])
        return state if self.floors is None else jnp.maximum(state, self.floors[:, None])

    def _growth(self, y: Array) -> Array:
        """exp(y) for geometric coordinates, and y for additive ones."""
        if self.kinds == {False}:
            return y
        return jnp.exp(y) if self.kinds == {True} else self._by_kind(jnp.exp(self._by_kind(y, 0 * y)), y)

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
