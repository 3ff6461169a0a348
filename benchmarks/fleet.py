"""Many objects of one kind, followed by one watch."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self

from benchmarks.stage import PATIENCE
from benchmarks.workloads import NEW_IMAGE, Workload
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.spec.resources import SERVICES, Json, Resource

NAMESPACE = "default"
_LANES = 32  # Each is a TLS handshake, which is no part of what is measured.


class Watched:
    def __init__(self, api: Api, resource: Resource, names: list[str]) -> None:
        self.names = names
        self._changed = {name: asyncio.Event() for name in names}
        self._cache: Cache[Json] = Cache(
            api, resource, lambda obj: obj, namespace=NAMESPACE, on_change=self._hear
        )

    @asynccontextmanager
    async def following(self) -> AsyncIterator[Self]:
        watch = asyncio.create_task(self._cache.run())
        try:
            yield self
        finally:
            watch.cancel()

    def __getitem__(self, name: str) -> Json:
        if obj := self._cache.get(NAMESPACE, name):
            return obj
        raise KeyError(name)

    async def all_show(self, wanted: Callable[[Json], bool]) -> None:
        for name in self.names:
            await self.shows(name, wanted)

    async def shows(self, name: str, wanted: Callable[[Json], bool]) -> float:
        """Returns the `perf_counter` time at which the watch has shown what is wanted."""
        try:
            async with asyncio.timeout(PATIENCE):
                while not ((obj := self._cache.get(NAMESPACE, name)) and wanted(obj)):
                    self._changed[name].clear()
                    await self._changed[name].wait()
        except TimeoutError:
            raise RolloutsError(f"{name} is stuck at {obj and obj.get('status')}") from None
        return time.perf_counter()

    def _hear(self, _: Json | None, obj: Json | None) -> None:
        if obj and (changed := self._changed.get(obj["metadata"]["name"])):
            changed.set()


class Fleet(Watched):
    def __init__(self, api: Api, workload: Workload, names: list[str]) -> None:
        super().__init__(api, workload.resource, names)
        self._api, self._workload = api, workload

    @classmethod
    @asynccontextmanager
    async def deployed(
        cls, api: Api, workload: Workload, size: int, pods: int, prefix: str = "shop"
    ) -> AsyncIterator[Self]:
        """Gives a fleet that is healthy on its first image."""
        fleet = cls(api, workload, [f"{prefix}-{number}" for number in range(size)])
        async with fleet.following():
            for name in fleet.names:
                spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
                for role in workload.services:
                    service = {"metadata": {"name": f"{name}-{role}"}, "spec": spec}
                    await api.create(SERVICES.path(NAMESPACE), service)
                await api.create(workload.resource.path(NAMESPACE), workload.manifest(name, pods))
            await fleet.finishes(generation=1)
            yield fleet

    async def set_new_image(self, image: str = NEW_IMAGE) -> None:
        lanes = asyncio.Semaphore(_LANES)

        async def patch(name: str) -> None:
            change = {"spec": {"template": self._workload.template(name, image)}}
            async with lanes:
                await self._api.patch(self._workload.resource.path(NAMESPACE, name), change)

        await asyncio.gather(*map(patch, self.names))

    async def finishes(self, generation: int) -> None:
        await self.all_show(
            lambda obj: obj["metadata"]["generation"] >= generation and self._workload.finished(obj)
        )
