"""The bundled problem files. Listing and printing them needs no JAX."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core.errors import InputError, suggestion

if TYPE_CHECKING:
    from .._problem.equation import Problem

_FOLDER = Path(__file__).parent.parent / "examples"


def titles() -> dict[str, str]:
    """Each problem's name, and the comment on its first line."""
    return {path.stem: path.read_text("utf-8").splitlines()[0].lstrip("# ") for path in sorted(_FOLDER.glob("*.toml"))}


def example_path(name: str) -> Path:
    """A problem by its name, or any bundled file, such as a table that a problem reads, by its full name."""
    files = {path.name: path for path in _FOLDER.iterdir()} | {path.stem: path for path in _FOLDER.glob("*.toml")}
    if name not in files:
        raise InputError(f"there is no example '{name}'{suggestion(name, titles()) or '; jumpnet example lists them'}")
    return files[name]


def example(name: str, overrides: Mapping[str, Any] | None = None) -> "Problem":
    """One of the problems that `jumpnet example` lists."""
    from .problem_file import load_problem

    return load_problem(example_path(name), overrides)
