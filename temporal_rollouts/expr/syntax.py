"""From source text to a tree. The grammar gives the shapes, and a table gives precedence."""

import re
from collections import deque
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from temporal_rollouts.expr.limits import MAX_DEPTH, MAX_NODES, MAX_SOURCE, ExprError

if TYPE_CHECKING:
    from lark import Lark

GRAMMAR = r"""
?start: sequence ";"?
?sequence: expression | sequence ";" expression -> then
?expression: operation | branch
    | operation "?" [expression] ":" expression -> choice
    | "let" NAME "=" expression ";" body -> let
?body: expression | expression ";" body -> then
branch: "if" expression block "else" (block | branch) -> choice
?block: "{" sequence "}"
operation: UNARY* access (BINARY UNARY* access | PIPE call)*
?access: atom | atom step+ -> path
step: (DOT | MAYBE) FIELD -> field
    | (DOT | MAYBE) FIELD arguments -> method
    | [MAYBE] "[" expression "]" -> index
    | [MAYBE] "[" [expression] ":" [expression] "]" -> slice
?atom: NUMBER -> number
    | STRING -> string
    | NAME -> name
    | POINTER -> pointer
    | DOT FIELD -> own_field
    | call
    | "(" sequence ")"
    | "[" _list{expression} "]" -> array
    | "{" _list{pair} "}" -> map
call: NAME arguments
arguments: "(" _list{argument} ")"
?argument: expression | block
pair: key ":" expression
?key: (NAME | NUMBER) -> word | STRING -> string | "(" sequence ")"
_list{item}: (item ("," item)* ","?)?

BINARY.2: /(not\s+)?(in|matches|contains|startsWith|endsWith)\b|(and|or)\b/
    | /\*\*|\?\?|\.\.|&&|\|\||[=!<>]=|[-+*\/%^<>]/
UNARY.2: /not\b|[-+!]/
NUMBER.2: /0[xX][\da-fA-F_]+|0[oO][0-7_]+|0[bB][01_]+/
    | /(\d[\d_]*(\.(?!\.)[\d_]*)?|\.\d[\d_]*)([eE][-+]?\d+)?/
STRING: /"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'|`(``|[^`])*`/
NAME: /(?!\d)[\w$]+/
FIELD: /(?!\d)[\w$]+/
POINTER: /#(index\b|acc\b)?/
DOT: "."
MAYBE: "?."
PIPE: "|"
COMMENT.3: /\/\/[^\n]*|\/\*[\s\S]*?\*\//
%ignore COMMENT
%ignore /\s+/
"""

ORDERINGS = ("<", "<=", ">", ">=")
BINARY = {
    operator: precedence
    for precedence, operators in {
        0: ["|"],
        10: ["||"],
        15: ["&&"],
        20: ["==", "!=", *ORDERINGS, "in", "matches", "contains", "startsWith", "endsWith"],
        25: [".."],
        30: ["+", "-"],
        60: ["*", "/", "%"],
        100: ["**"],
        500: ["??"],
    }.items()
    for operator in operators
}
UNARY = {"!": 50, "-": 90, "+": 90}
SYNONYMS = {"or": "||", "and": "&&", "not": "!", "^": "**"}
CONSTANTS = {"true": True, "false": False, "nil": None}
ESCAPES = dict(zip("abfnrtv\\'\"`?", "\a\b\f\n\r\t\v\\'\"`?", strict=True))
ESCAPE = (
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|u\{[0-9a-fA-F]{1,6}\}|[0-3][0-7]{2}|.)"
)
TOO_DEEP = f"the expression is nested over {MAX_DEPTH} deep; name its parts with let, or split it"


class Node:
    __slots__ = ("children", "depth", "kind", "size", "value")

    def __init__(self, kind: str, value: Any = None, *children: Node) -> None:
        self.kind, self.value, self.children = kind, value, children
        self.depth: int = 1 + max((child.depth for child in children), default=0)
        if self.depth > MAX_DEPTH:
            raise ExprError(TOO_DEEP)
        # The middle of `0 < x < 1` appears twice, so a short source can make a vast tree.
        self.size: int = 1 + sum(child.size for child in children)
        if self.size > MAX_NODES:
            raise ExprError(f"the expression has over {MAX_NODES:,} parts; shorten it")

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


@lru_cache(maxsize=512)
def parse(source: str) -> Node:
    from lark import UnexpectedCharacters, UnexpectedToken

    if len(source) > MAX_SOURCE:
        raise ExprError(f"the expression is over {MAX_SOURCE:,} characters long; shorten it")
    try:
        tree: Any = _parser().parse(source)
    except UnexpectedCharacters as error:
        what = "unclosed string" if error.char in "\"'`" else f"unexpected {error.char!r}"
        raise _at(error, what) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            raise ExprError(f"the expression ends too soon, at character {len(source)}") from None
        raise _at(error, f"unexpected {str(error.token)!r}") from None
    except RecursionError:
        raise ExprError(TOO_DEEP) from None
    assert isinstance(tree, Node)
    return tree


