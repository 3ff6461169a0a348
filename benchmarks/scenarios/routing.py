"""From just before `abort` is sent until a watch shows the route with no weight on the canary."""

import asyncio
import time
from contextlib import aclosing
from statistics import median

from benchmarks.fleet import NAMESPACE, Fleet
from benchmarks.report import Figure, percentile
from benchmarks.sizes import Sizes
from benchmarks.stage import PATIENCE, Stage, fresh
from benchmarks.workloads import routed
from temporal_rollouts.activities.routers.gateway import ROUTES
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube import crds
from temporal_rollouts.kube.api import Api
from temporal_rollouts.spec.messages import Ref, Scope
from temporal_rollouts.spec.resources import CRDS, dig
from temporal_rollouts.spec.routers import GATEWAY_API

_HTTP = ROUTES["http"][0]
_GAP_SECONDS = 0.2
_WORKLOAD = routed(lambda name: {"plugins": {GATEWAY_API: {"httpRoute": name}}}, weight=25)


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh() as stage:
        await _install_crd(stage.api)
        for number in range(sizes.signals):
            await _add_route(stage.api, f"shop-{number}")
        async with Fleet.deployed(stage.api, _WORKLOAD, sizes.signals, sizes.pods) as fleet:
            await fleet.set_new_image()
            await fleet.all_show(lambda obj: dig(obj, "status", "phase") == "Paused")
            await stage.settle()
            delays = [await _abort(stage, name) for name in fleet.names]
    subject = f"{sizes.signals} aborts of a routed canary"
    return [
        Figure(subject, "to the route's write, median", median(delays), "ms", at_most=100),
        Figure(subject, "to the route's write, p95", percentile(delays, 95), "ms"),
    ]


async def _abort(stage: Stage, name: str) -> float:
    path, which = _HTTP.path(NAMESPACE), f"metadata.name={name}"
    since = (await stage.api.get(path, fieldSelector=which))["metadata"]["resourceVersion"]

    async def written() -> float:
        async with aclosing(stage.api.watch(path, since, fieldSelector=which)) as changes:
            async for change, route in changes:
                if (
                    change == "MODIFIED"
                    and not route["spec"]["rules"][0]["backendRefs"][1]["weight"]
                ):
                    return time.perf_counter()
        raise RolloutsError(f"the abort of {name} did not reach its route")

    watch = asyncio.create_task(written())
    await asyncio.sleep(_GAP_SECONDS)  # The watch opens, and the abort before comes to rest.
    id_ = Scope().workflow_id(Ref("Rollout", NAMESPACE, name))
    sent = time.perf_counter()
    await stage.temporal.get_workflow_handle(id_).signal("abort")
    return (await watch - sent) * 1000


async def _add_route(api: Api, name: str) -> None:
    services = [f"{name}-stable", f"{name}-canary"]
    route = {
        "apiVersion": _HTTP.api_version,
        "kind": _HTTP.kind,
        "metadata": {"name": name},
        "spec": {"rules": [{"backendRefs": [{"name": each, "port": 80} for each in services]}]},
    }
    await api.create(_HTTP.path(NAMESPACE), route)


async def _install_crd(api: Api) -> None:
    """A stand-in that takes any HTTPRoute."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "metadata": {
            "name": f"{_HTTP.plural}.{_HTTP.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a benchmark"},
        },
        "spec": {
            "group": _HTTP.group,
            "scope": "Namespaced",
            "names": {"kind": _HTTP.kind, "plural": _HTTP.plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    await api.create(CRDS.path(), definition)
    async with asyncio.timeout(PATIENCE):
        while not await crds.discover(api, _HTTP):
            await asyncio.sleep(0.05)
