"""The names that a problem file's expressions may use, and its values as constants or as functions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from .._core import limits
from .._core.arrays import Array
from .._core.errors import InputError, about
from .._problem.expressions import Expression, stack
from .._problem.identifiers import RESERVED
from .keys import table_request
from .tables.request import Request

# A constant is NumPy's, and whatever depends on a traced variable is JAX's.
Numbers = np.float64 | np.ndarray | Array
Lookup = Callable[[str], Numbers]
# A function takes some of t, x, z and u by position, and the scalars by name.
Coefficient = Numbers | Callable[..., Numbers]

# About the largest double. An integer in TOML may be larger.
_LARGEST = 1.7e308
_MOST_DEFINED_NUMBERS = 4 * limits.ARRAY_SIZE


@dataclass(frozen=True)
class _Value:
    """A function of a name lookup, with the definitions and the variables that it needs, directly or not.

    `indices` are those of the variables that pick an entry of a table.
    """

    compute: Callable[[Lookup], Numbers]
    definitions: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()
    indices: frozenset[str] = frozenset()

    def also_needing(self, parts: Sequence["_Value"]) -> "_Value":
        definitions = self.definitions.union(*(part.definitions for part in parts))
        variables = self.variables.union(*(part.variables for part in parts))
        indices = self.indices.union(*(part.indices for part in parts))
        return _Value(self.compute, definitions, variables, indices)


class Scope:
    """It grows as the file is read, so that a value can use only the names that came before it.

    `raw` is a value as TOML gives it: a number, an expression, a list of values, or { file = "..." }. `key` is its
    place in the file, for messages.
    """

    def __init__(self, read_table: Callable[[Request], np.ndarray]) -> None:
        self._read_table = read_table
        self._constants: dict[str, Numbers] = {"pi": np.float64(np.pi)}
        # Those that depend on a variable, in the file's order. The others are constants.
        self._definitions: dict[str, _Value] = {}
        self._coordinates: dict[str, int] = {}
        self._per_time: frozenset[str] = frozenset()
        # The values of each memory that has a list of them.
        self._listed: dict[str, np.ndarray] = {}
        self._known = set(self._constants)

    def add_constants(self, constants: dict[str, float]) -> None:
        for name, number in constants.items():
            self._constants[name] = np.float64(number)
            self._known.add(name)

    def add_variables(self, coordinates: Sequence[str], scalars: Sequence[str], per_time: Collection[str]) -> None:
        """The reserved names, such as t and x, come with them. `per_time` are those of all events."""
        self._coordinates = {name: index for index, name in enumerate(coordinates)}
        self._per_time = frozenset(per_time)
        self._known |= {*RESERVED, *coordinates, *scalars, *per_time}

    def allow_as_index(self, name: str, values: Numbers) -> None:
        self._listed[name] = np.ravel(values)

    def define(self, name: str, raw: object) -> None:
        with about(f"definitions.{name}"):
            value = self._value(raw)
            if value.variables:
                self._definitions[name] = value
            else:
                self._constants[name] = value.compute(self._constants.__getitem__)
                if sum(np.size(constant) for constant in self._constants.values()) > _MOST_DEFINED_NUMBERS:
                    raise InputError(f"the definitions may hold {_MOST_DEFINED_NUMBERS:,} numbers in all")
        self._known.add(name)

    def coefficient(self, key: str, raw: object, arguments: str = "", per_time: Collection[str] = ()) -> Coefficient:
        """An array if the value is constant, or else a function of the scalars and of `arguments`, such as "tx".

        A part of an event may use that event's `per_time` values too.
        """
        with about(key):
            value = self._value(raw, as_rows=key.endswith(".values"))
            # The payoff may use definitions that depend on t, which it sees at the horizon.
            fixed = {"t": self._constants["T"]} if arguments == "x" else {}
            forbidden = (value.variables & RESERVED) - {*arguments, *fixed}
            if forbidden:
                raise InputError(f"may not depend on {min(forbidden)}")
            foreign = (value.variables & self._per_time) - set(per_time)
            if foreign:
                raise InputError(f"may not depend on {min(foreign)}, which only when, pay and set of its own event see")
            unlisted = value.indices - self._listed.keys()
            if unlisted:
                raise InputError(f"an index may depend only on memory that has values, not on {min(unlisted)}")
            if not value.variables:
                return value.compute(self._constants.__getitem__)

        def function(*positional: Numbers, **parameters: Numbers) -> Numbers:
            variables = fixed | dict(zip(arguments, positional, strict=True)) | parameters
            result = self._evaluate(value, variables)
            self._check_indices(value, variables)
            return result

        return function

    def constant(self, key: str, raw: object) -> Numbers:
        value = self.coefficient(key, raw)
        if callable(value):
            raise InputError(f"{key}: may not depend on a parameter or on memory")
        return value

    def number(self, key: str, raw: object) -> float:
        value = self.constant(key, raw)
        if np.ndim(value) > 0:
            raise InputError(f"{key}: must be one number")
        return float(value)

    def _value(self, raw: object, as_rows: bool = False) -> _Value:
        if isinstance(raw, str):
            return self._expression(raw)
        if isinstance(raw, list):
            items = [self._value(item) for item in raw]
            stacked = _Value(lambda lookup: stack([item.compute(lookup) for item in items]))
            return stacked.also_needing(items)
        if isinstance(raw, dict):
            table = self._read_table(table_request(raw))
            # One row or one column is a vector, except as the outcomes of a law.
            return _Value(lambda _: table if as_rows else np.squeeze(table))
        if isinstance(raw, bool) or not isinstance(raw, int | float) or abs(raw) > _LARGEST:
            raise InputError(f'must be a finite number, an expression, a list or {{ file = "..." }}, not {raw!r:.60}')
        return _Value(lambda _: np.float64(raw))

    def _expression(self, text: str) -> _Value:
        expression = Expression(text, self._known)
        definitions = frozenset(expression.names & self._definitions.keys())
        value = _Value(expression, definitions, self._variables(expression.names), self._variables(expression.indices))
        return value.also_needing([self._definitions[name] for name in definitions])

    def _variables(self, names: set[str]) -> frozenset[str]:
        """Those among the names, and those behind the definitions among them."""
        free = names - self._definitions.keys() - self._constants.keys()
        own = frozenset("x" if name in self._coordinates else name for name in free)
        return own.union(*(self._definitions[name].variables for name in names & self._definitions.keys()))

    def _check_indices(self, value: _Value, variables: dict[str, Numbers]) -> None:
        """A traced index cannot be refused, so tables are tried with plain ones, at the ends of the memory's values."""
        for end in (np.min, np.max) if value.indices else ():
            plain = {name: end(self._listed[name]) for name in sorted(value.indices)}
            with about("where " + ", ".join(f"{name} = {number:g}" for name, number in plain.items())):
                self._evaluate(value, variables | plain)

    def _evaluate(self, value: _Value, variables: dict[str, Numbers]) -> Numbers:
        """Each definition that the value needs is computed once, in the file's order."""
        values = self._constants | variables

        def lookup(name: str) -> Numbers:
            if name not in self._coordinates:
                return values[name]
            x = values["x"]
            assert not isinstance(x, np.float64)
            return x[self._coordinates[name]]

        for name, definition in self._definitions.items():
            if name in value.definitions:
                try:
                    values[name] = definition.compute(lookup)
                except InputError as error:
                    raise InputError(f"in definitions.{name}, {error}") from None
        return value.compute(lookup)
