"""The driver for `Rollout`: a ReplicaSet for each revision."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import replace

import structlog

from temporal_rollouts.activities.drivers import replicaset
from temporal_rollouts.activities.drivers.children import Children, Handle
from temporal_rollouts.activities.drivers.driver import Driver, NameTaken, PodSet
from temporal_rollouts.activities.drivers.lenders import Lenders
from temporal_rollouts.activities.drivers.pods import Pods, noting
from temporal_rollouts.activities.drivers.replicaset import ReplicaSet
from temporal_rollouts.activities.lookout import Lookout
from temporal_rollouts.activities.routers import services
from temporal_rollouts.activities.routers.switchboard import Switchboard
from temporal_rollouts.engine import bookkeeping, ephemeral, events, journal, record
from temporal_rollouts.engine.events import Event
from temporal_rollouts.engine.facts import INVALID_SPEC, Blocker, Facts, Remarks, Revision, State
from temporal_rollouts.engine.plan import Plan
from temporal_rollouts.errors import Misconfigured
from temporal_rollouts.kube.api import Api, Conflict, Forbidden, Invalid
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.dialect import ARGO
from temporal_rollouts.spec.edits import difference
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.resources import REPLICA_SETS, Json, dig
from temporal_rollouts.spec.rollout import HASH_LABEL
from temporal_rollouts.spec.times import timestamp

_DESIRED = f"{ARGO.prefix}/desired-replicas"

log = structlog.get_logger()


class ReplicaSets(Driver):
    loads_all = True

    def __init__(self, api: Api, namespace: str | None) -> None:
        self._sets = Children(
            api,
            REPLICA_SETS,
            namespace,
            replicaset.trim,
            lambda rs: (rs.handle.namespace, rs.handle.owner),
            HASH_LABEL,
        )
        self._lookout = Lookout(api, namespace, lambda uid: self.on_change(uid))
        self._switchboard = Switchboard(api, self._lookout)
        self._lenders = Lenders(api, namespace, lambda uid: self.on_change(uid))
        self._pods = Pods(api)
        super().__init__(api, self._sets)

    async def run(self) -> None:
        await asyncio.gather(super().run(), self._lookout.run(), self._lenders.run())

    async def load(self, owner: Owner) -> Mapping[str, Json]:
        in_play = {owner.status.get("stableRS"), owner.status.get("currentPodHash")} - {None}
        # The selector narrows the search, unless it has changed since a revision was made.
        # Blue-green's ends in the active revision's hash.
        narrow = owner.status.get("selector", "").partition(f",{HASH_LABEL}=")[0]
        for selector in (narrow, None):
            found = await self._sets.load(
                owner.ref.namespace, ",".join(filter(None, (HASH_LABEL, selector)))
            )
            if in_play <= self._of(owner).keys():
                break
        names = {obj["metadata"]["name"] for obj in found}
        for child in self._of(owner).values():
            if child.handle.name not in names:  # It may have gone since an earlier call.
                await self._sets.cache.refresh(child.handle.namespace, child.handle.name)
        ours = (obj for obj in found if Handle.of(obj).owner == owner.uid)
        return {obj["metadata"]["labels"][HASH_LABEL]: replicaset.template(obj) for obj in ours}

    async def resolve(self, owner: Owner, *, fresh: bool) -> Owner:
        return await self._lenders.resolve(owner, fresh=fresh)

    async def admit(self, owner: Owner, intent: Intent) -> Blocker | None:
        orphans, selector = self._sets.cache.group((owner.ref.namespace, None)), intent.selector
        await self._sets.adopt(
            owner, (o for o in orphans if selector and not selector.misses(o.labels))
        )

        state = record.read(owner.status)
        if intent.traffic:
            try:
                labels = dig(intent.template, "metadata", "labels") or {}
                await self._switchboard.check(owner, intent.traffic, state, labels)
            except Misconfigured as error:
                return Blocker(INVALID_SPEC, str(error))
        if state.traffic in (None, intent.traffic) or not await self._acceptable(owner, intent):
            return None
        shrunk = state.traffic if state.routing and state.routing.weight else None
        if (
            shrunk
            and shrunk.dynamic
            and shrunk.routing != (intent.traffic and intent.traffic.routing)
        ):
            what = "trafficRouting cannot change while stable is scaled down for the canary"
            return Blocker(INVALID_SPEC, f"{what}; put it back, or abort first")
        try:  # Before the status forgets what the spec used to name.
            await self._switchboard.release(owner, state, intent.traffic)
        except (Forbidden, Invalid) as refusal:
            return Blocker(INVALID_SPEC, f"cannot let go of what it used to name: {refusal}")
        return None

    async def _acceptable(self, owner: Owner, intent: Intent) -> bool:
        """While a template is refused, the stored Services and routers stay in force."""
        if any(intent.digest in child.digests for child in self._of(owner).values()):
            return True
        with suppress(Forbidden, Invalid):
            return bool(await self.rehearse(owner, intent))
        return False

    async def awaiting(self, owner: Owner, state: State) -> str | None:
        return await self._switchboard.awaiting(owner, state)

    def remarks(self, owner: Owner, intent: Intent, pool: Mapping[str, Revision]) -> Remarks:
        if not intent.valid:
            return Remarks()
        return Remarks(fields=self._switchboard.status_fields(owner, intent.traffic))

    async def let_go(self, owner: Owner) -> None:
        live = dig(await self._api.find(owner.path), "metadata")
        # One that is still there has only moved to another instance.
        if not live or live["uid"] != owner.uid or "deletionTimestamp" in live:
            await self._switchboard.release(owner, record.read(owner.status), None)
        self._lookout.forget(owner.uid)
        self._lenders.forget(owner.uid)
        self._pods.remember(owner, ())

    async def sweep(self, namespace: str | None) -> None:
        failures: list[Exception] = []
        for ref, state in await services.orphans(self._api, namespace):
            # With no UID it owns nothing: what it made is left to the garbage collector.
            gone = Owner(ref, "", "", 0, {}, {}, b"{}", {})
            try:
                namesake = await self._api.find(gone.path)
                if not namesake or "deletionTimestamp" in namesake["metadata"]:
                    await self._switchboard.release(gone, state, None)
            except (Forbidden, Invalid) as refusal:  # It must not hold up the others.
                log.warning("cannot let go", object=str(ref), error=str(refusal))
            except Exception as error:
                failures.append(error)
            finally:
                self._lookout.forget(gone.uid)
        if failures:
            raise failures[0]

    def observe(
        self, owner: Owner, intent: Intent, state: State, now: float
    ) -> Mapping[str, Revision]:
        return self._of(owner)

    async def inspect(self, owner: Owner, facts: Facts) -> Facts:
        for child in self._of(owner).values():
            if bookkeeping.UNCOUNTED in child.annotations and not child.lagging:
                counted = await self._pods.recount(owner, child, time.time())
                facts = replace(facts, revisions={**facts.revisions, child.hash: counted})
        return await self._pods.inspect(owner, facts, self._of(owner), time.time())

    def pods_of(self, owner: Owner, facts: Facts, hash_: str) -> PodSet | None:
        if (ours := facts.intent.selector) is None:
            return None
        return PodSet.of(HASH_LABEL, hash_, ours.match_labels, *ours.match_expressions)

    async def rehearse(self, owner: Owner, intent: Intent) -> str:
        # As long a name as the real one can be, and never one that exists.
        body = replicaset.render(owner, intent, "rehearsing", 0, {})
        stored = replicaset.template(await self._sets.rehearse(owner, body))
        return replicaset.digest_among(stored, self._of(owner))

    async def fence(self, owner: Owner, term: str) -> None:
        in_play = (owner.status.get("currentPodHash"), owner.status.get("stableRS"))
        for child in self._of(owner).values():
            if (child.want or child.hash in in_play) and child.annotations.get(
                bookkeeping.TERM
            ) != term:
                await self._sets.annotate(child.handle, {bookkeeping.TERM: term})

    async def carry_out(self, owner: Owner, plan: Plan) -> AsyncIterator[Event]:
        state = plan.state
        if state.traffic and state.routing:
            async for event in self._switchboard.apply(owner, state.traffic, state.routing):
                yield event
            if (state.traffic, state.routing) != (plan.before.traffic, plan.before.routing):
                self.on_change(owner.uid)  # To see that it is in effect.
        refusals: list[str] = []
        for hash_, size in plan.sizes.items():
            child = plan.facts.revision(hash_)
            number = plan.state.revision if hash_ == plan.state.current else child.number
            if isinstance(child, ReplicaSet):
                name = child.handle.name
                if patch := replicaset.role_patch(child, plan):  # Before it makes any more pods.
                    with noting(refusals, f"update {name}"):
                        child = replace(child, handle=await self._sets.patch(child.handle, patch))
                await self._update(owner, plan, child, size)
                if hash_ in plan.expired and not size:
                    await self._sets.delete(child.handle)
            else:
                name = await self._create(owner, plan, size)
                yield events.created(ARGO.child, name, number)
            if size != child.want:
                yield events.scaled(ARGO.child, name, number, child.want, size)
        await self._pods.evict(owner, plan.evictions, refusals)
        await self._relabel(owner, refusals)
        async for event in self._lenders.scale_down(owner, plan, refusals):
            yield event
        if self._pods.remember(owner, refusals):
            self.on_change(owner.uid)

    async def _relabel(self, owner: Owner, refusals: list[str]) -> None:
        for child in self._of(owner).values():
            if ephemeral.OWED in child.annotations:
                with noting(refusals, "update pod metadata"):
                    await self._pods.relabel(owner, child)
                    # Until its controller has seen the template, pods may come from the old one.
                    if not child.lagging:
                        await self._sets.annotate(child.handle, {ephemeral.OWED: None})

    def _of(self, owner: Owner) -> dict[str, ReplicaSet]:
        return {
            child.hash: child for child in self._sets.cache.group((owner.ref.namespace, owner.uid))
        }

    async def _create(self, owner: Owner, plan: Plan, size: int) -> str:
        intent, hash_ = plan.facts.intent, plan.state.current
        annotations = bookkeeping.of_current(owner.annotations, plan) | {
            _DESIRED: str(intent.replicas)
        }
        body = replicaset.render(owner, intent, hash_, size, annotations)
        try:
            stored = await self._sets.create(owner, replicaset.with_role(body, owner, plan))
        except Conflict:
            if hash_ not in self._of(owner):
                raise NameTaken(hash_) from None
            raise
        return Handle.of(stored).name

    async def _update(self, owner: Owner, plan: Plan, child: ReplicaSet, size: int) -> None:
        intent = plan.facts.intent
        annotations = journal.owed(child, plan.state)
        spec: Json = {} if size == child.want else {"replicas": size}
        if child.hash == plan.state.current and not plan.facts.blocker:
            annotations = bookkeeping.of_current(owner.annotations, plan)
            if child.min_ready != intent.min_ready:
                spec["minReadySeconds"] = intent.min_ready
        if size or child.want:
            annotations[_DESIRED] = str(intent.replicas)
        changes: Json = difference({k: child.annotations.get(k) for k in annotations}, annotations)
        if size < child.want and (child.lagging or child.have < child.want):
            changes[bookkeeping.UNCOUNTED] = "true"
        elif child.recounted and not child.lingering:
            changes[bookkeeping.UNCOUNTED] = None
        deadline = plan.deadlines.get(child.hash) if size else None
        if bool(deadline) != bool(child.scale_down_at):
            changes[replicaset.SCALE_DOWN] = deadline and timestamp(math.ceil(deadline), "seconds")
        if spec or changes:
            await self._sets.patch(
                child.handle, {"metadata": {"annotations": changes}, "spec": spec}
            )
        if deadline and not child.scale_down_at:
            self.on_change(owner.uid)  # The update may have been waiting for just this.
