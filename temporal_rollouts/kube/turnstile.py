"""Makes writes queue in the worker, where an abort can go past them, and not at the API server."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar

PLACES = 10
SLOW_SECONDS = 0.3
_LOOK_EVERY = 0.05

_urgent = ContextVar("urgent", default=False)


@contextmanager
def hurrying(urgent: bool) -> Iterator[None]:
    """If urgent, the writes made within wait for no others."""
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
        """Waits out a backlog. New work would lengthen it, until turns timed out and came again."""
        while self._waiting > PLACES:
            await asyncio.sleep(_LOOK_EVERY)

    @asynccontextmanager
    async def passing(self) -> AsyncIterator[None]:
        """A slow write gives up its place, so that one object's webhook cannot stop the rest."""
        with ExitStack() as place:
            if not _urgent.get():
                self._waiting += 1
                try:
                    await self._places.acquire()
                finally:
                    self._waiting -= 1
                place.callback(self._places.release)
                timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, place.close)
                place.callback(timer.cancel)
            yield
