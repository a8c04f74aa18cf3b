"""An event's `times` in a problem file, which term sheets write in ways that are not numbers."""

import datetime
import re

from .._core.errors import InputError
from .._problem.contract import ALWAYS

# As an expression, 15/11/2027 would be a small, valid time.
_DATE = r"(?<![\d.])(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})(?![\d.])"
# With a short year or a tenor, only the whole text tells.
_WHOLE = r"^\s*(\d\d?(?P<mark>[-/.])\d\d?(?P=mark)\d\d|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|\d+ ?[dwmy])\s*$"
_EVERY_MOMENT = (ALWAYS, "continuous", "continuously", "american")
_FREQUENCIES = ("daily", "weekly", "monthly", "quarterly", "semiannual", "annual", "annually", "yearly")


def check_spelling(raw: object, defined: set[str]) -> None:
    """For anything but "always". `defined` are the file's own names, which may be any of these words."""
    if isinstance(raw, list):
        for item in raw:
            check_spelling(item, defined)
    elif isinstance(raw, datetime.date) or (isinstance(raw, str) and re.search(f"(?i){_DATE}|{_WHOLE}", raw)):
        raise InputError(f"must be numbers in the horizon's units, such as 0.25, not the date or tenor {raw!s:.40}")
    elif isinstance(raw, str) and raw not in defined:
        word = raw.strip().lower()
        if word in _EVERY_MOMENT:
            raise InputError(f'for every moment, write times = "{ALWAYS}", alone and in lower case')
        if word in _FREQUENCIES:
            raise InputError(f'{word} is no schedule; give the times, as in "linspace(T / 12, T, 12)"')
