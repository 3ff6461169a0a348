"""YAML and JSON documents as plain data.

Values are built straight from the C parser's events. PyYAML's own composer recurses in C, where
deep nesting crashes the process, and it sees neither duplicate keys nor what aliases expand to.
"""

import base64
import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
import yaml

from temporal_rollouts.errors import Problem, SpecError
from temporal_rollouts.spec import scalars
from temporal_rollouts.spec.resources import Json

MAX_DEPTH = 100
MAX_ALIAS_BYTES = 2**20  # What all the aliases of a file may expand to, as JSON.

_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES: dict[str, tuple[type, ...]] = {
    f"{_TAG}null": (type(None),),
    f"{_TAG}bool": (bool,),
    f"{_TAG}int": (int,),
    f"{_TAG}float": (int, float),
}
_JSON_ESCAPE = re.compile(rb"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_NEXT_JSON_OBJECT = re.compile(r"\s*(?=\{)", re.ASCII)
_HELM = re.compile(rb'\{\{[^{}\n]*(\.Values|\.Release|\.Chart|include ")')
# The parser's own words for these name no cause. It notices some of them two lines late.
_SLIPS = {
    rb"(?m)^ *```": "remove the Markdown fence",
    rb"(?m)^\s*//": "start a comment with #, not //",
    "\N{NO-BREAK SPACE}".encode(): "replace the no-break spaces with plain ones",
}


def read(source: str, data: bytes) -> Iterator[tuple[int, Any]]:
    """Each document, with the line that it starts on."""
    # Files that were joined bring a byte-order mark each.
    data = data.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
    data = _json_as_yaml(data) if data.lstrip().startswith(b"{") else data
    try:
        yield from _Reader(data).documents()
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        problem = Problem(f"line {line}", error.reason, "save the file as plain UTF-8 text")
        raise SpecError(source, [problem]) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = Problem(f"line {line}", str(error.problem), _fix(error, data, line))
        raise SpecError(source, [problem]) from None
    except UnicodeDecodeError:
        problem = Problem("file", "the % escapes in a tag are not UTF-8", "remove the tag")
        raise SpecError(source, [problem]) from None


def setting(text: str) -> Any:
    """The one value in a piece of YAML. Its ValueError quotes nothing, as that may be secret."""
    try:
        [(_, value)] = list(read("", text.encode())) or [(1, None)]
    except SpecError, ValueError:
        raise ValueError("not one YAML document") from None
    return value


def _json_as_yaml(data: bytes) -> bytes:
    """Rewrites, line for line, the JSON that is not YAML: surrogate pairs and object streams."""
    data = _JSON_ESCAPE.sub(lambda m: orjson.loads(b'"%s"' % m[1]).encode() if m[1] else m[0], data)
    text, parts, start = data.rstrip().decode("latin-1"), [], 0
    decode = json.JSONDecoder().raw_decode
    with suppress(ValueError, RecursionError):  # What is not JSON is left to the YAML parser.
        end = decode(text, text.index("{"))[1]
        while gap := _NEXT_JSON_OBJECT.match(text, end):
            parts.append(text[start:end] + "\n" * max(1, gap[0].count("\n")))
            start = gap.end()
            end = decode(text, start)[1]
    return "--- ".join([*parts, text[start:]]).encode("latin-1")


def _fix(error: yaml.MarkedYAMLError, data: bytes, line: int) -> str:
    if _HELM.search(data):
        return "this looks like a Helm template, so render it first with `helm template`"
    if error.note:
        return error.note
    nearby = b"\n".join(data.splitlines()[max(line - 3, 0) : line])
    if b"\t" in nearby and re.search("tab character|any token", str(error.problem)):
        return "indent with spaces, not tabs"
    if "nesting depth" in str(error.problem):  # The parser's own limit, met as it looks ahead.
        return f"nest at most {MAX_DEPTH} levels deep"
    for slip, fix in _SLIPS.items():
        if re.search(slip, nearby):
            return fix
    if error.context_mark and error.context_mark.line + 1 < line:
        return f"check the indentation, quotes and brackets from line {error.context_mark.line + 1}"
    return "check the indentation, and quote a value that holds special characters"


def _refusal(event: Any, what: str, fix: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=what, problem_mark=event.start_mark, note=fix)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._next: Any = yaml.CBaseLoader(data).get_event
        self._anchors: dict[str, Any] = {}
        self._alias_bytes = 0

    def documents(self) -> Iterator[tuple[int, Any]]:
        for event in iter(self._next, None):
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                root = self._next()
                yield root.start_mark.line + 1, self._value(root, depth=0)

    def _value(self, event: Any, depth: int) -> Any:
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        elif depth >= MAX_DEPTH:
            raise _too_deep(event)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth + 1)
        else:
            value = [self._value(item, depth + 1) for item in self._children()]
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> Json:
        mapping: Json = {}
        lines: dict[str, int] = {}
        for event in self._children():
            key = _key(event, self._value(event, depth))
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                # As in kubectl, a merge also overrides the keys written above it.
                mapping |= _merged(event, self._value(self._next(), depth))
            elif key in lines:
                fix = f"keep either this one or the one on line {lines[key]}"
                if key in ("apiVersion", "kind") and depth == 1:
                    fix = "put a line with --- between objects"
                raise _refusal(event, f"duplicate key {key}", fix)
            else:
                lines[key] = event.start_mark.line + 1
                mapping[key] = self._value(self._next(), depth)
        return mapping

    def _alias(self, event: Any, depth: int) -> Any:
        """A copy, so that changing one part of an object never changes another."""
        if event.anchor not in self._anchors:
            fix = f"define &{event.anchor} earlier in this document, or quote the value"
            raise _refusal(event, f"unknown alias *{event.anchor}", fix)
        value = self._anchors[event.anchor]
        encoded = orjson.dumps(value)
        self._alias_bytes += len(encoded)
        if self._alias_bytes > MAX_ALIAS_BYTES:
            what = f"aliases expand to more than {MAX_ALIAS_BYTES >> 20} MiB"
            raise _refusal(event, what, "use fewer aliases, or split the file")
        if depth + _height(value) > MAX_DEPTH:
            raise _too_deep(event)
        return orjson.loads(encoded)


def _scalar(event: Any) -> scalars.Scalar:
    text: str = event.value
    if event.tag:
        value = _tagged(event)
    elif event.style:
        return text
    else:
        value = scalars.resolve(text)
    if isinstance(value, float) and not math.isfinite(value):
        raise _refusal(event, f"{text} is not a number that JSON can hold", "quote it")
    return value


def _tagged(event: Any) -> scalars.Scalar:
    """Like kubectl, reads a scalar with an unknown tag as a string."""
    try:
        if event.tag == f"{_TAG}binary":
            return base64.b64decode(event.value).decode()
        if event.tag not in _TAGGED_TYPES:
            return str(event.value)
        if type(value := scalars.resolve(event.value)) in _TAGGED_TYPES[event.tag]:
            return value
    except ValueError:
        pass
    tag = event.tag.replace(_TAG, "!!")
    raise _refusal(event, f"the value does not fit its tag {tag}", "remove the tag")


def _key(event: Any, key: Any) -> str:
    if isinstance(key, str):
        return key
    if key is None:
        raise _refusal(event, "a key is null", "name it, or quote it")
    if isinstance(key, dict | list):
        fix = "quote a value that starts with {{, or render the template first"
        raise _refusal(event, "a key is an object or a list", fix)
    return orjson.dumps(key).decode()


def _merged(event: Any, value: Any) -> Json:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, dict) for part in parts):
        raise _refusal(event, "<< merges only objects", "give it an object or a list of objects")
    return {key: item for part in reversed(parts) for key, item in part.items()}


def _height(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=0)


def _too_deep(event: Any) -> yaml.MarkedYAMLError:
    return _refusal(event, f"nested more than {MAX_DEPTH} levels deep", "flatten it")
