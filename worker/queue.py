"""A work queue that merges requests for one key, and backs off on keys that fail."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

import structlog

from temporal_rollouts.errors import RolloutsError

type Room = Callable[[], Awaitable[None]]
"""Awaited before each key that is not urgent."""

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 5.0
SLOW_SECONDS = 1.0
_MOST_SLOW = 256

log = structlog.get_logger()


class WorkQueue[Key: Hashable]:
    def __init__(
        self,
        name: str,
        handle: Callable[[Key], Awaitable[object]],
        width: int,
        room: Room | None = None,
    ) -> None:
        self._name, self._handle, self._width, self._room = name, handle, width, room
        self._ordinary, self._urgent = asyncio.Queue[Key](), asyncio.Queue[Key]()
        """Each has lanes of its own, so that an urgent key waits for no ordinary one."""
        self._waiting: dict[Key, bool] = {}  # Whether each is urgent.
        self._running: set[Key] = set()
        self._resting: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._backoff: dict[Key, float] = {}

    @property
    def crowded(self) -> bool:
        return self._ordinary.qsize() > self._width

    def add(self, key: Key, *, urgent: bool = False) -> None:
        if key not in self._waiting or urgent > self._waiting[key]:
            self._waiting[key] = urgent
            if key not in self._running:
                self._enqueue(key)

    def add_later(self, key: Key, seconds: float | None, *, urgent: bool = False) -> None:
        """Replaces the key's timer; None only cancels it."""
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if seconds is not None:
            add = partial(self.add, key, urgent=urgent)
            self._timers[key] = asyncio.get_running_loop().call_later(seconds, add)

    def rest(self, key: Key, seconds: float) -> None:
        """Requests for the key wait this long, or until `wake`, and merge meanwhile."""
        if key not in self._resting:
            self._resting.add(key)
            asyncio.get_running_loop().call_later(seconds, self.wake, key)

    def wake(self, key: Key) -> None:
        if key in self._resting:
            self._resting.remove(key)
            if key in self._waiting and key not in self._running:
                self._enqueue(key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for line in [self._ordinary, self._urgent] * self._width:
                    tasks.create_task(self._work(line, tasks))
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _enqueue(self, key: Key) -> None:
        if key not in self._resting:
            (self._urgent if self._waiting[key] else self._ordinary).put_nowait(key)

    async def _work(self, line: asyncio.Queue[Key], tasks: asyncio.TaskGroup) -> None:
        while True:
            key = await line.get()
            if self._room and line is self._ordinary:
                await self._room()
            if key in self._running or key not in self._waiting:
                continue  # It was moved up, and this is its old place.
            urgent = self._waiting.pop(key)
            self._running.add(key)
            self.add_later(key, None)
            # A slow key goes on by itself, so that a few of them cannot take every lane.
            patience = SLOW_SECONDS if len(self._running) <= _MOST_SLOW else None
            await asyncio.wait([tasks.create_task(self._try(key, urgent))], timeout=patience)

    async def _try(self, key: Key, urgent: bool) -> None:
        try:
            await self._handle(key)
        except Exception as error:  # One broken object must not stop the others.
            delay = self._backoff.get(key, _FIRST_BACKOFF)
            self._backoff[key] = min(2 * delay, _LONGEST_BACKOFF)
            self.add_later(key, delay, urgent=urgent)
            expected = isinstance(error, RolloutsError)
            log.warning(
                f"{self._name} failed", object=str(key), error=str(error), exc_info=not expected
            )
        else:
            self._backoff.pop(key, None)
        self._running.discard(key)
        if key in self._waiting:
            self._enqueue(key)
