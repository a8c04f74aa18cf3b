"""What a problem file says about a table, and what it wants the table for."""

import enum
import json
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, Field

_Position = Annotated[int, Field(ge=1)]


class Use(enum.Enum):
    """It decides what may be taken for granted."""

    # Each row is one outcome of a law, so the rows are no coordinates, and one more would go unnoticed.
    OUTCOMES = enum.auto()
    # It is symmetric, so half of it is enough.
    CORRELATION = enum.auto()
    # Each row is one time of an event. One more does not go unnoticed, since times and their values must agree.
    SCHEDULE = enum.auto()
    OTHER = enum.auto()

    @property
    def rows_may_be_coordinates(self) -> bool:
        return self not in (Use.OUTCOMES, Use.SCHEDULE)


class Request(BaseModel, extra="forbid", strict=True):
    """The keys of `{ file = "..." }`. A number stands for a column or a line by its place, from 1."""

    file: str = Field(description='a name, as in { file = "claims.csv" }')
    sheet: str | None = Field(None, description="a name in quotes")
    header: bool | _Position | None = Field(None, description="true, false or the number of its line")
    columns: list[str | _Position] | None = Field(
        None, min_length=1, description="a list of names, or of places from 1"
    )
    rows: list[str] | None = Field(None, min_length=1, description="a list of labels in quotes")
    total: bool | None = Field(None, description="true or false")
    axis: Literal["rows", "columns"] | None = Field(None, description='"rows" or "columns"')

    @property
    def key(self) -> str:
        return table_key(self.model_dump(exclude_none=True))


def table_key(said: Mapping[str, object]) -> str:
    """The name under which a solution file keeps a table's numbers, so it must never change."""
    return str(said["file"]) if len(said) == 1 else json.dumps(said, sort_keys=True, default=str)
