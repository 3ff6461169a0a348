"""Selectors of pods and nodes, and tolerations, in a form that is quick to match and to hash."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from temporal_rollouts.engine.fit.answers import Unmodelled
from temporal_rollouts.spec.resources import Json
from temporal_rollouts.spec.values import integer

type Labels = Mapping[str, str]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Clause(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Labels) -> bool:
        key, operator, values = self
        if operator == "In":
            return labels.get(key) in values
        if operator == "NotIn":
            return labels.get(key) not in values
        if operator in ("Exists", "DoesNotExist"):
            return (key in labels) == (operator == "Exists")
        have, bound = integer(labels.get(key, "")), integer(values[0]) if values else None
        if have is None or bound is None:
            return False
        return have > bound if operator == "Gt" else have < bound


type Clauses = tuple[Clause, ...]
NOTHING: Clauses = (Clause("", "In"),)


def matches(clauses: Clauses, labels: Labels) -> bool:
    for clause in clauses:  # noqa: SIM110  Twice as quick as all(), in the innermost loop.
        if not clause.holds(labels):
            return False
    return True


def equalities(labels: Labels | None) -> Clauses:
    return tuple(Clause(key, "In", (value,)) for key, value in (labels or {}).items())


def expressions(written: Iterable[Json] | None) -> Clauses:
    clauses = tuple(
        Clause(each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in written or ()
    )
    for clause in clauses:
        if clause.operator not in ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"):
            raise Unmodelled(f"the selector operator {clause.operator}")
    return clauses


def selector(written: Json | None) -> Clauses:
    """An absent selector matches nothing, and an empty one everything."""
    if written is None:
        return NOTHING
    return equalities(written.get("matchLabels")) + expressions(written.get("matchExpressions"))


def keyed(rule: Json, own: Labels) -> Clauses:
    """A rule's selector, narrowed by the labels of the pod that has the rule."""
    return selector(rule.get("labelSelector")) + tuple(
        Clause(key, operator, (own[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in rule.get(field) or ()
        if key in own
    )


class Term(NamedTuple):
    """Some pods, and the node label whose values divide them into domains."""

    key: str
    clauses: Clauses
    namespaces: frozenset[str] | None  # None is all of them.

    def covers(self, namespace: str, labels: Labels) -> bool:
        within = self.namespaces is None or namespace in self.namespaces
        return within and matches(self.clauses, labels)


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key


class Toleration(NamedTuple):
    key: str = ""
    value: str | None = None  # None is any.
    effect: str = ""

    @classmethod
    def of(cls, written: Json) -> Toleration:
        operator = written.get("operator") or "Equal"
        if operator not in ("Equal", "Exists"):
            raise Unmodelled(f"the toleration operator {operator}")
        value = written.get("value") or "" if operator == "Equal" else None
        return cls(written.get("key") or "", value, written.get("effect") or "")

    def allows(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )
