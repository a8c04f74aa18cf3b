"""Where a command may write without losing its input, or the result of an earlier run."""

import itertools
import tomllib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import InputError, InputWarning
from .._io.disk import check_writable, naming, read_text

if TYPE_CHECKING:
    from .._solve.solution import Solution


def inputs_of(problem: Path) -> list[Path]:
    """A problem file and its tables, also those that --set leaves unread."""
    from .._io.keys import validated
    from .._io.uses import table_uses

    # A pipe can be read only once.
    tables = table_uses(validated(read_text(problem))) if problem.is_file() else {}
    return [problem, *(problem.parent / name for name in tables)]


def check_out(out: Path | None, *inputs: Path | None) -> None:
    if out is None:
        return
    for path in inputs:
        if path and path.exists() and out.exists() and path.samefile(out):
            raise InputError(f"--out would overwrite the input {path}")
    check_writable(out)


def _names(default: Path) -> Iterator[Path]:
    yield default
    for number in itertools.count(2):
        yield default.with_stem(f"{default.stem}-{number}")


def free_name(default: Path) -> Path:
    return next(path for path in _names(default) if not path.exists())


def save_solution(solution: "Solution", out: Path | None, default: Path) -> Path:
    """At `out`, or else under the default's first name that is free, or holds a solution that this one outdoes."""
    if out is not None:
        solution.save(out)
        return out
    path = next(path for path in _names(default) if _claim(path) or _supersedes(solution, path))
    try:
        solution.save(path)
    except InputError:
        if not path.stat().st_size:
            path.unlink()
        raise
    if path != default:
        warnings.warn(
            f"{default} holds other work, and is kept; this solution is in {path}", InputWarning, stacklevel=1
        )
    return path


def _claim(path: Path) -> bool:
    """Create the file in one step, since the jobs of an array may end at the same moment."""
    with naming("write", path):
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return False
    return True


def _supersedes(new: "Solution", path: Path) -> bool:
    from .._solve.solution import load

    try:
        check_writable(path)
        old = load(path)
    except InputError:
        return False
    if old.run["method"] != new.run["method"] or not _is_same_problem(old, new):
        return False
    before, after = old.certificate, new.certificate
    if before.met:
        return after.met and (
            after.tolerance == before.tolerance or after.absolute_bound <= before.tolerance.allows(before.norm)
        )
    return after.met or after.absolute_bound <= before.absolute_bound


def _is_same_problem(old: "Solution", new: "Solution") -> bool:
    """Only comments and layout may differ."""
    if old.problem_file is None or new.problem_file is None:
        return False
    before, after = (
        (
            tomllib.loads(source.text),
            source.overrides,
            {key: (t.shape, t.tobytes()) for key, t in source.tables.items()},
        )
        for source in (old.problem_file, new.problem_file)
    )
    return before == after
