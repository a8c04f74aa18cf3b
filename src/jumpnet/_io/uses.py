"""The tables that a problem file names, and what each one is for."""

import re
from collections.abc import Iterator, Mapping

from .keys import File
from .tables.request import Use, table_key

_USES = {"values": Use.OUTCOMES, "weights": Use.OUTCOMES, "correlation": Use.CORRELATION}


def table_files(file: File) -> list[str]:
    return [str(table["file"]) for table in _all_tables(file)]


def table_uses(file: File) -> dict[str, Use]:
    """By `table_key`, since one workbook may serve several. A table in a definition serves the keys that lead to it."""
    uses = {table_key(table): Use.OTHER for table in _all_tables(file)}
    sections = [vars(file.process)]
    if file.region is not None:
        sections.append(file.region)
    sections += [jump.marks for jump in file.process.jumps]
    for section in sections:
        for key, use in _USES.items():
            for table in _tables(section.get(key), dict(file.definitions)):
                uses[table_key(table)] = use
    for event in file.events:
        for raw in (event.times, *event.per_time.values()):
            schedule = whole_table(raw, file.definitions)
            if schedule is not None:
                uses[table_key(schedule)] = Use.SCHEDULE
    return uses


def whole_table(raw: object, definitions: Mapping[str, object]) -> dict[str, object] | None:
    """The table that a value is, directly or by a definition's name. One within a longer formula may be anything."""
    named = definitions.get(raw) if isinstance(raw, str) else raw
    return named if isinstance(named, dict) and "file" in named else None


def _all_tables(file: File) -> Iterator[dict[str, object]]:
    sections = file.model_dump(exclude={"definitions", "parameters"})
    return _tables([*file.definitions.values(), *file.parameters.values(), sections], {})


def _tables(raw: object, unvisited: dict[str, object]) -> Iterator[dict[str, object]]:
    """The tables in a value. An expression leads on to the `unvisited` definitions that it names, each once."""
    if isinstance(raw, dict):
        if isinstance(raw.get("file"), str):
            yield raw
        else:
            for item in raw.values():
                yield from _tables(item, unvisited)
    elif isinstance(raw, list):
        for item in raw:
            yield from _tables(item, unvisited)
    elif isinstance(raw, str):
        for name in re.findall(r"\w+", raw):
            if name in unvisited:
                yield from _tables(unvisited.pop(name), unvisited)
