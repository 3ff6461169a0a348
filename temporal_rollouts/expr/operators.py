"""Operators that evaluate both sides, and reaching into values."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from temporal_rollouts.expr import times
from temporal_rollouts.expr.limits import ExprError, spend, spend_on, spend_text
from temporal_rollouts.expr.values import equal, expect, family, kind, wrap

KEY = "string|number|bool|nil|time|duration"


def divide(a: float, b: float) -> float:
    return float(a) / b if b else a * math.copysign(math.inf, b)


def remainder(a: int, b: int) -> int:
    if not b:
        raise ValueError("integer division by zero")
    return abs(a) % abs(b) * (-1 if a < 0 else 1)


def power(a: float, b: float) -> float:
    try:
        return math.pow(a, b)
    except OverflowError, ValueError:
        if a < 0 and b % 1:
            return math.nan
        return math.copysign(math.inf, a) if b % 2 == 1 else math.inf


def span(first: int, last: int) -> list[int]:
    spend(max(0, last - first))
    return list(range(first, last + 1))


@lru_cache(maxsize=32)
def pattern(source: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 1 << 20
    try:
        return re2.compile(source, options)
    except (re2.error, UnicodeError) as error:
        why = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ExprError(f"invalid regular expression: {why}") from None


def matches(text: str, source: str) -> bool:
    compiled = pattern(source)
    spend(len(source) + compiled.programsize // 2)
    spend_text(len(text) * compiled.programsize // 4)  # the worst case of a linear-time search
    return compiled.search(text) is not None


def key_of(whole: dict[Any, Any], key: Any) -> Any:
    """A key to look up. `result[0] != 1` must not hold merely because the result is a map."""
    return expect(key, "string" if isinstance(next(iter(whole), ""), str) else KEY, "a map key")


def contained(item: Any, whole: Any) -> bool:
    if isinstance(whole, dict):
        return key_of(whole, item) in whole
    return any(equal(item, part) for part in whole or ())


def _ordering(test: Callable[[Any, Any], bool]) -> dict[str, Callable[[Any, Any], bool]]:
    same = dict.fromkeys(["number number", "string string", "duration duration"], test)
    return same | {"time time": lambda a, b: test(a - times.EPOCH, b - times.EPOCH)}


def _textual(test: Callable[[str, str], bool]) -> dict[str, Callable[[Any, Any], bool]]:
    absent = ["nil string", "string nil", "nil nil"]
    return {"string string": test} | dict.fromkeys(absent, lambda a, b: False)


def _scale(duration: Any, factor: Any) -> Any:
    product = times.nanoseconds(duration) * factor
    return product if isinstance(factor, float) else times.from_nanoseconds(product)


# Each operator, by the kinds or families of its operands.
BINARY: dict[str, dict[str, Any]] = {
    "+": {
        **dict.fromkeys(["number number", "string string", "duration duration"], operator.add),
        "time duration": times.shift,
        "duration time": lambda a, b: times.shift(b, a),
    },
    "-": {
        **dict.fromkeys(["number number", "duration duration"], operator.sub),
        "time duration": lambda a, b: times.shift(a, -b),
        "time time": times.between,
    },
    "*": {
        "number number": operator.mul,
        "duration number": _scale,
        "number duration": lambda a, b: _scale(b, a),
    },
    "/": {"number number": divide},
    "%": {"int int": remainder},
    "**": {"number number": power},
    "..": {"int int": span},
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "matches": _textual(matches),
    "contains": _textual(operator.contains),
    "startsWith": _textual(str.startswith),
    "endsWith": _textual(str.endswith),
}


def mismatch(name: str, a: object, b: object) -> ExprError:
    hints = {"array": "; pick an element, as in result[0]", "string": "; convert with asFloat"}
    other = {family(a), family(b)} - {"number"}
    hint = hints.get(other.pop(), "") if len(other) == 1 and family(a) != family(b) else ""
    return ExprError(f"invalid operation: {kind(a)} {name} {kind(b)}{hint}")


def binary(name: str, a: Any, b: Any) -> Any:
    if name in ("==", "!="):
        return equal(a, b) == (name == "==")
    if name == "in":
        return contained(a, expect(b, "array|map|nil", "in"))
    table = BINARY[name]
    run = table.get(f"{family(a)} {family(b)}") or table.get(f"{kind(a)} {kind(b)}")
    if run is None:
        raise mismatch(name, a, b)
    spend_on(a, b)
    return attempt(name, run, a, b)


def unary(name: str, value: Any) -> Any:
    if name == "!":
        return not expect(value, "bool", "not")
    expect(value, "number|duration", name)
    return attempt(name, operator.neg, value) if name == "-" else value


def attempt(name: str, run: Callable[..., Any], *arguments: Any) -> Any:
    """Run an operation whose arguments are of the right kinds, but may have wrong values."""
    try:
        value = run(*arguments)
    except (ValueError, OverflowError) as error:
        raise ExprError(f"{name}: {error}") from None
    return wrap(value) if type(value) is int else value


def index(whole: Any, key: Any) -> Any:
    if isinstance(whole, dict):
        return whole.get(key_of(whole, key))
    if not isinstance(whole, list) or family(key) != "number":
        what = key if isinstance(key, str) else "an element"
        raise ExprError(f"cannot fetch {what} from {kind(whole)}")
    if not -len(whole) <= key < len(whole):
        raise ExprError(f"index out of range: {key} (array length is {len(whole)})")
    return whole[int(key)]


def cut(whole: Any, *bounds: Any) -> Any:
    start, end = (attempt("a slice", int, expect(at, "number", "a slice")) for at in bounds)
    part = expect(whole, "array|string", "a slice")[start:end]
    spend_on(part)
    return part
