"""Revisions kept in ControllerRevisions, for kinds that have no ReplicaSets to keep them in."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from temporal_rollouts.activities.drivers.children import Children, Handle
from temporal_rollouts.activities.drivers.driver import NameTaken
from temporal_rollouts.engine import bookkeeping, events, journal
from temporal_rollouts.engine.events import Event
from temporal_rollouts.engine.facts import Revision
from temporal_rollouts.engine.plan import Plan
from temporal_rollouts.kube.api import Api, Conflict, NotFound
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.hashing import digest
from temporal_rollouts.spec.kinds import Kind
from temporal_rollouts.spec.resources import CONTROLLER_REVISIONS, GROUP, Json, dig

REVISION_LABEL = f"{GROUP}/revision"

_KIND_LABEL = f"{GROUP}/kind"
_NAME_LABEL = f"{GROUP}/name"


@dataclass(frozen=True, slots=True, kw_only=True)
class Kept(Revision):
    handle: Handle
    parent: str
    data: bytes

    @property
    def template(self) -> Json:
        template: Json = orjson.loads(self.data)
        return template


class Shelf(Children[Kept]):
    def __init__(self, api: Api, kind: Kind, namespace: str | None) -> None:
        self._kind = kind
        self._selector = f"{_KIND_LABEL}={kind.name}"
        super().__init__(
            api,
            CONTROLLER_REVISIONS,
            namespace,
            self._trim,
            lambda kept: (kept.handle.namespace, kept.parent),
            self._selector,
        )

    def of(self, owner: Owner) -> dict[str, Kept]:
        return {kept.hash: kept for kept in self.owned_by(owner)}

    async def load_with(
        self, owner: Owner, parts: Iterable[Children[Any]], selector: str
    ) -> dict[str, Json]:
        """Lists its revisions and its parts at once. Gives the templates, by hash."""

        async def load(children: Children[Any]) -> None:
            with suppress(NotFound):  # The cluster lacks their CRD.
                await children.load(owner.ref.namespace, selector)

        own = self.load(owner.ref.namespace, f"{self._selector},{_NAME_LABEL}={owner.ref.name}")
        await asyncio.gather(own, *map(load, parts))
        return {hash_: kept.template for hash_, kept in self.of(owner).items()}

    async def keep(self, owner: Owner, plan: Plan, extra: Mapping[str, str]) -> Event | None:
        """Stores the current revision, with `extra` annotations, and drops old ones."""
        state, kept = plan.state, self.of(owner)
        for hash_ in kept.keys() & plan.expired:
            await self.delete(kept[hash_].handle)
        for each in self.of(owner).values():
            if entries := journal.owed(each, state):
                await self.annotate(each.handle, entries)
        if plan.facts.blocker:
            return None
        annotations = bookkeeping.of_current(owner.annotations, plan) | dict(extra)
        if current := self.of(owner).get(state.current):
            # Unlike a ReplicaSet's, they are read back by a rollback, so stale ones must go.
            stale = bookkeeping.users(current.annotations, self._kind.dialect).keys() - annotations
            if stale or not annotations.items() <= current.annotations.items():
                metadata: Json = {"annotations": dict.fromkeys(stale) | annotations}
                await self.patch(current.handle, {"metadata": metadata, "revision": state.revision})
            return None
        name = f"{owner.ref.name}-{state.current}"
        labels = {
            _KIND_LABEL: self._kind.name,
            _NAME_LABEL: owner.ref.name,
            REVISION_LABEL: state.current,
        }
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        body = {
            "metadata": metadata,
            "revision": state.revision,
            # Any patch writes the JSON anew, in Go's order and escapes, and is refused if a byte of
            # `data` then differs. Base64 comes through unchanged.
            "data": {"template": b64encode(orjson.dumps(plan.facts.intent.template)).decode()},
        }
        try:
            await self.create(owner, body)
        except Conflict:
            if state.current not in self.of(owner):
                raise NameTaken(state.current) from None
            raise
        return events.created(self._kind.dialect.child, name, state.revision)

    def _trim(self, obj: Json) -> Kept | None:
        meta = obj["metadata"]
        labels, annotations = meta.get("labels", {}), meta.get("annotations", {})
        if labels.get(_KIND_LABEL) != self._kind.name or "deletionTimestamp" in meta:
            return None
        data = b64decode(dig(obj, "data", "template") or "") or b"{}"
        return Kept(
            hash=labels.get(REVISION_LABEL, ""),
            number=obj["revision"],
            former_numbers=bookkeeping.numbers(annotations, self._kind.dialect)[1],
            created=meta["creationTimestamp"],
            digests=(annotations.get(bookkeeping.DIGEST) or digest(orjson.loads(data)),),
            annotations=annotations,
            handle=Handle.of(obj),
            parent=labels.get(_NAME_LABEL, ""),
            data=data,
        )
