"""Functions as data.

A `Program` is a flat list of JAX primitives with its numbers lifted out as pytree leaves. Two functions that
differ only in their numbers are the same static argument to `jax.jit`, so they share one compilation. The
list also says what a function depends on, and how, without probing its values.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .arrays import STATIC, Array, EitherArray, jax, jnp, pytree
from .primitives import CONTINUOUS, ELEMENTWISE, KINKED, REARRANGING, SCALING, Columns, Step, degree_after, may_make_nan

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Code:
    """A program without its numbers. Every value lives in a numbered slot."""

    # The name and the slot of each argument that is used.
    arguments: tuple[tuple[str, int], ...]
    constants: tuple[int, ...]
    steps: tuple[Step, ...]
    # The slots and the shapes of the result's leaves, and how they make up the result.
    outputs: tuple[int, ...]
    shapes: tuple[tuple[int, ...], ...]
    tree: "jax.tree_util.PyTreeDef"

    @cached_property
    def _hash(self) -> int:
        return hash((self.arguments, self.steps, self.outputs, self.shapes))

    def __hash__(self) -> int:
        return self._hash


@pytree
@dataclass(frozen=True, eq=False)
class Program:
    """A traced function of named arrays. Arguments that it does not use may be passed or left out."""

    constants: tuple[EitherArray, ...]
    code: Code = field(metadata=STATIC)

    def __call__(self, /, **arguments: object) -> Any:
        return self.run(Step.bind, arguments)

    def over_columns(self, varying: Mapping[str, Array], fixed: Mapping[str, object]) -> Array:
        """As `jax.vmap` over the last axis of the `varying` arguments and of the result, which has length 1 if none."""
        columns = {name: Columns(value) for name, value in varying.items()}
        result = self.run(Step.bind_columns, {**fixed, **columns})
        return result.array if isinstance(result, Columns) else jnp.asarray(result)[..., None]

    def run(self, apply: Callable[..., Sequence[object]], arguments: Mapping[str, object]) -> Any:
        """Interpret the program, with `apply(step, *inputs)` giving each step's outputs."""
        slots: dict[int, object] = dict(zip(self.code.constants, self.constants, strict=True))
        slots.update((slot, arguments[name]) for name, slot in self.code.arguments)
        for step in self.code.steps:
            outputs = apply(step, *(slots[i] for i in step.inputs))
            slots.update(zip(step.outputs, outputs, strict=True))
        return jax.tree.unflatten(self.code.tree, [slots[i] for i in self.code.outputs])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.code.shapes[0]

    @property
    def uses(self) -> frozenset[str]:
        """The arguments that the result depends on."""
        return frozenset(name for name, _ in self.code.arguments)

    def text(self) -> str:
        """The structure, without the numbers, in a form that is the same in every process."""
        steps = [(step.name, step.settings, step.inputs, step.shape) for step in self.code.steps]
        return repr((self.code.arguments, steps))

    def _slots_of(self, name: str) -> set[int]:
        """The argument's slot, or none if it is not used."""
        return {slot for key, slot in self.code.arguments if key == name}

    def _reached(self, name: str) -> list[Step]:
        """The steps that depend on the argument, in order."""
        slots = self._slots_of(name)
        steps = []
        for step in self.code.steps:
            if slots.intersection(step.inputs):
                slots.update(step.outputs)
                steps.append(step)
        return steps

    def split(self, name: str) -> tuple["Program", "Program"]:
        """The part that needs no `name` and gives a tuple, and the rest, which takes its items as "0", "1"..."""
        code = self.code
        own_arguments = tuple((key, slot) for key, slot in code.arguments if key == name)
        other_arguments = tuple((key, slot) for key, slot in code.arguments if key != name)
        reached = self._reached(name)
        early_steps = tuple(step for step in code.steps if step not in reached)
        # The slots that depend on other arguments alone. Steps that depend on no argument go into both parts.
        early_slots = {slot for _, slot in other_arguments}
        for step in early_steps:
            if early_slots.intersection(step.inputs):
                early_slots.update(step.outputs)
        late_steps = tuple(step for step in code.steps if not early_slots.intersection(step.outputs))
        needed_later = set(code.outputs).union(*(step.inputs for step in reached))
        handed_over = tuple(sorted(early_slots & needed_later))
        early = replace(
            code,
            arguments=other_arguments,
            steps=early_steps,
            outputs=handed_over,
            tree=jax.tree.structure(handed_over),
        )
        numbered_arguments = tuple((str(place), slot) for place, slot in enumerate(handed_over))
        late = replace(code, arguments=own_arguments + numbered_arguments, steps=late_steps)
        return Program(self.constants, early), Program(self.constants, late)

    def is_continuous(self, name: str) -> bool:
        """False if the argument reaches a comparison, a rounding or any primitive not known to be continuous."""
        return all(step.name in CONTINUOUS and step.is_float for step in self._reached(name))

    def is_smooth(self, name: str) -> bool:
        """Whether it has no kink either."""
        return self.is_continuous(name) and not any(step.name in KINKED for step in self._reached(name))

    def may_jump(self, name: str) -> bool:
        """Also true if the argument reaches a denominator or an exponent, as in x / abs(x) and 0 ** x."""
        if not self.is_continuous(name):
            return True
        steps = self._reached(name)
        slots = self._slots_of(name).union(*(step.outputs for step in steps))
        return any(step.name in ("div", "pow") and step.inputs[1] in slots for step in steps)

    def has_roots(self, name: str) -> bool:
        """Whether the argument reaches a function whose slope is unbounded near zero."""
        return any(step.name in ("sqrt", "rsqrt", "cbrt", "pow", "log") for step in self._reached(name))

    @property
    def may_make_nan(self) -> bool:
        return any(may_make_nan(step) for step in self.code.steps)

    def for_directional_derivatives(self) -> "Program":
        """The same function, for forward mode alone, in which an entry that a direction leaves alone has no effect.

        Otherwise its zero tangent, times the infinite slope of a root at zero, would make every derivative NaN.
        """
        if not self.may_make_nan:
            return self
        steps = tuple(step._replace(drops_nan_tangents=step.is_float) for step in self.code.steps)
        return Program(self.constants, replace(self.code, steps=steps))

    def is_elementwise(self, name: str) -> bool:
        """Whether entry i of a vector result sees only entry i of the argument, or the argument as one number."""
        return all(
            (step.name in ELEMENTWISE or step.name == "broadcast_in_dim") and step.shape in ((), self.shape)
            for step in self._reached(name)
        )

    def is_scaled_by(self, name: str) -> bool:
        """Whether the argument, one number, acts on the result only through one factor that all entries share."""
        return all(
            len(step.outputs) == 1 and (math.prod(step.shape) == 1 or step.name in SCALING)
            for step in self._reached(name)
        )

    def degree(self, name: str, *, of_exponential: bool = False) -> float:
        """The degree of the result, or of its exponential, as a polynomial in the argument; inf if it is none."""
        degrees = dict.fromkeys(self._slots_of(name), 1.0)
        # The degree of exp(value), for the slots where that is a polynomial.
        exponentials: dict[int, float] = {}
        for step in self._reached(name):
            inputs = [degrees.get(slot, 0.0) for slot in step.inputs]
            degrees.update(dict.fromkeys(step.outputs, degree_after(step, inputs)))
            if step.name in ("log", "log1p"):
                exponentials[step.outputs[0]] = inputs[0]
            elif step.name in REARRANGING:
                largest = max(exponentials.get(slot, math.inf) for slot in step.inputs if slot in degrees)
                exponentials.update(dict.fromkeys(step.outputs, largest))
        [slot] = self.code.outputs
        if slot not in degrees:
            return 0
        return exponentials.get(slot, math.inf) if of_exponential else degrees[slot]


def constant(value: EitherArray) -> Program:
    """The program that gives this array."""
    code = Code(arguments=(), constants=(0,), steps=(), outputs=(0,), shapes=(value.shape,), tree=jax.tree.structure(0))
    return Program((value,), code)
