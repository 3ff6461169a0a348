"""The children of one type: their cache, and conditional writes that keep it up to date."""

from collections.abc import AsyncIterator, Callable, Collection, Hashable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple, Protocol, Self

from temporal_rollouts.engine.facts import Blocker
from temporal_rollouts.kube.api import MERGE_PATCH, Api, ApiError, Conflict
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.kube.owner import Stored
from temporal_rollouts.spec.edits import merged
from temporal_rollouts.spec.resources import Json, Resource, dig


class Handle(NamedTuple):
    """One version of one object."""

    namespace: str
    name: str
    uid: str
    version: str
    owner: str | None
    owner_kind: str | None

    @classmethod
    def of(cls, obj: Json) -> Self:
        meta = obj["metadata"]
        boss: Json = next(
            (ref for ref in meta.get("ownerReferences", ()) if ref.get("controller")), {}
        )
        identity = meta["namespace"], meta["name"], meta["uid"], meta["resourceVersion"]
        return cls(*identity, boss.get("uid"), boss.get("kind"))

    @property
    def precondition(self) -> Json:
        return {"uid": self.uid, "resourceVersion": self.version}


class Child(Protocol):
    @property
    def handle(self) -> Handle: ...


class Children[C: Child]:
    def __init__(
        self,
        api: Api,
        resource: Resource,
        namespace: str | None,
        trim: Callable[[Json], C | None],
        index: Callable[[C], Hashable],
        selector: str = "",
    ) -> None:
        self.resource = resource
        self.cache = Cache(
            api, resource, trim, namespace=namespace, index=index, labelSelector=selector
        )
        self._api = api
        self._unsure: dict[tuple[str, str | None], set[str]] = {}
        """Names, by namespace and owner's UID."""

    def named_after(self, owner: Stored) -> Collection[C]:
        """For children indexed by namespace and owner's name, whoever controls them."""
        return self.cache.group((owner.ref.namespace, owner.ref.name))

    def owned_by(self, owner: Stored) -> list[C]:
        return [child for child in self.named_after(owner) if child.handle.owner == owner.uid]

    def owned_elsewhere(self, owner: Stored) -> Blocker | None:
        for child in self.named_after(owner):
            if child.handle.owner_kind not in (None, owner.ref.kind):
                return Blocker(
                    "OwnedElsewhere",
                    f"{self.resource.kind} {child.handle.name} belongs to a"
                    f" {child.handle.owner_kind}; remove what the other controller made,"
                    " or use another name",
                )
        return None

    async def load(self, namespace: str, selector: str) -> list[Json]:
        found = await self._api.items(self.resource.path(namespace), labelSelector=selector)
        for obj in found:
            self.cache.put(obj)
        return found

    async def recheck(self, owner: Stored) -> None:
        """Reads back each child whose write got no answer, so that no plan counts without it.

        Only its own and orphans: in a crowd, an abort would wait for everyone else's.
        """
        namespace = owner.ref.namespace
        for key in (namespace, owner.uid), (namespace, None):
            for name in (names := self._unsure.get(key, set())).copy():
                await self.cache.refresh(namespace, name)
                names.discard(name)
            if not self._unsure.get(key):
                self._unsure.pop(key, None)

    async def create(self, owner: Stored, body: Json, **query: str) -> Json:
        """On a conflict, the cache has the object that is in the way, if it is of interest."""
        typed = {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        body = merged(body | typed, {"metadata": {"ownerReferences": [owner.controller_reference]}})
        try:
            with self._answered(owner.ref.namespace, body["metadata"]["name"], owner.uid):
                stored = await self._api.create(
                    self.resource.path(owner.ref.namespace), body, **query
                )
        except Conflict:
            await self.cache.refresh(owner.ref.namespace, body["metadata"]["name"])
            raise
        if "dryRun" not in query:
            self.cache.put(stored)
        return stored

    async def rehearse(self, owner: Stored, body: Json) -> Json:
        return await self.create(owner, body, dryRun="All", fieldValidation="Strict")

    async def patch(
        self, child: Handle, body: Json, style: str = MERGE_PATCH, part: str = ""
    ) -> Handle:
        path = self.resource.path(child.namespace, child.name) + part
        async with self._writing(child):
            stored = await self._api.patch(
                path, merged(body, {"metadata": child.precondition}), style
            )
        self.cache.put(stored)
        return Handle.of(stored)

    async def annotate(self, child: Handle, annotations: Json) -> Handle:
        return await self.patch(child, {"metadata": {"annotations": annotations}})

    async def delete(self, child: Handle, propagation: str = "Background") -> None:
        options = {"preconditions": child.precondition, "propagationPolicy": propagation}
        async with self._writing(child):
            reply = await self._api.delete(self.resource.path(child.namespace, child.name), options)
        if dig(reply, "metadata", "deletionTimestamp"):
            self.cache.put(reply)
        else:
            self.cache.forget(child.namespace, child.name)

    async def adopt(self, owner: Stored, candidates: Iterable[C]) -> None:
        if orphans := [child.handle for child in candidates if child.handle.owner is None]:
            # The cache may not show yet that the owner is being deleted, leaving these behind.
            live = dig(await self._api.find(owner.path), "metadata") or {}
            if live.get("uid") != owner.uid or "deletionTimestamp" in live:
                raise Conflict(409, "the object is being deleted")
        for orphan in orphans:
            await self.patch(
                orphan, {"metadata": {"ownerReferences": [owner.controller_reference]}}
            )

    @asynccontextmanager
    async def _writing(self, child: Handle) -> AsyncIterator[None]:
        with self._answered(child.namespace, child.name, child.owner):
            async with self.cache.writing(child.namespace, child.name):
                yield

    @contextmanager
    def _answered(self, namespace: str, name: str, owner: str | None) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # Cancellation too: the request may be on its way.
            if not isinstance(error, ApiError) or error.status >= 500:
                self._unsure.setdefault((namespace, owner), set()).add(name)
            raise
