"""From a problem file's sections to a `Problem`. keys.py checks the keys, and scope.py evaluates the values."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.errors import InputError, about, suggestion
from .._problem.contract import ALWAYS, Event, Memory
from .._problem.equation import Jump, Problem, ProblemFile, check_dimension
from .._problem.identifiers import check_names, coordinate_names
from .._problem.laws import LAWS, Law
from .._problem.region import Region
from .disk import read_text
from .event_times import check_spelling
from .keys import EventTable, File, JumpTable, MemoryTable, table_request, validated
from .scope import Coefficient, Scope
from .tables.coordinates import Coordinates
from .tables.request import Request, Use
from .uses import table_uses, whole_table

# It gives the numbers of a table that the problem names.
Read = Callable[[Request, Use, Coordinates], np.ndarray]


def load_problem(path: str | Path, overrides: Mapping[str, ArrayLike | str] | None = None) -> Problem:
    """Read a problem file. `overrides` replace definitions, or fix parameters, by numbers or expressions."""

    def read(request: Request, use: Use, coordinates: Coordinates) -> np.ndarray:
        # Most problems name no file, and need not wait for the table library.
        from .tables.matrices import read_numbers

        return read_numbers(Path(path).parent, request, use, coordinates)

    return parse_problem(read_text(path), overrides, read)


def parse_problem(text: str, overrides: Mapping[str, ArrayLike | str] | None, read: Read) -> Problem:
    file = validated(text)
    expressions = {name: _as_expression(value) for name, value in overrides.items()} if overrides else {}
    source = ProblemFile(text, tables={}, overrides=expressions)
    return _Reader(file, source, read).problem()


def _as_expression(value: ArrayLike | str) -> str:
    return value if isinstance(value, str) else repr(np.asarray(value).tolist())


class _Reader:
    """It keeps each table that it reads in `source`, so that a solution file can hold the whole problem."""

    def __init__(self, file: File, source: ProblemFile, read: Read) -> None:
        self._file = file
        self._source = source
        self._read = read
        self._uses = table_uses(file)
        # Unknown until the dimension has been read.
        self._coordinates = Coordinates()
        self._scope = Scope(self._table)

    def problem(self) -> Problem:
        file = self._file
        scope = self._scope
        self._check_overrides()
        dimension = self._dimension()
        horizon = scope.number("horizon", file.horizon)
        scope.add_constants({"d": dimension, "T": horizon})
        names = coordinate_names(dimension, file.names)
        self._coordinates = Coordinates(names, file.names is not None)
        check_names("parameters", list(file.parameters), set(names))
        check_names("memory", list(file.memory), {*names, *file.parameters})
        scalars = [*file.memory, *file.parameters]
        check_names("definitions", list(file.definitions), {*names, *scalars}, columns=False)
        for index, event in enumerate(file.events):
            taken = {*names, *scalars, *file.definitions}
            check_names(f"events[{index}].per_time", list(event.per_time), taken, columns=False)
        ranges = self._parameter_ranges()
        scope.add_constants(self._fixed_parameters())
        scope.add_variables(names, scalars, [name for event in file.events for name in event.per_time])
        for name, raw in file.definitions.items():
            scope.define(name, self._source.overrides.get(name, raw))
        memory = {name: self._memory(f"memory.{name}", table) for name, table in file.memory.items()}
        for name, each in memory.items():
            if each.values is not None:
                scope.allow_as_index(name, np.asarray(each.values))

        process = file.process
        kind = _kind(process.kind)
        problem = Problem(
            dimension,
            horizon,
            scope.coefficient("equation.terminal", file.equation.terminal, "x"),
            kind=kind,
            drift=scope.coefficient("process.drift", process.drift, "tx"),
            diffusion=self._optional("process.diffusion", process.diffusion, "tx"),
            correlation=self._optional("process.correlation", process.correlation),
            floor=self._floors(),
            jumps=[self._jump(f"process.jumps[{index}]", jump) for index, jump in enumerate(process.jumps)],
            source=scope.coefficient("equation.source", file.equation.source, "txu"),
            discount=scope.coefficient("equation.discount", file.equation.discount, "tx"),
            region=None if file.region is None else self._region(file.region),
            parameters=ranges,
            names=file.names,
            memory=memory,
            events=[self._event(f"events[{index}]", table) for index, table in enumerate(file.events)],
        )
        object.__setattr__(problem, "file", self._source)
        return problem

    def _table(self, request: Request) -> np.ndarray:
        tables = self._source.tables
        if request.key not in tables:
            tables[request.key] = self._read(request, self._uses[request.key], self._coordinates)
        return tables[request.key]

    def _check_overrides(self) -> None:
        known = {*self._file.definitions, *self._file.parameters}
        for name in self._source.overrides:
            if name not in known:
                raise InputError(f"cannot set '{name}': it is no definition or parameter{suggestion(name, known)}")

    def _dimension(self) -> int:
        number = self._scope.number("dimension", self._file.dimension)
        check_dimension(int(number) if number.is_integer() else number)
        return int(number)

    def _parameter_ranges(self) -> dict[str, ArrayLike]:
        return {
            name: self._scope.constant(f"parameters.{name}", raw)
            for name, raw in self._file.parameters.items()
            if name not in self._source.overrides
        }

    def _fixed_parameters(self) -> dict[str, float]:
        return {
            name: self._scope.number(f"the value set for {name}", expression)
            for name, expression in self._source.overrides.items()
            if name in self._file.parameters
        }

    def _floors(self) -> dict[str, Any]:
        """`Problem` refuses any that is not one number."""
        floors = self._file.process.floor
        return {name: self._scope.constant(f"process.floor.{name}", raw) for name, raw in floors.items()}

    def _optional(self, key: str, raw: object, arguments: str = "") -> Coefficient | None:
        return None if raw is None else self._scope.coefficient(key, raw, arguments)

    def _jump(self, key: str, jump: JumpTable) -> Jump:
        return Jump(
            self._scope.coefficient(f"{key}.intensity", jump.intensity, "tx"),
            self._law(f"{key}.marks", jump.marks, self._scope.coefficient),
            size=self._optional(f"{key}.size", jump.size, "txz"),
            clock=jump.clock,
            compensated=jump.compensated,
        )

    def _memory(self, key: str, table: MemoryTable) -> Memory:
        given: dict[str, Any] = {
            name: np.squeeze(self._scope.constant(f"{key}.{name}", raw)) for name, raw in table if raw is not None
        }
        return Memory(**given)

    def _event(self, key: str, table: EventTable) -> Event:
        def part(name: str, raw: object) -> Coefficient:
            return self._scope.coefficient(f"{key}.{name}", raw, "tx", table.per_time)

        given = {"intensity": table.intensity, "when": table.when, "pay": table.pay}
        parts: dict[str, Any] = {name: part(name, raw) for name, raw in given.items() if raw is not None}
        return Event(
            None if table.times is None else self._times(f"{key}.times", table.times),
            per_time={name: self._per_time(f"{key}.per_time.{name}", raw) for name, raw in table.per_time.items()},
            set={name: part(f"set.{name}", raw) for name, raw in table.set.items()},
            stop=table.stop,
            **parts,
        )

    def _times(self, key: str, raw: object) -> ArrayLike | str:
        if raw == ALWAYS:
            return ALWAYS
        with about(key):
            check_spelling(raw, set(self._file.definitions))
        return self._scope.constant(key, raw)

    def _per_time(self, key: str, raw: object) -> ArrayLike:
        """A table's rows are the times, even if it has just one."""
        table = whole_table(raw, self._file.definitions | self._source.overrides)
        if table is None:
            return self._scope.constant(key, raw)
        with about(key):
            rows = self._table(table_request(table))
        return rows[:, 0] if rows.shape[1] == 1 else rows

    def _region(self, table: Mapping[str, object]) -> Region:
        times = self._scope.constant("region.times", table["times"]) if "times" in table else None
        law = {key: raw for key, raw in table.items() if key != "times"}
        return Region(self._law("region", law, self._scope.constant), times)

    def _law(self, key: str, table: Mapping[str, object], convert: Callable[[str, object], Coefficient]) -> Law:
        entries = dict(table)
        law_class = _law_class(key, entries.pop("law", None))
        _check_law_keys(key, law_class, entries)
        dimension = self._law_dimension(f"{key}.dimension", entries.pop("dimension", None))
        values = {field: convert(f"{key}.{field}", raw) for field, raw in entries.items()}
        return law_class(**values, dimension=dimension)

    def _law_dimension(self, key: str, raw: object) -> int | None:
        if raw is None:
            return None
        number = self._scope.number(key, raw)
        if not (number.is_integer() and number >= 1):
            raise InputError(f"{key}: must be a whole number, at least 1, not {number:g}")
        return int(number)


def _kind(raw: object) -> str | list[str]:
    if isinstance(raw, str):
        return raw
    if isinstance(raw, list) and all(isinstance(kind, str) for kind in raw):
        return raw
    raise InputError('process.kind: must be "additive", "geometric" or a list of them')


def _law_class(key: str, name: object) -> type[Law]:
    if isinstance(name, str) and name in LAWS:
        return LAWS[name]
    cause = "is required" if name is None else f"unknown law {name!r}"
    spelling = str(name) if name else ""
    raise InputError(f"{key}.law: {cause}{suggestion(spelling, LAWS)}")


def _check_law_keys(key: str, law_class: type[Law], entries: Mapping[str, object]) -> None:
    fields = dataclasses.fields(law_class)
    known = [field.name for field in fields]
    if key == "region":
        known.append("times")
    for name in sorted(entries):
        if name not in known:
            raise InputError(f"{key}.{name}: unknown key for the {law_class.name} law{suggestion(name, known)}")
    for field in fields:
        if field.default is dataclasses.MISSING and field.name not in entries:
            raise InputError(f"{key}.{field.name}: is required by the {law_class.name} law")
