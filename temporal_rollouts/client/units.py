"""A revision's units, for display: a few of them, and those that need a look first."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from temporal_rollouts.activities.drivers.driver import Driver
from temporal_rollouts.engine.facts import Facts
from temporal_rollouts.engine.units import Group, Unit
from temporal_rollouts.engine.why import symptoms
from temporal_rollouts.kube.api import Api, Forbidden
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.messages import Branch
from temporal_rollouts.spec.resources import PODS, Json, dig

SHOWN = 8

_PODS_READ = "100"
_NOUNS = {"Squad": "pod", "RayClusterFleet": "raycluster"}


async def of(
    api: Api, driver: Driver, owner: Owner, facts: Facts, hash_: str, tree: Iterable[Branch]
) -> tuple[tuple[Branch, ...], int]:
    """With how many more there are."""
    found: list[tuple[bool, Branch]] = []
    if isinstance(revision := facts.revisions[hash_], Group):
        gangs = {branch.name: branch for branch in tree}
        found = [_member(owner, unit, gangs) for unit in revision.members]
    elif (revision.have or revision.want) and (pods := driver.pods_of(owner, facts, hash_)):
        with suppress(Forbidden):
            path = PODS.path(owner.ref.namespace)
            page = await api.get(path, labelSelector=str(pods.selector), limit=_PODS_READ)
            found = [*map(_pod, page["items"])]
    found.sort(key=lambda each: (each[0], len(each[1].name), each[1].name))
    shown = tuple(branch for _, branch in found[:SHOWN])
    return shown, max(len(found), revision.have) - len(shown) if shown else 0


def _member(owner: Owner, unit: Unit, gangs: Mapping[str, Branch]) -> tuple[bool, Branch]:
    ready = unit.ready_since is not None
    note = "ready" if ready else "not ready"
    if unit.terminating or unit.spent:
        note = "terminating"
    elif unit.marked or unit.converting:
        note = "changing in place" if unit.converting else "draining"
    note += ", in use" * unit.in_use
    branch = gangs.get(unit.name) or Branch(name=unit.name, kind=_NOUNS[owner.ref.kind], note=note)
    return ready and unit.live and not unit.marked, branch


def _pod(pod: Json) -> tuple[bool, Branch]:
    phase = dig(pod, "status", "phase")
    if "deletionTimestamp" in pod["metadata"]:
        note = "terminating"
    elif phase in ("Succeeded", "Failed"):
        note = phase.lower()
    else:
        note = symptom.what if (symptom := symptoms.of(pod)) else "ready"
    containers = dig(pod, "status", "containerStatuses") or ()
    if restarts := sum(each.get("restartCount", 0) for each in containers):
        note += f", restarts: {restarts}"
    return note == "ready", Branch(name=pod["metadata"]["name"], kind="pod", note=note)
