"""Carrier's `Squad`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from temporal_rollouts.errors import Problem
from temporal_rollouts.spec.dialect import Dialect
from temporal_rollouts.spec.extensions import DEADLINE, DEADLINE_ABORT, FAIL_FAST, STEPS
from temporal_rollouts.spec.intent import Budget, Intent, Meta, Method, RollingUpdate, Spec
from temporal_rollouts.spec.model import Count, Model, Replicas
from temporal_rollouts.spec.resources import Json, dig
from temporal_rollouts.spec.steps import no_steps_with, threshold_steps
from temporal_rollouts.spec.values import Amount, Metadata, Selector, resolve

PREFIX = "carrier.ocgi.dev"
NAME_LABEL = f"{PREFIX}/squad"

DIALECT = Dialect(
    PREFIX,
    reasons={
        "NewReplicaSetCreated": "NewGameServerSetCreated",
        "FoundNewReplicaSet": "FoundNewGameServerSet",
        "ReplicaSetUpdated": "GameServerSetUpdated",
        "NewReplicaSetAvailable": "NewGameServerSetReady",
        "ReplicaSetNotAvailable": "NewGameServerSetReady",
        "ReplicaSetCreateError": "GameServerSetCreateError",
        "ScalingReplicaSet": "ScalingGameServerSet",
        "RolloutPaused": "SquadPaused",
        "RolloutResumed": "SquadResumed",
    },
    rollback_reason="SquadRollback",
    rollback_done={"spec": {"rollbackTo": None}},
)

_MOST_PORTS = 65535

PortNumber = Annotated[int, Field(ge=1, le=_MOST_PORTS)]


class PortRange(Model):
    min_port: PortNumber
    max_port: PortNumber

    def check(self) -> Iterator[Problem]:
        if self.max_port < self.min_port:
            yield Problem("maxPort", "is below minPort", "swap them")


class Port(Model):
    name: str = ""
    container: str | None = None
    container_port: PortNumber | None = None
    container_port_range: PortRange | None = None
    host_port: PortNumber | None = None
    host_port_range: PortRange | None = None
    protocol: Literal["UDP", "TCP", "TCPUDP"] = "UDP"
    port_policy: Literal["LoadBalancer", "Static", "Dynamic"] = "LoadBalancer"

    @property
    def container_ports(self) -> range:
        return _numbers(self.container_port, self.container_port_range)

    @property
    def host_ports(self) -> range:
        return _numbers(self.host_port, self.host_port_range)

    def check(self) -> Iterator[Problem]:
        if bool(self.container_port) == bool(self.container_port_range):
            what = "is given beside containerPortRange" if self.container_port else "missing"
            yield Problem("containerPort", what, "give either it or containerPortRange")
        elif self.host_port and self.host_port_range:
            yield Problem("hostPort", "is given beside hostPortRange", "drop one")
        elif self.port_policy == "Static" and len(self.host_ports) != len(self.container_ports):
            yield Problem("hostPort", "Static needs one for each container port", "add them")


def _numbers(port: int | None, ports: PortRange | None) -> range:
    if ports:
        return range(ports.min_port, ports.max_port + 1)
    return range(port, port + 1) if port else range(0)


class Server(Model):
    template: Json
    ports: list[Port] = []
    readiness_gates: list[str] = []
    deletable_gates: list[str] = []
    scheduling: Literal["MostAllocated", "LeastAllocated", "Default"] | None = None
    constraints: list[Json] = []

    def check(self) -> Iterator[Problem]:
        containers = dig(self.template, "spec", "containers")
        names = [dig(each, "name") for each in containers] if isinstance(containers, list) else []
        if not names:
            yield Problem("template.spec.containers", "missing", "add the game's container")
        for index, container in enumerate(containers if names else ()):
            for key in ("name", "image"):
                if not (isinstance(value := dig(container, key), str) and value):
                    yield Problem(f"template.spec.containers[{index}].{key}", "missing", "add it")
        for index, port in enumerate(self.ports):
            if names and port.container not in (None, *names):
                yield Problem(f"ports[{index}].container", "names no container", "correct it")
        if (count := sum(len(port.container_ports) for port in self.ports)) > _MOST_PORTS:
            yield Problem("ports", f"has {count} ports", f"use at most {_MOST_PORTS}")
        if self.constraints:
            what = "would take every server out of service"
            yield Problem("constraints", what, "remove it, and annotate single pods to drain them")


class ServerTemplate(Model):
    metadata: Metadata | None = None
    spec: Server


class Threshold(Model):
    threshold: Amount = 0


class CanaryUpdate(Threshold):
    type: Literal["createFirst", "deleteFirst"] = "createFirst"


class Strategy(Model):
    type: Literal["RollingUpdate", "Recreate", "CanaryUpdate", "InplaceUpdate"] = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate.model_construct()
    canary_update: CanaryUpdate | None = None
    inplace_update: Threshold | None = None

    @property
    def block(self) -> str | None:
        """The field that holds this type's threshold."""
        return {"CanaryUpdate": "canaryUpdate", "InplaceUpdate": "inplaceUpdate"}.get(self.type)

    @property
    def batch(self) -> Threshold | None:
        return {"CanaryUpdate": self.canary_update, "InplaceUpdate": self.inplace_update}.get(
            self.type
        )

    @property
    def budget(self) -> Budget:
        if self.type == "RollingUpdate":
            return self.rolling_update.budget
        method: Method = "in-place" if self.batch else "recreate"
        if isinstance(self.batch, CanaryUpdate):
            method = "create-first" if self.batch.type == "createFirst" else "delete-first"
        return Budget.of(method)

    def with_threshold(self, threshold: int | str) -> Json:
        return {"strategy": {self.block: {"threshold": threshold}}}

    def check(self) -> Iterator[Problem]:
        if self.block and not self.batch:
            yield Problem(self.block, "missing", "add it, with a threshold such as 25%")


