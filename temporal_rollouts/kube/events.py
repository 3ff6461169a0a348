"""Posts Kubernetes events in the background, so that they never hold up a rollout."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import structlog

from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.owner import Stored
from temporal_rollouts.spec.messages import Ref
from temporal_rollouts.spec.resources import EVENTS, Json
from temporal_rollouts.spec.times import epoch, timestamp

_LANES = 4
_BACKLOG = 10_000
_FLUSH_SECONDS = 2
_MOST_HELD, _MOST_DELAY, _LOOK_EVERY = 30_000, 300, 0.1

log = structlog.get_logger()


class Recorder:
    def __init__(self, api: Api) -> None:
        self.on_event: Callable[[Ref, str, str], None] = lambda *_: None
        """Hears of each event's object, type and reason."""
        self.must_wait: Callable[[], bool] = lambda: False
        """Whether rollouts are queueing for the API server. Events then give way, for a while."""
        self._api = api
        self._held: dict[str, list[Json]] = {}
        """What gives way, by object, the longest wait first."""
        self._count_held = 0
        self._holding = asyncio.Event()
        self._lanes = [asyncio.Queue[Json](_BACKLOG) for _ in range(_LANES)]

    def record(self, owner: Stored, reason: str, message: str, warning: bool) -> None:
        now = timestamp(time.time(), "seconds")
        name = f"{owner.ref.name[:200].rstrip('-.')}.{time.time_ns():x}"
        event: Json = {
            "metadata": {"name": name, "namespace": owner.ref.namespace},
            "involvedObject": owner.reference | {"namespace": owner.ref.namespace},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": "rollouts-controller"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        self.on_event(owner.ref, event["type"], reason)
        self._held.setdefault(owner.uid, []).append(event)
        self._count_held += 1
        if warning or not self.must_wait() or self._count_held > _MOST_HELD:
            self._release(owner.uid)
        else:
            self._holding.set()

    async def run(self) -> None:
        await asyncio.gather(self._trickle(), *map(self._post, self._lanes))

    async def flush(self) -> None:
        for uid in list(self._held):
            self._release(uid)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._posted(), _FLUSH_SECONDS)

    def _release(self, uid: str) -> None:
        """One lane for each object keeps its events in order. The log has any that are dropped."""
        events = self._held.pop(uid)
        self._count_held -= len(events)
        with suppress(asyncio.QueueFull):
            for event in events:
                self._lanes[hash(uid) % _LANES].put_nowait(event)

    async def _posted(self) -> None:
        for lane in self._lanes:
            await lane.join()

    async def _trickle(self) -> None:
        """A few objects at a time, so that a warning finds its lane short."""
        while await self._holding.wait():
            before = time.time() - _MOST_DELAY if self.must_wait() else math.inf
            oldest = islice(self._held.items(), 2 * _LANES)
            due = [uid for uid, events in oldest if epoch(events[0]["firstTimestamp"]) < before]
            for uid in due:
                self._release(uid)
            if not self._held:
                self._holding.clear()
            await (self._posted() if due else asyncio.sleep(_LOOK_EVERY))

    async def _post(self, lane: asyncio.Queue[Json]) -> None:
        while True:
            event = await lane.get()
            try:
                await self._api.create(EVENTS.path(event["metadata"]["namespace"]), event)
            except RolloutsError as error:
                log.warning("event not posted", reason=event["reason"], error=str(error))
            lane.task_done()
