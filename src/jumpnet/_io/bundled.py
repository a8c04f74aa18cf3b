"""The bundled problem files. Listing and printing them needs no JAX."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import InputError, suggestion

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .._problem.equation import Problem

_FOLDER = Path(__file__).parent.parent / "examples"


def title(text: str) -> str:
    """The comment on the first line of a problem file."""
    return text.splitlines()[0].lstrip("# ")


def titles() -> dict[str, str]:
    """By each problem's name."""
    return {path.stem: title(path.read_text("utf-8")) for path in sorted(_FOLDER.glob("*.toml"))}


def example_path(name: str) -> Path:
    """A problem by its name, or any bundled file, such as a table that a problem reads, by its full name."""
    files = {path.name: path for path in _FOLDER.iterdir()}
    files |= {path.stem: path for path in _FOLDER.glob("*.toml")}
    if name not in files:
        advice = suggestion(name, titles())
        if not advice:
            advice = "; jumpnet example lists them"
        raise InputError(f"there is no example '{name}'{advice}")
    return files[name]


def example(name: str, overrides: Mapping[str, "ArrayLike | str"] | None = None) -> "Problem":
    """One of the problems that `jumpnet example` lists."""
    from .problem_file import load_problem

    return load_problem(example_path(name), overrides)
