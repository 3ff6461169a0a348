"""The built-in functions and methods. Only what these tables hold can be called."""

import base64
import math
import operator
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from temporal_rollouts.expr import times
from temporal_rollouts.expr.limits import spend, spend_on, spend_text
from temporal_rollouts.expr.operators import KEY, binary, contained, key_of
from temporal_rollouts.expr.values import (
    Function,
    expect,
    family,
    from_json,
    kind,
    show,
    to_float,
    to_int,
    to_json,
)

# Called with an element's position; `reduce` also gives what it has gathered so far.
type Predicate = Callable[..., Any]
type Array = list[Any]


def _hits(items: Array, test: Predicate, *, backwards: bool = False) -> Iterator[int]:
    return filter(test, range(len(items))[:: -1 if backwards else 1])


def _find_index(items: Array, test: Predicate, *, backwards: bool = False) -> int | None:
    return next(_hits(items, test, backwards=backwards), None)


def _find(items: Array, test: Predicate, *, backwards: bool = False) -> Any:
    at = _find_index(items, test, backwards=backwards)
    return None if at is None else items[at]


def _count(items: Array, test: Predicate | None = None) -> int:
    spend_on(items)
    return len(list(_hits(items, test or (lambda at: expect(items[at], "bool", "count")))))


def _map(items: Array, pick: Predicate | None = None) -> Array:
    return [pick(at) for at in range(len(items))] if pick else items


def _sum(items: Array, pick: Predicate | None = None) -> Any:
    total = 0
    for item in _map(items, pick):
        total = binary("+", total, item)
    return total


def _reduce(items: Array, step: Predicate, *initial: Any) -> Any:
    if not initial and not items:
        raise ValueError("an empty array needs an initial value")
    gathered = (initial or items)[0]
    for at in range(0 if initial else 1, len(items)):
        gathered = step(at, gathered)
    return gathered


def _group(items: Array, pick: Predicate) -> dict[Any, Array]:
    groups: dict[Any, Array] = {}
    for key, item in zip(_map(items, pick), items, strict=True):
        groups.setdefault(expect(key, KEY, "groupBy"), []).append(item)
    return groups


def _sort(items: Array, pick: Predicate | None, order: str = "asc") -> Array:
    if order not in ("asc", "desc"):
        raise ValueError('the order is "asc" or "desc"')
    keys = _map(items, pick)
    for key in keys[1:]:
        binary("<", keys[0], key)  # refuses what cannot be ordered
    places = sorted(range(len(items)), key=keys.__getitem__, reverse=order == "desc")
    return [items[at] for at in places]


def _flatten(items: Any) -> Array:
    flat, pending = [], [items]
    while pending:
        if isinstance(item := pending.pop(), list):
            spend_on(item)
            pending += reversed(item)
        else:
            flat.append(item)
    return flat


def _statistic(name: str, run: Callable[[Array], Any], empty: Any) -> Function:
    def over(*values: Any) -> Any:
        numbers = [expect(item, "number", name) for item in _flatten(list(values))]
        return run(numbers) if numbers else empty

    return Function("number|array number|array*", over)


def _median(numbers: Array) -> float:
    ordered = sorted(numbers, key=lambda number: (not math.isnan(number), number))
    half = len(ordered) // 2
    return float(ordered[half] if len(ordered) % 2 else (ordered[half - 1] + ordered[half]) / 2)


def _whole(run: Callable[[float], float]) -> Function:
    return Function("number", lambda x: math.copysign(run(x), x) if math.isfinite(x) else x)


def _unique(items: Array) -> Array:
    kept: Array = []
    seen = set()
    for item in items:
        spend_on(item)
        if isinstance(item, list | dict):
            if not contained(item, kept):
                kept.append(item)
        elif (key := (family(item), item)) not in seen or item != item:
            seen.add(key)
            kept.append(item)
    return kept


def _get(whole: Any, key: Any) -> Any:
    if isinstance(whole, dict):
        return whole.get(key_of(whole, key))
    if whole is None or not -len(whole) <= expect(key, "number", "get") < len(whole):
        return None
    return whole[int(key)]


def _natural(count: int) -> int:
    if count < 0:
        raise ValueError("the count is negative")
    return count


def _from_pairs(pairs: Array) -> dict[Any, Any]:
    if any(len(expect(pair, "array", "fromPairs")) != 2 for pair in pairs):
        raise ValueError("a pair is [key, value]")
    return {expect(key, KEY, "a map key"): value for key, value in pairs}


