"""The expression language of problem files: text into functions of arrays. Nothing is ever `eval`ed."""

import ast
import functools
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from .._core import limits
from .._core.arrays import EitherArray, is_traced, lax, namespace
from .._core.errors import InputError, suggestion
from . import curves
from .given_numbers import as_array
from .identifiers import RESERVED

# What an expression, or a part of one, gives. Arithmetic on constants is done in NumPy.
Value: TypeAlias = EitherArray | np.float64
_Lookup = Callable[[str], Value]


class _Arity(NamedTuple):
    """The least and the most arguments of a function."""

    least: int
    most: float

    def describe(self) -> str:
        noun = "arguments" if self.most > 1 else "argument"
        if self.least == self.most:
            return f"{self.least} {noun}"
        if self.most == math.inf:
            return f"{self.least} or more {noun}"
        return f"{self.least} to {self.most} {noun}"


_OPERATORS: dict[type[ast.AST], Callable[[Value, Value], Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
FUNCTIONS: dict[str, _Arity] = {
    **dict.fromkeys(("exp", "log", "sqrt", "sin", "cos", "tanh", "atan", "abs"), _Arity(1, 1)),
    **dict.fromkeys(("sum", "mean", "prod", "norm", "eye", "diag"), _Arity(1, 1)),
    **dict.fromkeys(("erf", "normal_cdf"), _Arity(1, 1)),
    "interp": _Arity(3, 3),
    "steps": _Arity(3, 3),
    "surface": _Arity(5, 5),
    "clip": _Arity(3, 3),
    "where": _Arity(3, 3),
    "dot": _Arity(2, 2),
    "roll": _Arity(2, 2),
    "linspace": _Arity(3, 3),
    "arange": _Arity(1, 3),
    "max": _Arity(1, math.inf),
    "min": _Arity(1, math.inf),
}
# The syntax of the language, beside constants: nodes that have a value, and those that only mark an operation.
_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Name)
_MARKERS: tuple[type[ast.AST], ...] = (ast.Load, ast.USub, ast.UAdd, *_OPERATORS)
_HINTS: dict[type[ast.AST], str] = {
    ast.IfExp: "; use where(condition, a, b)",
    **dict.fromkeys(
        (ast.BoolOp, ast.BitAnd, ast.BitOr, ast.Not, ast.Invert),
        "; for conditions, use (a) * (b) for and, max(a, b) for or, 1 - (a) for not, or where(condition, a, b)",
    ),
}

# A little below the largest double.
_LARGEST_CONSTANT = 1.7e308
# Doubles hold every whole number up to this one.
_LARGEST_WHOLE_NUMBER = 1e15
_LARGEST_WHOLE_EXPONENT = 64


class Expression:
    """A checked expression. Call it with a function that gives the value of each name.

    `names` are those that it uses, and `indices` those of them that stand inside an index, constants included.
    """

    def __init__(self, text: str, known: Iterable[str]) -> None:
        self._tree = _parse(text)
        self.names: set[str] = set()
        self.indices: set[str] = set()
        self._check(self._tree, known if isinstance(known, set) else set(known), 0)

    def _check(self, node: ast.AST, known: set[str], depth: int) -> None:
        if depth > limits.EXPRESSION_DEPTH:
            raise InputError(f"an expression may nest {limits.EXPRESSION_DEPTH} deep; use sum or @ for long sums")
        children: Iterable[ast.AST] = ast.iter_child_nodes(node)
        if isinstance(node, ast.Call):
            _check_call(node)
            children = node.args
        elif isinstance(node, ast.Name):
            if node.id not in known:
                raise InputError(f"unknown name '{node.id}'{suggestion(node.id, known)}")
            self.names.add(node.id)
        elif isinstance(node, ast.Constant):
            if not _is_number(node.value):
                raise InputError("a constant is not a number, or is too large")
        elif not isinstance(node, _NODES + _MARKERS):
            hint = _HINTS.get(type(node), "")
            raise InputError(f"{type(node).__name__} syntax is not part of the expression language{hint}")
        for child in children:
            self._check(child, known, depth + 1)
        if isinstance(node, ast.Subscript):
            self.indices |= _names(node.slice)

    def __call__(self, lookup: _Lookup) -> Value:
        with np.errstate(all="ignore"):
            return _evaluate(self._tree, lookup)


def _parse(text: str) -> ast.expr:
    if len(text) > limits.EXPRESSION_LENGTH:
        raise InputError(f"an expression may have {limits.EXPRESSION_LENGTH:,} characters, not {len(text):,}")
    without_comments = re.sub("#.*", "", text)
    one_line = " ".join(without_comments.split())
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(one_line.replace("^", "**"), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise InputError(f"cannot read {_quote(text)}: {getattr(error, 'msg', error)}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"an expression may nest {limits.EXPRESSION_DEPTH} deep") from None


def _check_call(node: ast.Call) -> None:
    if not isinstance(node.func, ast.Name) or node.keywords:
        raise InputError("a call names a listed function and takes no keywords")
    name = node.func.id
    if name not in FUNCTIONS:
        raise InputError(f"unknown function '{name}'{suggestion(name, FUNCTIONS)}")
    arity = FUNCTIONS[name]
    if not arity.least <= len(node.args) <= arity.most:
        raise InputError(f"{name} takes {arity.describe()}, not {len(node.args)}")


def _names(node: ast.AST) -> set[str]:
    """Without those of functions, which a user's own names may repeat."""
    if isinstance(node, ast.Name):
        return {node.id}
    children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return set().union(*map(_names, children))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= _LARGEST_CONSTANT


def _quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _evaluate(node: ast.AST, lookup: _Lookup) -> Value:
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=name):
            return lookup(name)
        case ast.UnaryOp(op=op, operand=operand):
            value = _evaluate(operand, lookup)
            return -value if isinstance(op, ast.USub) else value
        case ast.BinOp(left=left, op=op, right=right):
            return _arithmetic(type(op), _evaluate(left, lookup), _evaluate(right, lookup))
        case ast.Compare(left=left, ops=ops, comparators=others):
            values = _aligned(*(_evaluate(item, lookup) for item in (left, *others)))
            truths = [_OPERATORS[type(op)](a, b) for op, a, b in zip(ops, values, values[1:], strict=False)]
            # In the language, true is 1 and false is 0.
            return functools.reduce(operator.and_, truths) * 1.0
        case ast.List(elts=items):
            return stack([_evaluate(item, lookup) for item in items])
        case ast.Subscript(value=array, slice=index):
            parts = index.elts if isinstance(index, ast.Tuple) else [index]
            return _index(_evaluate(array, lookup), parts, lookup)
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _call(name, [_evaluate(argument, lookup) for argument in arguments])
    raise InputError("a comma or a colon stands outside an index; write a list as [a, b] and decimals with a point")


def _describe(shape: tuple[int, ...]) -> str:
    """A shape in the words of a message."""
    if not shape:
        return "a number"
    if len(shape) == 1:
        return f"a vector of {shape[0]}"
    noun = "matrix" if len(shape) == 2 else "array"
    return f"a {' x '.join(map(str, shape))} {noun}"


def _check_size(*shape: float) -> None:
    if not math.prod(shape) <= limits.ARRAY_SIZE:
        raise InputError(f"an array may have {limits.ARRAY_SIZE:,} entries, not {math.prod(shape):,.0f}")


def stack(items: Sequence[Value]) -> Value:
    """A list of numbers as a vector, or of vectors as a matrix."""
    shapes = {np.shape(item) for item in items}
    if len(shapes) != 1 or np.ndim(items[0]) > 1:
        raise InputError("a list holds numbers, or rows of one length, and is not empty")
    _check_size(len(items), *np.shape(items[0]))
    return namespace(*items).stack(items)


def _aligned(*values: Value) -> tuple[Value, ...]:
    """The values, if all that are not single numbers have one shape. Nothing else is broadcast."""
    shapes = sorted({value.shape for value in values} - {()})
    if len(shapes) > 1:
        raise InputError(f"cannot combine {_describe(shapes[0])} with {_describe(shapes[1])}")
    return values


def _arithmetic(op: type[ast.AST], left: Value, right: Value) -> Value:
    xp = namespace(left, right)
    if op is ast.MatMult:
        if not left.ndim or not right.ndim or left.shape[-1] != right.shape[0]:
            raise InputError(f"cannot multiply {_describe(left.shape)} by {_describe(right.shape)}")
        _check_size(*left.shape[:-1], *right.shape[1:])
        return xp.matmul(left, right)
    _aligned(left, right)
    # A whole exponent stays whole, so that negative bases work and the degree can be read.
    if op is ast.Pow and _is_small_whole_number(right):
        return left ** int(right)
    return _OPERATORS[op](left, right)


def _is_small_whole_number(value: Value) -> bool:
    if is_traced(value) or value.ndim != 0:
        return False
    number = float(value)
    return abs(number) <= _LARGEST_WHOLE_EXPONENT and number.is_integer()


def _constant(value: Value, role: str) -> float:
    if is_traced(value) or np.ndim(value) or not math.isfinite(float(value)):
        raise InputError(f"{role} must be a constant number")
    return float(value)


def _whole(value: Value, role: str) -> int:
    number = _constant(value, role)
    if not number.is_integer() or abs(number) > _LARGEST_WHOLE_NUMBER:
        raise InputError(f"{role} must be a whole number, not {number:g}")
    return int(number)


def _index(array: Value, parts: list[ast.expr], lookup: _Lookup) -> Value:
    if isinstance(array, np.float64) or len(parts) > array.ndim:
        raise InputError(f"too many indices for {_describe(array.shape)}")
    indices = [
        _slice(part, length, lookup) if isinstance(part, ast.Slice) else _position(part, length, lookup)
        for part, length in zip(parts, array.shape, strict=False)
    ]
    # An axis with a traced index stays at first. Constant parts of the table are then cut out in NumPy.
    result = array[tuple(index if isinstance(index, int | slice) else slice(None) for index in indices)]
    remaining = [index for index in indices if not isinstance(index, int)]
    for axis, index in reversed(list(enumerate(remaining))):
        if not isinstance(index, slice):
            result = curves.entry(namespace(result).moveaxis(result, axis, 0), index)
    return result


def _slice(node: ast.Slice, length: int, lookup: _Lookup) -> slice:
    start, stop, step = (
        None if part is None else _whole(_evaluate(part, lookup), "an index")
        for part in (node.lower, node.upper, node.step)
    )
    is_out_of_range = any(end is not None and abs(end) > length for end in (start, stop))
    if step == 0 or is_out_of_range or not range(length)[start:stop:step]:
        raise InputError(f"a slice is empty or out of range for a length of {length}")
    return slice(start, stop, step)


def _position(node: ast.expr, length: int, lookup: _Lookup) -> int | EitherArray:
    value = _evaluate(node, lookup)
    if is_traced(value) and not any(is_traced(lookup(name)) for name in _names(node) & RESERVED):
        if value.ndim:
            raise InputError(f"an index must be one number, not {_describe(value.shape)}")
        return as_array(value)
    index = _whole(value, "an index")
    if not -length <= index < length:
        raise InputError(f"index {index} is out of range for a length of {length}; indices start at 0")
    return index


def _count(value: Value, name: str) -> int:
    count = _whole(value, f"the length in {name}")
    if count < 1:
        raise InputError(f"the length in {name} must be at least 1, not {count}")
    _check_size(count)
    return count


def _call(name: str, arguments: list[Value]) -> Value:
    xp = namespace(*arguments)
    first = arguments[0]
    match name:
        case "max" if len(arguments) > 1:
            return functools.reduce(xp.maximum, _aligned(*arguments))
        case "min" if len(arguments) > 1:
            return functools.reduce(xp.minimum, _aligned(*arguments))
        case "atan":
            return xp.arctan(first)
        case "erf" | "normal_cdf":
            return _error_function(name, first)
        case "interp":
            return curves.interp(*arguments)
        case "steps":
            return curves.steps(*arguments)
        case "surface":
            return curves.surface(*arguments)
        case "clip":
            return xp.clip(*_aligned(*arguments))
        case "where":
            condition, if_true, if_false = _aligned(*arguments)
            return xp.where(condition != 0, if_true, if_false)
        case "dot":
            return _arithmetic(ast.MatMult, *arguments)
        case "norm":
            return xp.sqrt(xp.sum(first**2))
        case "roll" if first.ndim == 1:
            return xp.roll(first, _whole(arguments[1], "the shift in roll") % first.shape[0])
        case "linspace" if not first.ndim and not arguments[1].ndim:
            return first + (arguments[1] - first) * np.linspace(0, 1, _count(arguments[2], name))
        case "arange":
            return _arange(arguments)
        case "eye":
            count = _count(first, name)
            _check_size(count, count)
            return np.eye(count)
        case "diag" if first.ndim:
            _check_size(first.shape[0], first.shape[0])
            return xp.diag(first)
        case "roll" | "linspace" | "diag":
            raise InputError(f"{name} does not take {' and '.join(_describe(a.shape) for a in arguments)}")
    return getattr(xp, name)(first)


def _error_function(name: str, value: Value) -> Value:
    # Most problems need not wait for SciPy.
    from scipy import special

    library = lax if is_traced(value) else special
    # This form keeps its digits in the lower tail, and has no comparison that would look like a jump.
    return library.erf(value) if name == "erf" else library.erfc(-value / math.sqrt(2)) / 2


def _arange(arguments: list[Value]) -> np.ndarray:
    numbers = [_constant(value, "each argument of arange") for value in arguments]
    start, stop = (0.0, numbers[0]) if len(numbers) == 1 else numbers[:2]
    step = numbers[2] if len(numbers) == 3 else 1.0
    # NumPy's division makes a step of zero a length that is not finite, which is refused.
    _count(np.ceil(np.float64(stop - start) / step), "arange")
    return np.arange(start, stop, step)
