"""Finding the inputs among the labelled columns of a table or a data frame."""

from collections.abc import Collection, Iterable, Sequence

from .._core.errors import InputError


def match_columns(wanted: Sequence[str], headers: Iterable[object], optional: Collection[str] = ()) -> dict[str, int]:
    """Where each wanted name stands among the headers, whatever their case and padding.

    Those that are `optional` may be absent.
    """
    texts = [str(header) for header in headers]
    places: dict[str, list[int]] = {}
    for place, text in enumerate(texts):
        places.setdefault(text.strip().lower(), []).append(place)
    missing = [name for name in wanted if name.lower() not in places and name not in optional]
    if missing:
        found = _first_few([repr(text) for text in texts], 8)
        raise InputError(f"there is no column {_first_few(missing, 5)}; found {found}")
    present = [name for name in wanted if name.lower() in places]
    repeated = [name for name in present if len(places[name.lower()]) > 1]
    if repeated:
        raise InputError(f"the column {repeated[0]} appears twice")
    return {name: places[name.lower()][0] for name in present}


def _first_few(words: list[str], most: int) -> str:
    listed = ", ".join(words[:most])
    return f"{listed}, ..." if len(words) > most else listed
