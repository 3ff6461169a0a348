"""Canaries that wait at a pause behind NGINX, so that an abort of each can be timed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

from benchmarks.fleet import NAMESPACE, Fleet, Watched
from benchmarks.workloads import routed
from temporal_rollouts.activities.routers.common import INGRESSES
from temporal_rollouts.kube.api import Api
from temporal_rollouts.spec.kinds import ROLLOUT
from temporal_rollouts.spec.resources import Json, dig

_WEIGHT = "nginx.ingress.kubernetes.io/canary-weight"
_WORKLOAD = routed(lambda name: {"nginx": {"stableIngress": name}}, weight=50)


@dataclass(frozen=True)
class Probes:
    api: Api
    names: list[str]
    ingresses: Watched

    @classmethod
    @asynccontextmanager
    async def paused(cls, api: Api, count: int) -> AsyncIterator[Self]:
        names = [f"probe-{number}" for number in range(count)]
        for name in names:
            await _add_route(api, name)
        ingresses = Watched(api, INGRESSES, [_canary_ingress(name) for name in names])
        async with ingresses.following():
            async with Fleet.deployed(api, _WORKLOAD, count, pods=1, prefix="probe") as fleet:
                await fleet.set_new_image()
                await fleet.all_show(lambda obj: dig(obj, "status", "phase") == "Paused")
            await ingresses.all_show(lambda ingress: _weight(ingress) == "50")
            yield cls(api, names, ingresses)

    async def promoted(self, name: str) -> float:
        """The `perf_counter` time at which a watch shows the next step. The probe then goes."""
        async with Watched(self.api, ROLLOUT.resource, [name]).following() as watched:
            at = await watched.shows(name, is_promoted)
        await self.api.delete(ROLLOUT.resource.path(NAMESPACE, name))
        return at

    async def restored(self, name: str) -> float:
        """The `perf_counter` time at which a watch shows no traffic on the canary.

        The probe is then deleted, since Argo would go on switching its Service back and forth.
        """
        at = await self.ingresses.shows(_canary_ingress(name), lambda it: _weight(it) == "0")
        await self.api.delete(ROLLOUT.resource.path(NAMESPACE, name))
        return at

    async def abort_in_turn(self, gap: float) -> list[float]:
        """Each keeps its place in the schedule, however long the one before takes."""

        async def abort(place: int, name: str) -> float:
            await asyncio.sleep((place + 1) * gap)
            sent = time.perf_counter()
            await send_abort(self.api, name)
            return await self.restored(name) - sent

        return await asyncio.gather(*(abort(*each) for each in enumerate(self.names)))


async def send_abort(api: Api, name: str) -> None:
    """The patch that both projects' commands send."""
    await api.patch(f"{ROLLOUT.resource.path(NAMESPACE, name)}/status", {"status": {"abort": True}})


async def send_promote(api: Api, name: str) -> None:
    path = f"{ROLLOUT.resource.path(NAMESPACE, name)}/status"
    await api.patch(path, {"status": {"pauseConditions": None}})


def is_promoted(rollout: Json) -> bool:
    return bool(rollout["status"]["currentStepIndex"] > 1)


def _canary_ingress(name: str) -> str:
    return f"{name}-{name}-canary"


def _weight(ingress: Json) -> object:
    return dig(ingress, "metadata", "annotations", _WEIGHT)


async def _add_route(api: Api, name: str) -> None:
    backend = {"service": {"name": f"{name}-stable", "port": {"number": 80}}}
    path = {"path": "/", "pathType": "Prefix", "backend": backend}
    rule = {"host": f"{name}.example.com", "http": {"paths": [path]}}
    spec = {"ingressClassName": "nginx", "rules": [rule]}
    await api.create(INGRESSES.path(NAMESPACE), {"metadata": {"name": name}, "spec": spec})