def _split(text: str, by: str, most: int = -1, *, keep: bool = False) -> list[str]:
    spend(text.count(by))
    if most == 0:
        return []
    if not by:
        return [*text[: most - 1], text[most - 1 :]] if 0 < most < len(text) else list(text)
    *parts, last = text.split(by, max(most - 1, -1))
    return [*(part + by * keep for part in parts), last]


def _replace(text: str, old: str, new: str, most: int = -1) -> str:
    spend_text(text.count(old) * len(new))
    return text.replace(old, new, most)


def _repeat(text: str, count: int) -> str:
    spend_text(len(text) * _natural(count))
    return text * count


def _join(parts: Array, by: str = "") -> str:
    spend_text(sum(len(expect(part, "string", "join")) + len(by) for part in parts))
    return by.join(parts)


def _trim(text: str, characters: str | None = None) -> str:
    spend_text(len(text) * len(characters or "") // 64)
    return text.strip(characters)


def _last_index(text: str, part: str) -> int:
    # Python's forward search is linear, and its backward one is not.
    at = text[::-1].find(part[::-1])
    return at if at < 0 else len(text) - len(part) - at


def _type(value: Any) -> str:
    names = {"time": "time.Time", "duration": "time.Duration", "timezone": "time.Location"}
    return names.get(kind(value), kind(value))


def _walker(signature: str, run: Callable[..., Any]) -> Function:
    """A function that pays as it goes, or looks at one part only."""
    return Function(signature, run, reads_all=False)


# A `test` is a predicate that must give a bool, and a `pick` is one that may give anything.
FUNCTIONS = {
    "all": _walker("array test", lambda items, test: all(map(test, range(len(items))))),
    "any": _walker("array test", lambda items, test: _find_index(items, test) is not None),
    "none": _walker("array test", lambda items, test: _find_index(items, test) is None),
    "one": _walker("array test", lambda items, test: _count(items, test) == 1),
    "filter": _walker("array test", lambda items, test: [items[at] for at in _hits(items, test)]),
    "find": _walker("array test", _find),
    "findIndex": _walker("array test", _find_index),
    "findLast": _walker("array test", partial(_find, backwards=True)),
    "findLastIndex": _walker("array test", partial(_find_index, backwards=True)),
    "count": _walker("array test?", _count),
    "map": _walker("array pick", _map),
    "reduce": _walker("array pick any?", _reduce),
    "sum": Function("array pick?", _sum),
    "groupBy": Function("array pick", _group),
    "sortBy": Function("array pick string?", _sort),
    # Arrays and maps
    "len": _walker("array|map|string", len),
    "first": _walker("array", lambda items: _get(items, 0)),
    "last": _walker("array", lambda items: _get(items, -1)),
    "get": _walker("array|map|nil any", _get),
    "take": Function("array int", lambda items, count: items[: _natural(count)]),
    "sort": Function("array string?", lambda items, order="asc": _sort(items, None, order)),
    "reverse": Function("array", lambda items: items[::-1]),
    "uniq": Function("array", _unique),
    "concat": Function("array array*", lambda *arrays: [item for it in arrays for item in it]),
    "flatten": _walker("array", _flatten),
    "keys": Function("map", list),
    "values": Function("map", lambda pairs: list(pairs.values())),
    "toPairs": Function("map", lambda pairs: [list(pair) for pair in pairs.items()]),
    "fromPairs": Function("array", _from_pairs),
    # Numbers
    "abs": Function("number", abs),
    "ceil": _whole(math.ceil),
    "floor": _whole(math.floor),
    "round": _whole(lambda x: abs(x) // 1 + (abs(x) % 1 >= 0.5)),
    "max": _statistic("max", max, None),
    "min": _statistic("min", min, None),
    "mean": _statistic("mean", lambda numbers: _sum([0.0, *numbers]) / len(numbers), 0.0),
    "median": _statistic("median", _median, 0.0),
    "bitand": Function("int int", operator.and_),
    "bitor": Function("int int", operator.or_),
    "bitxor": Function("int int", operator.xor),
    "bitnand": Function("int int", lambda a, b: a & ~b),
    "bitnot": Function("int", operator.invert),
    "bitshl": Function("int int", lambda a, by: a << min(by, 64)),
    "bitshr": Function("int int", operator.rshift),
    "bitushr": Function("int int", lambda a, by: a % 2**64 >> by),
    # Strings
    "trim": Function("string string?", _trim),
    "trimPrefix": Function("string string?", lambda text, part=" ": text.removeprefix(part)),
    "trimSuffix": Function("string string?", lambda text, part=" ": text.removesuffix(part)),
    "upper": Function("string", str.upper),
    "lower": Function("string", str.lower),
    "split": Function("string string int?", _split),
    "splitAfter": Function("string string int?", partial(_split, keep=True)),
    "replace": Function("string string string int?", _replace),
    "repeat": Function("string int", _repeat),
    "join": Function("array string?", _join),
    "indexOf": Function("string string", str.find),
    "lastIndexOf": Function("string string", _last_index),
    "hasPrefix": Function("string string", str.startswith),
    "hasSuffix": Function("string string", str.endswith),
    # Conversions
    "type": _walker("any", _type),
    "int": Function("number|string", to_int),
    "float": Function("number|string", to_float),
    "string": Function("any", show),
    "toJSON": Function("any", to_json),
    "fromJSON": Function("string", from_json),
    "toBase64": Function("string", lambda text: base64.b64encode(text.encode()).decode()),
    "fromBase64": Function(
        "string", lambda text: base64.b64decode(text, validate=True).decode(errors="replace")
    ),
    # Times
    "now": Function("timezone?", lambda zone=UTC: datetime.now(zone)),
    "date": Function("string string? string?", times.read),
    "duration": Function("string", times.read_duration),
    "timezone": Function("string", times.zone),
    # Argo's additions
    "asInt": Function("number|string", to_int),
    "asFloat": Function("number|string", to_float),
    "isNaN": Function("number", math.isnan),
    "isInf": Function("number", math.isinf),
    "isNil": _walker("any", lambda value: value is None),
    "default": _walker("any any", lambda value, other: other if value is None else value),
}


def _since_epoch(unit: str) -> Function:
    return Function("time", lambda time: times.nanoseconds(time - times.EPOCH) // times.UNITS[unit])


def _length(unit: str, convert: Callable[[float], float]) -> Function:
    return Function("duration", lambda span: convert(times.nanoseconds(span) / times.UNITS[unit]))


# The first parameter of a method is what it is called on.
METHODS = {
    **{
        name: Function("time", operator.attrgetter(name.lower()))
        for name in ("Year", "Day", "Hour", "Minute", "Second")
    },
    "Nanosecond": Function("time", lambda time: time.microsecond * 1000),
    "Weekday": Function("time", lambda time: times.Weekday(time.isoweekday() % 7)),
    "Month": Function("time", lambda time: times.Month(time.month)),
    "YearDay": Function("time", lambda time: time.timetuple().tm_yday),
    "Unix": _since_epoch("s"),
    "UnixMilli": _since_epoch("ms"),
    "UnixMicro": _since_epoch("us"),
    "UnixNano": _since_epoch("ns"),
    "Add": Function("time duration", times.shift),
    "AddDate": Function("time int int int", times.add_date),
    "Sub": Function("time time", times.between),
    "Before": Function("time time", partial(binary, "<")),
    "After": Function("time time", partial(binary, ">")),
    "Equal": Function("time time", lambda a, b: a - times.EPOCH == b - times.EPOCH),
    "Compare": Function("time time", lambda a, b: binary(">", a, b) - binary("<", a, b)),
    "IsZero": Function("time", lambda time: time == times.YEAR_ONE),
    "In": Function("time timezone", datetime.astimezone),
    "UTC": Function("time", lambda time: time.astimezone(UTC)),
    "Local": Function("time", lambda time: time.astimezone(UTC)),
    "Location": Function("time", lambda time: time.tzinfo),
    "Format": Function("time string", times.write),
    "Truncate": Function("time|duration duration", partial(times.snap, nearest=False)),
    "Round": Function("time|duration duration", partial(times.snap, nearest=True)),
    "String": Function("time|duration|timezone|int", show),
    "Abs": Function("duration", abs),
    "Hours": _length("h", float),
    "Minutes": _length("m", float),
    "Seconds": _length("s", float),
    "Milliseconds": _length("ms", int),
    "Microseconds": _length("us", int),
    "Nanoseconds": Function("duration", times.nanoseconds),
}
