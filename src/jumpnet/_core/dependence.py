"""How each entry of a coefficient depends on the state, read from its program and never from probing its values.

The answer errs on one side only: a primitive that is not known here makes every entry depend, in no special form,
on all that went into it. A scheme that is chosen from the answer may so be slower than need be, but never wrong.
"""

import functools
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from .programs import ELEMENTWISE, Program, Step

# A product of matrices with more terms than this is not followed entry by entry.
_LARGEST_PRODUCT = 2**22
_NOWHERE = -(2**30)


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


def dependence(program: Program, forms: np.ndarray, mark: Any = 1) -> Dependence:
    """The program's dependence on the coordinates whose `forms` are not `FIXED`.

    `mark` has the shape of z, and is 0 in the components that always are.
    """
    index = np.arange(len(forms), dtype=np.int32)
    is_read = forms > Form.FIXED
    arguments = {name: _fixed(mark if name == "z" else 1) for name in program.uses}
    arguments["x"] = Dependence(forms, np.where(is_read, index, _NOWHERE), np.where(is_read, -index, _NOWHERE))
    return _lifted(program.run(_apply, arguments))


def _fixed(constant: Any) -> Dependence:
    nowhere = np.broadcast_to(np.int32(_NOWHERE), np.shape(constant))
    return Dependence(np.asarray(np.asarray(constant) != 0, np.int8), nowhere, nowhere)


def _lifted(value: Any) -> Dependence:
    return value if isinstance(value, Dependence) else _fixed(value)


def _apply(step: Step, *values: Any) -> list[Dependence]:
    inputs = [_lifted(value) for value in values]
    if len(step.outputs) > 1 or not all(entry.form.size for entry in inputs):
        return [_unknown(inputs, shape) for shape in step.shapes]
    settings = dict(step.settings)
    if step.name in _REARRANGEMENTS:
        rearrange = _REARRANGEMENTS[step.name]
        return [Dependence(*(rearrange(parts, settings, step.shape) for parts in zip(*inputs, strict=True)))]
    if step.name == "reduce_sum":
        return [_summed(inputs[0], tuple(settings["axes"]))]
    if step.name == "dot_general":
        return [_matrix_product(inputs[0], inputs[1], settings["dimension_numbers"], step.shape)]
    if step.name in ELEMENTWISE:
        form = _elementwise_form(step, [entry.form for entry in inputs])
        return [_joined(form, inputs).map(lambda part: np.broadcast_to(part, step.shape))]
    return [_unknown(inputs, step.shape)]


def _broadcast(parts: Any, settings: Any, shape: tuple[int, ...]) -> np.ndarray:
    kept = settings["broadcast_dimensions"]
    return np.broadcast_to(np.expand_dims(parts[0], [axis for axis in range(len(shape)) if axis not in kept]), shape)


def _slice(parts: Any, settings: Any, shape: tuple[int, ...]) -> np.ndarray:
    strides = settings["strides"] or (1,) * len(shape)
    return parts[0][tuple(map(slice, settings["start_indices"], settings["limit_indices"], strides))]


def _reshape(parts: Any, settings: Any, shape: tuple[int, ...]) -> np.ndarray:
    order = settings["dimensions"]
    return np.reshape(parts[0] if order is None else np.transpose(parts[0], order), shape)


_REARRANGEMENTS: dict[str, Callable[[Any, Any, tuple[int, ...]], np.ndarray]] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "reshape": _reshape,
    "squeeze": lambda parts, settings, shape: np.reshape(parts[0], shape),
    "concatenate": lambda parts, settings, shape: np.concatenate(parts, settings["dimension"]),
    "stack": lambda parts, settings, shape: np.stack(parts, settings["axis"]),
    "transpose": lambda parts, settings, shape: np.transpose(parts[0], settings["permutation"]),
    "rev": lambda parts, settings, shape: np.flip(parts[0], settings["dimensions"]),
}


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
            return _product_form(first, np.where(last == Form.AFFINE, Form.OTHER, np.maximum(last, Form.FIXED)))
        case "neg" | "convert_element_type" if step.is_float:
            return first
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
    return np.where((high == Form.EXPONENTIAL) & (np.minimum(left, right) != Form.ZERO), Form.OTHER, high)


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


def _matrix_product(left: Dependence, right: Dependence, numbers: Any, shape: tuple[int, ...]) -> Dependence:
    (left_axes, right_axes), (batch_axes, _) = numbers
    if batch_axes or len(left_axes) != 1 or np.prod(shape) * left.form.shape[left_axes[0]] > _LARGEST_PRODUCT:
        return _unknown([left, right], shape)
    length = left.form.shape[left_axes[0]]
    rows = left.map(lambda part: np.moveaxis(part, left_axes[0], 0).reshape(length, -1, 1))
    columns = right.map(lambda part: np.moveaxis(part, right_axes[0], 0).reshape(length, 1, -1))
    products = _joined(_product_form(rows.form, columns.form), [rows, columns])
    return _summed(products, (0,)).map(lambda part: part.reshape(shape))


def _unknown(inputs: list[Dependence], shape: tuple[int, ...]) -> Dependence:
    wholes = [entry.map(lambda part: part.max()) for entry in inputs if entry.form.size]
    form = np.array(Form.OTHER if any(whole.varies for whole in wholes) else Form.FIXED)
    return _joined(form, [_fixed(1), *wholes]).map(lambda part: np.broadcast_to(part, shape))
