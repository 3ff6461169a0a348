"""What is done to a Rollout's pods directly. They are listed when needed, and never watched."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import batched, starmap

from temporal_rollouts.activities.drivers.children import Handle
from temporal_rollouts.activities.drivers.replicaset import ReplicaSet
from temporal_rollouts.engine import conditions, ephemeral, restart
from temporal_rollouts.engine.facts import Facts, Pod, Remarks
from temporal_rollouts.kube.api import Api, ApiError, Conflict, Forbidden, NotFound
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.kube.writes import until_no_conflict
from temporal_rollouts.spec.resources import GROUP, PODS, Json
from temporal_rollouts.spec.rollout import HASH_LABEL
from temporal_rollouts.spec.times import epoch

BLOCKED = f"{GROUP}/PodsBlocked"

_AT_ONCE = 10
_RECOUNT_SECONDS = 1


@contextmanager
def noting(refusals: list[str], what: str) -> Iterator[None]:
    """A refusal goes to the status, and must not hold up scaling or an abort."""
    try:
        yield
    except Conflict:
        raise
    except ApiError as refusal:
        refusals.append(f"cannot {what}: {refusal}")


class Pods:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._troubles: dict[str, str] = {}

    def remember(self, owner: Owner, refusals: Sequence[str]) -> bool:
        """Keeps the first for the next pass to report, and says whether trouble began or ended.

        New words are no news: a webhook may never give the same answer twice.
        """
        before = self._troubles.pop(owner.uid, None)
        if refusals:
            self._troubles[owner.uid] = refusals[0]
        return bool(before) != bool(refusals)

    async def inspect(
        self, owner: Owner, facts: Facts, sets: Mapping[str, ReplicaSet], now: float
    ) -> Facts:
        refusals = [self._troubles[owner.uid]] if owner.uid in self._troubles else []
        if pending := restart.pending(facts, owner.status):
            facts = replace(facts, restart=pending)
            with noting(refusals, "list pods"):
                if pending.cutoff <= now:
                    found = await self._of(owner, list(sets.values()))
                    pods = [_pod(obj, child, now) for obj, child in found]
                    facts = restart.observe(facts, pending, pods)
        if not refusals and not conditions.find(owner.status, BLOCKED):
            return facts
        condition = (True, "Refused", refusals[0]) if refusals else None
        remarks = Remarks({**facts.remarks.conditions, BLOCKED: condition}, facts.remarks.fields)
        return replace(facts, pod_trouble=refusals[0] if refusals else "", remarks=remarks)

    async def recount(self, owner: Owner, child: ReplicaSet, now: float) -> ReplicaSet:
        """Its controller reports the new size before it sees the pods that it has just made."""
        try:
            extra = max(child.lingering, len(await self._of(owner, [child])) - child.want)
        except Forbidden:  # The status is then all that there is to go by.
            extra = child.lingering
        again = now + _RECOUNT_SECONDS if extra else None
        return replace(child, lingering=extra, changes_at=again, recounted=True)

    async def evict(self, owner: Owner, pods: Sequence[Pod], refusals: list[str]) -> None:
        """One refusal speaks for the rest of a revision, whose pods have the same labels."""
        for hash_ in dict.fromkeys(pod.hash for pod in pods):
            with noting(refusals, "evict a pod"):
                for pod in (pod for pod in pods if pod.hash == hash_):
                    eviction = {
                        "apiVersion": "policy/v1",
                        "kind": "Eviction",
                        "metadata": {"name": pod.name},
                        "deleteOptions": {"preconditions": {"uid": pod.uid}},
                    }
                    with suppress(NotFound):
                        path = PODS.path(owner.ref.namespace, pod.name)
                        await self._api.create(f"{path}/eviction", eviction)

    async def relabel(self, owner: Owner, child: ReplicaSet) -> None:
        """Stops at the first batch with a refusal, which is likely to hold for the rest."""
        owed = ephemeral.noted(child.annotations, ephemeral.OWED)
        due = [
            (PODS.path(owner.ref.namespace, obj["metadata"]["name"]), changes)
            for obj, _ in await self._of(owner, [child])
            if (changes := ephemeral.missing(obj["metadata"], owed))
        ]
        for some in batched(due, _AT_ONCE, strict=False):
            patches = starmap(self._patch, some)
            # All are awaited, so that no write outlives its pass.
            for failure in filter(None, await asyncio.gather(*patches, return_exceptions=True)):
                raise failure

    async def _patch(self, path: str, changes: Json) -> None:
        with suppress(NotFound):
            await until_no_conflict(lambda: self._api.patch(path, {"metadata": changes}))

    async def _of(self, owner: Owner, sets: Sequence[ReplicaSet]) -> list[tuple[Json, ReplicaSet]]:
        """The pods that these ReplicaSets count, each with its own."""
        if not sets:
            return []
        by_uid = {child.handle.uid: child for child in sets}
        selector = f"{HASH_LABEL} in ({','.join(child.hash for child in sets)})"
        return [
            (obj, child)
            for obj in await self._api.items(PODS.path(owner.ref.namespace), labelSelector=selector)
            if (child := by_uid.get(Handle.of(obj).owner or ""))
            and "deletionTimestamp" not in obj["metadata"]
            and obj["status"].get("phase") not in ("Succeeded", "Failed")
        ]


def _pod(obj: Json, child: ReplicaSet, now: float) -> Pod:
    meta, condition = obj["metadata"], conditions.find(obj["status"], "Ready") or {}
    ready, since = condition.get("status") == "True", condition.get("lastTransitionTime")
    matured = not child.min_ready or bool(since and epoch(since) + child.min_ready <= now)
    created = epoch(meta["creationTimestamp"])
    return Pod(meta["name"], meta["uid"], child.hash, created, ready, ready and matured)
