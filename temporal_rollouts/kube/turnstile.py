"""Makes writes queue in the worker, where an abort can go past them, and not at the API server."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar

from temporal_rollouts.tasks import race

PLACES = 10
SLOW_SECONDS = 0.3
_MOST_ROUNDS = 3

_urgent = ContextVar[asyncio.Event | None]("urgent", default=None)


@contextmanager
def hurried_by(urgent: asyncio.Event) -> Iterator[None]:
    """Once it is set, the writes made within wait for no others, even if they have begun to."""
    token = _urgent.set(urgent)
    try:
        yield
    finally:
        _urgent.reset(token)


class Turnstile:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(PLACES)
        self._waiting = 0

    async def clear(self) -> None:
        """Waits out a backlog. New work would lengthen it, until turns timed out and came again.

        Turns alone may keep one up for ever, so it waits for only a few rounds of the queue.
        """
        for _ in range(_MOST_ROUNDS):
            if self._waiting > PLACES:
                async with self._places:
                    pass

    @asynccontextmanager
    async def passing(self) -> AsyncIterator[None]:
        urgent = _urgent.get()
        with ExitStack() as place:
            if not (urgent and urgent.is_set()):
                taking = self._take(place)
                await (race(taking, urgent.wait()) if urgent and self._places.locked() else taking)
            yield

    async def _take(self, place: ExitStack) -> None:
        """A slow write gives up its place, so that one object's webhook cannot stop the rest."""
        self._waiting += 1
        try:
            await self._places.acquire()
        finally:
            self._waiting -= 1
        place.callback(self._places.release)
        place.callback(asyncio.get_running_loop().call_later(SLOW_SECONDS, place.close).cancel)
