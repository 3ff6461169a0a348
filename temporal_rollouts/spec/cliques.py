"""Grove's `PodCliqueSet`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Annotated, Literal

from pydantic import Field

from temporal_rollouts.errors import Problem
from temporal_rollouts.spec import hashing, times
from temporal_rollouts.spec.dialect import Dialect
from temporal_rollouts.spec.extensions import DEADLINE, DEADLINE_ABORT, FAIL_FAST, STEPS, SURGE
from temporal_rollouts.spec.intent import Budget, Intent, Meta, Spec
from temporal_rollouts.spec.model import MOST_REPLICAS, Count, Model, Replicas
from temporal_rollouts.spec.resources import Json, Resource, dig
from temporal_rollouts.spec.steps import no_steps_with
from temporal_rollouts.spec.values import Duration, Selector

CLIQUES = Resource("grove.io/v1alpha1", "PodClique", "podcliques")
GROUPS = Resource("grove.io/v1alpha1", "PodCliqueScalingGroup", "podcliquescalinggroups")
MANAGED_BY = {"app.kubernetes.io/managed-by": "grove-operator"}
PART_OF = "app.kubernetes.io/part-of"
NVLINK = "grove.io/mnnvl-group"

DIALECT = Dialect(
    "grove.io",
    selector_field="hpaPodSelector",
    available_at="replicas",
    hash_fields=("currentGenerationHash",),
)

MOST_PODS = 5000
"""In one replica of a set. A pass looks at the place of each."""

_MOST_PARTS = 100
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_NAME_BUDGET = 45  # With their indexes, the names make a host name of at most 63 characters.

Positive = Annotated[Count, Field(gt=0)]
Name = Annotated[str, Field(pattern=f"^{_LABEL}$")]


class Pack(Model):
    required: str | None = None
    preferred: str | None = None


class Topology(Model):
    topology_name: str | None = None
    pack: Pack | None = None

    unsupported = ("packDomain",)


class Autoscaling(Model):
    min_replicas: Positive | None = None
    max_replicas: Positive
    metrics: list[Json] = []

    def check_for(self, part: Part, field: str) -> Iterator[Problem]:
        if (self.min_replicas or part.count) < part.minimum:
            yield Problem(f"{field}.minReplicas", "is below minAvailable", "raise it")
        if self.max_replicas < max(self.min_replicas or 0, part.count):
            yield Problem(f"{field}.maxReplicas", "is below minReplicas or replicas", "raise it")


class CliqueSpec(Model):
    role_name: str | None = None
    replicas: Replicas = 1
    min_available: Positive | None = None
    pod_spec: Json
    starts_after: list[str] = []
    auto_scaling_config: Autoscaling | None = None

    def check(self) -> Iterator[Problem]:
        for field in ("nodeName", "topologySpreadConstraints"):
            if self.pod_spec.get(field):
                yield Problem(f"podSpec.{field}", "cannot be used in a gang", "remove it")
        for field in ("hostname", "subdomain"):
            if self.pod_spec.get(field):
                yield Problem(f"podSpec.{field}", "is set for each pod by its place", "remove it")
        yield from _unique("startsAfter", "name", self.starts_after)
        yield from _check_additions(self.pod_spec)


class Part(Model):
    """What cliques and scaling groups have in common."""

    name: Name
    annotations: dict[str, str] = {}
    topology_constraint: Topology | None = None
    resource_sharing: list[Json] = []

    @property
    def count(self) -> int:
        raise NotImplementedError

    @property
    def minimum(self) -> int:
        raise NotImplementedError

    def _check(self, prefix: str, scaling: str, config: Autoscaling | None) -> Iterator[Problem]:
        if self.minimum > self.count:
            yield Problem(f"{prefix}minAvailable", f"is above replicas ({self.count})", "lower it")
        if config:
            yield from config.check_for(self, prefix + scaling)
        yield from _check_nvlink(self.annotations, "annotations")


class Clique(Part):
    labels: dict[str, str] = {}
    spec: CliqueSpec

    @property
    def count(self) -> int:
        return self.spec.replicas or 1

    @property
    def minimum(self) -> int:
        return self.spec.min_available or self.count

    def check(self) -> Iterator[Problem]:
        return self._check("spec.", "autoScalingConfig", self.spec.auto_scaling_config)


class ScalingGroup(Part):
    clique_names: Annotated[list[str], Field(min_length=1)]
    replicas: Positive = 1
    min_available: Positive = 1
    scale_config: Autoscaling | None = None

    @property
    def count(self) -> int:
        return self.replicas

    @property
    def minimum(self) -> int:
        return self.min_available

    def check(self) -> Iterator[Problem]:
        return self._check("", "scaleConfig", self.scale_config)


class HeadlessService(Model):
    publish_not_ready_addresses: bool = True


class Layout(Model):
    """The set's template. Only its pods make a revision; the rest takes effect at once."""

    cliques: Annotated[list[Clique], Field(min_length=1, max_length=_MOST_PARTS)]
    pod_clique_scaling_groups: Annotated[list[ScalingGroup], Field(max_length=_MOST_PARTS)] = []
    clique_startup_type: Literal[
        "CliqueStartupTypeAnyOrder", "CliqueStartupTypeInOrder", "CliqueStartupTypeExplicit"
    ] = "CliqueStartupTypeAnyOrder"
    termination_delay: Duration = "4h"
    headless_service_config: HeadlessService = HeadlessService.model_construct()
    priority_class_name: str | None = None
    topology_constraint: Topology | None = None
    resource_sharing: list[Json] = []
    resource_claim_templates: list[Json] = []

    @property
    def groups(self) -> list[ScalingGroup]:
        return self.pod_clique_scaling_groups

    @property
    def homes(self) -> dict[str, str | None]:
        """Each clique's group, if it has one."""
        grouped = {name: group.name for group in self.groups for name in group.clique_names}
        return {clique.name: grouped.get(clique.name) for clique in self.cliques}

    def pods_in(self, part: Part) -> int:
        """For each of its replicas."""
        if not isinstance(part, ScalingGroup):
            return 1
        return sum(clique.count for clique in self.cliques if clique.name in part.clique_names)

    @property
    def pods(self) -> int:
        homes = self.homes
        alone = (clique for clique in self.cliques if homes[clique.name] is None)
        return sum(part.count * self.pods_in(part) for part in (*alone, *self.groups))

    @property
    def parents(self) -> dict[str, list[str]]:
        """The cliques that each must wait for."""
        names = [clique.name for clique in self.cliques]
        if self.clique_startup_type == "CliqueStartupTypeInOrder":
            return {name: names[:index][-1:] for index, name in enumerate(names)}
        explicit = self.clique_startup_type == "CliqueStartupTypeExplicit"
        return {c.name: c.spec.starts_after if explicit else [] for c in self.cliques}

    @property
    def constraints(self) -> list[Topology]:
        found = (each.topology_constraint for each in (*self.groups, *self.cliques))
        return [constraint for constraint in (self.topology_constraint, *found) if constraint]

    @property
    def topology_name(self) -> str:
        return next((c.topology_name for c in self.constraints if c.topology_name), "")

    def revision(self) -> Json:
        pods = [
            {
                "name": c.name,
                "labels": c.labels,
                "annotations": c.annotations,
                "spec": {"podSpec": c.spec.pod_spec},
            }
            for c in sorted(self.cliques, key=lambda clique: clique.name)
        ]
        return {"cliques": pods, "priorityClassName": self.priority_class_name or ""}

    def without_pods(self) -> Json:
        written = self.written()
        for clique in written["cliques"]:
            clique["spec"]["podSpec"] = {}
        return written

    def check(self) -> Iterator[Problem]:
        cliques, groups = "cliques", "podCliqueScalingGroups"
        members = [name for group in self.groups for name in group.clique_names]
        yield from self._check_names()
        if self.pods > MOST_PODS:
            yield Problem(
                cliques, f"make {self.pods} pods", f"use at most {MOST_PODS} in a replica"
            )
        yield from _unique(cliques, "roleName", (clique.spec.role_name for clique in self.cliques))
        yield from _unique(groups, "member", members)
        for name in set(members) - self.homes.keys():
            yield Problem(
                groups, f"there is no clique {name!r}", f"use one of {', '.join(self.homes)}"
            )
        for index, clique in enumerate(self.cliques):
            if clique.name in members and clique.spec.auto_scaling_config:
                field = f"cliques[{index}].spec.autoScalingConfig"
                yield Problem(field, "is on a member of a group", "use the group's scaleConfig")
        schedulers = {
            str(c.spec.pod_spec.get("schedulerName") or "default-scheduler") for c in self.cliques
        }
        if len(schedulers) > 1:
            yield Problem(cliques, f"use the schedulers {', '.join(sorted(schedulers))}", "use one")
        if len(names := {c.topology_name for c in self.constraints if c.topology_name}) > 1:
            what = f"names the topologies {', '.join(sorted(names))}"
            yield Problem("topologyConstraint", what, "use one for the whole set")
        if not times.duration(self.termination_delay):
            yield Problem("terminationDelay", "is 0", "give the gang time to recover, as in 10m")
        yield from self._check_order()

    def _check_names(self) -> Iterator[Problem]:
        """No two parts may get the same full name. A group may be named like a member of one."""
        homes = self.homes
        alone = [name for name, group in homes.items() if group is None]
        yield from _unique("cliques", "name", (clique.name for clique in self.cliques))
        yield from _unique(
            "podCliqueScalingGroups", "name", (*alone, *(group.name for group in self.groups))
        )
        for name, (member, group) in product(alone, homes.items()):
            if group and re.fullmatch(rf"{group}-\d+-{member}", name):
                what = f"{name!r} is also the name that {member} gets in the group {group}"
                yield Problem("cliques", what, "rename one")

    def _check_order(self) -> Iterator[Problem]:
        for index, clique in enumerate(self.cliques):
            field = f"cliques[{index}].spec.startsAfter"
            if clique.spec.starts_after and not self.clique_startup_type.endswith("Explicit"):
                yield Problem(
                    field, "would be ignored", "set cliqueStartupType: CliqueStartupTypeExplicit"
                )
            for name in set(clique.spec.starts_after) - self.homes.keys():
                what = f"{clique.name} -> {name}, and there is no such clique"
                yield Problem(field, what, f"use one of {', '.join(self.homes)}")
        try:
            TopologicalSorter(self.parents).prepare()
        except CycleError as cycle:
            path = " -> ".join(reversed(cycle.args[1]))
            yield Problem("cliques", f"startsAfter goes in a circle: {path}", "remove one link")


