"""An analysis run's measurements as numbers, with the thresholds that its conditions hold."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from temporal_rollouts.expr.interpreter import run
from temporal_rollouts.expr.limits import ExprError, budget
from temporal_rollouts.expr.syntax import ORDERINGS, Node, parse
from temporal_rollouts.spec.analysis import arguments
from temporal_rollouts.spec.resources import Json, dig

_RESULT = Node("name", "result")
_MIRRORED = str.maketrans("<>", "><")
_MOST_SERIES = 20


class _Bound(NamedTuple):
    subject: Node
    operator: str
    value: float


def of_run(obj: Json) -> dict[str, Json]:
    """By metric. Arguments that come from Secrets are not filled in."""
    args = {arg["name"]: arg["value"] for arg in dig(obj, "spec", "args") or () if "value" in arg}
    metrics = arguments.substitute(dig(obj, "spec", "metrics") or [], args)
    results = {result["name"]: result for result in dig(obj, "status", "metricResults") or ()}
    return {
        metric["name"]: plot(metric, dig(results, metric["name"], "measurements") or [])
        for metric in metrics
    }


def plot(metric: Json, measurements: list[Json]) -> Json:
    """What is drawn is what the first comparison compares, such as `result[0] * 100`."""
    conditions = {
        outcome: str(source)
        for outcome in ("success", "failure")
        if (source := metric.get(f"{outcome}Condition"))
    }
    bounds = [(outcome, b) for outcome, source in conditions.items() for b in _bounds(source)]
    subject = bounds[0][1].subject if bounds else _RESULT
    return {
        "conditions": conditions,
        "thresholds": [
            {"outcome": outcome, "operator": bound.operator, "value": bound.value}
            for outcome, bound in bounds
            if _shape(bound.subject) == _shape(subject)
        ],
        "points": [
            {
                "at": each["finishedAt"],
                "phase": each.get("phase", ""),
                "text": each.get("value") or each.get("message", ""),
                "values": _numbers(subject, _result(each.get("value", ""))),
            }
            for each in measurements
            if each.get("finishedAt")
        ],
    }


def _bounds(source: str) -> Iterator[_Bound]:
    with suppress(ExprError):
        yield from _comparisons(parse(source))


def _comparisons(node: Node, each: Node | None = None) -> Iterator[_Bound]:
    """Those with a constant. `each` is the list that `#` runs over."""
    match node.kind, node.value, node.children:
        case "binary", "&&" | "||", sides:
            for side in sides:
                yield from _comparisons(side, each)
        case "call", "all" | "any", [items, test]:
            yield from _comparisons(test, items)
        case "binary", operator, [left, right] if operator in ORDERINGS:
            if not _names(left):
                left, right, operator = right, left, operator.translate(_MIRRORED)
            if each and _shape(left) == ("name", "#"):
                left = each
            counts = (left.kind, left.value) == ("call", "len")  # A guard against no data.
            if _names(left) == {"result"} and not _names(right) and not counts:
                yield from (_Bound(left, operator, value) for value in _numbers(right, None))


def _names(node: Node) -> set[str]:
    return {part.value for part in node.walk() if part.kind == "name"}


def _shape(node: Node) -> tuple[object, ...]:
    return node.kind, node.value, *map(_shape, node.children)


def _result(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _numbers(subject: Node, result: object) -> list[float]:
    try:
        with budget():
            value = run(subject, {"result": result})
        items = value[:_MOST_SERIES] if isinstance(value, list) else [value]
        return [each for each in items if type(each) in (int, float) and math.isfinite(each)]
    except ExprError, OverflowError:
        return []
