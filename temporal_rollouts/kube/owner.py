"""An object of one of our kinds, trimmed to what the engine reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import orjson

from temporal_rollouts.errors import Problem, Refused
from temporal_rollouts.spec.analysis.kinds import Companion
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.kinds import EVERY_KIND, KINDS, ROLLOUT, Kind
from temporal_rollouts.spec.messages import Ref
from temporal_rollouts.spec.model import MOST_REPLICAS
from temporal_rollouts.spec.resources import Json, Resource, dig
from temporal_rollouts.spec.workloads import Workload, WorkloadRef, inline

INSTANCE_LABEL = "argo-rollouts.argoproj.io/controller-instance-id"

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_WORKER = "temporal-rollouts"  # The API server takes it from our User-Agent.
_LEVERS = {
    "spec": ("paused",),
    "status": ("abort", "promoteFull", "pauseConditions", "currentStepIndex"),
}


def instance_selector(instance_id: str | None) -> str:
    return f"{INSTANCE_LABEL}={instance_id}" if instance_id else f"!{INSTANCE_LABEL}"


@dataclass(frozen=True, slots=True)
class Stored:
    ref: Ref
    uid: str
    version: str
    generation: int
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: bytes
    """As JSON, which is several times smaller than the parsed form."""
    status: Json

    @classmethod
    def of(cls, kind: Kind | Companion, obj: Json, *more: Any) -> Self:
        meta = obj["metadata"]
        return cls(
            Ref(kind.name, meta["namespace"], meta["name"]),
            meta["uid"],
            meta["resourceVersion"],
            meta["generation"],
            meta.get("labels", {}),
            {k: v for k, v in meta.get("annotations", {}).items() if k != _LAST_APPLIED},
            orjson.dumps(obj.get("spec", {})),
            obj.get("status") or {},
            *more,
        )

    @property
    def aborting(self) -> bool:
        return False

    @property
    def retreating(self) -> bool:
        return False

    @property
    def resource(self) -> Resource:
        return EVERY_KIND[self.ref.kind].resource

    @property
    def path(self) -> str:
        return self.resource.path(self.ref.namespace, self.ref.name)

    @property
    def precondition(self) -> Json:
        """Metadata that makes a patch fail if the object has changed since it was read."""
        return {"uid": self.uid, "resourceVersion": self.version}

    @property
    def reference(self) -> Json:
        return {
            "apiVersion": self.resource.api_version,
            "kind": self.ref.kind,
            "name": self.ref.name,
            "uid": self.uid,
        }

    @property
    def controller_reference(self) -> Json:
        return self.reference | {"controller": True, "blockOwnerDeletion": True}


@dataclass(frozen=True, slots=True)
class Owner(Stored):
    """One that is rolled out. With a `workloadRef`, it reads as if the template were its own."""

    workload: Workload | None = None
    unreadable: str = ""
    """Why it is not known whether the workload exists."""
    managers: Mapping[str, str] = field(default_factory=dict)
    """Who else has set the fields that steer an update. A field that was removed has nobody."""

    @classmethod
    def of(cls, kind: Kind | Companion, obj: Json, *more: Any) -> Self:
        managers = {
            name: entry.get("manager", "")
            for entry in obj["metadata"].get("managedFields") or ()
            if entry.get("manager") != _WORKER
            for part, names in _LEVERS.items()
            for name in names
            if f"f:{name}" in (dig(entry, "fieldsV1", f"f:{part}") or ())
        }
        owner = super().of(kind, obj, *more)
        return replace(owner, managers=managers) if managers else owner

    @property
    def kind(self) -> Kind:
        return KINDS[self.ref.kind]

    @property
    def aborting(self) -> bool:
        """An abort has been patched in, and no worker has acted on it."""
        if not self.status.get("abort"):
            return False
        found, done = self.status.get("conditions"), self.kind.dialect.say("RolloutAborted")
        return not isinstance(found, list) or all(dig(each, "reason") != done for each in found)

    @property
    def retreating(self) -> bool:
        """It is aborted, and the update still has traffic or stable still lacks replicas."""
        if not (status := self.status).get("abort"):
            return False
        spec = orjson.loads(self.spec)
        if dig(spec, "strategy", "blueGreen"):
            exposed = dig(status, "blueGreen", "activeSelector") != status.get("stableRS")
        elif dig(spec, "strategy", "canary", "trafficRouting"):
            weights = dig(status, "canary", "weights")
            exposed = dig(weights, "canary", "weight") or dig(weights, "verified") is False
        else:  # A gang that is half changed counts for neither revision.
            changing = dig(status, "updateProgress", "currentlyUpdating")
            exposed = status.get("updatedReplicas") or changing
        found, wanted = status.get("replicas", 0), spec.get("replicas", 1)
        short = isinstance(found, int) and isinstance(wanted, int) and found < wanted
        return bool(self.aborting or exposed or short)

    @property
    def workload_ref(self) -> WorkloadRef | None:
        return _workload_ref(self.spec) if self.kind is ROLLOUT else None

    @property
    def workload_generation(self) -> str | None:
        return str(self.workload.generation) if self.workload else None

    @property
    def lack(self) -> Problem | None:
        """Why the template that it refers to is not at hand."""
        if self.workload or (ref := self.workload_ref) is None:
            return None
        why = self.unreadable or f"{ref} not found; create it in {self.ref.namespace}"
        what, _, fix = why.rpartition("; ")
        return Problem("spec.workloadRef", what, fix)

    def full_spec(self) -> Json:
        """With what the workload lends. It must never be written back."""
        spec: Json = orjson.loads(self.spec)
        return spec | inline(spec, self.workload.loan) if self.workload else spec

    def template(self) -> Json:
        """To be edited, so it raises if there is none to be had."""
        if self.lack:
            raise Refused(f"{self.ref}: {self.lack}")
        return self.full_spec().get("template") or {}

    def with_template(self, template: Json) -> Self:
        """As it would be, wherever the template is kept."""
        if self.workload:
            loan = orjson.dumps(orjson.loads(self.workload.loan) | {"template": template})
            return replace(self, workload=replace(self.workload, loan=loan))
        return replace(self, spec=orjson.dumps(self.full_spec() | {"template": template}))

    def after(self, stored: Json) -> Self:
        """Once a write that leaves its `workloadRef` alone has been stored."""
        return self.of(self.kind, stored, self.workload, self.unreadable)

    def read(self, replicas: int = 0) -> tuple[Intent, list[Problem]]:
        """An invalid spec still gives its pause and its replica count, or else `replicas`."""
        loan, notes = self.workload.loan if self.workload else None, self.annotations.items()
        intent, problems = _read(self.kind, self.ref.name, self.spec, loan, *notes)
        if intent is None:
            problems = [*problems, self.lack] if self.lack else problems
            spec = self.full_spec()
            count = spec.get("replicas")
            intent = Intent(
                replicas=count if type(count) is int and 0 <= count <= MOST_REPLICAS else replicas,
                template=spec.get("template") or {},
                paused=spec.get("paused") is True,
            )
        return intent, problems


@lru_cache(maxsize=2048)
def _read(
    kind: Kind, name: str, spec: bytes, loan: bytes | None, *annotations: tuple[str, str]
) -> tuple[Intent | None, list[Problem]]:
    metadata = {"name": name, "annotations": dict(annotations)}
    written = orjson.loads(spec)
    intent, problems = kind.read({"metadata": metadata, "spec": written})
    if loan and not problems:
        return kind.read({"metadata": metadata, "spec": inline(written, loan)})
    return intent, problems


@lru_cache(maxsize=2048)
def _workload_ref(spec: bytes) -> WorkloadRef | None:
    return WorkloadRef.within(orjson.loads(spec))
