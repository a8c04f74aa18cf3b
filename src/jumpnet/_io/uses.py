"""The tables that a problem file names, and what each one is for."""

import re
from collections.abc import Iterator

from .keys import File
from .tables.request import Use

_USES = {"values": Use.OUTCOMES, "weights": Use.OUTCOMES, "correlation": Use.CORRELATION}


def table_uses(file: File) -> dict[str, Use]:
    """By each table's file name. A table in a definition serves the keys whose expressions lead to it."""
    everything = [
        *file.definitions.values(),
        *file.parameters.values(),
        file.model_dump(exclude={"definitions", "parameters"}),
    ]
    uses = dict.fromkeys(_tables(everything, {}), Use.OTHER)
    sections = [vars(file.process)]
    if file.region is not None:
        sections.append(file.region)
    sections += [jump.marks for jump in file.process.jumps]
    for section in sections:
        for key, use in _USES.items():
            for name in _tables(section.get(key), dict(file.definitions)):
                uses[name] = use
    return uses


def _tables(raw: object, unvisited: dict[str, object]) -> Iterator[str]:
    """The file names in a value. An expression leads on to the `unvisited` definitions that it names, each once."""
    if isinstance(raw, dict):
        if isinstance(raw.get("file"), str):
            yield raw["file"]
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
