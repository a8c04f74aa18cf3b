"""Choosing rows and columns by their labels, and matching them to a problem's coordinates."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..._core.errors import InputError, suggestion

# A label that shows an axis of times or strikes. Tickers of four digits or more are not among them.
_AXIS = r"(?i)^(t|time|tenor|maturity|\d{1,3}([.,]\d+)?\s?[%dwmy]?|\d+[-/.]\d+[-/.]\d+.*)$"


def folded(labels: Sequence[str]) -> list[str]:
    return [label.strip().lower() for label in labels]


def listed(labels: Sequence[str | int]) -> str:
    """As a list in a problem file."""
    return json.dumps(list(labels[:6]), ensure_ascii=False)[:-1] + (", ...]" if len(labels) > 6 else "]")


@dataclass(frozen=True)
class Axis:
    """The rows or the columns to read, by their `places` among those of the table, which have `labels` or none.

    It is settled once the problem file, or the coordinates' names, have said which they are.
    """

    kind: str
    labels: Sequence[str]
    places: Sequence[int]
    is_settled: bool = False

    @cached_property
    def names(self) -> list[str]:
        """The labels at the places, or none if any is missing."""
        names = [self.labels[place] for place in self.places] if self.labels else []
        return names if all(names) else []

    @property
    def is_moved(self) -> bool:
        return list(self.places) != sorted(self.places)

    def labelled(self, names: Sequence[str]) -> "Axis":
        by_place = dict(zip(self.places, names, strict=False))
        return replace(self, labels=[by_place.get(place, "") for place in range(max(self.places) + 1)])

    def chosen(self, path: Path, wanted: Sequence[str | int] | None) -> "Axis":
        """Those with these labels or, for numbers, these places from 1."""
        if wanted is None:
            return self
        places = defaultdict(list)
        for place, label in enumerate(folded(self.labels)):
            places[label].append(place)
        chosen = []
        for name in wanted:
            if isinstance(name, int) and name > len(self.labels):
                raise InputError(f"{path} has no column number {name}; a name goes in quotes")
            found = [name - 1] if isinstance(name, int) else places[name.strip().lower()]
            if len(found) != 1:
                hint = "" if found else suggestion(str(name), filter(None, self.labels[:1000]))
                raise InputError(f"{len(found) or 'none'} of the {self.kind} of {path} are labelled '{name}'{hint}")
            chosen += found
        return replace(self, places=chosen, is_settled=True)

    def matched(self, coordinates: "Coordinates") -> "Axis":
        """In the coordinates' order, if the labels are their names."""
        wanted = folded(coordinates.names)
        if len(self.places) != len(wanted) or set(folded(self.names)) != set(wanted):
            return self
        places = dict(zip(folded(self.names), self.places, strict=True))
        return replace(self, places=[places[name] for name in wanted], is_settled=True)


@dataclass
class Coordinates:
    """A problem's coordinates. If it gives no names they are x1, x2..., and take the order of its tables."""

    names: Sequence[str] = ()
    are_named: bool = False
    # The first table that had each set of labels, and their order there.
    _orders: dict[frozenset[str], tuple[Path, list[str]]] = field(default_factory=dict)

    def overlap(self, labels: Sequence[str]) -> bool:
        return not set(folded(labels)).isdisjoint(folded(self.names))

    def check_by_position(self, path: Path, axis: Axis, may_be_coordinates: bool) -> None:
        """Refuse labels that may stand for the coordinates in another order.

        Beside an axis of coordinates, labels that mention none are those of factors or quantities.
        """
        names = folded(self.names)
        labels = [axis.labels[place] for place in axis.places] if axis.labels else []
        if len(labels) == len(names) > 1:
            mentions = self.overlap(re.findall(r"\w+", " ".join(labels)))
            is_axis = any(re.match(_AXIS, label) for label in labels) and not mentions
            is_doubtful = mentions or (self.are_named and may_be_coordinates and all(labels) and not is_axis)
        else:
            # Other columns may stand beside the coordinates', as long as those need no reordering.
            places = {name: place for place, name in enumerate(names)}
            present = [places[label] for label in folded(labels) if label in places]
            is_doubtful = present != sorted(present)
        if is_doubtful:
            raise InputError(
                f"the labels {listed(labels)} in {path} are not the coordinates {listed(self.names)}; "
                f"rename them, or list those to read, in the order that you mean, with {axis.kind} = [...]"
            )
        if len(axis.names) != len(names):
            return
        other, order = self._orders.setdefault(frozenset(folded(labels)), (path, folded(labels)))
        if order != folded(labels):
            raise InputError(
                f"{other} and {path} have the same labels in different orders; give the coordinates these names, "
                "with names = [...] at the top of the problem"
            )