@cache
def _parser() -> Lark:
    from lark import Lark

    return Lark(GRAMMAR, parser="lalr", transformer=_Builder())


def _at(place: Any, what: str) -> ExprError:
    line = f"line {place.line}, " if place.line > 1 else ""
    return ExprError(f"{what} at {line}column {place.column}")


def _literal(value: object) -> Node:
    return Node("literal", value)


def _operator(token: str) -> str:
    word = token.split()[-1]
    return SYNONYMS.get(word, word)


def _climb(parts: deque[Any], floor: int) -> Node:
    """Take from a run of operands and operators all that binds at least as tightly as `floor`."""
    left = parts.popleft()
    if not isinstance(left, Node):
        left = Node("unary", _operator(left), _climb(parts, UNARY[_operator(left)]))
    previous, right = "", left
    while parts and BINARY[operator := _operator(parts[0])] >= floor:
        token, middle = parts.popleft(), right
        if previous == "??" and operator not in ("??", "|"):
            raise _at(token, f"?? needs parentheses around it before {token}")
        if operator == "|":
            call = parts.popleft()
            left = Node("call", call.value, left, *call.children)
        else:
            right = _climb(parts, BINARY[operator] + (operator != "**"))
            if previous in ORDERINGS and operator in ORDERINGS:  # 0 < x < 1
                left = Node("binary", "&&", left, Node("binary", operator, middle, right))
            else:
                left = Node("binary", operator, left, right)
            if token.startswith("not"):
                left = Node("unary", "!", left)
        previous = operator
    return left


class _Builder:
    """Lark calls the method named after each rule that it completes."""

    def operation(self, parts: list[Any]) -> Node:
        return _climb(deque(parts), 0)

    def then(self, parts: list[Any]) -> Node:
        return Node("then", None, *parts)

    def choice(self, parts: list[Any]) -> Node:
        test, yes, no = parts
        return Node("choice", None, test, yes, no) if yes else Node("binary", "?:", test, no)

    def let(self, parts: list[Any]) -> Node:
        return Node("let", str(parts[0]), *parts[1:])

    def path(self, parts: list[Any]) -> Node:
        return Node("path", None, *parts)

    # The value of a step says whether it is optional.
    def field(self, parts: list[Any]) -> Node:
        return Node("index", parts[0] == "?.", self.word(parts[1:]))

    def method(self, parts: list[Any]) -> Node:
        return Node("method", parts[0] == "?.", self.word(parts[1:]), *parts[2])

    def index(self, parts: list[Any]) -> Node:
        return Node("index", bool(parts[0]), parts[1])

    def slice(self, parts: list[Any]) -> Node:
        maybe, start, end = parts
        return Node("slice", bool(maybe), start or _literal(0), end or _literal(2**63 - 1))

    def number(self, parts: list[Any]) -> Node:
        text = parts[0].replace("_", "").lower()
        base = {"0x": 16, "0o": 8, "0b": 2}.get(text[:2], 10)
        try:
            value = int(text, base) if base != 10 or text.isdigit() else float(text)
        except ValueError:
            raise _at(parts[0], "invalid number") from None
        if value >= (2**63 if isinstance(value, int) else float("inf")):
            raise _at(parts[0], "too large a number")
        return _literal(value)

    def string(self, parts: list[Any]) -> Node:
        def unescape(match: re.Match[str]) -> str:
            code = match[1]
            if code in ESCAPES:
                return ESCAPES[code]
            if len(code) > 1:
                point = int(code, 8) if code.isdigit() else int(code[1:].strip("{}"), 16)
                if point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF:
                    return chr(point)
            raise _at(parts[0], f"invalid escape \\{code} (use `backticks`) in the string")

        quote, text = parts[0][0], parts[0][1:-1]
        return _literal(text.replace("``", "`") if quote == "`" else re.sub(ESCAPE, unescape, text))

    def word(self, parts: list[Any]) -> Node:
        return _literal(str(parts[0]))

    def name(self, parts: list[Any]) -> Node:
        name = str(parts[0])
        return _literal(CONSTANTS[name]) if name in CONSTANTS else Node("name", name)

    pointer = name

    def own_field(self, parts: list[Any]) -> Node:
        return Node("path", None, Node("name", "#"), self.field(parts))

    def array(self, parts: list[Any]) -> Node:
        return Node("array", None, *parts)

    def map(self, parts: list[Any]) -> Node:
        return Node("map", None, *(node for pair in parts for node in pair))

    def call(self, parts: list[Any]) -> Node:
        return Node("call", str(parts[0]), *parts[1])

    def arguments(self, parts: list[Any]) -> list[Any]:
        return parts

    pair = arguments
