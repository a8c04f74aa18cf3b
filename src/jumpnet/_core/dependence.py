"""How each entry of a coefficient depends on the state, read from its program and never from probing its values.

The answer errs on one side only: a primitive that is not known here makes every entry depend, in no special form,
on all that went into it. A scheme that is chosen from the answer may so be slower than need be, but never wrong.
"""

import functools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Int
from .primitives import ELEMENTWISE, WEIGHING, Step
from .programs import Program

# A product of matrices with more terms than this is not followed entry by entry.
_LARGEST_PRODUCT = 2**22
# In place of a coordinate, for an entry that reads none. It is below every index and every negated one.
_NOWHERE = -(2**30)
# The primitives that `_rearranged` follows.
_REARRANGEMENTS = {"broadcast_in_dim", "slice", "reshape", "squeeze", "concatenate", "stack", "transpose", "rev"}


class Form(IntEnum):
    """An entry as a function of the displacement y. A geometric coordinate, x exp(y), is `EXPONENTIAL`."""

    ZERO = 0
    FIXED = 1
    AFFINE = 2
    EXPONENTIAL = 3
    OTHER = 4


class Dependence(NamedTuple):
    """For each entry: its form, the highest coordinate that it reads, and the lowest one, negated.

    With that sign, the maximum of each field combines two entries.
    """

    form: np.ndarray
    highest: np.ndarray
    negated_lowest: np.ndarray

    @property
    def varies(self) -> np.ndarray:
        return self.form > Form.FIXED

    @property
    def is_zero(self) -> np.ndarray:
        """Whether each entry of a vector, or each whole row of a matrix, is always zero."""
        return np.asarray((self.form == Form.ZERO).reshape(len(self.form), -1).all(1))

    @property
    def is_own(self) -> np.ndarray:
        """Whether entry i of a vector reads no coordinate but i."""
        index = np.arange(len(self.form))
        return ~self.varies | ((self.highest == index) & (self.negated_lowest == -index))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Dependence":
        return Dependence(*(np.asarray(function(part)) for part in self))


def dependence(program: Program, forms: Int[np.ndarray, " d"], mark: ArrayLike = 1) -> Dependence:
    """The program's dependence on the coordinates whose `forms` are not `FIXED`.

    `mark` has the shape of z, and is 0 in the components that always are.
    """
    return _lifted(program.run(dependence_after, of_arguments(program, forms, mark)))


def of_arguments(program: Program, forms: Int[np.ndarray, " d"], mark: ArrayLike = 1) -> dict[str, Dependence]:
    index = np.arange(len(forms), dtype=np.int32)
    is_read = forms > Form.FIXED
    arguments = {name: of_constant(mark if name == "z" else 1) for name in program.uses}
    arguments["x"] = Dependence(forms, np.where(is_read, index, _NOWHERE), np.where(is_read, -index, _NOWHERE))
    return arguments


def of_constant(constant: ArrayLike) -> Dependence:
    nowhere = np.broadcast_to(np.int32(_NOWHERE), np.shape(constant))
    form = np.where(np.asarray(constant) != 0, np.int8(Form.FIXED), np.int8(Form.ZERO))
    return Dependence(form, nowhere, nowhere)


def _lifted(value: Dependence | np.ndarray) -> Dependence:
    return value if isinstance(value, Dependence) else of_constant(value)


def dependence_after(step: Step, *values: Dependence | np.ndarray) -> list[Dependence]:
    inputs = [_lifted(value) for value in values]
    if len(step.outputs) > 1 or not all(entry.form.size for entry in inputs):
        return [_unknown(inputs, shape) for shape in step.shapes]
    if step.name in _REARRANGEMENTS:
        return [Dependence(*(_rearranged(step, arrays) for arrays in zip(*inputs, strict=True)))]
    if step.name == "reduce_sum":
        return [_summed(inputs[0], tuple(dict(step.settings)["axes"]))]
    if step.name == "dot_general":
        return [_matrix_product(step, inputs[0], inputs[1])]
    if step.name in WEIGHING or step.name == "steps":
        return [_looked_up(step, inputs)]
    if step.name in ELEMENTWISE:
        form = _elementwise_form(step, [entry.form for entry in inputs])
        return [_joined(form, inputs).map(lambda part: np.broadcast_to(part, step.shape))]
    return [_unknown(inputs, step.shape)]


