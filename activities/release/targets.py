"""Checks, claims, changes and restores one target. Every write is conditional, and repeatable."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson

from temporal_rollouts.activities.converge import Converger
from temporal_rollouts.activities.progress_link import ProgressLink
from temporal_rollouts.activities.release.ovens import Oven
from temporal_rollouts.engine import record, summary
from temporal_rollouts.engine.release import sights
from temporal_rollouts.errors import Refused, Unreachable
from temporal_rollouts.kube import reads, writes
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.owner import INSTANCE_LABEL, Owner
from temporal_rollouts.spec import edits, request
from temporal_rollouts.spec.messages import Command, Ref, Status
from temporal_rollouts.spec.orders import Batch, Order
from temporal_rollouts.spec.release import CLAIM_MANAGER, Claim
from temporal_rollouts.spec.resources import CLAIM, Json, dig
from temporal_rollouts.spec.workloads import WorkloadRef

_ANSWER_SECONDS = 4


@dataclass(frozen=True)
class Found:
    owner: Owner
    claim: Claim | None
    template: str
    """The digest of the one in the spec, which the status may not have caught up with."""
    status: Status

    @classmethod
    def of(cls, owner: Owner) -> Found:
        intent, state = owner.read()[0], record.read(owner.status)
        status = summary.status(owner.ref, owner.uid, intent, owner.status, state)
        return cls(owner, Claim.on(owner.annotations), intent.digest, status)

    def ours(self, run: str) -> Claim | None:
        return self.claim if self.claim and self.claim.run == run else None

    def steps_under(self, manifest: Json | None) -> int:
        """Lockstep must know how many a manifest brings before it is applied."""
        if manifest is None:
            return len(self.status.steps)
        notes = {**self.owner.annotations, **(dig(manifest, "metadata", "annotations") or {})}
        applied = replace(self.owner, spec=orjson.dumps(manifest["spec"]), annotations=notes)
        return len(applied.read()[0].steps)


@dataclass
class Targets:
    api: Api
    converger: Converger
    link: ProgressLink
    oven: Oven
    wake: Callable[[Ref], None]
    """Asks for a pass over an object."""
    namespace: str | None
    """The only namespace that this worker serves, if it is so limited."""

    async def find(self, ref: Ref) -> Found | None:
        """From the caches."""
        if (served := self.converger.roster.kinds.get(ref.kind)) is None:
            raise Unreachable(f"this worker does not serve {ref.kind} at present; see its log")
        owner = served.owners.get(ref.namespace, ref.name)
        return Found.of(await served.driver.resolve(owner, fresh=False)) if owner else None

    async def check(self, batch: Batch, order: Order) -> None:
        """Raises whatever would keep the order from being carried out."""
        ref = order.ref
        owner = await self._served(order)
        if ref.kind not in self.converger.roster.kinds:
            error = Unreachable if self.converger.roster.is_coming(ref.kind) else Refused
            raise error(f"its worker does not serve {ref.kind} at present; see that one's log")
        found = Found.of(owner)
        if why := sights.objection(found.claim, batch.run, found.template, found.status):
            raise Refused(why)
        if order.manifest:
            await asyncio.to_thread(request.parse, order.manifest, ref.namespace)
            if WorkloadRef.within(order.manifest["spec"]) != owner.workload_ref:
                raise Refused("no rollback could take back a change of workloadRef; apply it first")
        elif order.images:
            edits.with_images(owner.kind, owner.template(), order.images)
        if order.baking:
            await self.oven.check(owner, order.baking)

    async def claim(self, batch: Batch, order: Order) -> None:
        found = Found.of(await self._served(order))
        if found.ours(batch.run):
            return
        if why := sights.objection(found.claim, batch.run, found.template, found.status):
            raise Refused(why)
        claim = Claim(
            release=batch.release,
            run=batch.run,
            prior=found.status.hash,
            prior_revision=found.status.revision,
            prior_template=found.template,
        )
        await self.write(found, claim)

    async def run(self, batch: Batch, order: Order) -> None:
        """The claim names the template before it is written, so no pass sees it unbound."""
        if not (found := await self.find(order.ref)) or not (claim := found.ours(batch.run)):
            return
        name = self.oven.name(batch, order)
        claim = _with(claim, step=order.step, full=order.full, analysis=name)
        if (order.images or order.manifest) and not claim.back:
            found = Found.of(await reads.owner(self.api, order.ref))
            if found.ours(batch.run) and sights.untouched(claim, found.template, found.status):
                await self._start(found, claim, order)
                return
        if found.ours(batch.run):
            await self.write(found, claim)
        if order.command and found.template == claim.template:
            await self._pass_on(order.ref, order.command, claim)
        if order.baking and name and found.template == claim.template:
            await self.oven.tend(found.owner, claim, order.baking)

    async def back(self, batch: Batch, order: Order) -> None:
        if not (found := await self.find(order.ref)) or not (claim := found.ours(batch.run)):
            return
        if claim.back == found.template == found.status.template:
            return
        found = Found.of(await reads.owner(self.api, order.ref))
        claim = found.ours(batch.run)
        if not claim or found.template != claim.template or found.template == claim.back:
            await self.converger.converge(order.ref, fresh=True)
            return
        owner, template = found.owner, found.owner.template()
        if claim.template != claim.prior_template:
            kept = await self.converger.roster.kinds[order.ref.kind].driver.load(owner)
            if claim.prior not in kept:
                raise Refused(f"revision {claim.prior_revision} has been deleted")
            template = owner.kind.restore(template, kept[claim.prior])
        intent = owner.with_template(template).read()[0]
        owner = await self.write(found, _with(claim, back=intent.digest, analysis=""))
        also = intent.after_rollback | ({"paused": None} if intent.paused else {})
        if also and owner.workload:  # First, as a retry does nothing once the template is back.
            await self.api.patch(owner.path, {"metadata": owner.precondition, "spec": also})
        await writes.set_template(self.api, owner, template, also)
        await self.converger.converge(order.ref, fresh=True)

    async def free(self, batch: Batch, order: Order) -> None:
        if (found := await self.find(order.ref)) and found.ours(batch.run):
            await self.write(found, None)

    async def write(self, found: Found, claim: Claim | None) -> Owner:
        """Also stops the analysis that the claim no longer names."""
        owner, ref = found.owner, found.owner.ref
        if claim == found.claim:
            return owner
        if found.claim and found.claim.analysis != (claim.analysis if claim else ""):
            await self.oven.stop(ref.namespace, found.claim.analysis)
        metadata = owner.precondition | {"annotations": {CLAIM: str(claim) if claim else None}}
        owners = self.converger.roster.kinds[ref.kind].owners
        async with owners.writing(ref.namespace, ref.name):
            stored = await self.api.patch(
                owner.path, {"metadata": metadata}, fieldManager=CLAIM_MANAGER
            )
        owners.put(stored)
        self.wake(ref)  # The watch is silent about our own writes.
        return owner.after(stored)

    async def _served(self, order: Order) -> Owner:
        """Read afresh. Refuses what is not this worker's, whatever was checked before."""
        if self.namespace not in (None, order.ref.namespace):
            raise Refused(f"its task queue serves only the namespace {self.namespace}")
        owner = await reads.owner(self.api, order.ref)
        for labels in (owner.labels, dig(order.manifest, "metadata", "labels") or owner.labels):
            if (instance := labels.get(INSTANCE_LABEL)) != self.link.scope.instance_id:
                queue = replace(self.link.scope, instance_id=instance).task_queue
                raise Refused(f"it is served by the task queue {queue}; set its instanceId")
        return owner

    async def _start(self, found: Found, claim: Claim, order: Order) -> None:
        owner = found.owner
        if order.manifest:
            rehearsed = await self._apply(owner, order.manifest, dryRun="All")
            digest = owner.after(rehearsed).read()[0].digest
            found = Found.of(await reads.owner(self.api, order.ref))
            if found.template != claim.prior_template or not found.ours(claim.run):
                return
            owner = await self.write(found, _with(claim, template=digest))
            await self._apply(owner, order.manifest)
        else:
            template = edits.with_images(owner.kind, owner.template(), order.images or {})
            digest = owner.with_template(template).read()[0].digest
            owner = await self.write(found, _with(claim, template=digest))
            await writes.set_template(self.api, owner, template)
        await self.converger.converge(order.ref, fresh=True)

    async def _apply(self, owner: Owner, manifest: Json, **query: str) -> Json:
        live = await reads.fetch(self.api, owner.ref)
        live["metadata"] |= owner.precondition
        return await writes.apply(self.api, owner.path, manifest, live, **query)

    async def _pass_on(self, ref: Ref, command: Command, claim: Claim) -> None:
        bound = command.model_copy(
            update={"template": claim.template, "by": f"release/{claim.release}"}
        )
        with suppress(Refused), self.link.reaching():  # The next sight shows what came of it.
            try:
                await self.link.ask(ref, bound, _ANSWER_SECONDS)
            except TimeoutError:
                raise Unreachable(f"the Progress workflow of {ref} did not answer") from None


def _with(claim: Claim, **changes: Any) -> Claim:
    return claim.model_copy(update=changes)
