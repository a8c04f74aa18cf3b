"""From a Python function to a `Program`. It is the only place that reads jaxprs, whose interface is not stable."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .arrays import Array, jax
from .errors import InputError
from .kernels import precision
from .primitives import Step, keeping_nan
from .programs import Code, Program

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

# These wrap another jaxpr, which is inlined.
_CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2"}


def trace(function: Callable[..., object], shapes: dict[str, tuple[int, ...]], dtype: DTypeLike) -> Program:
    """Trace `function(**arguments)`, for float arguments of the given shapes."""

    def positional(*values: Array) -> object:
        return function(**dict(zip(shapes, values, strict=True)))

    specs = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes.values()]
    with precision(dtype):
        closed, result = jax.make_jaxpr(positional, return_shape=True)(*specs)
    flattener = _Flattener(first_free_slot=len(shapes))
    outputs = flattener.inline(closed.jaxpr, closed.consts, range(len(shapes)))
    steps, live = _without_dead_steps(flattener.steps, outputs)
    leaves, tree = jax.tree.flatten(result)
    code = Code(
        arguments=tuple((name, slot) for slot, name in enumerate(shapes) if slot in live),
        constants=tuple(slot for slot in flattener.constants if slot in live),
        steps=tuple(keeping_nan(steps)),
        outputs=tuple(outputs),
        shapes=tuple(leaf.shape for leaf in leaves),
        tree=tree,
    )
    return Program(tuple(flattener.constants[slot] for slot in code.constants), code)


class _Flattener:
    """Collects the steps and the constants of a jaxpr, and of those that it calls.

    The order in which slots are numbered shows in `Program.text`, and so in a checkpoint's fingerprint.
    """

    def __init__(self, first_free_slot: int) -> None:
        self.constants: dict[int, np.ndarray] = {}
        self.steps: list[Step] = []
        self._free_slots = itertools.count(first_free_slot)

    def inline(self, jaxpr: "Jaxpr", constants: Sequence[object], inputs: Sequence[int]) -> list[int]:
        """Add a jaxpr whose arguments are in the slots `inputs`, and return the slots of its results."""
        slots = {
            variable: self._lift(value, variable) for variable, value in zip(jaxpr.constvars, constants, strict=True)
        }
        slots.update(zip(jaxpr.invars, inputs, strict=True))
        for equation in jaxpr.eqns:
            outputs = self._add(equation, slots)
            slots.update(zip(equation.outvars, outputs, strict=True))
        return self._read(jaxpr.outvars, slots)

    def _add(self, equation: "JaxprEqn", slots: dict["Var", int]) -> list[int]:
        name = equation.primitive.name
        if name in _CALLS:
            inner = equation.params["jaxpr" if "jaxpr" in equation.params else "call_jaxpr"]
            inputs = self._read(equation.invars, slots)
            # It is a closed jaxpr, with constants, or an open one.
            return self.inline(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), inputs)
        if name == "optimization_barrier":
            return self._read(equation.invars, slots)
        if not equation.outvars:
            return []
        outputs = [next(self._free_slots) for _ in equation.outvars]
        results: list[Any] = [variable.aval for variable in equation.outvars]
        step = Step(
            equation.primitive,
            settings=tuple(equation.params.items()),
            inputs=tuple(self._read(equation.invars, slots)),
            outputs=tuple(outputs),
            shapes=tuple(result.shape for result in results),
            is_float=np.issubdtype(_dtype(results[0]), np.floating),
        )
        self.steps.append(step)
        return outputs

    def _read(self, atoms: Sequence["Var | Literal"], slots: dict["Var", int]) -> list[int]:
        from jax.extend.core import Literal

        return [self._lift(atom.val, atom) if isinstance(atom, Literal) else slots[atom] for atom in atoms]

    def _lift(self, value: object, atom: "Var | Literal") -> int:
        """Put a constant in a new slot."""
        slot = next(self._free_slots)
        self.constants[slot] = np.asarray(value, _dtype(atom.aval))
        return slot


def _dtype(abstract_value: Any) -> np.dtype:
    if jax.dtypes.issubdtype(abstract_value.dtype, jax.dtypes.prng_key):
        raise InputError("a function may not use random keys; draw any fixed numbers outside it")
    return abstract_value.dtype


def _without_dead_steps(steps: list[Step], outputs: list[int]) -> tuple[list[Step], set[int]]:
    """The steps and the slots that the outputs depend on."""
    live = set(outputs)
    kept = []
    for step in reversed(steps):
        if live.intersection(step.outputs):
            live.update(step.inputs)
            kept.append(step)
    return kept[::-1], live
