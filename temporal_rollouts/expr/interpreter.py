"""Evaluation of a verified tree."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from temporal_rollouts.expr import operators
from temporal_rollouts.expr.functions import FUNCTIONS, METHODS
from temporal_rollouts.expr.inspection import PREDICATES
from temporal_rollouts.expr.limits import spend, spend_on
from temporal_rollouts.expr.syntax import Node
from temporal_rollouts.expr.values import Function, expect, family, show

type Scope = Mapping[str, Any]

# What has one type, whatever the result holds.
TYPED_NODES = ("literal", "array", "map", "unary", "binary")
TYPED_NAMES = ("result", "len", "count", "int", "float", "string", "asInt", "asFloat")


def run(node: Node, scope: Scope) -> Any:
    spend()
    parts = node.children
    match node.kind:
        case "literal":
            return node.value
        case "name":
            return scope[node.value]
        case "binary":
            return _binary(node.value, parts[0], parts[1], scope)
        case "unary":
            return operators.unary(node.value, run(parts[0], scope))
        case "path":
            return _follow(run(parts[0], scope), parts[1:], scope)
        case "call":
            return _call(node.value, FUNCTIONS[node.value], [], parts, scope)
        case "choice":
            chosen = expect(run(parts[0], scope), "bool", "a condition")
            return run(parts[1 if chosen else 2], scope)
        case "let":
            return run(parts[1], {**scope, node.value: run(parts[0], scope)})
    values = [run(part, scope) for part in parts]
    if node.kind == "map":
        return dict(zip(map(show, values[::2]), values[1::2], strict=True))
    return values if node.kind == "array" else values[-1]


def _binary(name: str, left: Node, right: Node, scope: Scope) -> Any:
    a = run(left, scope)
    match name:
        case "??":
            return run(right, scope) if a is None else a
        case "?:":
            return expect(a, "bool", name) or run(right, scope)
        case "||":
            return expect(a, "bool", name) or expect(run(right, scope), "bool", name)
        case "&&":
            return expect(a, "bool", name) and expect(run(right, scope), "bool", name)
    b = run(right, scope)
    if _unlike(name, a, b) and not (_untyped(left, a, scope) or _untyped(right, b, scope)):
        raise operators.mismatch(name, a, b)
    return operators.binary(name, a, b)


def _unlike(name: str, a: Any, b: Any) -> bool:
    """Whether types alone settle a comparison, as when `result != 0` lacks its [0]."""
    match name:
        case "==" | "!=":
            return a is not None and b is not None and family(a) != family(b)
        case "in" if isinstance(b, list):  # nothing is unlike a mixed array
            return bool(b) and _unlike("==", a, b[0]) and len(set(map(family, b))) == 1
        case "in" | "matches" | "contains" | "startsWith" | "endsWith":
            return a is None or b is None
    return False


def _untyped(node: Node, value: Any, scope: Scope) -> bool:
    """Whether the node may rightly be of any type: a fallback, or a part of a JSON document."""
    if (node.kind, node.value) in (("call", "default"), ("binary", "??")):
        return not isinstance(value, list)
    if node.kind in TYPED_NODES or (node.kind in ("name", "call") and node.value in TYPED_NAMES):
        return False
    result = scope.get("result")
    if isinstance(result, list):
        return bool(result) and not all(isinstance(end, float) for end in (result[0], result[-1]))
    return isinstance(result, dict | str)


def _follow(value: Any, steps: tuple[Node, ...], scope: Scope) -> Any:
    for step in steps:
        if value is None and step.value:
            return None
        if step.kind == "method":
            name = step.children[0].value
            value = _call(name, METHODS[name], [value], step.children[1:], scope)
        else:
            reach = operators.index if step.kind == "index" else operators.cut
            value = reach(value, *[run(part, scope) for part in step.children])
    return value


def _call(
    name: str, function: Function, given: list[Any], nodes: tuple[Node, ...], scope: Scope
) -> Any:
    spend(3)
    wanted = function.parameters(name, len(given) + len(nodes))
    arguments = [expect(value, wanted[0], name) for value in given]
    for node, kinds in zip(nodes, wanted[len(given) :], strict=True):
        if kinds in PREDICATES:
            gives = "bool" if kinds == "test" else "any"
            arguments.append(partial(_apply, name, node, gives, scope, arguments[0]))
        else:
            arguments.append(expect(run(node, scope), kinds, name))
    if function.reads_all:
        spend_on(*arguments)
    return operators.attempt(name, function.run, *arguments)


def _apply(
    name: str, node: Node, gives: str, scope: Scope, items: list[Any], at: int, *gathered: Any
) -> Any:
    inner = {**scope, "#": items[at], "#index": at}
    if gathered:
        inner["#acc"] = gathered[0]
    return expect(run(node, inner), gives, f"the predicate of {name}")
