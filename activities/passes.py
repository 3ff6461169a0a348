"""What the stages of one pass over an object share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from temporal_rollouts.activities.drivers.driver import Driver
from temporal_rollouts.engine.events import Event
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.messages import Command, Ref
from temporal_rollouts.spec.resources import Json


@dataclass(frozen=True)
class Served:
    """One kind, as this worker sees it."""

    owners: Cache[Owner]
    driver: Driver


class Roster:
    """The kinds that this worker serves, or soon will."""

    def __init__(self) -> None:
        self.kinds: dict[str, Served] = {}
        self.filling: dict[str, Served] = {}
        """Kinds whose caches are not full yet."""
        self.has_looked = False

    def early(self, kind: str) -> Served | None:
        """If its aborts are served while its caches fill."""
        served = self.filling.get(kind)
        return served if served and served.driver.loads_all else None

    def is_coming(self, kind: str) -> bool:
        """It may well be served in a moment."""
        return kind in self.filling or not self.has_looked


@dataclass
class Pass:
    """What one pass learns across its attempts."""

    api: Api
    served: Served
    ref: Ref
    turn: Sequence[Command] | None
    fresh: bool
    """Someone has just written, and the watches may not have told of it."""
    taken: frozenset[str] = frozenset()
    first_sight: bool = False
    """No pass of this term has seen the object before."""
    thought: float = 0
    rehearsed: dict[str, str] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)

    async def patch(self, owner: Owner, subresource: str, changes: Json) -> Owner:
        owners = self.served.owners
        body = changes | {"metadata": changes.get("metadata", {}) | owner.precondition}
        async with owners.writing(owner.ref.namespace, owner.ref.name):
            stored = await self.api.patch(owner.path + subresource, body)
        owners.put(stored)
        return owner.after(stored)
