"""The writes that users ask for, shared by the client and the `Rollout` workflow."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from temporal_rollouts.errors import Refused
from temporal_rollouts.kube.api import APPLY_PATCH, Api, Conflict
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.kube.reads import require_kind
from temporal_rollouts.spec import edits, kinds
from temporal_rollouts.spec.edits import MANAGER
from temporal_rollouts.spec.resources import Json, Resource
from temporal_rollouts.spec.workloads import Workload

_ATTEMPTS = 12


async def until_no_conflict[Result](attempt: Callable[[], Awaitable[Result]]) -> Result:
    """`attempt` must read afresh each time."""
    for failures in range(_ATTEMPTS - 1):
        try:
            return await attempt()
        except Conflict:
            await asyncio.sleep(0.005 * failures)
    return await attempt()


async def set_template(api: Api, owner: Owner, template: Json, also: Json | None = None) -> Owner:
    """Writes it where it is kept. `also` is a merge patch for the rest of the spec."""
    if not (changes := edits.difference(owner.template(), template)):
        return owner
    if workload := owner.workload:
        path = workload.ref.resource.path(owner.ref.namespace, workload.ref.name)
        stored = await api.patch(path, workload.patch(changes), fieldManager=MANAGER)
        return replace(owner, workload=Workload.of(workload.ref, stored))
    patch = {"metadata": owner.precondition, "spec": {"template": changes} | (also or {})}
    return owner.after(await api.patch(owner.path, patch, fieldManager=MANAGER))


async def apply(api: Api, path: str, manifest: Json, live: Json | None, **query: str) -> Json:
    """Applies a manifest server-side, provided that the object is still `live`."""
    manifest = edits.appliable(manifest)
    if live:
        if kinds.of(manifest):
            manifest = edits.keeping_replicas(manifest, live)
        version = {"resourceVersion": live["metadata"]["resourceVersion"]}
        if claimed := edits.claimed_fields(live):
            live = await api.patch(path, {"metadata": version | {"managedFields": claimed}})
            version = {"resourceVersion": live["metadata"]["resourceVersion"]}
        manifest["metadata"] |= version
    return await api.patch(path, manifest, APPLY_PATCH, fieldManager=MANAGER, force="true", **query)


async def locate(api: Api, manifest: Json, namespace: str) -> str:
    """The path of an object of any kind; if it has no name yet, of its collection."""
    version, kind = manifest["apiVersion"], manifest["kind"]
    name = manifest["metadata"].get("name") or None
    served = await api.find(Resource(version, kind, "").root) or {}
    for entry in served.get("resources", ()):
        if entry["kind"] == kind and "/" not in entry["name"]:
            scope = namespace if entry["namespaced"] else None
            return Resource(version, kind, entry["name"]).path(scope, name)
    if kinds.of_among(kinds.EVERY_KIND, manifest):
        await require_kind(api, kind)
    raise Refused(f"this cluster does not serve {kind} in {version}; install its CRD")
