"""From a problem file's values and expressions to a `Problem`."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._core import limits
from .._core.errors import InputError, about, suggestion
from .._problem.equation import RESERVED, Jump, Problem, ProblemFile, check_dimension, check_names, coordinate_names
from .._problem.expressions import Expression, stack
from .._problem.laws import LAWS, Law
from .._problem.region import Region
from .disk import read_text
from .keys import File, JumpTable, table_request, validated
from .tables.coordinates import Coordinates
from .tables.request import Request, Use
from .uses import table_uses

Lookup = Callable[[str], Any]
Read = Callable[[Request, Use, Coordinates], np.ndarray]


def load_problem(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Problem:
    """Read a problem file. `overrides` replace definitions, or fix parameters, by numbers or expressions."""

    def read(request: Request, use: Use, coordinates: Coordinates) -> np.ndarray:
        # Most problems name no file, and need not wait for the table library.
        from .tables.matrices import read_numbers

        return read_numbers(Path(path).parent, request, use, coordinates)

    return parse_problem(read_text(path), overrides, read)


def parse_problem(text: str, overrides: Mapping[str, Any] | None, read: Read) -> Problem:
    file = validated(text)
    texts = {k: v if isinstance(v, str) else repr(np.asarray(v).tolist()) for k, v in (overrides or {}).items()}
    return _Reader(file, ProblemFile(text, {}, texts), read).problem()


@dataclasses.dataclass(frozen=True)
class _Value:
    """A function of a name lookup, with the definitions and the variables that it needs."""

    compute: Callable[[Lookup], Any]
    definitions: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()


class _Reader:
    def __init__(self, file: File, source: ProblemFile, read: Read) -> None:
        self.file, self.source, self.read = file, source, read
        self.constants: dict[str, Any] = {"pi": np.float64(np.pi)}
        self.definitions: dict[str, _Value] = {}
        self.coordinates: dict[str, int] = {}
        self.known = set(self.constants)
        self.labelling = Coordinates()
        self.uses = table_uses(file)

    def problem(self) -> Problem:
        file, overrides = self.file, self.source.overrides
        for name in overrides.keys() - {*file.definitions, *file.parameters}:
            options = [*file.definitions, *file.parameters]
            raise InputError(f"cannot set '{name}': it is no definition or parameter{suggestion(name, options)}")
        dimension = self._number("dimension", file.dimension)
        check_dimension(int(dimension) if dimension.is_integer() else dimension)
        horizon, names = self._number("horizon", file.horizon), coordinate_names(int(dimension), file.names)
        self.labelling = Coordinates(names, file.names is not None)
        self.constants |= {"d": np.float64(dimension), "T": np.float64(horizon)}
        self.known |= {"d", "T"}
        check_names("parameters", list(file.parameters), set(names))
        check_names("definitions", list(file.definitions), {*names, *file.parameters}, columns=False)
        ranges = {k: self._constant(f"parameters.{k}", v) for k, v in file.parameters.items() if k not in overrides}
        for name in file.parameters.keys() & overrides.keys():
            self.constants[name] = np.float64(self._number(f"the value set for {name}", overrides[name]))
        self.coordinates = {name: index for index, name in enumerate(names)}
        self.known |= {*RESERVED, *names, *file.parameters}
        for name, raw in file.definitions.items():
            self._define(name, overrides.get(name, raw))
        process, equation = file.process, file.equation
        if not all(
            isinstance(kind, str) for kind in (process.kind if isinstance(process.kind, list) else [process.kind])
        ):
            raise InputError('process.kind: must be "additive", "geometric" or a list of them')
        problem = Problem(
            int(dimension),
            horizon,
            self._function("equation.terminal", equation.terminal, "x"),
            kind=process.kind,
            drift=self._function("process.drift", process.drift, "tx"),
            diffusion=self._function("process.diffusion", process.diffusion, "tx"),
            correlation=self._function("process.correlation", process.correlation, ""),
            floor={name: self._constant(f"process.floor.{name}", raw) for name, raw in process.floor.items()},
            jumps=[self._jump(f"process.jumps[{index}]", jump) for index, jump in enumerate(process.jumps)],
            source=self._function("equation.source", equation.source, "txu"),
            discount=self._function("equation.discount", equation.discount, "tx"),
            region=None if file.region is None else self._region(dict(file.region)),
            parameters=ranges,
            names=file.names,
        )
        object.__setattr__(problem, "file", self.source)
        return problem

    def _define(self, name: str, raw: Any) -> None:
        with about(f"definitions.{name}"):
            value = self._value(raw)
            if value.variables:
                self.definitions[name] = value
            else:
                self.constants[name] = value.compute(self.constants.__getitem__)
                if sum(map(np.size, self.constants.values())) > 4 * limits.ARRAY_SIZE:
                    raise InputError(f"the definitions may hold {4 * limits.ARRAY_SIZE:,} numbers in all")
        self.known.add(name)

    def _value(self, raw: Any, as_rows: bool = False) -> _Value:
        if isinstance(raw, str):
            expression = Expression(raw, self.known)
            used = expression.names & self.definitions.keys()
            free = {"x" if n in self.coordinates else n for n in expression.names - used - self.constants.keys()}
            return self._joined(expression, [_Value(expression, frozenset(used), frozenset(free))], used)
        if isinstance(raw, list):
            items = [self._value(item) for item in raw]
            return self._joined(lambda lookup: stack([item.compute(lookup) for item in items]), items, set())
        if isinstance(raw, dict):
            table = self._table(table_request(raw))
            # One row or one column is a vector, except as the outcomes of a law.
            return _Value(lambda _: table if as_rows else np.squeeze(table))
        if type(raw) not in (int, float) or abs(raw) > 1.7e308:
            raise InputError(f'must be a finite number, an expression, a list or {{ file = "..." }}, not {raw!r:.60}')
        return _Value(lambda _: np.float64(raw))

    def _table(self, request: Request) -> np.ndarray:
        if request.key not in self.source.tables:
            self.source.tables[request.key] = self.read(request, self.uses[request.file], self.labelling)
        return self.source.tables[request.key]

    def _joined(self, compute: Callable[[Lookup], Any], parts: list[_Value], used: set[str]) -> _Value:
        parts = parts + [self.definitions[name] for name in used]
        definitions = frozenset().union(*(part.definitions for part in parts))
        return _Value(compute, definitions, frozenset().union(*(part.variables for part in parts)))

    def _function(self, key: str, raw: Any, arguments: str) -> Any:
        """The value as an array if it is constant, or else as a function of `arguments` and the parameters."""
        if raw is None:
            return None
        with about(key):
            value = self._value(raw, as_rows=key.endswith(".values"))
            # The payoff may use definitions that depend on t, which it sees at the horizon.
            fixed = {"t": self.constants["T"]} if arguments == "x" else {}
            for name in sorted(value.variables & RESERVED - {*arguments, *fixed}):
                raise InputError(f"may not depend on {name}")
            if not value.variables:
                return value.compute(self.constants.__getitem__)

        def function(*positional: Any, **parameters: Any) -> Any:
            values = self.constants | fixed | dict(zip(arguments, positional, strict=True)) | parameters

            def lookup(name: str) -> Any:
                return values["x"][self.coordinates[name]] if name in self.coordinates else values[name]

            for name in filter(value.definitions.__contains__, self.definitions):
                try:
                    values[name] = self.definitions[name].compute(lookup)
                except InputError as error:
                    raise InputError(f"in definitions.{name}, {error}") from None
            return value.compute(lookup)

        return function

    def _constant(self, key: str, raw: Any) -> Any:
        if callable(value := self._function(key, raw, "")):
            raise InputError(f"{key}: may not depend on a parameter")
        return value

    def _number(self, key: str, raw: Any) -> float:
        if np.ndim(value := self._constant(key, raw)):
            raise InputError(f"{key}: must be one number")
        return float(value)

    def _law(self, key: str, table: dict[str, Any], convert: Callable[[str, Any], Any]) -> Law:
        name = table.pop("law", None)
        if not isinstance(name, str) or name not in LAWS:
            cause = "is required" if name is None else f"unknown law {name!r}"
            raise InputError(f"{key}.law: {cause}{suggestion(str(name or ''), LAWS)}")
        fields = {field.name: field.default is dataclasses.MISSING for field in dataclasses.fields(LAWS[name])}
        for unknown in sorted(table.keys() - fields.keys()):
            known = [*fields, "times"] if key == "region" else fields
            raise InputError(f"{key}.{unknown}: unknown key for the {name} law{suggestion(unknown, known)}")
        for missing in (field for field, is_required in fields.items() if is_required and field not in table):
            raise InputError(f"{key}.{missing}: is required by the {name} law")
        dimension = self._number(f"{key}.dimension", table.pop("dimension")) if "dimension" in table else None
        if dimension is not None and not (dimension.is_integer() and dimension >= 1):
            raise InputError(f"{key}.dimension: must be a whole number, at least 1, not {dimension:g}")
        values = {field: convert(f"{key}.{field}", raw) for field, raw in table.items()}
        return LAWS[name](**values, dimension=None if dimension is None else int(dimension))

    def _jump(self, key: str, jump: JumpTable) -> Jump:
        return Jump(
            self._function(f"{key}.intensity", jump.intensity, "tx"),
            self._law(f"{key}.marks", dict(jump.marks), lambda key, raw: self._function(key, raw, "")),
            size=self._function(f"{key}.size", jump.size, "txz"),
            clock=jump.clock,
            compensated=jump.compensated,
        )

    def _region(self, table: dict[str, Any]) -> Region:
        times = self._constant("region.times", table.pop("times", None))
        return Region(self._law("region", table, self._constant), times)
