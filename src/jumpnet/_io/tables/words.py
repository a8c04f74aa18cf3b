"""Telling labels, dates and tenors from numbers that are broken."""

import re
from collections.abc import Sequence

import polars as pl

# Text that is a broken number, and no label: skipping it as one would lose a row in silence.
_BROKEN = (
    r"(?i)^(#{3,}|#\S*[!?]|#n/?[av]\b.*|err:\d+|n[/.]?a\.?|nil|pending|unknown"
    r"|null|none|nan|-?inf(inity)?|tb[acd]|missing|true|false|[-?\u2013\u2014]+|=.+"
    r"|\(?[-+$€£<>]?\s*[\d.,']+(\s?[\d.,']+)*\s*(\S|[a-z]{3})?)$"
)
# Only years come in fractions, so 1.5M is an amount.
_TENOR = r"(?i)^(?:\d+ ?[dwm]|\d+(?:\.\d+)? ?y)$"
_DATE = r"(?i)^(\d{1,4}[-/.]\d\d?[-/.]|\d\d?[- ][a-z]{3,9}[- ]|[a-z]{3,9} \d\d?, )\d{1,4}([ t][\d:.+z-]+)?$"
TOTAL = r"(?i)^(sub)?totals?\b|\b(sub)?totals?\W*$|^sum\W*$"
_UNITS_IN_A_YEAR = {"d": 365, "w": 365 / 7, "m": 12, "y": 1}


def is_label(text: pl.Expr) -> pl.Expr:
    """For text without padding that is no number."""
    return (text != "") & (~text.str.contains(_BROKEN) | text.str.contains(_DATE) | text.str.contains(_TENOR))


def are_times(labels: Sequence[str]) -> bool:
    """Whether all are dates or tenors."""
    return all(re.match(_DATE, label) or re.match(_TENOR, label) for label in labels)


def in_years(column: pl.Series) -> pl.Series:
    """A column of tenors, such as 3M and 1Y, as numbers. Any other column stays as it is."""
    if not column.str.contains(_TENOR).all():
        return column
    return pl.Series(column.name, [float(tenor[:-1]) / _UNITS_IN_A_YEAR[tenor[-1].lower()] for tenor in column])
