"""Conditions that hide a date column from its index inside a function, and the ranges that mean the same."""

import re
from contextlib import suppress
from datetime import date, timedelta

TOPIC = "function on a date column (no index serves it; write a range)"

_PERIOD = re.compile(r"(\d{4})(?:[-/.]?(\d\d)(?:[-/.]?(\d\d))?)?(?: 00:00:00.*)?")


def date_range(column: str, unit: str, value: str) -> str:
    """The year, month or day that `value` spells, as a condition. Empty if it is not the start of one."""
    if parts := _PERIOD.fullmatch(value):
        with suppress(ValueError, OverflowError):
            first = date(*(int(part or 1) for part in parts.groups()))
            if unit == "day" and parts[3]:
                return _between(column, first, first + timedelta(1))
            if unit == "month" and parts[2] and first.day == 1:
                return _between(column, first, (first + timedelta(31)).replace(day=1))
            if unit == "year" and (first.month, first.day) == (1, 1):
                return _between(column, first, first.replace(year=first.year + 1))
    return ""


def _between(column: str, first: date, end: date) -> str:
    return f"{column} >= '{first}' AND {column} < '{end}'"