class Rollback(Model):
    revision: Count = 0


class SquadSpec(Spec):
    replicas: Replicas = 0
    selector: Selector | None = None
    template: ServerTemplate
    strategy: Strategy = Strategy.model_construct()
    scheduling: Literal["MostAllocated", "LeastAllocated"] = "MostAllocated"
    exclude_constraints: bool = False
    paused: bool = False
    revision_history_limit: Count = 10
    rollback_to: Rollback | None = None

    annotations = (STEPS, DEADLINE, DEADLINE_ABORT, FAIL_FAST)
    longest_name = 46

    @property
    def threshold(self) -> int | str:
        batch = self.strategy.batch
        return batch.threshold if batch and resolve(batch.threshold, 1, round_up=True) else 0

    def check(self) -> Iterator[Problem]:
        if self.selector and self.selector.match_expressions:
            yield Problem("selector.matchExpressions", "not supported", "use matchLabels")

    def check_with(self, meta: Meta) -> Iterator[Problem]:
        if meta.extensions.steps and self.strategy.type == "Recreate":
            yield no_steps_with("Recreate")
        if meta.extensions.steps and self.threshold:
            yield no_steps_with("a threshold")

    def intent(self, meta: Meta) -> Intent:
        strategy, steps = self.strategy, tuple(meta.extensions.steps)
        by_threshold = strategy.batch is not None and not steps
        selector = self.selector or Selector(matchLabels={NAME_LABEL: meta.name})
        goes_back_at_once = by_threshold and strategy.type == "CanaryUpdate"
        return Intent(
            replicas=self.replicas,
            template=self.template.written(),
            selector=selector,
            scale_selector=f"{NAME_LABEL}={meta.name}",
            steps=threshold_steps(self.threshold) if by_threshold else steps,
            budget=strategy.budget,
            paused=self.paused,
            deadline=meta.extensions.deadline,
            abort_when_late=meta.extensions.abort_when_late,
            fail_fast=meta.extensions.fail_fast,
            history_limit=self.revision_history_limit,
            proportional=True,
            replace_draining=self.exclude_constraints,
            rollback_to=self.rollback_to.revision if self.rollback_to else None,
            after_rollback=strategy.with_threshold("100%") if goes_back_at_once else {},
            # So that the next change of template waits for a person.
            after_update=strategy.with_threshold(0) if self.threshold else {},
        )


def pod_templates(template: Json) -> Iterator[tuple[str, Json]]:
    if isinstance(pod := dig(template, "spec", "template"), dict):
        yield "spec.template.spec.template", pod
