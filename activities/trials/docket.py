"""The caches of analysis runs and experiments, and the writes that keep them up to date."""

from collections.abc import Callable, Iterable

import structlog

from temporal_rollouts.activities.trials.library import Library
from temporal_rollouts.engine.events import Event
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.kube.events import Recorder
from temporal_rollouts.kube.owner import INSTANCE_LABEL, Stored, instance_selector
from temporal_rollouts.kube.trial import Trial
from temporal_rollouts.spec.analysis.kinds import RUN, TRIALS, Companion
from temporal_rollouts.spec.analysis.measurement import FAILURES
from temporal_rollouts.spec.edits import merged
from temporal_rollouts.spec.resources import Json, is_name

log = structlog.get_logger()


class Docket:
    """The trials that a worker serves, and the templates that they are made from."""

    def __init__(
        self, api: Api, recorder: Recorder, namespace: str | None, instance_id: str | None
    ) -> None:
        self.api, self.namespace, self._recorder = api, namespace, recorder
        self._instance_id = instance_id
        self.on_change: Callable[[Trial], None] = lambda _: None
        self.wake: Callable[[str], None] = lambda _: None
        """Asks for a pass over the object of any kind with this UID."""
        self.alarm: Callable[[str], None] = lambda _: None
        """The same, but ahead of other work: a trial of its has just failed."""
        self.library = Library(api, namespace, lambda uid: self.wake(uid))
        self.caches = {name: self._cache(kind) for name, kind in TRIALS.items()}
        self.by_uid: dict[str, Trial] = {}
        self.unserved: dict[str, str] = {}
        """Why not, by kind."""

    def owned_by(self, uid: str) -> list[Trial]:
        return [trial for cache in self.caches.values() for trial in cache.group(uid)]

    async def create(self, kind: Companion, body: Json) -> None:
        """On a conflict, the cache has the object that is in the way, if this worker serves it."""
        cache, meta = self.caches[kind.name], body["metadata"]
        labels = {INSTANCE_LABEL: self._instance_id} if self._instance_id else {}
        typed = {"apiVersion": kind.resource.api_version, "kind": kind.name}
        body = merged(body, typed | {"metadata": {"labels": labels}})
        async with cache.writing(meta["namespace"], meta["name"]):
            self._put(kind, await self.api.create(kind.resource.path(meta["namespace"]), body))

    async def claim(self, kind: Companion, owner: Stored, name: str) -> None:
        """Relabels a trial that stayed with another instance when its owner moved to this one."""
        namespace = owner.ref.namespace
        known = self.caches[kind.name].get(namespace, name)
        if known or kind.name in self.unserved or not is_name(name):
            return
        found = await self.api.find(kind.resource.path(namespace, name))
        trial = Trial.trimmed(kind, found) if found else None
        if not trial or trial.owner != owner.uid:
            return
        for run in trial.status.get("analysisRuns") or ():  # First, or it would find them gone.
            if run.get("analysisRun"):
                await self.claim(RUN, trial, run["analysisRun"])
        if trial.labels.get(INSTANCE_LABEL) != self._instance_id:
            await self.patch(trial, {"metadata": {"labels": {INSTANCE_LABEL: self._instance_id}}})

    async def patch(self, trial: Trial, changes: Json) -> Trial:
        async with self.caches[trial.ref.kind].writing(trial.ref.namespace, trial.ref.name):
            body = merged(changes, {"metadata": trial.precondition})
            return self._put(TRIALS[trial.ref.kind], await self.api.patch(trial.path, body))

    async def delete(self, trial: Trial) -> None:
        cache = self.caches[trial.ref.kind]
        async with cache.writing(trial.ref.namespace, trial.ref.name):
            options = {"preconditions": trial.precondition, "propagationPolicy": "Background"}
            await self.api.delete(trial.path, options)
        cache.forget(trial.ref.namespace, trial.ref.name)
        self._changed(trial, None)

    def announce(self, trial: Trial, events: Iterable[Event]) -> None:
        for event in events:
            self._recorder.record(trial, *event)
            say = log.warning if event.warning else log.info
            say(event.message, reason=event.reason, object=str(trial.ref))

    def _cache(self, kind: Companion) -> Cache[Trial]:
        def trim(obj: Json) -> Trial | None:
            trial = Trial.trimmed(kind, obj)
            ours = trial.labels.get(INSTANCE_LABEL) == self._instance_id
            return trial if ours and "deletionTimestamp" not in obj["metadata"] else None

        return Cache(
            self.api,
            kind.resource,
            trim,
            namespace=self.namespace,
            index=lambda trial: trial.owner,
            on_change=self._changed,
            labelSelector=instance_selector(self._instance_id),
        )

    def _put(self, kind: Companion, stored: Json) -> Trial:
        """The watch is silent about our own writes, but a trial's owner must hear of them."""
        cache, trial = self.caches[kind.name], Trial.trimmed(kind, stored)
        before = cache.get(trial.ref.namespace, trial.ref.name)
        cache.put(stored)
        self._changed(before, trial)
        return trial

    def _changed(self, before: Trial | None, after: Trial | None) -> None:
        trial = after or before
        assert trial is not None
        if before:
            self.by_uid.pop(before.uid, None)
        if after:
            self.by_uid[after.uid] = after
        self.on_change(trial)
        if trial.owner and _of_interest_to_owner(before) != _of_interest_to_owner(after):
            failed = before and after and after.phase in FAILURES and before.phase not in FAILURES
            (self.alarm if failed else self.wake)(trial.owner)


def _of_interest_to_owner(trial: Trial | None) -> object:
    """Not each measurement."""
    if trial is None or trial.ref.kind != "AnalysisRun":
        return trial
    message = trial.status.get("message")
    return trial.uid, trial.phase, message, trial.blind, trial.terminating, trial.annotations
