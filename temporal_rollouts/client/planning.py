"""Reads what a forecast needs, from the files first and then the cluster. It only ever reads."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from temporal_rollouts.activities import drivers
from temporal_rollouts.client import changes, policies, room
from temporal_rollouts.client.cases import Case, Live
from temporal_rollouts.client.forecasts import Forecast
from temporal_rollouts.engine import record
from temporal_rollouts.engine.trials import gates
from temporal_rollouts.errors import Misconfigured, Refused
from temporal_rollouts.kube import reads
from temporal_rollouts.kube.api import Api, Forbidden, NotFound
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.kube.survey import survey
from temporal_rollouts.spec import edits, kinds, lint
from temporal_rollouts.spec.analysis.kinds import CLUSTER_TEMPLATE, TEMPLATE
from temporal_rollouts.spec.analysis.references import TemplateRef
from temporal_rollouts.spec.analysis.runs import TemplateSpec, unfold
from temporal_rollouts.spec.resources import Json, name_of
from temporal_rollouts.spec.workloads import Workload, WorkloadRef

type _Key = tuple[str, str, str]
_LENDERS = ("Deployment", "ReplicaSet", "PodTemplate")


def offline(manifests: Sequence[Json], namespace: str = "default") -> Forecast:
    """Plans each object as an update from its own replica count, and leaves out the fit."""
    files = _Files(manifests, namespace)
    cases = [files.case(obj, {}) for obj in files.ours]
    views = (case.view(room.peak_extra(case, None)) for case in cases)
    return Forecast(objects=tuple(views), fit=None, skipped=files.skipped(cases))


async def online(api: Api, manifests: Sequence[Json], namespace: str) -> Forecast:
    files = _Files(manifests, namespace)
    objects = [*files.ours, *await _borrowers(api, files)]
    cases = await asyncio.gather(*(_case(api, files, obj) for obj in objects))
    found = await survey(api, {case.owner.ref.namespace for case in cases})
    space = room.Room(policies.overlaid(found, files.objects.values()))
    views = (case.view(room.peak_extra(case, space.cluster)) for case in cases)
    return Forecast(objects=tuple(views), fit=space.judge(cases), skipped=files.skipped(cases))


class _Files:
    def __init__(self, manifests: Sequence[Json], namespace: str) -> None:
        self.objects: dict[_Key, Json] = {}
        """Of two with one name, the last, which is what `apply` leaves."""
        for obj in manifests:
            lint.check("manifest", obj, may_generate_name=True)
            where = {
                "namespace": obj["metadata"].get("namespace") or namespace,
                "name": name_of(obj),
            }
            placed = edits.merged(obj, {"metadata": where})
            self.objects[_key(placed)] = placed
        self.ours = [obj for obj in self.objects.values() if kinds.of(obj)]

    def workload(self, obj: Json) -> Workload | None:
        ref = WorkloadRef.within(obj["spec"]) if kinds.of(obj) is kinds.ROLLOUT else None
        found = ref and self.objects.get((ref.kind, obj["metadata"]["namespace"], ref.name))
        return Workload.of(ref, found) if ref and found else None

    def case(self, obj: Json, templates: dict[_Key, Json]) -> Case:
        shelf = partial(_templates, templates | self.objects, obj["metadata"]["namespace"])
        return Case(obj, self.workload(obj), shelf, time.time())

    def skipped(self, cases: Sequence[Case]) -> tuple[str, ...]:
        lent = {
            (c.workload.ref.kind, c.owner.ref.namespace, c.workload.ref.name)
            for c in cases
            if c.workload
        }
        return tuple(
            f"{obj['kind'].lower()}/{name_of(obj)}"
            for key, obj in self.objects.items()
            if not kinds.of(obj)
            and not policies.is_policy(obj)
            and key not in lent
            and key[0] not in (TEMPLATE.name, CLUSTER_TEMPLATE.name)
        )


async def _borrowers(api: Api, files: _Files) -> list[Json]:
    """The Rollouts that are not in the files, but take their template from an object that is."""
    found: list[Json] = []
    for namespace in {namespace for kind, namespace, _ in files.objects if kind in _LENDERS}:
        with suppress(NotFound):
            found += await api.items(kinds.ROLLOUT.resource.path(namespace))
    return [obj for obj in found if _key(obj) not in files.objects and files.workload(obj)]


async def _case(api: Api, files: _Files, manifest: Json) -> Case:
    kind, namespace, name = _key(manifest)
    stored = await api.find(kinds.KINDS[kind].resource.path(namespace, name))
    if stored is None:
        await reads.require_kind(api, kind)
    case = files.case(edits.once_applied(manifest, stored) if stored else manifest, {})
    if not case.workload:
        if (owner := await reads.resolve(api, case.owner)).lack:
            raise Refused(f"{owner.ref}: {owner.lack}")
        case = replace(case, workload=owner.workload)
    if any(gates.requests(case.intent)):
        case = replace(case, shelf=files.case(case.obj, await _library(api, namespace)).shelf)
    if stored is None:
        return replace(case, live=Live())

    was = await reads.resolve(api, Owner.of(kinds.KINDS[kind], stored))
    driver, state = drivers.of(kind, api, namespace), record.read(was.status)
    templates = await driver.load(was)
    pool = driver.observe(was, was.read(state.replicas)[0], state, case.now)
    changed = changes.between(_shown(was), _shown(case.owner), defaulted=bool(was.workload))
    return replace(case, live=Live(state, pool, templates), changes=tuple(changed))


async def _library(api: Api, namespace: str) -> dict[_Key, Json]:
    """One that cannot be read is noted where it is missed."""
    found: dict[_Key, Json] = {}
    for kind, scope in ((TEMPLATE, namespace), (CLUSTER_TEMPLATE, None)):
        with suppress(Forbidden, NotFound):
            found |= {_key(obj): obj for obj in await api.items(kind.resource.path(scope))}
    return found


def _templates(
    objects: dict[_Key, Json], namespace: str, refs: Sequence[TemplateRef]
) -> list[Json]:
    def spec(ref: TemplateRef) -> TemplateSpec:
        kind, scope = (CLUSTER_TEMPLATE, "") if ref.cluster_scope else (TEMPLATE, namespace)
        if not (obj := objects.get((kind.name, scope, ref.template_name))):
            raise Misconfigured(f"{kind.name} '{ref.template_name}' is not at hand")
        parsed, problems = TemplateSpec.parse(obj.get("spec") or {}, "spec")
        if parsed is None:
            raise Misconfigured(f"{kind.name} '{ref.template_name}': {problems[0]}")
        return parsed

    return [spec(ref).written() for ref in unfold(refs, lambda ref: spec(ref).templates)]


def _shown(owner: Owner) -> Json:
    metadata = {"labels": dict(owner.labels), "annotations": dict(owner.annotations)}
    return {"metadata": metadata, "spec": owner.full_spec()}


def _key(obj: Json) -> _Key:
    scope = "" if obj["kind"] == CLUSTER_TEMPLATE.name else obj["metadata"]["namespace"]
    return obj["kind"], scope, obj["metadata"]["name"]
