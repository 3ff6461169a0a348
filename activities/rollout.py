"""The activities that the workflows run."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from temporalio import activity

from temporal_rollouts.activities.converge import Converger
from temporal_rollouts.activities.failures import for_temporal
from temporal_rollouts.activities.progress_link import ProgressLink
from temporal_rollouts.activities.search import Search
from temporal_rollouts.engine import record
from temporal_rollouts.errors import Refused, Unreachable
from temporal_rollouts.kube import reads, writes
from temporal_rollouts.kube.api import Api, Forbidden, Invalid, NotFound
from temporal_rollouts.kube.owner import INSTANCE_LABEL, Owner
from temporal_rollouts.spec import edits, kinds, request
from temporal_rollouts.spec.messages import Change, Command, Ref, Report, Status, Turn
from temporal_rollouts.spec.resources import Json, dig

_HEARTBEAT_SECONDS = 2
_ANSWER_SECONDS = 4
_PATIENCE = 5


@dataclass
class Activities:
    api: Api
    converger: Converger
    link: ProgressLink
    namespace: str | None
    """The only namespace that this worker serves, if it is so limited."""
    search: Search

    def all(self) -> Sequence[Callable[..., Any]]:
        return [self.advance, self.check, self.apply, self.follow, self.forward, self.signal_time]

    @activity.defn
    async def advance(self, turn: Turn) -> Report:
        """Obeys commands, records the steps that are complete, and converges."""
        with for_temporal():
            report = (await self.converger.converge(turn.ref, turn.commands)).report
        return report.model_copy(update={"searchable": self.search.registered})

    @activity.defn
    async def check(self, given: Any) -> Change:
        with for_temporal(Refused, Forbidden):
            change = await asyncio.to_thread(request.parse, given, self.namespace or "default")
            ref = change.ref
            self._require_namespace(ref)
            if ref.kind not in self.converger.roster.kinds:
                await reads.require_kind(self.api, ref.kind)
                young = activity.info().attempt < _PATIENCE  # Its CRD may be new.
                error = (
                    Unreachable if young or self.converger.roster.is_coming(ref.kind) else Refused
                )
                raise error(f"this worker does not serve {ref.kind} at present; see its log")
            live = await self._live(change)
            # The manifest is in the history once already.
            return Change(
                ref=ref, images=change.images, before=_mark(await self._resolved(ref, live))
            )

    @activity.defn
    async def apply(self, change: Change) -> Status:
        """Safe to repeat: it never writes over a template that came after the one it replaces."""
        ref, kind = change.ref, kinds.KINDS[change.ref.kind]

        async def write() -> Owner:
            live = await self._live(change)
            owner = await self._resolved(ref, live)

            def unless_superseded(*, differs: bool) -> None:
                if differs and _mark(owner) != change.before:
                    raise Refused(f"superseded: someone else changed {ref} at the same time")

            if manifest := change.manifest:
                unless_superseded(differs=_source(manifest) != _source(live))
                path = kind.resource.path(ref.namespace, ref.name)
                stored = await writes.apply(self.api, path, manifest, live)
                return await reads.resolve(self.api, Owner.of(kind, stored))
            assert owner is not None
            wanted = edits.with_images(kind, owner.template(), change.images)
            unless_superseded(differs=wanted != owner.template())
            return await writes.set_template(self.api, owner, wanted)

        with for_temporal(Refused, Forbidden, Invalid, NotFound):
            written = await writes.until_no_conflict(write)
        with for_temporal(Refused):
            status = (await self.converger.converge(ref, fresh=True)).report.status
            if status and (status.blocked or status.template == written.read()[0].digest):
                return status
            raise Refused(f"superseded: {ref} was changed or deleted straight away")

    @activity.defn
    async def follow(self, seen: Status) -> Status | None:
        """Waits until the status is not as it was seen. None means that the object is gone."""
        with for_temporal(), self.converger.listening(seen.ref) as reports:
            await self.converger.converge(seen.ref)
            while True:
                with suppress(TimeoutError):
                    status = (await asyncio.wait_for(reports.get(), _HEARTBEAT_SECONDS)).status
                    if status is None or status.essence != seen.essence:
                        return status
                activity.heartbeat()

    @activity.defn
    async def forward(self, ref: Ref, command: Command) -> Status:
        with for_temporal(Refused), self.link.reaching():
            try:
                return await self.link.ask(ref, command, _ANSWER_SECONDS)
            except TimeoutError:
                raise Unreachable(f"the Progress workflow of {ref} did not answer") from None

    @activity.defn
    async def signal_time(self, nth: int) -> float:
        """Of the calling workflow's nth signal, from 1 and not counting nudges."""
        info = activity.info()
        assert info.workflow_id
        handle = self.link.client.get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
        with for_temporal(), self.link.reaching():
            times = [
                event.event_time.ToMicroseconds() / 1e6
                async for event in handle.fetch_history_events()
                if event.HasField("workflow_execution_signaled_event_attributes")
                and event.workflow_execution_signaled_event_attributes.signal_name != "nudge"
            ]
        return times[nth - 1]

    async def _live(self, change: Change) -> Json | None:
        """Refuses what is not this worker's. Anyone can schedule `apply` without `check`."""
        ref = change.ref
        self._require_namespace(ref)
        path = kinds.KINDS[ref.kind].resource.path(ref.namespace, ref.name)
        live = await (self.api.find(path) if change.manifest else reads.fetch(self.api, ref))
        for obj in filter(None, (change.manifest, live)):
            instance = dig(obj, "metadata", "labels", INSTANCE_LABEL)
            if instance != self.link.scope.instance_id:
                queue = replace(self.link.scope, instance_id=instance).task_queue
                raise Refused(f"{ref} is served by the task queue {queue}; start it there")
        return live

    def _require_namespace(self, ref: Ref) -> None:
        if self.namespace not in (None, ref.namespace):
            raise Refused(f"this task queue serves only the namespace {self.namespace}")

    async def _resolved(self, ref: Ref, live: Json | None) -> Owner | None:
        kind = kinds.KINDS[ref.kind]
        return await reads.resolve(self.api, Owner.of(kind, live)) if live else None


def _source(obj: Json | None) -> object:
    """The template, or where it comes from."""
    return dig(obj, "spec", "workloadRef") or dig(obj, "spec", "template")


def _mark(owner: Owner | None) -> str:
    """Tells a template from the same one brought back later by an undo."""
    if owner is None:
        return ""
    state, template = record.read(owner.status), owner.read()[0].digest
    return f"{template}/{state.revision + (state.digest != template)}"