class UpdateStrategy(Model):
    type: Literal["RollingRecreate", "OnDelete"] = "RollingRecreate"


class SetSpec(Spec):
    replicas: Replicas = 0
    template: Layout
    update_strategy: UpdateStrategy = UpdateStrategy.model_construct()
    paused: bool = False

    annotations = (STEPS, DEADLINE, DEADLINE_ABORT, FAIL_FAST, SURGE)
    longest_name = _NAME_BUDGET

    def check(self) -> Iterator[Problem]:
        if (pods := self.replicas * self.template.pods) > MOST_REPLICAS:
            yield Problem("replicas", f"makes {pods} pods", f"use at most {MOST_REPLICAS} in all")

    def check_with(self, meta: Meta) -> Iterator[Problem]:
        yield from _check_nvlink(meta.annotations, "metadata.annotations")
        if not re.fullmatch("[a-z][^.]*", meta.name):
            fix = "begin with a letter, and use no dots"
            yield Problem("metadata.name", "cannot begin the name of a Service", fix)
        for clique, group in self.template.homes.items():
            if len(meta.name + clique + (group or "")) > _NAME_BUDGET:
                parts = " and ".join(filter(None, (group, clique)))
                what = f"is over {_NAME_BUDGET} characters together with {parts}"
                yield Problem("metadata.name", what, "shorten one of them")
        if self.update_strategy.type == "OnDelete" and meta.extensions.steps:
            yield no_steps_with("OnDelete")
        if self.update_strategy.type == "OnDelete" and meta.extensions.surge:
            yield Problem(
                f"metadata.annotations.{SURGE}", "cannot be used with OnDelete", "drop one"
            )

    def intent(self, meta: Meta) -> Intent:
        budget = Budget(1, 0) if meta.extensions.surge else Budget(0, 1, "convert")
        selector = Selector(matchLabels=MANAGED_BY | {PART_OF: meta.name})
        return Intent(
            replicas=self.replicas,
            template=self.template.revision(),
            selector=selector,
            scale_selector=str(selector),
            steps=tuple(meta.extensions.steps),
            budget=Budget.of("in-place") if self.update_strategy.type == "OnDelete" else budget,
            paused=self.paused,
            deadline=meta.extensions.deadline,
            abort_when_late=meta.extensions.abort_when_late,
            fail_fast=meta.extensions.fail_fast,
        )


