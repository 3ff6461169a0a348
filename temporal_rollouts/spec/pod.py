"""An offline check of a pod template, against the schema in the Kubernetes client's models.

It finds the common mistakes, not all that the API server would, and refuses nothing valid.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from types import NoneType
from typing import Annotated, Any, Union, get_args, get_origin

from temporal_rollouts.errors import Problem
from temporal_rollouts.spec import typos
from temporal_rollouts.spec.resources import Json

# Takes a value that is not null, and its path.
type _Check = Callable[[Any, str], Iterator[Problem]]

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_CONTAINER_NAME = re.compile(rf"(?=.{{1,63}}\Z){_DNS_LABEL}")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_LABEL_KEY = re.compile(
    rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?(?=.){_LABEL_VALUE.pattern}", re.ASCII
)
_LABEL_RULE = "up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
_QUANTITY = re.compile(r"(?=.)[-+]?[0-9]*(\.[0-9]*)?([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?")
_NEGATIVE = re.compile(r"-[0.]*[1-9]")

# The schema requires these, but the API server takes their absence as zero or empty.
_MAY_BE_ABSENT = {
    "V1HTTPHeader.value",
    "V1ISCSIVolumeSource.lun",
    "V1PreferredSchedulingTerm.preference",
    "V1ScaleIOVolumeSource.secretRef",
    "V1SleepAction.seconds",
    "V1Sysctl.value",
    *(f"V1OwnerReference.{name}" for name in ("apiVersion", "kind", "name", "uid")),
}
# The reverse: optional in the schema, and required by the API server.
_MUST_BE_PRESENT = {"V1Container.image", "V1PodTemplateSpec.spec"}

_TYPE_NAMES: dict[type, str] = {
    str: "a string",
    int: "an integer",
    float: "a decimal number",
    bool: "a boolean",
    list: "a list",
    dict: "an object",
}


def problems(template: Json, field: str) -> list[Problem]:
    """What is wrong with a PodTemplateSpec that lies at the given path."""
    # Importing the client takes a quarter of a second, which most commands need not pay.
    from kubernetes.client import V1PodTemplateSpec

    found = list(_object(V1PodTemplateSpec, template, field))
    match template:
        case {"spec": dict(spec)}:
            found += _containers(spec, f"{field}.spec")
    return found


def _containers(spec: Json, path: str) -> Iterator[Problem]:
    if spec.get("containers") == []:
        yield Problem(f"{path}.containers", "empty", "add a container")
    if spec.get("ephemeralContainers"):
        fix = "remove it, and add them to a running pod with `kubectl debug`"
        yield Problem(f"{path}.ephemeralContainers", "not allowed in a template", fix)
    owners: dict[str, str] = {}
    for owner, name in _container_names(spec):
        field = f"{path}.{owner}.name"
        if not _CONTAINER_NAME.fullmatch(name):
            fix = "use up to 63 lower-case letters, digits or '-', with no '-' at either end"
            yield Problem(field, f"{name!r} is not a valid name", fix)
        elif owners.setdefault(name, owner) != owner:
            yield Problem(field, f"{name!r} is also the name of {owners[name]}", "rename one")


def _container_names(spec: Json) -> Iterator[tuple[str, str]]:
    for group in ("containers", "initContainers"):
        for index, container in enumerate(spec[group] if type(spec.get(group)) is list else []):
            match container:
                case {"name": str(name)} if name:
                    yield f"{group}[{index}]", name


@dataclass(frozen=True, slots=True)
class _Field:
    check: _Check
    required: bool


@cache
def _fields(model: Any) -> dict[str, _Field]:
    fields = {}
    for attribute, info in model.model_fields.items():
        name = info.serialization_alias or attribute
        full_name = f"{model.__name__}.{name}"
        required = info.is_required() and full_name not in _MAY_BE_ABSENT
        check = _STRINGS_WITH_RULES.get(name) or _check_for(info.annotation)
        fields[name] = _Field(check, required or full_name in _MUST_BE_PRESENT)
    return fields


def _check_for(annotation: Any) -> _Check:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _check_for(arguments[0])
    if origin is Union:
        choices = [choice for choice in arguments if choice is not NoneType]
        # The only true union is a port, given by number or by name.
        return _check_for(choices[0]) if len(choices) == 1 else partial(_typed, (int, str))
    if origin is list:
        return partial(_list, _check_for(arguments[0]), hasattr(arguments[0], "model_fields"))
    if origin is dict:
        anything = arguments[1] is Any
        return partial(_typed, (dict,)) if anything else partial(_map, _check_for(arguments[1]))
    if hasattr(annotation, "model_fields"):
        return partial(_object, annotation)
    return partial(_typed, (str if annotation is datetime else annotation,))


def _object(model: Any, value: Any, path: str) -> Iterator[Problem]:
    if not isinstance(value, dict):
        yield from _typed((dict,), value, path)
        return
    fields = _fields(model)
    for name, item in value.items():
        if name not in fields:
            yield typos.unknown_field(path, name, fields)
        elif item is not None:
            yield from fields[name].check(item, f"{path}.{name}")
    # A misspelt field is one mistake, so it is not also reported as missing.
    misspelt = {typos.closest(name, fields) for name in value.keys() - fields}
    for name, field in fields.items():
        if field.required and value.get(name) in (None, "") and name not in misspelt:
            yield Problem(f"{path}.{name}", "missing", "add it")


def _list(check: _Check, of_objects: bool, value: Any, path: str) -> Iterator[Problem]:
    yield from _typed((list,), value, path)
    for index, item in enumerate(value if isinstance(value, list) else []):
        # The API server reads a stray dash as an empty item.
        if item is not None or of_objects:
            yield from check({} if item is None else item, f"{path}[{index}]")


def _map(check: _Check, value: Any, path: str) -> Iterator[Problem]:
    yield from _typed((dict,), value, path)
    for key, item in value.items() if isinstance(value, dict) else []:
        if item is not None:
            yield from check(item, f"{path}.{key}")


def _typed(types: tuple[type, ...], value: Any, path: str) -> Iterator[Problem]:
    if type(value) not in types:
        wanted = " or ".join(_TYPE_NAMES[each] for each in types)
        what = f"must be {wanted}, not {_TYPE_NAMES.get(type(value), 'null')}"
        yield Problem(path, what, _type_fix(types[0], value))


def _type_fix(wanted: type, value: Any) -> str:
    if wanted is str:
        return "quote it" if isinstance(value, int | float) else "write one quoted value"
    if wanted is int:
        quoted = isinstance(value, str) and value.removeprefix("-").isdecimal()
        return "remove the quotes" if quoted else "write a whole number"
    if wanted is bool:
        return "write true or false, without quotes"
    if wanted is list:
        return "start each item with a dash"
    return "write it as `key: value` lines, without dashes"


def _quantity(value: Any, path: str) -> Iterator[Problem]:
    text = str(value).strip()
    if isinstance(value, dict | list):
        yield from _typed((str, int), value, path)
    elif not _QUANTITY.fullmatch(text):
        yield Problem(path, f"{text!r} is not a quantity", "write it like 2, 500m or 128Mi")
    elif _NEGATIVE.match(text):
        yield Problem(path, f"{text} is negative", "use 0 or more")


def _labels(value: Any, path: str) -> Iterator[Problem]:
    yield from _map(partial(_typed, (str,)), value, path)
    for key, item in value.items() if isinstance(value, dict) else []:
        if not _LABEL_KEY.fullmatch(key):
            fix = f"after an optional prefix such as example.com/, use {_LABEL_RULE}"
            yield Problem(f"{path}.{key}", "not a valid label key", fix)
        if isinstance(item, str) and not _LABEL_VALUE.fullmatch(item):
            what = f"{item!r} is not a valid label value"
            yield Problem(f"{path}.{key}", what, f"use {_LABEL_RULE}")


# The models type these as plain strings. Each name means the same wherever it occurs in a pod.
_STRINGS_WITH_RULES: dict[str, _Check] = {
    **dict.fromkeys(["divisor", "sizeLimit"], _quantity),
    **dict.fromkeys(["limits", "overhead", "requests"], partial(_map, _quantity)),
    **dict.fromkeys(["labels", "matchLabels", "nodeSelector"], _labels),
}
