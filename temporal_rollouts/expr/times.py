"""Go's durations and time layouts, to the microsecond."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import IntEnum
from typing import Any
from zoneinfo import ZoneInfo

from temporal_rollouts.expr.limits import quoted, spend

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
YEAR_ONE = datetime(1, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6}
UNITS |= {"s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
AMOUNT = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(UNITS)})"

# Numbers that print as names.
Month = IntEnum(
    "Month",
    "January February March April May June July August September October November December",
)
Weekday = IntEnum("Weekday", "Sunday Monday Tuesday Wednesday Thursday Friday Saturday", start=0)

# Go writes a layout as one reference time; each piece stands for a strftime directive.
PIECES = {
    "January": "%B",
    "Jan": "%b",
    "Monday": "%A",
    "Mon": "%a",
    "MST": "%Z",
    "2006": "%Y",
    "002": "%j",
    "01": "%m",
    "02": "%d",
    "03": "%I",
    "04": "%M",
    "05": "%S",
    "06": "%y",
    "15": "%H",
    "_2": "%d",
    "1": "%m",
    "2": "%d",
    "3": "%I",
    "4": "%M",
    "5": "%S",
    "PM": "%p",
    "pm": "%p",
    "Z07:00": "%z",
    "Z0700": "%z",
    "-07:00": "%z",
    "-0700": "%z",
}
PIECE = rf"[.,](?:0+|9+)(?![0-9])|{'|'.join(PIECES)}|(?s:.)"
LAYOUTS = (
    "2006-01-02T15:04:05Z07:00",
    "2006-01-02",
    "2006-01-02 15:04:05",
    "02 Jan 06 15:04 MST",
    "Monday, 02-Jan-06 15:04:05 MST",
    "Mon, 02 Jan 2006 15:04:05 MST",
)


def nanoseconds(span: timedelta) -> int:
    return span // MICROSECOND * 1000


def from_nanoseconds(count: Any) -> timedelta:
    if not abs(count) < 2**63:
        raise ValueError("a duration is at most 292 years")
    return int(Decimal(count) / 1000) * MICROSECOND


def read_duration(text: str) -> timedelta:
    spend(len(text))
    if len(text) > 100 or not re.fullmatch(rf"[-+]?(0|({AMOUNT})+)", text):
        raise ValueError(f"{quoted(text)} is not like 1h30m; the units are h, m, s, ms, us and ns")
    total = sum(Decimal(amount) * UNITS[unit] for amount, unit in re.findall(AMOUNT, text))
    return from_nanoseconds(-total if text[0] == "-" else total)


def write_duration(span: timedelta) -> str:
    sign, count = "-" * (span < timedelta()), abs(nanoseconds(span))
    if 0 < count < UNITS["s"]:
        unit = "µs" if count < UNITS["ms"] else "ms"
        return f"{sign}{Decimal(count) / UNITS[unit]:f}{unit}"
    minutes, rest = divmod(count, UNITS["m"])
    head = f"{minutes // 60}h" * (minutes >= 60) + f"{minutes % 60}m" * (minutes > 0)
    return f"{sign}{head}{Decimal(rest) / UNITS['s']:f}s"


def zone(name: str) -> tzinfo:
    spend(100)
    try:
        return UTC if name in ("", "UTC", "Local") else ZoneInfo(name)
    except KeyError, OSError, ValueError:
        raise ValueError(f"unknown time zone {quoted(name)}") from None


def shift(time: datetime, span: timedelta) -> datetime:
    """Add elapsed time. Python's own sum follows the wall clock across a change of offset."""
    return (time.astimezone(UTC) + span).astimezone(time.tzinfo)


def between(later: datetime, earlier: datetime) -> timedelta:
    return from_nanoseconds(nanoseconds((later - EPOCH) - (earlier - EPOCH)))


def add_date(time: datetime, years: int, months: int, days: int) -> datetime:
    year, month = divmod((time.year + years) * 12 + time.month - 1 + months, 12)
    return time.replace(year=year, month=month + 1, day=1) + timedelta(time.day - 1 + days)


def snap(value: Any, step: timedelta, *, nearest: bool) -> Any:
    """Truncate or round a time or a duration to a multiple of `step`."""
    if step <= timedelta():
        return value
    span = value - YEAR_ONE if isinstance(value, datetime) else value
    rest = abs(span) % step
    move = step - rest if nearest and rest * 2 >= step else -rest
    if isinstance(value, datetime):
        return shift(value, move)
    return value - move if value < timedelta() else value + move


def _pieces(layout: str) -> Iterator[str]:
    spend(4 * len(layout))
    return (match[0] for match in re.finditer(PIECE, layout))


def write(time: datetime, layout: str) -> str:
    def fill(piece: str) -> str:
        if piece not in PIECES:
            if len(piece) == 1:
                return piece
            fraction = piece[0] + f"{time.microsecond:06}000"[: len(piece) - 1]
            return fraction.rstrip("0").rstrip(".,") if "9" in piece else fraction
        text = time.strftime(PIECES[piece])
        if PIECES[piece] == "%z":
            offset = f"{text[:3]}{':' * (':' in piece)}{text[3:5]}"
            return "Z" if piece[0] == "Z" and not time.utcoffset() else offset
        if len(piece) == 1 or piece == "_2":
            return str(int(text)).rjust(len(piece))
        return text.lower() if piece == "pm" else text

    return "".join(map(fill, _pieces(layout)))


def read(text: str, layout: str | None = None, where: str | tzinfo = UTC) -> datetime:
    place = zone(where) if isinstance(where, str) else where
    # Go takes a fraction after any seconds, whatever the layout says.
    fraction = re.search(r"(?<=:[0-9]{2})[.,]([0-9]+)", text)
    whole = text.replace(fraction[0], "", 1) if fraction else text
    micros = int(fraction[1][:6].ljust(6, "0")) if fraction else 0
    for option in LAYOUTS if layout is None else [layout]:
        pieces = [piece for piece in _pieces(option) if piece in PIECES or len(piece) == 1]
        pattern = "".join(PIECES.get(piece, piece.replace("%", "%%")) for piece in pieces)
        dated = whole
        if not {"2006", "06"} & {*pieces}:  # strptime wants a year for every day.
            dated, pattern = f"1900 {whole}", f"%Y {pattern}"
        spend(200)
        with suppress(ValueError, re.error):
            time = datetime.strptime(dated, pattern).replace(microsecond=micros)
            if (offset := time.utcoffset()) is None:
                return time.replace(tzinfo=place)
            return time.replace(tzinfo=timezone(offset, f"{time:%z}") if offset else UTC)
    raise ValueError(f"{quoted(text)} is not a time like {layout or '2006-01-02T15:04:05Z'}")
