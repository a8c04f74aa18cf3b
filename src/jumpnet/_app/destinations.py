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
    from .._problem.equation import ProblemFile
    from .._solve.solution import Solution

# A solution may have any name but one that promises a format which the commands read or write.
_OTHER_FORMATS = {".csv", ".tsv", ".xlsx", ".parquet", ".toml", ".json", ".html", ".onnx"}


def inputs_of(problem: Path) -> list[Path]:
    """A problem file and its tables, also those that --set leaves unread."""
    # A pipe can be read only once.
    names = _table_names(read_text(problem)) if problem.is_file() else []
    return [problem, *(problem.parent / name for name in names)]


def tables_of(solution: "Solution", path: Path) -> list[Path]:
    """Where the tables of a solution's problem may be: beside the solution, or in this folder."""
    file = solution.problem_file
    names = _table_names(file.text) if file and file.tables else []
    return [folder / name for folder in (path.parent, Path()) for name in names]


def _table_names(text: str) -> list[str]:
    from .._io.keys import validated
    from .._io.uses import table_files

    return table_files(validated(text))


def check_solution_name(out: Path) -> None:
    if out.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"cannot write {out}: a solution is no {out.suffix} file; end its name in .jumpnet")


def check_out(out: Path, *inputs: Path | None) -> None:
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
    before = old.certificate
    after = new.certificate
    if not before.met:
        return after.met or after.absolute_bound <= before.absolute_bound
    return after.met and before.tolerance.is_met(after.relative_bound, after.absolute_bound)


def _is_same_problem(old: "Solution", new: "Solution") -> bool:
    """Only comments and layout may differ."""

    def contents(file: "ProblemFile") -> object:
        tables = {key: (table.shape, table.tobytes()) for key, table in file.tables.items()}
        return tomllib.loads(file.text), file.overrides, tables

    if old.problem_file is None or new.problem_file is None:
        return False
    return contents(old.problem_file) == contents(new.problem_file)