def clique_hashes(revision: Json) -> dict[str, str]:
    return {
        clique["name"]: hashing.revision_hash(
            hashing.digest([clique, revision["priorityClassName"]]), 0
        )
        for clique in revision["cliques"]
    }


def pod_templates(template: Json) -> Iterator[tuple[str, Json]]:
    cliques = template.get("cliques")
    for index, clique in enumerate(cliques if isinstance(cliques, list) else ()):
        if isinstance(pod := dig(clique, "spec", "podSpec"), dict):
            yield f"spec.template.cliques[{index}].spec.podSpec", {"spec": pod}


def restore(template: Json, revision: Json) -> Json:
    """The template with a revision's pods, and its own counts and order."""
    pods = {clique["name"]: clique for clique in revision["cliques"]}
    cliques = [
        _without_empty(clique | old | {"spec": clique["spec"] | old["spec"]})
        if (old := pods.get(clique.get("name")))
        else clique
        for clique in template.get("cliques", ())
    ]
    return _without_empty(template | revision | {"cliques": cliques})


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in ("", {})}


def _unique(field: str, what: str, values: Iterable[str | None]) -> Iterator[Problem]:
    for value, uses in Counter(filter(None, values)).items():
        if uses > 1:
            yield Problem(field, f"the {what} {value!r} is used {uses} times", "use each once")


def _check_additions(pod: Json) -> Iterator[Problem]:
    """The lists that we add to, before the API server can judge them."""
    for field in ("schedulingGates", "initContainers", "containers"):
        if not _is_list_of_named(entries := pod.get(field) or []):
            yield Problem(f"podSpec.{field}", "is not valid", "write a list, each with a name")
            continue
        for index, entry in enumerate(entries):
            path = f"podSpec.{field}[{index}].env"
            if _is_list_of_named(env := entry.get("env") or []):
                yield from _unique(path, "name", (variable["name"] for variable in env))
            else:
                yield Problem(path, "is not valid", "write a list, each with a name")


def _is_list_of_named(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(dig(each, "name"), str) for each in value)


def _check_nvlink(annotations: Mapping[str, str], field: str) -> Iterator[Problem]:
    if not re.fullmatch(_LABEL, value := str(annotations.get(NVLINK, "none"))):
        yield Problem(f"{field}.{NVLINK}", f"{value!r} is not valid", "use a DNS label, or none")
