"""`python -m temporal_rollouts.sandbox.nodes KUBECONFIG COUNT` runs the simulated nodes.

It tends every bound pod, so a Node that someone else adds works too. The stand-in for KubeRay
shares this process.
"""

import asyncio
import math
import sys
import time
from ipaddress import IPv4Network
from itertools import count

import structlog
import uvloop

from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube.api import Api, Conflict, NotFound
from temporal_rollouts.kube.cache import Cache, Key
from temporal_rollouts.sandbox import kubelet, kuberay
from temporal_rollouts.spec.resources import GROUP, NODES, PODS, Json, Resource

_SIMULATED = f"sandbox.{GROUP}/simulated"
_CAPACITY = {
    "pods": "10000",
    "cpu": "100000",
    "memory": "1000Ti",
    "ephemeral-storage": "1000Ti",
    "nvidia.com/gpu": "1024",
}
_ZONES = ("zone-a", "zone-b", "zone-c")
_POD_NETWORK = IPv4Network("198.18.0.0/15")  # Set aside for tests, so no real host is named.
_WRITES_AT_ONCE = 16
_RETRY_SECONDS = 0.5

log = structlog.get_logger()


class Pods:
    """Carries out `kubelet.decide` for each pod, when the pod changes and when it asked to wake."""

    def __init__(self, api: Api, tasks: asyncio.TaskGroup, pod_seconds: float) -> None:
        self._pace = dict.fromkeys((kubelet.READY_AFTER, kubelet.TERMINATE_AFTER), str(pod_seconds))
        self.cache: Cache[Json] = Cache(
            api,
            PODS,
            _trim,
            index=lambda pod: pod["status"].get("podIP"),
            on_change=self._changed,
            fieldSelector="spec.nodeName!=",
        )
        self._api = api
        self._tasks = tasks
        self._writes = asyncio.Semaphore(_WRITES_AT_ONCE)
        self._addresses = (str(_POD_NETWORK[n % _POD_NETWORK.num_addresses]) for n in count(1))
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._deleted_at: dict[str, float] = {}  # By UID. The pod's own record is in whole seconds.

    def _changed(self, before: Json | None, after: Json | None) -> None:
        if after and "deletionTimestamp" in after["metadata"]:
            self._deleted_at.setdefault(after["metadata"]["uid"], time.time())
        elif before:
            self._deleted_at.pop(before["metadata"]["uid"], None)
        if pod := after or before:
            self._wake((pod["metadata"]["namespace"], pod["metadata"]["name"]))

    def _wake(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._busy:
            self._busy.add(key)
            self._tasks.create_task(self._tend(key))

    async def _tend(self, key: Key) -> None:
        seen, wake_at = None, math.inf
        async with self._writes:
            while (pod := self.cache.get(*key)) and pod is not seen:
                seen, wake_at = pod, await self._step(key, pod)
        self._busy.remove(key)
        if pod and wake_at < math.inf:
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(wake_at - time.time(), self._wake, key)

    async def _step(self, key: Key, pod: Json) -> float:
        """Returns when to look again if the pod does not change."""
        now, metadata, path = time.time(), pod["metadata"], PODS.path(*key)
        address = pod["status"].get("podIP") or self._free_address()
        paced = pod | {
            "metadata": metadata | {"annotations": self._pace | metadata.get("annotations", {})}
        }
        deleted_at = self._deleted_at.get(metadata["uid"], now)
        decision = kubelet.Decision()
        try:
            absent = [
                (kind, name)
                for kind, name in kubelet.references(pod)
                if not await self._api.find(Resource("v1", kind, f"{kind}s").path(key[0], name))
            ]
            decision = kubelet.decide(paced, now, address, deleted_at, absent)
            if decision.remove:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                await self._api.delete(path, options)
            elif decision.status:
                version = {"resourceVersion": metadata["resourceVersion"]}
                patch = {"metadata": version, "status": decision.status}
                self.cache.put(await self._api.patch(f"{path}/status", patch))
        except Conflict, NotFound:
            pass  # The watch is about to bring what happened.
        except RolloutsError as error:
            log.warning("pod not updated", pod="/".join(key), error=str(error))
            return time.time() + _RETRY_SECONDS
        return decision.wake_at

    def _free_address(self) -> str:
        return next(address for address in self._addresses if not self.cache.group(address))


def _trim(pod: Json) -> Json:
    pod["metadata"].pop("managedFields", None)
    return pod


def _node(index: int) -> Json:
    name = f"node-{index}"
    labels = {
        _SIMULATED: "true",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/region": "sandbox",
        "topology.kubernetes.io/zone": _ZONES[index % len(_ZONES)],
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": _CAPACITY,
            "allocatable": _CAPACITY,
            "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
        },
    }


async def _register(api: Api, size: int) -> None:
    """Makes the simulated nodes exactly `size`, whatever an earlier start left."""
    missing = {node["metadata"]["name"]: node for node in map(_node, range(size))}
    for node in await api.items(NODES.path(), labelSelector=_SIMULATED):
        if not missing.pop(name := node["metadata"]["name"], None):
            await api.delete(NODES.path(name=name))
    for node in missing.values():
        await api.create(NODES.path(), node)


async def run(kubeconfig: str, size: int, pod_seconds: float) -> None:
    async with Api.connect(kubeconfig) as api, asyncio.TaskGroup() as tasks:
        while True:
            try:
                await _register(api, size)
                break
            except RolloutsError as error:
                log.info("waiting for the API server", error=str(error))
                await asyncio.sleep(_RETRY_SECONDS)
        pods = Pods(api, tasks, pod_seconds)
        tasks.create_task(pods.cache.run())
        tasks.create_task(kuberay.run(api))
        await pods.cache.synced.wait()
        log.info("nodes ready", count=size)


if __name__ == "__main__":
    uvloop.run(run(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
