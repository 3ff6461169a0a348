"""Which kinds this worker serves, and their caches. Standbys keep it warm too."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import structlog

from temporal_rollouts.activities import drivers
from temporal_rollouts.activities.passes import Roster, Served
from temporal_rollouts.activities.trials.clerk import TENDERS
from temporal_rollouts.activities.trials.docket import Docket
from temporal_rollouts.activities.trials.tender import Tender
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube import crds
from temporal_rollouts.kube.api import Api, Forbidden
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.kube.events import Recorder
from temporal_rollouts.kube.owner import INSTANCE_LABEL, Owner, Stored, instance_selector
from temporal_rollouts.spec.analysis.kinds import EXPERIMENT, RUN, TRIALS, Companion
from temporal_rollouts.spec.crd import CATEGORY
from temporal_rollouts.spec.kinds import KINDS, ROLLOUT, Kind
from temporal_rollouts.spec.messages import Ref
from temporal_rollouts.spec.resources import Json
from temporal_rollouts.worker import argo
from temporal_rollouts.worker.settings import Settings

_LOOK_EVERY = 2.0

log = structlog.get_logger()


class Catalog(Roster):
    def __init__(self, api: Api, recorder: Recorder, settings: Settings) -> None:
        super().__init__()
        self.tenders: dict[str, Tender] = {}
        """Of the kinds of trial that are served."""
        self.docket = Docket(api, recorder, settings.namespace, settings.scope.instance_id)
        self.docket.on_change = self._trial_changed
        self.docket.wake = lambda uid: self._tell(uid, self.on_change)
        self.docket.alarm = lambda uid: self._tell(uid, self.on_alarm)
        self._looked = asyncio.Condition()
        self.on_change: Callable[[Stored], None] = lambda _: None
        """Hears of each object that changed, went, or whose children did."""
        self.on_alarm: Callable[[Stored], None] = lambda _: None
        """Hears instead of each whose analysis or experiment has just failed."""
        self._api, self._settings = api, settings
        self._watched: dict[str, tuple[Served, asyncio.Task[None]]] = {}
        self._tended: dict[str, Tender] = {}
        self._said: dict[str, str] = {}
        self._synced = asyncio.Event()
        self._argo = argo.Territory()
        self._sees_argo = False

    def is_serving(self) -> bool:
        return bool(self.kinds or self.filling or self.tenders)

    def is_full(self) -> bool:
        return self.has_looked and not self.filling

    def is_ready(self) -> bool:
        return self.is_serving() and self.is_full()

    def is_complete(self) -> bool:
        """Every kind is either served or known not to be."""
        return self._said.keys() >= {*KINDS, *TRIALS}

    def early_aborts(self) -> Iterator[Owner]:
        for served in filter(None, map(self.early, self.filling)):
            yield from (owner for owner in served.owners.all() if owner.aborting)

    def objects(self) -> Iterator[Stored]:
        for served in self.kinds.values():
            yield from served.owners.all()
        yield from self.early_aborts()
        for kind in self.tenders:
            yield from self.docket.caches[kind].all()

    def find(self, ref: Ref) -> Stored | None:
        served = self.kinds.get(ref.kind) or self.filling.get(ref.kind)
        cache = served.owners if served else self.docket.caches.get(ref.kind)
        return cache.get(ref.namespace, ref.name) if cache else None

    async def until(self, holds: Callable[[], bool]) -> None:
        async with self._looked:
            await self._looked.wait_for(holds)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as watches:
            watches.create_task(self.docket.library.run())
            while True:
                try:
                    await self._make_way_for_argo()
                    for companion in TRIALS.values():
                        await self._consider_trials(companion, watches)
                    for kind in KINDS.values():
                        await self._consider(kind, watches)
                    self.has_looked = True
                    async with self._looked:
                        self._looked.notify_all()
                except RolloutsError as error:
                    log.warning("cannot look for CRDs", error=str(error))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._synced.wait(), _LOOK_EVERY)
                self._synced.clear()

    async def _make_way_for_argo(self) -> None:
        settings = self._settings
        if settings.scope.instance_id or settings.observe:
            return
        try:
            was, self._argo = self._argo, await argo.territory(self._api, settings.argo_namespace)
        except Forbidden:
            self._sees_argo = False
            return
        self._sees_argo = True
        for namespace in self._argo.namespaces - was.namespaces:
            log.warning(f"Argo Rollouts holds its Lease in {namespace}, which is left to it")
        # All go at once, and trials return before their owners, which would miss them.
        caches: list[Cache[Any]] = [self.docket.caches[kind.name] for kind in (RUN, EXPERIMENT)]
        if watched := self._watched.get(ROLLOUT.name):
            caches.append(watched[0].owners)
        for namespaces in (self._argo.namespaces | was.namespaces, self._argo.namespaces):
            for cache in caches:
                await cache.leave_out(namespaces)

    async def _consider(self, kind: Kind, watches: asyncio.TaskGroup) -> None:
        reason = await self._reason_not_to_serve(kind)
        if not reason and kind.name not in self._watched:
            reason = await self._reason_not_to_list(kind)
        if reason:
            self._say(kind, f"not serving {kind.name}: {reason}")
            self.kinds.pop(kind.name, None)
            self.filling.pop(kind.name, None)
            return
        if kind.name not in self._watched:
            self._watched[kind.name] = await self._watch(kind, watches)
        served, synced = self._watched[kind.name]
        if synced.done() or served.owners.refused or served.driver.refused:
            self.filling.pop(kind.name, None)
        else:
            self.filling[kind.name] = served
        if kind.name not in self.kinds and synced.done():
            self.kinds[kind.name] = served
            self._say(kind, f"serving {kind.name}")
            self._changed(kind, served.owners.all())

    async def _consider_trials(self, kind: Companion, watches: asyncio.TaskGroup) -> None:
        """These come first, so that no rollout is planned as if it had no runs."""
        cache, reason = self.docket.caches[kind.name], await self._reason_not_to_serve(kind)
        if not reason and kind.name not in self._tended:
            reason = await self._reason_not_to_list(kind)
            if not reason:
                self._tended[kind.name] = TENDERS[kind.name](self.docket)
                watches.create_task(cache.run())
                watches.create_task(self._tended[kind.name].run())
        if reason:
            self._say(kind, f"not serving {kind.name}: {reason}")
            self.docket.unserved[kind.name] = reason
            self.tenders.pop(kind.name, None)
        elif kind.name not in self.tenders:
            await cache.synced.wait()
            self.docket.unserved.pop(kind.name, None)
            self.tenders[kind.name] = self._tended[kind.name]
            self._say(kind, f"serving {kind.name}")
            for trial in cache.all():
                self.on_change(trial)

    async def _reason_not_to_list(self, kind: Kind | Companion) -> str:
        try:
            await self._api.get(kind.resource.path(self._settings.namespace), limit="1")
        except Forbidden:
            return f"the worker may not list {kind.resource.plural}; grant it that"
        return ""

    def _say(self, kind: Kind | Companion, news: str) -> None:
        if news != self._said.get(kind.name):
            self._said[kind.name] = news
            log.info(news)

    async def _reason_not_to_serve(self, kind: Kind | Companion) -> str:
        settings = self._settings
        entry = await crds.discover(self._api, kind.resource)
        argos = kind.resource.group == ROLLOUT.resource.group
        if entry is None:
            return f"its CRD is not installed; run: rollouts crds {kind.name} | kubectl apply -f -"
        upstreams = CATEGORY not in entry.get("categories", ())
        if upstreams and not argos:
            return f"upstream's CRD would drop its status; apply ours: rollouts crds {kind.name}"
        if settings.scope.instance_id or settings.observe:
            return ""
        if upstreams and not settings.take_over:
            return "its CRD is upstream's; pass --take-over, or use --instance-id"
        if argos and not self._sees_argo:
            return "the worker may not list Leases, to see if Argo runs; grant it that"
        if argos and (home := self._argo.everywhere_from):
            where = f"{argo.ARGO_LEASE} in {home}"
            return f"Argo Rollouts holds the Lease {where}; stop it, or use --instance-id"
        return ""

    async def _watch(
        self, kind: Kind, watches: asyncio.TaskGroup
    ) -> tuple[Served, asyncio.Task[None]]:
        instance_id, namespace = self._settings.scope.instance_id, self._settings.namespace
        owners = Cache(
            self._api,
            kind.resource,
            partial(self._trim, kind),
            namespace=namespace,
            index=lambda owner: owner.uid,
            labelSelector=instance_selector(instance_id),
        )
        if kind is ROLLOUT:
            await owners.leave_out(self._argo.namespaces)
        served = Served(owners, drivers.of(kind.name, self._api, namespace))
        owners.on_change = lambda before, after: self._changed(kind, [after or before])
        served.driver.on_change = lambda uid: self._changed(kind, owners.group(uid))
        watches.create_task(owners.run())
        return served, watches.create_task(self._sync(served, watches))

    async def _sync(self, served: Served, watches: asyncio.TaskGroup) -> None:
        """Aborts wait only for the owners' list, so nothing else competes with it."""
        await served.owners.synced.wait()
        self._synced.set()
        watches.create_task(served.driver.run())
        await served.driver.synced()
        self._synced.set()

    def _trim(self, kind: Kind, obj: Json) -> Owner | None:
        owner = Owner.of(kind, obj)
        ours = (
            owner.labels.get(INSTANCE_LABEL) == self._settings.scope.instance_id
            and self._settings.namespace in (None, owner.ref.namespace)
            and "deletionTimestamp" not in obj["metadata"]
        )
        return owner if ours else None

    def _changed(self, kind: Kind, owners: Iterable[Owner | None]) -> None:
        for owner in filter(None, owners):
            if kind.name in self.kinds or (self.early(kind.name) and owner.aborting):
                self.on_change(owner)

    def _trial_changed(self, trial: Stored) -> None:
        if trial.ref.kind in self.tenders:
            self.on_change(trial)

    def _tell(self, uid: str, listener: Callable[[Stored], None]) -> None:
        for served in self.kinds.values():
            for owner in served.owners.group(uid):
                listener(owner)
        if (trial := self.docket.by_uid.get(uid)) and trial.ref.kind in self.tenders:
            listener(trial)
