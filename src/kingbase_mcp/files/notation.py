"""Numbers and dates as people write them, turned into what a database reads."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from unicodedata import normalize

_PLAIN_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("−’￥￡", "-'¥£")
_CURRENCY = "[$¥€£元]"
_AMOUNT = re.compile(
    rf"([-+]?) ?{_CURRENCY}? ?([-+]?)([0-9.,][0-9.,' ]*?)(e[-+]?[0-9]{{1,4}})? ?{_CURRENCY}?(-?)"
)
_DIGITS = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}})"
        rf"(?:[{mark}]([0-9]*))?"
    )
    for mark, group in (".,", ",.")
}
_CLOCK = (
    r"(?P<half>上午|下午)? ?(?P<h>\d{1,2})[:时](?P<m>\d{1,2})分?(?::?(?P<s>\d{1,2})(?P<part>[.,]\d+)?秒?)?"
    r" ?(?P<ampm>[ap]m)? ?(?P<zone>z|utc|[+-]\d\d(?::?\d\d){0,2})?"
)
_TIME = re.compile(_CLOCK, re.ASCII)
_MOMENT = re.compile(rf"(?P<day>.+?)(?:(?:,? |t|(?<=日)){_CLOCK})?", re.ASCII)
_YEAR_FIRST = re.compile(
    r"(\d{4}) ?[-/.年] ?(\d{1,2}) ?[-/.月] ?(\d{1,2}) ?[日号]?|(\d{4})(\d\d)(\d\d)", re.ASCII
)
_YEAR_LAST = re.compile(r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4})", re.ASCII)
_MONTH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


class BadValue(ValueError):
    """Its text goes on from the value: `is not a number`."""


@dataclass
class Convention:
    """A choice that some values leave open, such as the order of day and month, and that others show."""

    given: str | None = None
    shown: set[str] = field(default_factory=set)
    assumed: set[str | None] = field(default_factory=set)
    """What open values were read by, before the whole file had been seen."""
    is_final: bool = False

    def choose(self, usual: str | None, question: str) -> str:
        if self.is_final and self.shown:
            usual = next(iter(self.shown)) if len(self.shown) == 1 else None
        self.assumed.add(choice := self.given or usual)
        if not choice:
            raise BadValue(question)
        return choice

    def settle(self) -> bool:
        """Call it at the end of the file. True if that has to be read again, now that more is known."""
        self.is_final = True
        is_disputed = len(self.shown) > 1
        return is_disputed or (bool(self.shown and self.assumed) and self.assumed != self.shown)


def tidy(text: str) -> str:
    """Without full-width forms, odd spaces and capitals. NFKC would do more, and make 102 of 10²."""
    return " ".join(normalize("NFC", text).translate(_PLAIN_FORMS).lower().split())


def read_number(text: str, marks: Convention, usual: dict[str, str]) -> str:
    """`usual` gives the decimal mark to assume for `1.234` and for `1,234`, by their separators."""
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    match = _AMOUNT.fullmatch(text)
    if not match or len(sign := match[1] + match[2] + match[5]) > 1 or not match[3].strip(".,' "):
        raise BadValue("is not a number")
    readings = {
        mark: f"{re.sub('[^0-9]', '', found[1]) or 0}.{found[2] or ''}".removesuffix(".")
        for mark, pattern in _DIGITS.items()
        if (found := pattern.fullmatch(match[3])) and marks.given in (None, mark)
    }
    if not readings:
        raise BadValue("is not a number")
    mark = next(iter(readings))
    if len(readings) == 1:
        marks.shown.add(mark)
        if marks.is_final and len(marks.shown) > 1 and mark == ",":
            raise BadValue("has a decimal comma, and other numbers in the file have a point")
    elif readings["."] != readings[","]:
        question = (
            f"could be {' or '.join(readings.values())}. Give the option decimal=point or decimal=comma"
        )
        mark = marks.choose(usual.get("," if "," in text else "."), question)
    return sign.strip("+") + readings[mark] + (match[4] or "")


def read_moment(text: str, order: Convention) -> tuple[str, str]:
    """The day and, if there is one, the time, in ISO 8601."""
    if not (match := _MOMENT.fullmatch(text)):
        raise BadValue("is not a date")
    return str(_day(match["day"], order)), _clock(match) if match["h"] else ""


def read_time(text: str) -> str:
    if not (match := _TIME.fullmatch(text)):
        raise BadValue("is not a time")
    return _clock(match)


def _day(text: str, order: Convention) -> date:
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = map(int, filter(None, match.groups()))
    elif match := _YEAR_LAST.fullmatch(text):
        day, month, year = map(int, match.groups())
        if max(day, month) > 12:
            order.shown.add(way := order.given or ("dmy" if day > 12 else "mdy"))
        else:
            question = "could have the day or the month first. Give the option dates=dmy or dates=mdy"
            way = "dmy" if day == month else order.choose(None, question)
        day, month = (day, month) if way == "dmy" else (month, day)
    else:
        for pattern in _MONTH_NAMES:
            with suppress(ValueError):
                return datetime.strptime(re.sub("[-,. ]+", " ", text), pattern).date()
        raise BadValue("is not a date with a year of four digits, such as 2026-03-01")
    try:
        return date(year, month, day)
    except ValueError:
        raise BadValue("is not a day of the calendar") from None


def _clock(match: re.Match[str]) -> str:
    hour, half = int(match["h"]), match["half"] or match["ampm"]
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half in ("pm", "下午"))
    try:
        clock = time(hour, int(match["m"]), int(match["s"] or 0))
    except ValueError:
        raise BadValue("is not a time of day") from None
    zone = "+00:00" if match["zone"] in ("z", "utc") else match["zone"] or ""
    return f"{clock}{(match['part'] or '').replace(',', '.')}{zone}"
