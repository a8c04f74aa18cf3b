"""Functions as data: the only place that reads jaxprs, whose interface is not stable.

A `Program` is a flat list of JAX primitives with its numbers lifted out as pytree leaves. Two functions that
differ only in their numbers are the same static argument to `jax.jit`, so they share one compilation. The
list also says what a function depends on, and how, without probing its values.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .arrays import STATIC, Array, EitherArray, jax, jnp, pytree
from .errors import InputError
from .kernels import precision

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, Var

# These wrap another jaxpr, which is inlined.
_CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
# On a CPU, a batch of these waits for the thread pool from inside it, and two at once deadlock.
_FACTORISATIONS = {"eigh", "eig", "cholesky", "lu", "qr", "geqrf", "svd", "triangular_solve"}

# Every output entry is a copy of one input entry.
REARRANGING = {
    *("broadcast_in_dim", "reshape", "squeeze", "slice", "concatenate", "stack", "unstack", "transpose", "rev"),
    *("pad", "split", "tile", "copy", "gather", "dynamic_slice", "dynamic_update_slice", "scatter"),
}
SMOOTH = {
    *("exp", "exp2", "expm1", "log", "log1p", "sqrt", "rsqrt", "cbrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh", "erf", "erfc", "logistic", "square", "integer_pow", "pow"),
}
_LINEAR = REARRANGING | {"add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "convert_element_type"}
_COMPARING = {"lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "sign", "floor", "ceil", "round"}
_KINKED = {"max", "min", "abs", "clamp"}
ELEMENTWISE = SMOOTH | _COMPARING | _KINKED | {"add", "sub", "neg", "mul", "div", "select_n", "convert_element_type"}
# If each input is a number times a fixed array, so is the output.
_SCALING = {"mul", "div", "neg", "sqrt", "dot_general", "broadcast_in_dim", "transpose", "reshape", "squeeze"}
_CONTINUOUS = {
    *(_LINEAR | SMOOTH | _KINKED),
    *("mul", "div", "dot_general", "select_n", "sort"),
    *("reduce_max", "reduce_min", "reduce_prod", "cummax", "cummin", "cumprod"),
}
# These give NaN for some finite inputs.
_PARTIAL = {"log", "log1p", "sqrt", "rsqrt", "pow", "div", "rem", "asin", "acos", "acosh", "atanh"}
_EXTREMES = {"reduce_max", "reduce_min"}


class _Columns(NamedTuple):
    """Many values of one slot, on a last axis."""

    array: Array


@functools.cache
def _without_nan_tangent() -> Callable[[Array], Array]:
    """The identity, except that it turns a tangent of NaN into zero."""
    identity = jax.custom_jvp(lambda value: value)
    identity.defjvps(lambda tangent, *_: jnp.where(jnp.isnan(tangent), 0, tangent))
    return identity


class Step(NamedTuple):
    """One primitive. Its inputs and outputs are numbered slots."""

    primitive: "Primitive"
    settings: tuple[tuple[str, Any], ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    shapes: tuple[tuple[int, ...], ...]
    is_float: bool
    # It takes the largest or the least of numbers, some of which the program itself may have made NaN.
    must_keep_nan: bool = False
    # See `Program.for_directional_derivatives`.
    drops_nan_tangents: bool = False

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[0]

    def bind(self, *values: EitherArray) -> list[Array]:
        """The primitive's outputs for these inputs."""
        settings = dict(self.settings)
        function: Callable[..., Any] = functools.partial(self.primitive.bind, **settings)
        if self.name in _FACTORISATIONS:
            function = jax.custom_batching.sequential_vmap(function)
        result = function(*values)
        if self.must_keep_nan:
            # XLA's vectorised reductions on a CPU drop NaN.
            result = jnp.where(jnp.isnan(values[0]).any(settings["axes"]), jnp.nan, result)
        results = result if self.primitive.multiple_results else [result]
        if self.drops_nan_tangents:
            return [_without_nan_tangent()(result) for result in results]
        return results

    def bind_columns(self, *values: EitherArray | _Columns) -> Sequence[Array | _Columns]:
        """For inputs of which some are `_Columns`.

        `jax.vmap` would move their axis to the front for some primitives, and XLA would then transpose to and fro,
        and vectorise along a few coordinates in place of many paths.
        """
        shared = [value for value in values if not isinstance(value, _Columns)]
        if len(shared) == len(values):
            return self.bind(*shared)
        axes = [-1 if isinstance(value, _Columns) else None for value in values]
        # A value that all columns share has only one.
        count = max(value.array.shape[-1] for value in values if isinstance(value, _Columns))
        arrays = [
            jnp.broadcast_to(value.array, (*value.array.shape[:-1], count)) if isinstance(value, _Columns) else value
            for value in values
        ]
        if self.name in ("reduce_sum", "slice"):
            # On a CPU, these run up to ten times slower when they are fused with what comes before.
            arrays = jax.lax.optimization_barrier(arrays)
        if self.name not in ELEMENTWISE | {"concatenate"}:
            return [_Columns(result) for result in jax.vmap(self.bind, axes, -1)(*arrays)]
        # These primitives take the columns as one more axis, once every input has it.
        arrays = [
            jnp.asarray(array)[..., None] if axis is None else array for array, axis in zip(arrays, axes, strict=True)
        ]
        shapes = [array.shape[:-1] if self.name == "concatenate" else self.shape for array in arrays]
        arrays = [jnp.broadcast_to(array, (*shape, count)) for array, shape in zip(arrays, shapes, strict=True)]
        return [_Columns(result) for result in self.bind(*arrays)]


