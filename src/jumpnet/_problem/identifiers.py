"""The names of coordinates, parameters and definitions."""

import keyword
from collections.abc import Sequence

from .._core.errors import InputError

# The arguments of coefficients, and the constants that every expression knows.
RESERVED = frozenset({"t", "x", "z", "u", "d", "T", "pi"})
# Columns that tables of results have beside those of the coordinates and the parameters.
_TAKEN_HEADERS = ("t", "u", "error")


def coordinate_names(dimension: int, names: Sequence[str] | None) -> tuple[str, ...]:
    """The given names, once checked, or else x1, x2..."""
    if names is None:
        return tuple(f"x{i + 1}" for i in range(dimension))
    if len(names) != dimension:
        raise InputError(f"names: must be {dimension} names, not {len(names)}")
    check_names("names", names, set())
    return tuple(names)


def check_names(key: str, names: Sequence[str], taken: set[str], *, columns: bool = True) -> None:
    """Refuse names that an expression could not use, or that would clash. Column headers ignore case."""

    def fold(name: str) -> str:
        return name.lower() if columns else name

    seen = {fold(name): name for name in taken}
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise InputError(f"{key}: {name!r} is not a usable name: use letters, digits and _, and no Python keyword")
        folded = fold(name)
        is_taken_header = columns and folded in _TAKEN_HEADERS
        if name in RESERVED or (is_taken_header and name == folded):
            raise InputError(f"{key}: the name '{name}' is reserved")
        if seen.get(folded) == name:
            raise InputError(f"{key}: the name '{name}' is defined twice")
        if is_taken_header or folded in seen:
            other = seen.get(folded, folded)
            raise InputError(
                f"{key}: '{name}' and '{other}' would be one column, since the headers of tables ignore case"
            )
        seen[folded] = name
