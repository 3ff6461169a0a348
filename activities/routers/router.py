"""What a router is given, and what it answers. Routers only read; the writes are made for them."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.resources import Json, Resource, dig
from temporal_rollouts.spec.routers import RouterSettings
from temporal_rollouts.spec.steps import HeaderRoute, MirrorRoute

MANAGED_BY = "argo-rollouts.argoproj.io/managed-by-rollouts"


class Side(NamedTuple):
    service: str
    """Empty where the router needs no Services."""
    hash: str
    """Empty before the first revision is up, and once the Rollout has let go."""
    weight: int


@dataclass(frozen=True)
class Split:
    owner: Owner
    stable: Side
    canary: Side
    headers: Sequence[HeaderRoute]
    mirrors: Sequence[MirrorRoute]
    managed: Sequence[str]
    """The names of the routes that are ours to add and remove, in order of precedence."""
    arms: Sequence[Side] = ()
    """An experiment's Services. Stable's weight is already less theirs."""


class Edit(NamedTuple):
    """An object as it is and as it should be. None stands for absent."""

    resource: Resource
    before: Json | None
    after: Json | None

    @property
    def name(self) -> str:
        return str(dig(self.after or self.before, "metadata", "name"))


class Reader(Protocol):
    """Objects in the Rollout's namespace. They are shared, so copy one before changing it."""

    async def find(self, resource: Resource, name: str) -> Json | None: ...

    async def get(self, resource: Resource, name: str) -> Json:
        """Raises Misconfigured, naming the object or its CRD."""

    async def matching(
        self, resource: Resource, labels: Mapping[str, str] | None = None
    ) -> list[Json]: ...

    async def served(self, *versions: Resource) -> Resource:
        """The first of these that the cluster has. Raises Misconfigured if it has none."""


class Router[Settings: RouterSettings]:
    def __init__(self, settings: Settings, split: Split, read: Reader) -> None:
        self.settings, self.split, self.read = settings, split, read

    def edits(self) -> AsyncIterator[Edit]:
        """Changes only our part of an object. With the split in place, each `after` is `before`."""
        raise NotImplementedError

    async def pending(self) -> str | None:
        """Once nothing is left to edit: why the split is not in effect yet, if it is not."""
        return None
