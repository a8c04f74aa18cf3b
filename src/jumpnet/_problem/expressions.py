"""The expression language of problem files: text into functions of arrays. Nothing is ever `eval`ed."""

import ast
import functools
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._core import limits
from .._core.arrays import is_traced, namespace
from .._core.errors import InputError, suggestion

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
}
# The least and the most arguments of each function.
FUNCTIONS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(("exp", "log", "sqrt", "sin", "cos", "tanh", "atan", "abs"), (1, 1)),
    **dict.fromkeys(("sum", "mean", "prod", "norm", "eye", "diag"), (1, 1)),
    **{"clip": (3, 3), "where": (3, 3), "dot": (2, 2), "roll": (2, 2), "linspace": (3, 3), "arange": (1, 3)},
    **{"max": (1, math.inf), "min": (1, math.inf)},
}
_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Name)
_MARKERS = (ast.Load, ast.USub, ast.UAdd, *_OPERATORS)


class Expression:
    """A checked expression. Call it with a function that gives the value of each name."""

    def __init__(self, text: str, known: Iterable[str]) -> None:
        if len(text) > limits.EXPRESSION_LENGTH:
            raise InputError(f"an expression may have {limits.EXPRESSION_LENGTH:,} characters, not {len(text):,}")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(" ".join(re.sub("#.*", "", text).replace("^", "**").split()), mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise InputError(f"cannot read {_quote(text)}: {getattr(error, 'msg', error)}") from None
        except (RecursionError, MemoryError):
            raise InputError(f"an expression may nest {limits.EXPRESSION_DEPTH} deep") from None
        self.names: set[str] = set()
        self._check(self._tree, known if isinstance(known, set) else set(known), 0)

    def _check(self, node: ast.AST, known: set[str], depth: int) -> None:
        if depth > limits.EXPRESSION_DEPTH:
            raise InputError(f"an expression may nest {limits.EXPRESSION_DEPTH} deep; use sum or @ for long sums")
        children: Iterable[ast.AST] = ast.iter_child_nodes(node)
        if isinstance(node, ast.Call):
            name = node.func.id if isinstance(node.func, ast.Name) else None
            if name is None or node.keywords:
                raise InputError("a call names a listed function and takes no keywords")
            if name not in FUNCTIONS:
                raise InputError(f"unknown function '{name}'{suggestion(name, FUNCTIONS)}")
            least, most = FUNCTIONS[name]
            if not least <= len(node.args) <= most:
                wanted = least if least == most else f"{least} or more" if most == math.inf else f"{least} to {most}"
                raise InputError(f"{name} takes {wanted} argument{'s' * (most > 1)}, not {len(node.args)}")
            children = node.args
        elif isinstance(node, ast.Name):
            if node.id not in known:
                raise InputError(f"unknown name '{node.id}'{suggestion(node.id, known)}")
            self.names.add(node.id)
        elif isinstance(node, ast.Constant):
            if not isinstance(node.value, int | float) or isinstance(node.value, bool) or abs(node.value) > 1.7e308:
                raise InputError("a constant is not a number, or is too large")
        elif not isinstance(node, _NODES + _MARKERS):
            hint = "; use where(condition, a, b)" if isinstance(node, ast.IfExp | ast.BoolOp) else ""
            raise InputError(f"{type(node).__name__} syntax is not part of the expression language{hint}")
        for child in children:
            self._check(child, known, depth + 1)

    def __call__(self, lookup: Callable[[str], Any]) -> Any:
        with np.errstate(all="ignore"):
            return _evaluate(self._tree, lookup)


def _quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _evaluate(node: ast.AST, lookup: Callable[[str], Any]) -> Any:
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
            return functools.reduce(operator.and_, truths) * 1.0
        case ast.List(elts=items):
            return stack([_evaluate(item, lookup) for item in items])
        case ast.Subscript(value=array, slice=index):
            return _index(_evaluate(array, lookup), index.elts if isinstance(index, ast.Tuple) else [index], lookup)
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _call(name, [_evaluate(argument, lookup) for argument in arguments])
    raise InputError("a comma or a colon stands outside an index; write a list as [a, b] and decimals with a point")


def describe(shape: tuple[int, ...]) -> str:
    """A shape in the words of a message."""
    if len(shape) < 2:
        return f"a vector of {shape[0]}" if shape else "a number"
    return f"a {' x '.join(map(str, shape))} {'matrix' if len(shape) == 2 else 'array'}"


def _allow(*shape: float) -> None:
    if not math.prod(shape) <= limits.ARRAY_SIZE:
        raise InputError(f"an array may have {limits.ARRAY_SIZE:,} entries, not {math.prod(shape):,.0f}")


def stack(items: list[Any]) -> Any:
    """A list of numbers as a vector, or of vectors as a matrix."""
    shapes = {np.shape(item) for item in items}
    if len(shapes) != 1 or len(shape := shapes.pop()) > 1:
        raise InputError("a list holds numbers, or rows of one length, and is not empty")
    _allow(len(items), *shape)
    return namespace(*items).stack(items)


def _aligned(*values: Any) -> tuple[Any, ...]:
    shapes = sorted({value.shape for value in values} - {()})
    if len(shapes) > 1:
        raise InputError(f"cannot combine {describe(shapes[0])} with {describe(shapes[1])}")
    return values


def _arithmetic(op: type, left: Any, right: Any) -> Any:
    xp = namespace(left, right)
    if op is ast.MatMult:
        if not left.ndim or not right.ndim or left.shape[-1] != right.shape[0]:
            raise InputError(f"cannot multiply {describe(left.shape)} by {describe(right.shape)}")
        _allow(*left.shape[:-1], *right.shape[1:])
        return xp.matmul(left, right)
    _aligned(left, right)
    # A whole exponent stays whole, so that negative bases work and the degree can be read.
    if op is ast.Pow and not is_traced(right) and right.ndim == 0 and abs(right) <= 64 and right == round(right):
        return left ** int(right)
    return _OPERATORS[op](left, right)


def _constant(value: Any, role: str) -> float:
    if is_traced(value) or np.ndim(value) or not np.isfinite(value):
        raise InputError(f"{role} must be a constant number")
    return float(value)


def _whole(value: Any, role: str) -> int:
    if not (number := _constant(value, role)).is_integer() or abs(number) > 1e15:
        raise InputError(f"{role} must be a whole number, not {number:g}")
    return int(number)


def _index(array: Any, parts: list[ast.expr], lookup: Callable[[str], Any]) -> Any:
    if len(parts) > array.ndim:
        raise InputError(f"too many indices for {describe(array.shape)}")
    indices: list[slice | int] = []
    for part, length in zip(parts, array.shape, strict=False):
        if isinstance(part, ast.Slice):
            given = part.lower, part.upper, part.step
            ends = [None if end is None else _whole(_evaluate(end, lookup), "an index") for end in given]
            if ends[2] == 0 or any(end and abs(end) > length for end in ends[:2]) or not range(length)[slice(*ends)]:
                raise InputError(f"a slice is empty or out of range for a length of {length}")
            indices.append(slice(*ends))
        else:
            indices.append(index := _whole(_evaluate(part, lookup), "an index"))
            if not -length <= index < length:
                raise InputError(f"index {index} is out of range for a length of {length}; indices start at 0")
    return array[tuple(indices)]


def _count(value: Any, name: str) -> int:
    if (count := _whole(value, f"the length in {name}")) < 1:
        raise InputError(f"the length in {name} must be at least 1, not {count}")
    _allow(count)
    return count


def _call(name: str, arguments: list[Any]) -> Any:
    xp, first = namespace(*arguments), arguments[0]
    match name:
        case "max" | "min" if len(arguments) > 1:
            return functools.reduce(getattr(xp, name + "imum"), _aligned(*arguments))
        case "clip":
            return xp.clip(*_aligned(*arguments))
        case "where":
            return xp.where(_aligned(*arguments)[0] != 0, *arguments[1:])
        case "dot":
            return _arithmetic(ast.MatMult, *arguments)
        case "norm":
            return xp.sqrt(xp.sum(first**2))
        case "roll" if first.ndim == 1:
            return xp.roll(first, _whole(arguments[1], "the shift in roll") % len(first))
        case "linspace" if not first.ndim and not arguments[1].ndim:
            return first + (arguments[1] - first) * np.linspace(0, 1, _count(arguments[2], name))
        case "arange":
            numbers = [_constant(value, "each argument of arange") for value in arguments]
            start, stop, step = (0.0, numbers[0], 1.0) if len(numbers) == 1 else (*numbers, 1.0)[:3]
            _count(np.ceil(np.float64(stop - start) / step), name)
            return np.arange(start, stop, step)
        case "eye":
            _allow(count := _count(first, name), count)
            return np.eye(count)
        case "diag" if first.ndim:
            _allow(len(first), len(first))
            return xp.diag(first)
        case "roll" | "linspace" | "diag":
            raise InputError(f"{name} does not take {' and '.join(describe(a.shape) for a in arguments)}")
    return getattr(xp, "arctan" if name == "atan" else name)(first)
