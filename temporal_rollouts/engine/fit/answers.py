"""What `explain` and `place` say. Pods and budgets are named as `namespace/name`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

type Verdict = Literal["fits", "no", "unknown"]


class Unmodelled(Exception):
    """Input that these rules cannot judge. It ends as "unknown", and never reaches a caller."""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class Reason(NamedTuple):
    text: str
    nodes: int

    def __str__(self) -> str:
        return f"{counted(self.nodes, 'node')}: {self.text}"


def grouped(by_node: Iterable[Iterable[str]]) -> tuple[Reason, ...]:
    """The commonest first."""
    counts = Counter(text for reasons in by_node for text in reasons)
    return tuple(Reason(*each) for each in sorted(counts.items(), key=lambda c: (-c[1], c[0])))


@dataclass(frozen=True)
class Shortage:
    """One thing in the way. `text` says it all; `amount` is in the units of `demand`."""

    kind: Literal["resource", "nodes", "quota", "limit range", "admission"]
    text: str
    name: str = ""  # Of the quota or limit range.
    resource: str = ""
    amount: int = 0

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Placement:
    verdict: Verdict
    # Why each node turns the pod away as things stand; empty where it would take it.
    nodes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unmodelled: tuple[str, ...] = ()
    refusals: tuple[Shortage, ...] = ()  # Why the API server would not create it.
    preempted: tuple[str, ...] = ()  # Set when it fits only in their place.
    budgets: tuple[str, ...] = ()

    @property
    def groups(self) -> tuple[Reason, ...]:
        return grouped(self.nodes.values())


@dataclass(frozen=True)
class Fit:
    verdict: Verdict
    placed: int = 0  # Groups of which every pod has a node.
    short: tuple[Shortage, ...] = ()
    groups: tuple[Reason, ...] = ()  # For the first pod that found no node.
    unmodelled: tuple[str, ...] = ()
    preempted: tuple[str, ...] = ()
    budgets: tuple[str, ...] = ()
