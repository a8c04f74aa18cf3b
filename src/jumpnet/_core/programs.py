"""Functions as data: the only place that reads jaxprs, whose interface is not stable.

A `Program` is a flat list of JAX primitives with its numbers lifted out as pytree leaves. Two functions that
differ only in their numbers are the same static argument to `jax.jit`, so they share one compilation. The
list also says what a function depends on, and how, without probing its values.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .arrays import STATIC, jax, jnp, pytree
from .errors import InputError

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
_CONTINUOUS = (
    _LINEAR | SMOOTH | _KINKED | {"mul", "div", "dot_general", "reduce_max", "reduce_min", "reduce_prod", "select_n"}
) | {"sort", "cumprod", "cummax", "cummin"}
# These give NaN for some finite inputs.
_PARTIAL = {"log", "log1p", "sqrt", "rsqrt", "pow", "div", "rem", "asin", "acos", "acosh", "atanh"}
_EXTREMES = {"reduce_max", "reduce_min"}


class _Columns(NamedTuple):
    """Many values of one slot, on a last axis."""

    array: Any


@functools.cache
def _without_nan_tangent() -> Callable[[Any], Any]:
    identity = jax.custom_jvp(lambda value: value)
    identity.defjvps(lambda tangent, *_: jnp.where(jnp.isnan(tangent), 0, tangent))
    return identity


class Step(NamedTuple):
    """One primitive. Its inputs and outputs are numbered slots."""

    primitive: Any
    settings: tuple[tuple[str, Any], ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    shapes: tuple[tuple[int, ...], ...]
    is_float: bool
    # It takes the largest or the least of numbers, some of which the program itself may have made NaN.
    must_keep_nan: bool = False
    drops_nan_tangents: bool = False

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[0]

    def bind(self, *values: Any) -> list[Any]:
        function = functools.partial(self.primitive.bind, **dict(self.settings))
        result = (jax.custom_batching.sequential_vmap(function) if self.name in _FACTORISATIONS else function)(*values)
        if self.must_keep_nan:
            # XLA's vectorised reductions on a CPU drop NaN.
            result = jnp.where(jnp.isnan(values[0]).any(dict(self.settings)["axes"]), jnp.nan, result)
        results = result if self.primitive.multiple_results else [result]
        return [_without_nan_tangent()(result) for result in results] if self.drops_nan_tangents else results

    def bind_columns(self, *values: Any) -> list[Any]:
        """For inputs of which some are `_Columns`.

        `jax.vmap` would move their axis to the front for some primitives, and XLA would then transpose to and fro,
        and vectorise along a few coordinates in place of many paths.
        """
        axes = [-1 if isinstance(value, _Columns) else None for value in values]
        if not any(axes):
            return self.bind(*values)
        # A value that all columns share has only one.
        count = max(value.array.shape[-1] for value in values if isinstance(value, _Columns))
        arrays = [
            jnp.broadcast_to(value.array, (*value.array.shape[:-1], count)) if axis else value
            for value, axis in zip(values, axes, strict=True)
        ]
        if self.name in ("reduce_sum", "slice"):
            # On a CPU, these run up to ten times slower when they are fused with what comes before.
            arrays = jax.lax.optimization_barrier(arrays)
        if self.name not in ELEMENTWISE | {"concatenate"}:
            return [_Columns(result) for result in jax.vmap(self.bind, axes, -1)(*arrays)]
        arrays = [array if axis else jnp.asarray(array)[..., None] for array, axis in zip(arrays, axes, strict=True)]
        shapes = [array.shape[:-1] if self.name == "concatenate" else self.shape for array in arrays]
        return [_Columns(*self.bind(*(jnp.broadcast_to(a, (*s, count)) for a, s in zip(arrays, shapes, strict=True))))]


@dataclass(frozen=True)
class _Code:
    arguments: tuple[tuple[str, int], ...]
    constants: tuple[int, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    shapes: tuple[tuple[int, ...], ...]
    tree: Any

    @cached_property
    def _hash(self) -> int:
        return hash((self.arguments, self.steps, self.outputs, self.shapes))

    def __hash__(self) -> int:
        return self._hash


@pytree
@dataclass(frozen=True, eq=False)
class Program:
    """A traced function of named arrays. Arguments that it does not use may be passed or left out."""

    constants: tuple[Any, ...]
    code: _Code = field(metadata=STATIC)

    def __call__(self, /, **arguments: Any) -> Any:
        return self.run(Step.bind, arguments)

    def over_columns(self, varying: dict[str, Any], fixed: dict[str, Any]) -> Any:
        """As `jax.vmap` over the last axis of the `varying` arguments and of the result, which has length 1 if none."""
        result = self.run(Step.bind_columns, fixed | {name: _Columns(value) for name, value in varying.items()})
        return result.array if isinstance(result, _Columns) else jnp.asarray(result)[..., None]

    def run(self, apply: Callable[..., Sequence[Any]], arguments: dict[str, Any]) -> Any:
        """Interpret the program, with `apply(step, *inputs)` giving each step's outputs."""
        slots = dict(zip(self.code.constants, self.constants, strict=True))
        slots.update((slot, arguments[name]) for name, slot in self.code.arguments)
        for step in self.code.steps:
            slots.update(zip(step.outputs, apply(step, *(slots[i] for i in step.inputs)), strict=True))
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
        return repr((self.code.arguments, [(s.name, s.settings, s.inputs, s.shape) for s in self.code.steps]))

    def _reached(self, name: str) -> list[Step]:
        slots, steps = {slot for key, slot in self.code.arguments if key == name}, []
        for step in self.code.steps:
            if slots.intersection(step.inputs):
                slots.update(step.outputs)
                steps.append(step)
        return steps

    def split(self, name: str) -> tuple["Program", "Program"]:
        """The part that needs no `name` and gives a tuple, and the rest, which takes its items as "0", "1"..."""
        code, late = self.code, self._reached(name)
        early = tuple(step for step in code.steps if step not in late)
        others = {slot for key, slot in code.arguments if key != name}
        for step in early:
            others.update(step.outputs if others.intersection(step.inputs) else ())
        border = tuple(sorted(others & {*code.outputs, *(slot for step in late for slot in step.inputs)}))
        first = replace(code, steps=early, outputs=border, tree=jax.tree.structure(border))
        first = replace(first, arguments=tuple(item for item in code.arguments if item[0] != name))
        arguments = (
            *(item for item in code.arguments if item[0] == name),
            *((str(i), s) for i, s in enumerate(border)),
        )
        steps = tuple(step for step in code.steps if not others.intersection(step.outputs))
        return Program(self.constants, first), Program(self.constants, replace(code, arguments=arguments, steps=steps))

    def is_continuous(self, name: str) -> bool:
        """False if the argument reaches a comparison, a rounding or any primitive not known to be continuous."""
        return all(step.name in _CONTINUOUS and step.is_float for step in self._reached(name))

    def may_jump(self, name: str) -> bool:
        """Also true if the argument reaches a denominator or an exponent, as in x / abs(x) and 0 ** x."""
        steps = self._reached(name)
        reached = {slot for key, slot in self.code.arguments if key == name}.union(*(step.outputs for step in steps))
        return not self.is_continuous(name) or any(s.name in ("div", "pow") and s.inputs[1] in reached for s in steps)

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
        degrees = {slot: 1.0 for key, slot in self.code.arguments if key == name}
        exponentials: dict[int, float] = {}
        for step in self._reached(name):
            inputs = [degrees.get(slot, 0.0) for slot in step.inputs]
            degrees.update(dict.fromkeys(step.outputs, _degree(step, inputs) if step.is_float else math.inf))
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
        marked.append(step._replace(must_keep_nan=is_reached and step.is_float and step.name in _EXTREMES))
    return marked


