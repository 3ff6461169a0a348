"""When a release may make progress: days, hours and freezes, by the clocks of a time zone."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import cache, cached_property
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator, Field

from temporal_rollouts.spec.model import Model
from temporal_rollouts.spec.typos import closest

DAY = 24 * 3600
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"
_DATE = r"(20[0-9]{2}-[0-9]{2}-[0-9]{2})"
_zones = cache(available_timezones)  # It opens every zone's file.


def _weekdays(text: str) -> set[int]:
    """`Mon`, `monday`, or a range such as `Mon-Fri` or `Sat-Mon`."""
    start, dash, end = text.partition("-")
    first, last = _weekday(start), _weekday(end if dash else start)
    return {(first + offset) % 7 for offset in range((last - first) % 7 + 1)}


def _weekday(text: str) -> int:
    for number, name in enumerate(_DAYS):
        if text.strip().lower() in (name, name[:3]):
            return number
    fix = _likely(text, map(str.title, _DAYS)) or "write one as in Mon, or a range as in Mon-Fri"
    raise ValueError(f"{text!r} is not a day; {fix}")


def _span(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(f"{_CLOCK} ?- ?{_CLOCK}", text)):
        raise ValueError(f'{text!r} is not a range of hours; write it as in "09:00-17:00"')
    start, end = (int(match[at]) * 3600 + int(match[at + 1]) * 60 for at in (1, 3))
    if start in (end, DAY):
        raise ValueError(f"{text!r} holds no time; leave out hours to allow the whole day")
    return start, end


def _dates(text: str) -> tuple[date, date]:
    if not (match := re.fullmatch(rf"{_DATE}(?: ?\.\. ?{_DATE})?", text)):
        fix = "write one as in 2027-12-24, or a range as in 2027-12-24..2028-01-02"
        raise ValueError(f"{text!r} is not a date of this century; {fix}")
    try:
        first, last = date.fromisoformat(match[1]), date.fromisoformat(match[2] or match[1])
    except ValueError:
        raise ValueError(f"{text!r} is not in the calendar; write year-month-day") from None
    if last < first:
        raise ValueError(f"{text!r} ends before it starts; put the earlier date first")
    return first, last


def _zone(text: str) -> ZoneInfo:
    try:
        return ZoneInfo(text)  # It tries to import the name's folders, and fails in many ways.
    except KeyError, OSError, RecursionError, TypeError, ValueError:
        fix = _likely(text, _zones()) or "write an IANA name such as Europe/Berlin"
        raise ValueError(f"{text!r} is not a time zone; {fix}") from None


def _likely(text: str, names: Iterable[str]) -> str | None:
    meant = closest(text, names)
    return meant and f"did you mean {meant}?"


def _readable_by(read: Callable[[str], object]) -> BeforeValidator:
    def check(value: object) -> str:
        # Some YAML readers turn an unquoted 2027-12-24 into a date, and 17:00 into 1020.
        read(str(value))
        return str(value)

    return BeforeValidator(check)


class Window(Model):
    days: Annotated[list[Annotated[str, _readable_by(_weekdays)]], Field(min_length=1)] | None = (
        None
    )
    hours: Annotated[str, _readable_by(_span)] | None = None
    time_zone: Annotated[str, _readable_by(_zone)] = "UTC"
    freeze: list[Annotated[str, _readable_by(_dates)]] = []

    @cached_property
    def zone(self) -> ZoneInfo:
        return _zone(self.time_zone)

    @cached_property
    def weekdays(self) -> set[int]:
        """The days on which it opens. Monday is 0."""
        return {day for text in self.days or ["Mon-Sun"] for day in _weekdays(text)}

    @cached_property
    def span(self) -> tuple[int, int]:
        """Seconds past midnight at which it opens and closes. If less, it closes the next day."""
        return _span(self.hours) if self.hours else (0, DAY)

    @cached_property
    def frozen(self) -> list[tuple[date, date]]:
        """The first and last date of each freeze."""
        return [_dates(text) for text in self.freeze]
