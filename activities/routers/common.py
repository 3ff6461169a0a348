"""What several routers need: objects of their own, Ingress paths, and conditions."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

from temporal_rollouts.activities.routers.router import Edit, Router, Split
from temporal_rollouts.errors import Misconfigured
from temporal_rollouts.spec.resources import GROUP, Json, Resource, dig

INGRESSES = Resource("networking.k8s.io/v1", "Ingress", "ingresses")
INGRESS_CLASS = "kubernetes.io/ingress.class"

ARMS = f"{GROUP}/experiment-services"
"""On a user's route: `rollout:service` for each destination that we added for an experiment."""


def versions(group: str, kind: str, *names: str) -> list[Resource]:
    return [Resource(f"{group}/{name}", kind, f"{kind.lower()}s") for name in names]


async def each[Item](
    edit: Callable[[Item], Awaitable[Edit]], items: Iterable[Item]
) -> AsyncIterator[Edit]:
    """One unfit object is reported last, so that an abort still reaches the others."""
    errors = []
    for item in items:
        try:
            yield await edit(item)
        except Misconfigured as error:
            errors.append(error)
    if errors:
        raise errors[0]


async def own(
    router: Router[Any], resource: Resource, name: str, *, adopt: bool = False
) -> Json | None:
    """An object that the Rollout makes, if it is there. With `adopt`, it may have no owner."""
    found = await router.read.find(resource, name)
    owners = [ref["uid"] for ref in dig(found, "metadata", "ownerReferences") or ()]
    if found and router.split.owner.uid not in owners and (owners or not adopt):
        raise Misconfigured(
            f'{resource.kind} "{name}" exists and is not this Rollout\'s; delete or rename it'
        )
    return found


def remade(before: Json | None, name: str, spec: Json, **metadata: Json) -> Json:
    """An object of our own with this spec. The rest of it stays as others have left it."""
    meta = dig(before, "metadata") or {"name": name}
    meta = {key: value for key, value in (meta | metadata).items() if value or key not in metadata}
    return (before or {}) | {"metadata": meta, "spec": spec}


def inherited(before: Json | None, base: Json, field: str, *only: str) -> Json:
    """A copy's labels or annotations, with those of its original."""
    theirs = base["metadata"].get(field) or {}
    chosen = {key: value for key, value in theirs.items() if key in only or not only}
    return (dig(before, "metadata", field) or {}) | chosen


def mark(obj: Json, field: str, key: str, value: str) -> None:
    """Sets a label or an annotation. An empty value removes it."""
    if value:
        obj["metadata"].setdefault(field, {})[key] = value
    else:
        obj["metadata"].get(field, {}).pop(key, None)


def claim_arms(obj: Json, split: Split) -> Callable[[str], bool]:
    """Notes the split's arms on an object. The result tells an arm of ours, past or present."""
    rollout = split.owner.ref.name
    noted = set((dig(obj, "metadata", "annotations", ARMS) or "").split())
    wanted = {f"{rollout}:{arm.service}" for arm in split.arms}
    others = {claim for claim in noted if not claim.startswith(f"{rollout}:")}
    mark(obj, "annotations", ARMS, " ".join(sorted(others | wanted)))
    argos = re.compile(rf"{re.escape(rollout)}-[4-9bcdf]{{6,10}}-\d+-\d+-")  # It leaves no note.
    return lambda name: f"{rollout}:{name}" in noted | wanted or bool(argos.match(name))


def put(entries: list[Json], is_ours: Callable[[Json], bool], wanted: list[Json]) -> None:
    """Makes `wanted` our entries in a list that others share. If they are, nothing moves."""
    if list(filter(is_ours, entries)) != wanted:
        entries[:] = [*(entry for entry in entries if not is_ours(entry)), *wanted]


def canary_name(stem: str) -> str:
    return f"{stem[:246]}-canary"


def paths(rule: Json) -> list[Json]:
    return dig(rule, "http", "paths") or []


def service_of(path: Json) -> str | None:
    name: str | None = dig(path, "backend", "service", "name")
    return name


def conditions(obj: Json, *types: str) -> list[Json]:
    return [c for c in dig(obj, "status", "conditions") or () if c.get("type") in types]


def unaccepted(resource: Resource, obj: Json, *types: str) -> str | None:
    """What these conditions hold against the latest spec. Their absence holds nothing."""
    what = f"{resource.kind} {obj['metadata']['name']}"
    for condition in conditions(obj, *types):
        seen = condition.get("observedGeneration") or obj["status"].get("observedGeneration")
        if seen and int(seen) < obj["metadata"]["generation"]:
            return f"{what} has not been seen by its controller since it changed"
        if condition.get("status") != "True":
            why = condition.get("message") or condition.get("reason") or "no reason given"
            return f"{what} is not {condition['type']}: {why}"
    return None
