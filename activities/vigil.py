"""Watches the pods of objects that have stalled, for as long as any has."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from temporal_rollouts.activities import patients
from temporal_rollouts.activities.drivers.driver import PodSet
from temporal_rollouts.activities.patients import Patient
from temporal_rollouts.engine.facts import Revision
from temporal_rollouts.engine.why import cases
from temporal_rollouts.engine.why.cases import Case
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.spec.messages import Ref
from temporal_rollouts.spec.resources import PODS

PATIENCE = 2.0
MOST_NAMESPACES = 16
"""Beyond this many watches, a kind's further namespaces share one of the whole cluster."""

_LINGER = 3.0  # The next batch of a slow update would list the pods again.
_GATHER = 0.1

type _Family = tuple[str, str, str]


class _Reach(NamedTuple):
    label: str
    namespace: str | None


@dataclass(eq=False)
class _Watch:
    reach: _Reach
    cache: Cache[Patient]
    waits: set[Wait] = field(default_factory=set)
    tasks: list[asyncio.Task[None]] = field(default_factory=list)
    closing: asyncio.TimerHandle | None = None


@dataclass(eq=False)
class Wait:
    """One object's, for one revision's pods."""

    ref: Ref
    hash: str
    pods: PodSet
    inherited: bool
    """It began before this worker took over."""
    best: tuple[int, int] = (-1, -1)
    cases: dict[str, Case] | None = None
    """None until the pods have been seen."""
    watch: _Watch | None = None
    timer: asyncio.TimerHandle | None = None
    told: object = None

    @property
    def family(self) -> _Family:
        return self.ref.namespace, self.pods.label, self.pods.value

    def see(self, found: list[Case]) -> None:
        known, now = self.cases or {}, time.time()
        self.cases = {case.pod: cases.follow(known.get(case.pod), case, now) for case in found}


class Vigil:
    """An object whose pods start promptly costs it a timer."""

    def __init__(self, api: Api) -> None:
        self.on_change: Callable[[Ref], None] = lambda _: None
        """Hears of each object whose pods have something else to tell."""
        self._api = api
        self._waits: dict[Ref, Wait] = {}
        self._watches: dict[_Reach, _Watch] = {}
        self._families: defaultdict[_Family, set[Wait]] = defaultdict(set)
        self._tasks: asyncio.TaskGroup | None = None

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._tasks:
                await asyncio.Future()
        finally:
            self._tasks = None
            for ref in list(self._waits):
                self.end(ref)

    def keep(self, ref: Ref, revision: Revision, pods: PodSet, *, inherited: bool) -> Wait:
        """Each pass that finds units missing says so."""
        if (wait := self._waits.get(ref)) is None or wait.hash != revision.hash:
            self.end(ref)
            wait = self._waits[ref] = Wait(ref, revision.hash, pods, inherited)
        moved, wait.pods = wait.pods != pods, pods
        if wait.watch:
            if moved:
                self._review_soon(wait)
        elif (mark := (revision.ready, revision.parts_ready)) > wait.best:
            wait.best = mark
            _set_timer(wait, PATIENCE, self._begin)
        return wait

    def end(self, ref: Ref) -> None:
        if (wait := self._waits.pop(ref, None)) is None:
            return
        if wait.timer:
            wait.timer.cancel()
        if watch := wait.watch:
            self._families[wait.family].discard(wait)
            if not self._families[wait.family]:
                del self._families[wait.family]
            watch.waits.discard(wait)
            if not watch.waits:
                watch.closing = asyncio.get_running_loop().call_later(_LINGER, self._close, watch)

    def _begin(self, wait: Wait) -> None:
        if self._tasks is None:
            return
        own, wide = _Reach(wait.pods.label, wait.ref.namespace), _Reach(wait.pods.label, None)
        watch = self._watches.get(own) or self._watches.get(wide)
        watch = watch or self._open(self._tasks, own if self._has_room(own) else wide)
        if watch.closing:
            watch.closing.cancel()
        wait.watch = watch
        watch.waits.add(wait)
        self._families[wait.family].add(wait)
        self._review(wait)

    def _has_room(self, reach: _Reach) -> bool:
        return sum(other.label == reach.label for other in self._watches) < MOST_NAMESPACES

    def _open(self, tasks: asyncio.TaskGroup, reach: _Reach) -> _Watch:
        def family(patient: Patient) -> _Family:
            return patient.namespace, reach.label, patient.labels[reach.label]

        def changed(*versions: Patient | None) -> None:
            for each in {family(patient) for patient in versions if patient}:
                for wait in self._families.get(each, ()):
                    self._review_soon(wait)

        async def once_listed() -> None:
            await cache.synced.wait()
            for wait in watch.waits:
                self._review(wait)

        cache = Cache(
            self._api,
            PODS,
            patients.examine,
            namespace=reach.namespace,
            index=family,
            on_change=changed,
            labelSelector=reach.label,
        )
        watch = self._watches[reach] = _Watch(reach, cache)
        watch.tasks = [tasks.create_task(cache.run()), tasks.create_task(once_listed())]
        return watch

    def _close(self, watch: _Watch) -> None:
        del self._watches[watch.reach]
        for task in watch.tasks:
            task.cancel()

    def _review_soon(self, wait: Wait) -> None:
        soon = asyncio.get_running_loop().time() + _GATHER
        if wait.timer is None or wait.timer.when() > soon:
            _set_timer(wait, _GATHER, self._review)

    def _review(self, wait: Wait) -> None:
        if not (wait.watch and wait.watch.cache.synced.is_set()):
            return
        wait.see(patients.among(wait.watch.cache.group(wait.family), wait.pods))
        found, now = list((wait.cases or {}).values()), time.time()
        if (at := cases.changes_at(found, now)) is not None:
            _set_timer(wait, at - now + _GATHER, self._review)
        hopeless = {case.pod for case in found if case.fatal_at <= now}
        if (news := (cases.trouble(wait.hash, found, now).notable, hopeless)) != wait.told:
            wait.told = news
            self.on_change(wait.ref)


def _set_timer(wait: Wait, seconds: float, then: Callable[[Wait], None]) -> None:
    def ring() -> None:
        wait.timer = None
        then(wait)

    if wait.timer:
        wait.timer.cancel()
    wait.timer = asyncio.get_running_loop().call_later(seconds, ring)
