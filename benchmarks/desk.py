"""The five interfaces, as a user has them to hand, and how long each takes over an errand."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self
from unittest.mock import patch

from aiohttp import ClientSession

from benchmarks.stage import Stage
from temporal_rollouts.client import Rollouts
from temporal_rollouts.client.releases import Releases
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.spec.resources import Json

INTERFACES = "rollouts", "kubectl", "temporal", "client", "dashboard"
type Way = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Desk:
    stage: Stage
    rollouts: Rollouts
    releases: Releases
    dashboard: ClientSession

    @classmethod
    @asynccontextmanager
    async def at(cls, stage: Stage) -> AsyncIterator[Self]:
        async with AsyncExitStack() as held:
            held.enter_context(patch.dict(os.environ, stage.env, clear=True))
            url = await held.enter_async_context(stage.dashboard())
            yield cls(
                stage,
                await held.enter_async_context(Rollouts.connect()),
                await held.enter_async_context(Releases.connect()),
                await held.enter_async_context(ClientSession(f"{url}api/")),
            )

    def ways(self, *commands: str, **others: Way) -> Mapping[str, Way]:
        """By interface. A command line's is its program."""
        return {words.split()[0]: partial(self.stage.run, words) for words in commands} | others

    def page(self, path: str, order: Json | None = None) -> Way:
        """A request that the dashboard's page makes, without the browser."""

        async def ask() -> None:
            async with self.dashboard.request("POST" if order else "GET", path, json=order) as said:
                text = await said.text()
            if not said.ok:
                raise RolloutsError(f"the dashboard refused {path}: {text}")

        return ask


async def timed(way: Way) -> float:
    start = time.perf_counter()
    await way()
    return time.perf_counter() - start
