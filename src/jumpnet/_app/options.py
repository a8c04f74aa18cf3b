"""The arguments and options that commands share, and those with a fixed set of choices."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .._methods.registry import METHODS

# Typer takes its choices from an enumeration, and mypy cannot follow one whose members are computed.
MethodName = StrEnum("MethodName", {name: name for name in METHODS})  # type: ignore[misc]
DEFAULT_METHOD = MethodName("fit")


class Outside(StrEnum):
    refuse = "refuse"
    estimate = "estimate"
    extrapolate = "extrapolate"


# Input.
POINTS_HELP = "A table (CSV, .xlsx or Parquet) with a column for t, each coordinate and each parameter."
ProblemPath = Annotated[Path, Argument(metavar="PROBLEM", help="A problem file (TOML).")]
SolutionPath = Annotated[Path, Argument(metavar="SOLUTION", help="A file that solve wrote.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of --points, if several could be meant.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Override a definition, or fix a parameter.")
]

# The run.
AbsTol = Annotated[float | None, Option(help="Absolute tolerance. Given both, either is enough.")]
Budget = Annotated[float, Option(metavar="SECONDS", help="Wall time.")]
Seed = Annotated[int, Option(help="The same seed gives the same result, unless the budget cuts it short.")]

# Output.
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Gradient = Annotated[bool, Option("--gradient", help="Add the derivative in each coordinate and parameter.")]
TableOut = Annotated[
    Path | None, Option("--out", help="A .csv, .tsv, .xlsx or .parquet file. Default: standard output.")
]

_PANEL = "Several processes"
Cluster = Annotated[
    bool, Option("--cluster", help="Join the processes of a SLURM or Open MPI job.", rich_help_panel=_PANEL)
]
Coordinator = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="The process of rank 0, if the job does not name it.", rich_help_panel=_PANEL),
]
Processes = Annotated[
    int | None, Option(help="With --coordinator: how many processes there are.", rich_help_panel=_PANEL)
]
Rank = Annotated[int | None, Option(help="With --coordinator: this process's number, from 0.", rich_help_panel=_PANEL)]