@dataclass(frozen=True)
class _Code:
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
    code: _Code = field(metadata=STATIC)

    def __call__(self, /, **arguments: object) -> Any:
        return self.run(Step.bind, arguments)

    def over_columns(self, varying: Mapping[str, Array], fixed: Mapping[str, object]) -> Array:
        """As `jax.vmap` over the last axis of the `varying` arguments and of the result, which has length 1 if none."""
        columns = {name: _Columns(value) for name, value in varying.items()}
        result = self.run(Step.bind_columns, {**fixed, **columns})
        return result.array if isinstance(result, _Columns) else jnp.asarray(result)[..., None]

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
        return all(step.name in _CONTINUOUS and step.is_float for step in self._reached(name))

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
        return any(_may_make_nan(step) for step in self.code.steps)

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
            len(step.outputs) == 1 and (math.prod(step.shape) == 1 or step.name in _SCALING)
            for step in self._reached(name)
        )

    def degree(self, name: str, *, of_exponential: bool = False) -> float:
        """The degree of the result, or of its exponential, as a polynomial in the argument; inf if it is none."""
        degrees = dict.fromkeys(self._slots_of(name), 1.0)
        # The degree of exp(value), for the slots where that is a polynomial.
        exponentials: dict[int, float] = {}
        for step in self._reached(name):
            inputs = [degrees.get(slot, 0.0) for slot in step.inputs]
            degrees.update(dict.fromkeys(step.outputs, _degree(step, inputs)))
            if step.name in ("log", "log1p"):
                exponentials[step.outputs[0]] = inputs[0]
            elif step.name in REARRANGING:
                largest = max(exponentials.get(slot, math.inf) for slot in step.inputs if slot in degrees)
                exponentials.update(dict.fromkeys(step.outputs, largest))
        [slot] = self.code.outputs
        if slot not in degrees:
            return 0
        return exponentials.get(slot, math.inf) if of_exponential else degrees[slot]


def _may_make_nan(step: Step) -> bool:
    return step.name in _PARTIAL or step.name not in _CONTINUOUS | ELEMENTWISE


def _keeping_nan(steps: list[Step]) -> list[Step]:
    """Mark the reductions that a NaN may reach. The others stay as fast as they are."""
    doubtful: set[int] = set()
    marked = []
    for step in steps:
        is_reached = bool(doubtful.intersection(step.inputs))
        if is_reached or _may_make_nan(step):
            doubtful.update(step.outputs)
        must_keep_nan = is_reached and step.is_float and step.name in _EXTREMES
        marked.append(step._replace(must_keep_nan=must_keep_nan))
    return marked


def _degree(step: Step, inputs: list[float]) -> float:
    """The degree of a step's outputs, from those of its inputs."""
    if not step.is_float:
        return math.inf
    if step.name in _LINEAR or step.name == "select_n":
        return max(inputs)
    if step.name in ("mul", "dot_general"):
        return sum(inputs)
    if step.name == "div" and inputs[1] == 0:
        return inputs[0]
    if step.name == "square":
        return 2 * inputs[0]
    if step.name == "integer_pow":
        power = dict(step.settings)["y"]
        return power * inputs[0] if power > 0 else math.inf
    return math.inf


def constant(value: EitherArray) -> Program:
    """The program that gives this array."""
    code = _Code(
        arguments=(), constants=(0,), steps=(), outputs=(0,), shapes=(value.shape,), tree=jax.tree.structure(0)
    )
    return Program((value,), code)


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
    code = _Code(
        arguments=tuple((name, slot) for slot, name in enumerate(shapes) if slot in live),
        constants=tuple(slot for slot in flattener.constants if slot in live),
        steps=tuple(_keeping_nan(steps)),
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
