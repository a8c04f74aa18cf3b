"""The keys of a problem file, and what to say when they are wrong."""

import re
import tomllib
from typing import TYPE_CHECKING

import pydantic

from .._core.errors import InputError, suggestion
from .tables.request import Request

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


class _Table(pydantic.BaseModel, extra="forbid", strict=True):
    """A key of type `object` holds a value, which is checked when scope.py evaluates it."""


class JumpTable(_Table):
    intensity: object
    marks: dict[str, object]
    clock: str | None = None
    size: object = None
    compensated: bool = True


class MemoryTable(_Table):
    start: object
    values: object = None
    low: object = None
    high: object = None


class EventTable(_Table):
    times: object = None
    intensity: object = None
    per_time: dict[str, object] = {}
    when: object = None
    pay: object = None
    set: dict[str, object] = {}
    stop: bool = False


class _Process(_Table):
    kind: object = "additive"
    drift: object = 0
    diffusion: object = None
    correlation: object = None
    floor: dict[str, object] = {}
    jumps: list[JumpTable] = []


class _Equation(_Table):
    terminal: object
    source: object = 0
    discount: object = 0


class File(_Table):
    dimension: object
    horizon: object
    names: list[str] | None = None
    parameters: dict[str, object] = {}
    definitions: dict[str, object] = {}
    process: _Process = _Process()
    equation: _Equation
    memory: dict[str, MemoryTable] = {}
    events: list[EventTable] = []
    region: dict[str, object] | None = None


_SECTIONS: dict[str, type[_Table]] = {
    "": File,
    "process": _Process,
    "jumps": JumpTable,
    "equation": _Equation,
    "events": EventTable,
    "memory": MemoryTable,
}

_PLACES = {"": "above the first section", "jumps": "in [[process.jumps]]", "events": "in [[events]]"}
_OWN_SECTIONS = {"events": "[[events]]", "memory": "[memory]"}
# What to say when the value of a key has the wrong form, by the key's pattern.
_FORMS = {
    r"process\.jumps": "each term starts with [[process.jumps]], in double brackets",
    r"events": "each event starts with [[events]], in double brackets",
    r"events\[\d+\]\.stop": "must be true or false; a condition belongs in when",
    r"events\[\d+\]\.set": 'must be a table of new values, such as { knocked = 1, x = "x - 3" }',
    r"events\[\d+\]\.per_time": "must be a table of names, such as { level = [105, 100, 95] }",
    r"memory": "must be one section, [memory], with a line for each name",
    r"memory\.[^.]+": "must be a table, such as { start = 0, values = [0, 1] } or { start = 1, low = 0, high = 2 }",
}
# By pydantic's name for the kind of error.
_CAUSES = {"missing": "is required", "model_type": "must be a table", "dict_type": "must be a table"}
_UNKNOWN_KEY = "extra_forbidden"


def validated(text: str) -> File:
    try:
        return File.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"the problem file is not valid TOML: {error}") from None
    except pydantic.ValidationError as error:
        raise InputError(_explain(_most_useful(error))) from None


def table_request(raw: dict[str, object]) -> Request:
    try:
        return Request.model_validate(raw)
    except pydantic.ValidationError as error:
        key = str(_most_useful(error)["loc"][0])
    if key in Request.model_fields:
        raise InputError(f"{key}: must be {Request.model_fields[key].description}")
    raise InputError(f"{key}: unknown key for a table{suggestion(key, Request.model_fields)}")


def _most_useful(failure: pydantic.ValidationError) -> "ErrorDetails":
    """A misspelt key is also a missing one, and the misspelling is the more useful message."""
    errors = failure.errors()
    unknown_keys = [error for error in errors if error["type"] == _UNKNOWN_KEY]
    return unknown_keys[0] if unknown_keys else errors[0]


def _explain(error: "ErrorDetails") -> str:
    parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]]
    key = "".join(parts).removeprefix(".")
    if error["type"] == _UNKNOWN_KEY:
        *sections, name = (part for part in error["loc"] if isinstance(part, str))
        section = sections[-1] if sections else ""
        # Each entry of the memory has a name of the user's.
        if sections[:1] == ["memory"]:
            section = "memory"
        if (section, name) == ("events", "choice"):
            return f"{key}: early exercise, by the holder or the issuer, is not supported yet"
        return f"{key}: unknown key{_advice(name, section)}"
    for pattern, form in _FORMS.items():
        if re.fullmatch(pattern, key):
            return f"{key}: {form}"
    cause = _CAUSES.get(error["type"], error["msg"].replace("Input should", "must"))
    return f"{key}: {cause}"


def _advice(name: str, section: str) -> str:
    """For a key that its section does not have: where it belongs, or else what may have been meant."""
    if name in _OWN_SECTIONS:
        return f"; write {_OWN_SECTIONS[name]}, a section of its own"
    # Keys of the memory, such as start and values, are too plain to have strayed from there.
    for home, table in _SECTIONS.items():
        if name in table.model_fields and home != "memory":
            place = _PLACES.get(home, f"in [{home}]")
            return f"; it belongs {place}"
    return suggestion(name, _SECTIONS[section].model_fields)
