"""The language's values are plain Python ones, seen with Go's eyes: true is not 1."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from temporal_rollouts.expr import times
from temporal_rollouts.expr.limits import ExprError, quoted, spend, spend_on

KINDS = {
    type(None): "nil",
    bool: "bool",
    int: "int",
    float: "float",
    str: "string",
    list: "array",
    dict: "map",
    datetime: "time",
    timedelta: "duration",
    tzinfo: "timezone",
}
NUMBERS = ("int", "float")


def kind(value: object) -> str:
    return KINDS.get(type(value)) or next(
        (name for cls, name in KINDS.items() if isinstance(value, cls)), "unknown"
    )


def family(value: object) -> str:
    """Values of one family can be compared."""
    name = kind(value)
    return "number" if name in NUMBERS else name


def expect(value: Any, wanted: str, user: str) -> Any:
    """The value, if it is of a kind or family in `wanted`, such as "int|string"."""
    if wanted == "any" or kind(value) in wanted.replace("number", "int|float").split("|"):
        return value
    raise ExprError(f"{user} needs {wanted.replace('|', ' or ')}, but got {kind(value)}")


@dataclass(frozen=True)
class Function:
    """A signature lists each parameter's kinds, then ? if it is optional or * if it repeats."""

    signature: str
    run: Callable[..., Any]
    reads_all: bool = True  # whether its cost grows with its arguments

    def parameters(self, name: str, count: int) -> list[str]:
        words = self.signature.split()
        least = sum(word[-1] not in "?*" for word in words)
        endless = self.signature.endswith("*")
        if count < least or (count > len(words) and not endless):
            most = " or more" if endless else f" to {len(words)}" * (len(words) > least)
            plural = "s" * (least != 1 or bool(most))
            raise ExprError(f"{name} takes {least}{most} argument{plural}, but got {count}")
        return [word.rstrip("?*") for word in (words + words[-1:] * count)[:count]]


def wrap(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def equal(a: Any, b: Any) -> bool:
    spend()
    if family(a) != family(b):
        return False
    if isinstance(a, list):
        return len(a) == len(b) and all(map(equal, a, b, strict=True))
    if isinstance(a, dict):
        return len(a) == len(b) and all(key in b and equal(a[key], b[key]) for key in a)
    spend_on(a)
    return bool(a == b if type(a) is type(b) or family(a) != "number" else float(a) == float(b))


def weigh(value: Any) -> Any:
    """Pay for all of a value, which may hold one small part very many times."""
    spend_on(value)
    if isinstance(value, list | dict):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            weigh(part)
    return value


def to_int(value: Any) -> int:
    if isinstance(value, str) and not re.fullmatch(r"[-+]?0*[0-9]{1,19}", value):
        raise ValueError(f"{quoted(value)} is not an integer")
    if not -(2**63) <= (number := int(value)) < 2**63:
        raise ValueError("the number does not fit 64 bits")
    return number


def to_float(value: Any) -> float:
    if isinstance(value, str):
        decimal = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?"
        finite = re.fullmatch(decimal, value, re.I) and math.isfinite(float(value))
        if not finite and not re.fullmatch(r"nan|[-+]?inf(inity)?", value, re.I):
            raise ValueError(f"{quoted(value)} is not a number")
    return float(value)


def show(value: Any) -> str:
    """A value as Go prints it."""
    spend(2)
    match value:
        case None:
            return "<nil>"
        case times.Month() | times.Weekday():
            return value.name
        case bool():
            return str(value).lower()
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"
        case float():
            digits = Decimal(repr(value)).normalize()
            if -4 <= digits.adjusted() < 6:
                return f"{digits:f}"
            mantissa, exponent = f"{digits:e}".split("e")
            return f"{mantissa}e{int(exponent):+03}"
        case list():
            return f"[{' '.join(map(show, value))}]"
        case dict():
            numbered = all(family(key) == "number" for key in value)
            keys = sorted(value) if numbered else sorted(value, key=str)
            pairs = (f"{show(key)}:{show(value[key])}" for key in keys)
            return f"map[{' '.join(pairs)}]"
        case datetime():
            return times.write(value, "2006-01-02 15:04:05.999999999 -0700 MST")
        case timedelta():
            return times.write_duration(value)
    spend_on(value)
    return str(value)


def to_json(value: Any) -> str:
    def plain(part: Any, depth: int) -> Any:
        spend(2 + depth // 4)  # for its indentation
        spend_on(part)
        match part:
            case float() if part.is_integer() and abs(part) < 1e21:
                return int(part)
            case list():
                return [plain(item, depth + 1) for item in part]
            case dict():
                return {show(key): plain(item, depth + 1) for key, item in part.items()}
            case datetime():
                return times.write(part, "2006-01-02T15:04:05.999999999Z07:00")
            case timedelta():
                return times.nanoseconds(part)
            case tzinfo():
                return {}
        return part

    text = json.dumps(
        plain(value, 0), indent=2, sort_keys=True, allow_nan=False, ensure_ascii=False
    )
    return text.translate({ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"})


def from_json(text: str) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not JSON")

    spend(len(text) // 2)
    return json.loads(text, parse_int=to_float, parse_float=to_float, parse_constant=refuse)
