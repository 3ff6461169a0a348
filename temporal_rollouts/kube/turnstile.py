"""Makes writes queue in the worker, where an abort can go past them, and not at the API server."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar

PLACES = 10
SLOW_SECONDS = 0.3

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

    @asynccontextmanager
    async def passing(self) -> AsyncIterator[None]:
        """A slow write gives up its place, so that one object's webhook cannot stop the rest."""
        with ExitStack() as place:
            if not _urgent.get():
                await self._places.acquire()
                place.callback(self._places.release)
                timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, place.close)
                place.callback(timer.cancel)
            yield
