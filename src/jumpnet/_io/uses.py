"""The tables that a problem file names, and what each one is for."""

import re
from collections.abc import Iterator
from typing import Any

from .keys import File
from .tables.request import Use

_USES = {"values": Use.OUTCOMES, "weights": Use.OUTCOMES, "correlation": Use.CORRELATION}


def table_uses(file: File) -> dict[str, Use]:
    """By each table's file name. A table in a definition serves the keys whose expressions lead to it."""

    def tables(raw: Any, seen: set[str]) -> Iterator[str]:
        if isinstance(raw, dict) and isinstance(raw.get("file"), str):
            yield raw["file"]
        elif isinstance(raw, dict | list):
            for item in raw.values() if isinstance(raw, dict) else raw:
                yield from tables(item, seen)
        elif isinstance(raw, str):
            for name in set(re.findall(r"\w+", raw)) & file.definitions.keys() - seen:
                seen.add(name)
                yield from tables(file.definitions[name], seen)

    everything: list[Any] = [list(file.definitions.values()), list(file.parameters.values())]
    everything.append(file.model_dump(exclude={"definitions", "parameters"}))
    uses = dict.fromkeys(tables(everything, set(file.definitions)), Use.OTHER)
    for keys in (vars(file.process), file.region or {}, *(jump.marks for jump in file.process.jumps)):
        for key in _USES.keys() & keys:
            uses |= dict.fromkeys(tables(keys[key], set()), _USES[key])
    return uses
