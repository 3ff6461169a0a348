"""What the converger needs from a driver."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Container, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from temporal_rollouts.activities.drivers.children import Children
from temporal_rollouts.engine.events import Event
from temporal_rollouts.engine.facts import Blocker, Facts, Remarks, Revision, State
from temporal_rollouts.engine.plan import Plan
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.messages import Branch
from temporal_rollouts.spec.resources import Json
from temporal_rollouts.spec.values import Requirement, Selector


class NameTaken(Exception):
    """Someone else's object has the name of what was to be created. It holds the hash or name."""


class PodSet(NamedTuple):
    label: str
    """One that the pods of every object of the kind have, so that they can share a watch."""
    value: str
    selector: Selector

    @classmethod
    def of(cls, label: str, value: str, labels: Mapping[str, str], *terms: Requirement) -> Self:
        selector = Selector(matchLabels={**labels, label: value}, matchExpressions=list(terms))
        return cls(label, value, selector)


def one_of(label: str, values: Iterable[str]) -> Requirement:
    return Requirement(key=label, operator="In", values=sorted(values))


class Driver(ABC):
    """Every write may be repeated. One that conflicts refreshes the cache first."""

    loads_all: ClassVar[bool] = False
    """`load` finds all that a pass needs, so an abort need not wait for the caches."""

    def __init__(self, api: Api, *children: Children[Any]) -> None:
        self.on_change: Callable[[str], None] = lambda _: None
        """Hears the UID of each object that should be converged again."""
        self._api = api
        self._children = children
        self._caches: list[Cache[Any]] = [each.cache for each in children]
        for each in children:
            each.cache.on_change = self._child_changed

    @property
    def refused(self) -> bool:
        return any(each.refused and not each.synced.is_set() for each in self._caches)

    async def run(self) -> None:
        await asyncio.gather(*(each.run() for each in self._caches))

    async def synced(self) -> None:
        for each in self._caches:
            await each.synced.wait()

    async def recheck(self, owner: Owner) -> None:
        for each in self._children:
            await each.recheck(owner)

    @abstractmethod
    async def load(self, owner: Owner) -> Mapping[str, Json]:
        """Fills the caches for one object with no watch, and returns its templates by hash."""

    async def resolve(self, owner: Owner, *, fresh: bool) -> Owner:
        """With the workload that it refers to. `fresh` does not trust a cache for that."""
        return owner

    @abstractmethod
    async def admit(self, owner: Owner, intent: Intent) -> Blocker | None:
        """Adopts orphans, and says what in the cluster stands in the way of a valid spec."""

    @abstractmethod
    def observe(
        self, owner: Owner, intent: Intent, state: State, now: float
    ) -> Mapping[str, Revision]:
        """From the caches. `carry_out` acts on these records, whatever has changed since."""

    async def inspect(self, owner: Owner, facts: Facts) -> Facts:
        """Adds what no cache holds, for the few passes that need it."""
        return facts

    async def sweep(self, namespace: str | None) -> None:
        """Lets go on behalf of objects that were deleted while no worker ran."""
        return

    async def awaiting(self, owner: Owner, state: State) -> str | None:
        """Why the stored routing is not in effect yet."""
        return None

    async def let_go(self, owner: Owner) -> None:  # noqa: B027
        """The object is gone. Undoes what Kubernetes will not remove with it."""

    def remarks(self, owner: Owner, intent: Intent, pool: Mapping[str, Revision]) -> Remarks:
        return Remarks()

    def tree(self, pool: Mapping[str, Revision]) -> tuple[Branch, ...]:
        """The units, if they have parts that are worth showing."""
        return ()

    @abstractmethod
    def pods_of(self, owner: Owner, facts: Facts, hash_: str) -> PodSet | None:
        """The pods of a revision's units, under a valid spec."""

    def suspects(self, owner: Owner, facts: Facts, state: State) -> Container[str] | None:
        """The pods that an update has changed, unless those are all of its revision's."""
        return None

    @abstractmethod
    async def rehearse(self, owner: Owner, intent: Intent) -> str:
        """Has the API server judge a template, and returns the digest of what it would store."""

    @abstractmethod
    async def fence(self, owner: Owner, term: str) -> None:
        """Touches the children, so that writes planned by an earlier Lease holder conflict."""

    @abstractmethod
    def carry_out(self, owner: Owner, plan: Plan) -> AsyncIterator[Event]:
        """Yields an event for each change that took effect."""

    def _child_changed(self, *versions: Any) -> None:
        for uid in {child.handle.owner for child in versions if child} - {None}:
            self.on_change(uid)
