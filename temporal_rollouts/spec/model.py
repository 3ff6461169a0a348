"""The base of every manifest model, and the walk that gathers all of a manifest's problems."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from temporal_rollouts.errors import Problem
from temporal_rollouts.spec.typos import unknown_field

Count = Annotated[int, Field(ge=0, le=2**31 - 1)]

MOST_REPLICAS = 150_000
"""More is a slip of the hand, which would fill the cluster before anyone noticed."""
Replicas = Annotated[int, Field(ge=0, le=MOST_REPLICAS)]

_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a mapping",
    "string_type": "a string, in quotes",
}


class Model(BaseModel):
    # Unknown fields are let in so that `problems` can name them, with their likely spelling.
    model_config = ConfigDict(
        alias_generator=to_camel, extra="allow", frozen=True, strict=True, defer_build=True
    )

    unsupported: ClassVar[tuple[str, ...]] = ()
    """Fields that upstream defines and that are refused, rather than ignored."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    @classmethod
    def parse(cls, data: object, path: str) -> tuple[Self | None, list[Problem]]:
        """The model if it is valid, else everything that is wrong with it."""
        try:
            model = cls.model_validate(data)
        except ValidationError as error:
            return None, [_problem(path, details) for details in error.errors()]
        problems = list(model._problems(path))
        return (None if problems else model), problems

    def written(self) -> dict[str, Any]:
        """As the user wrote it, with no defaults."""
        return self.model_dump(by_alias=True, exclude_unset=True)

    def check(self) -> Iterator[Problem]:
        """Rules across fields. Each problem's field is relative to this model."""
        return iter(())

    @classmethod
    def unknown(cls, path: str, name: str, known: list[str]) -> Problem:
        return unknown_field(path, name, known)

    def _problems(self, path: str) -> Iterator[Problem]:
        names = _field_names(type(self))
        for name in self.model_extra or ():
            if name in self.unsupported:
                yield Problem(f"{path}.{name}", "not supported by this version", "remove it")
            else:
                yield self.unknown(path, name, [*names.values(), *self.unsupported])
        for name, written in names.items():
            if (value := getattr(self, name)) is None:
                continue
            if isinstance(value, Model):
                yield from value._problems(f"{path}.{written}")
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    if isinstance(item, Model):
                        yield from item._problems(f"{path}.{written}[{index}]")
        if not self.model_extra:  # A misspelt field would also be reported as a missing one.
            for problem in self.check():
                yield replace(problem, field=f"{path}.{problem.field}".rstrip("."))


@cache
def _field_names(model: type[Model]) -> dict[str, str]:
    """As manifests have them, by attribute."""
    return {name: field.alias or name for name, field in model.model_fields.items()}


def _problem(path: str, error: ErrorDetails) -> Problem:
    field = path + "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in error["loc"])
    if error["type"] == "missing":
        return Problem(field, "missing", "add it")
    if error["type"] == "value_error":
        what, _, fix = str(error["ctx"]["error"]).rpartition("; ")
        return Problem(field, what, fix)
    given = repr(error["input"])
    what = f"{given if len(given) < 40 else 'this value'} is not valid here"
    if expected := _EXPECTED.get(error["type"]):
        return Problem(field, what, f"write {expected}")
    return Problem(field, what, "it " + error["msg"].partition(" ")[2])
