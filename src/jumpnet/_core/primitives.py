"""One array operation of a traced function: how to run it, and what is known of each kind."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .arrays import Array, EitherArray, jax, jnp
from .variates import FEW_ROWS

if TYPE_CHECKING:
    from jax.extend.core import Primitive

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
LINEAR = REARRANGING | {"add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "convert_element_type"}
_COMPARING = {"lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "sign", "floor", "ceil", "round"}
_ELEMENTWISE_KINKS = {"max", "min", "abs", "clamp"}
KINKED = {*_ELEMENTWISE_KINKS, "sort", "reduce_max", "reduce_min", "cummax", "cummin"}
ELEMENTWISE = (
    SMOOTH | _COMPARING | _ELEMENTWISE_KINKS | {"add", "sub", "neg", "mul", "div", "select_n", "convert_element_type"}
)
# If each input is a number times a fixed array, so is the output.
SCALING = {"mul", "div", "neg", "sqrt", "dot_general", "broadcast_in_dim", "transpose", "reshape", "squeeze"}
# See `lookup_primitive`. Each output entry is a weighted sum along the first axis of the last input.
WEIGHING = {"interp", "surface", "index"}
CONTINUOUS = {
    *(LINEAR | SMOOTH | _ELEMENTWISE_KINKS | WEIGHING),
    *("mul", "div", "dot_general", "select_n", "sort"),
    *("reduce_max", "reduce_min", "reduce_prod", "cummax", "cummin", "cumprod"),
}
# These give NaN for some finite inputs.
_PARTIAL = {"log", "log1p", "sqrt", "rsqrt", "pow", "div", "rem", "asin", "acos", "acosh", "atanh", "index"}
_EXTREMES = {"reduce_max", "reduce_min"}


class Columns(NamedTuple):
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

    def bind_columns(self, *values: EitherArray | Columns) -> Sequence[Array | Columns]:
        """For inputs of which some are `Columns`.

        `jax.vmap` would move their axis to the front for some primitives, and XLA would then transpose to and fro,
        and vectorise along a few coordinates in place of many paths.
        """
        shared = [value for value in values if not isinstance(value, Columns)]
        if len(shared) == len(values):
            return self.bind(*shared)
        axes = [-1 if isinstance(value, Columns) else None for value in values]
        # A value that all columns share has only one.
        count = max(value.array.shape[-1] for value in values if isinstance(value, Columns))
        arrays = [
            jnp.broadcast_to(value.array, (*value.array.shape[:-1], count)) if isinstance(value, Columns) else value
            for value in values
        ]
        if self.name in _EXTREMES and arrays[0].ndim == 2 and len(arrays[0]) <= FEW_ROWS and not self.shape:
            combine = jnp.maximum if self.name == "reduce_max" else jnp.minimum
            return [Columns(functools.reduce(combine, jax.lax.optimization_barrier(arrays[0])))]
        if self.name in ("reduce_sum", "slice"):
            # On a CPU, these run up to ten times slower when they are fused with what comes before.
            arrays = jax.lax.optimization_barrier(arrays)
        if self.name not in ELEMENTWISE | {"concatenate"}:
            return [Columns(result) for result in jax.vmap(self.bind, axes, -1)(*arrays)]
        # These primitives take the columns as one more axis, once every input has it.
        arrays = [
            jnp.asarray(array)[..., None] if axis is None else array for array, axis in zip(arrays, axes, strict=True)
        ]
        shapes = [array.shape[:-1] if self.name == "concatenate" else self.shape for array in arrays]
        arrays = [jnp.broadcast_to(array, (*shape, count)) for array, shape in zip(arrays, shapes, strict=True)]
        return [Columns(result) for result in self.bind(*arrays)]


def lookup_primitive(name: str, function: Callable[..., EitherArray]) -> "Primitive":
    """A primitive that stays one step of a program, and is compiled and differentiated as `function` is.

    It takes points and then tables. A table has one more axis than the points, in front, and the rest broadcast.
    """
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

    primitive = Primitive(name)
    compiled = jax.jit(function)

    def abstract(*inputs: Any) -> Any:
        result = compiled.eval_shape(*(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in inputs))
        return inputs[0].update(shape=result.shape, dtype=result.dtype, weak_type=False)

    def derivative(inputs: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        moving = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

        def of_moving(*values: Array) -> Array:
            return compiled(*(dict(enumerate(inputs)) | dict(zip(moving, values, strict=True))).values())

        return jax.jvp(of_moving, [inputs[place] for place in moving], [tangents[place] for place in moving])

    def batched(inputs: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
        # The batch stays where the first input that has it does, so that paths stay last and nothing is transposed.
        rank = inputs[0].ndim + (axes[0] is None)
        pairs = list(zip(inputs, axes, strict=True))
        place = next(max(axis - array.ndim, -rank) for array, axis in pairs if axis is not None)
        arrays = [
            jnp.expand_dims(array, place) if axis is None else jnp.moveaxis(array, axis, place) for array, axis in pairs
        ]
        return primitive.bind(*arrays), rank + place

    primitive.def_impl(compiled)
    primitive.def_abstract_eval(abstract)
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    ad.primitive_jvps[primitive] = derivative
    batching.primitive_batchers[primitive] = batched
    return primitive


def may_make_nan(step: Step) -> bool:
    return step.name in _PARTIAL or step.name not in CONTINUOUS | ELEMENTWISE


def keeping_nan(steps: list[Step]) -> list[Step]:
    """Mark the reductions that a NaN may reach. The others stay as fast as they are."""
    doubtful: set[int] = set()
    marked = []
    for step in steps:
        is_reached = bool(doubtful.intersection(step.inputs))
        if is_reached or may_make_nan(step):
            doubtful.update(step.outputs)
        must_keep_nan = is_reached and step.is_float and step.name in _EXTREMES
        marked.append(step._replace(must_keep_nan=must_keep_nan))
    return marked


def degree_after(step: Step, inputs: list[float]) -> float:
    """The degree of a step's outputs, from those of its inputs."""
    if not step.is_float:
        return math.inf
    if step.name in LINEAR or step.name == "select_n":
        return max(inputs)
    if step.name in ("mul", "dot_general"):
        return sum(inputs)
    if step.name == "div" and inputs[1] == 0:
        return inputs[0]
    if step.name in WEIGHING and not any(inputs[:-1]):
        return inputs[-1]
    if step.name == "square":
        return 2 * inputs[0]
    if step.name == "integer_pow":
        power = dict(step.settings)["y"]
        return power * inputs[0] if power > 0 else math.inf
    return math.inf
