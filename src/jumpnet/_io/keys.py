"""The keys of a problem file, and what to say when they are wrong."""

import tomllib
from typing import Any

import pydantic

from .._core.errors import InputError, suggestion
from .tables.request import Request


class _Table(pydantic.BaseModel, extra="forbid", strict=True):
    pass


class JumpTable(_Table):
    intensity: Any
    marks: dict[str, Any]
    clock: str | None = None
    size: Any = None
    compensated: bool = True


class _Process(_Table):
    kind: Any = "additive"
    drift: Any = 0
    diffusion: Any = None
    correlation: Any = None
    floor: dict[str, Any] = {}
    jumps: list[JumpTable] = []


class _Equation(_Table):
    terminal: Any
    source: Any = 0
    discount: Any = 0


class File(_Table):
    dimension: Any
    horizon: Any
    names: list[str] | None = None
    parameters: dict[str, Any] = {}
    definitions: dict[str, Any] = {}
    process: _Process = _Process()
    equation: _Equation
    region: dict[str, Any] | None = None


_SECTIONS: dict[str, type[_Table]] = {"": File, "process": _Process, "jumps": JumpTable, "equation": _Equation}


def validated(text: str) -> File:
    try:
        return File.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"the problem file is not valid TOML: {error}") from None
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the more useful message.
        raise InputError(_explain(min(error.errors(), key=lambda e: e["type"] != "extra_forbidden"))) from None


def table_request(raw: dict[str, Any]) -> Request:
    try:
        return Request.model_validate(raw)
    except pydantic.ValidationError as error:
        key = str(min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")["loc"][0])
    if field := Request.model_fields.get(key):
        raise InputError(f"{key}: must be {field.description}")
    raise InputError(f"{key}: unknown key for a table{suggestion(key, Request.model_fields)}")


def _explain(error: Any) -> str:
    *path, last = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])[1:]
    if error["type"] == "extra_forbidden":
        section = _SECTIONS[next((part for part in reversed(path) if isinstance(part, str)), "")]
        homes = [name for name, table in _SECTIONS.items() if last in table.model_fields]
        place = homes and {"": "above the first section", "jumps": "in [[process.jumps]]"}.get(
            homes[0], f"in [{homes[0]}]"
        )
        return f"{key}: unknown key" + (f"; it belongs {place}" if homes else suggestion(last, section.model_fields))
    if key == "process.jumps":
        return f"{key}: each term starts with [[process.jumps]], in double brackets"
    causes = {"missing": "is required", "model_type": "must be a table", "dict_type": "must be a table"}
    return f"{key}: {causes.get(error['type'], error['msg'].replace('Input should', 'must'))}"