def _rearranged(step: Step, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The step in NumPy, applied to the same field of each input."""
    settings = dict(step.settings)
    first = arrays[0]
    rank = len(step.shape)
    match step.name:
        case "broadcast_in_dim":
            new_axes = [axis for axis in range(rank) if axis not in settings["broadcast_dimensions"]]
            return np.broadcast_to(np.expand_dims(first, new_axes), step.shape)
        case "slice":
            strides = (1,) * rank if settings["strides"] is None else settings["strides"]
            return first[tuple(map(slice, settings["start_indices"], settings["limit_indices"], strides))]
        case "reshape" if settings["dimensions"] is not None:
            return np.reshape(np.transpose(first, settings["dimensions"]), step.shape)
        case "reshape" | "squeeze":
            return np.reshape(first, step.shape)
        case "concatenate":
            return np.concatenate(arrays, settings["dimension"])
        case "stack":
            return np.stack(arrays, settings["axis"])
        case "transpose":
            return np.transpose(first, settings["permutation"])
        case "rev":
            return np.flip(first, settings["dimensions"])
    raise NotImplementedError(step.name)


def _elementwise_form(step: Step, forms: list[np.ndarray]) -> np.ndarray:
    first = forms[0]
    last = forms[-1]
    general = np.where(functools.reduce(np.maximum, forms) > Form.FIXED, Form.OTHER, Form.FIXED)
    match step.name:
        case "add" | "sub":
            return _sum_form(first, last)
        case "mul":
            return _product_form(first, last)
        case "div":
            reciprocal = np.where(last == Form.AFFINE, Form.OTHER, np.maximum(last, Form.FIXED))
            return _product_form(first, reciprocal)
        case "neg" | "convert_element_type" if step.is_float:
            return first
        case "exp":
            return np.where(first == Form.AFFINE, Form.EXPONENTIAL, general)
        case "log":
            return np.where(first == Form.EXPONENTIAL, Form.AFFINE, general)
        case "select_n":
            cases = functools.reduce(_sum_form, forms[1:])
            return np.where((first > Form.FIXED) & (cases != Form.ZERO), Form.OTHER, cases)
        case "integer_pow" if dict(step.settings)["y"] > 0:
            return np.where(first == Form.ZERO, Form.ZERO, general)
        case "square" | "sqrt" | "abs" | "expm1":
            return np.where(first == Form.ZERO, Form.ZERO, general)
    return general


def _sum_form(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    high = np.maximum(left, right)
    low = np.minimum(left, right)
    return np.where((high == Form.EXPONENTIAL) & (low != Form.ZERO), Form.OTHER, high)


def _product_form(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    high = np.maximum(left, right)
    low = np.minimum(left, right)
    keeps_form = (low == Form.FIXED) | (low == Form.EXPONENTIAL)
    return np.where(low == Form.ZERO, Form.ZERO, np.where(keeps_form, high, Form.OTHER))


def _joined(form: np.ndarray, inputs: list[Dependence]) -> Dependence:
    """Entries of this form, which read whatever the inputs do."""
    highest = functools.reduce(np.maximum, [entry.highest for entry in inputs])
    negated_lowest = functools.reduce(np.maximum, [entry.negated_lowest for entry in inputs])
    varies = form > Form.FIXED
    return Dependence(
        form.astype(np.int8), np.where(varies, highest, _NOWHERE), np.where(varies, negated_lowest, _NOWHERE)
    )


def _summed(terms: Dependence, axes: tuple[int, ...]) -> Dependence:
    total = terms.map(lambda part: part.max(axes))
    return total._replace(form=np.where(total.form == Form.EXPONENTIAL, Form.OTHER, total.form))


def _looked_up(step: Step, inputs: list[Dependence]) -> Dependence:
    """Each entry reads its own point, and the table along its first axis."""
    points = inputs[:2] if step.name == "surface" else inputs[:1]
    column = _summed(inputs[-1], (0,))
    weights = np.where(points[0].varies | points[-1].varies, Form.OTHER, Form.FIXED)
    form = _product_form(weights, column.form) if step.name in WEIGHING else weights
    return _joined(form, [*points, column]).map(lambda part: np.broadcast_to(part, step.shape))


def _matrix_product(step: Step, left: Dependence, right: Dependence) -> Dependence:
    (left_axes, right_axes), (batch_axes, _) = dict(step.settings)["dimension_numbers"]
    if batch_axes or len(left_axes) != 1:
        return _unknown([left, right], step.shape)
    length = left.form.shape[left_axes[0]]
    if np.prod(step.shape) * length > _LARGEST_PRODUCT:
        return _unknown([left, right], step.shape)
    rows = left.map(lambda part: np.moveaxis(part, left_axes[0], 0).reshape(length, -1, 1))
    columns = right.map(lambda part: np.moveaxis(part, right_axes[0], 0).reshape(length, 1, -1))
    products = _joined(_product_form(rows.form, columns.form), [rows, columns])
    return _summed(products, (0,)).map(lambda part: part.reshape(step.shape))


def _unknown(inputs: list[Dependence], shape: tuple[int, ...]) -> Dependence:
    """The safe answer: each entry reads all that any input does, in no special form."""
    wholes = [entry.map(lambda part: part.max()) for entry in inputs if entry.form.size]
    form = np.array(Form.OTHER if any(whole.varies for whole in wholes) else Form.FIXED)
    return _joined(form, [of_constant(1), *wholes]).map(lambda part: np.broadcast_to(part, shape))