def _degree(step: Step, inputs: list[float]) -> float:
    if step.name in _LINEAR or step.name == "select_n":
        return max(inputs)
    if step.name in ("mul", "dot_general"):
        return sum(inputs)
    if step.name == "div" and inputs[1] == 0:
        return inputs[0]
    power = 2 if step.name == "square" else dict(step.settings)["y"] if step.name == "integer_pow" else 0
    return power * inputs[0] if power > 0 else math.inf


def constant(value: Any) -> Program:
    return Program((value,), _Code((), (0,), (), (0,), (value.shape,), jax.tree.structure(0)))


def trace(function: Callable[..., Any], shapes: dict[str, tuple[int, ...]], dtype: Any) -> Program:
    """Trace `function(**arguments)`, for float arguments of the given shapes."""
    from jax.extend.core import Literal

    specs = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes.values()]
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"):
        flat = jax.make_jaxpr(lambda *values: function(**dict(zip(shapes, values, strict=True))), return_shape=True)
        closed, result = flat(*specs)
    constants: dict[int, np.ndarray] = {}
    steps: list[Step] = []
    slots = iter(range(len(shapes), 1 << 62))

    def dtype_of(aval: Any) -> Any:
        if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
            raise InputError("a function may not use random keys; draw any fixed numbers outside it")
        return aval.dtype

    def lift(value: Any, variable: Any) -> int:
        constants[slot := next(slots)] = np.asarray(value, dtype_of(variable.aval))
        return slot

    def inline(jaxpr: Any, values: Sequence[Any], inputs: Sequence[int]) -> list[int]:
        known = {variable: lift(value, variable) for variable, value in zip(jaxpr.constvars, values, strict=True)}
        known.update(zip(jaxpr.invars, inputs, strict=True))

        def read(variables: Sequence[Any]) -> list[int]:
            return [lift(v.val, v) if isinstance(v, Literal) else known[v] for v in variables]

        for equation in jaxpr.eqns:
            name, aval = equation.primitive.name, equation.outvars[0].aval if equation.outvars else None
            if name in _CALLS:
                inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                outputs = inline(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), read(equation.invars))
            elif name == "optimization_barrier":
                outputs = read(equation.invars)
            elif aval is None:
                continue
            else:
                outputs, settings = [next(slots) for _ in equation.outvars], tuple(equation.params.items())
                arguments, is_float = tuple(read(equation.invars)), np.issubdtype(dtype_of(aval), np.floating)
                sizes = tuple(variable.aval.shape for variable in equation.outvars)
                steps.append(Step(equation.primitive, settings, arguments, tuple(outputs), sizes, is_float))
            known.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    outputs = inline(closed.jaxpr, closed.consts, range(len(shapes)))
    live, kept = set(outputs), []
    for step in reversed(steps):
        if live.intersection(step.outputs):
            live.update(step.inputs)
            kept.append(step)
    used = tuple(slot for slot in constants if slot in live)
    leaves, tree = jax.tree.flatten(result)
    arguments = tuple((name, slot) for slot, name in enumerate(shapes) if slot in live)
    ordered = tuple(_keeping_nan(kept[::-1]))
    code = _Code(arguments, used, ordered, tuple(outputs), tuple(leaf.shape for leaf in leaves), tree)
    return Program(tuple(constants[slot] for slot in used), code)
