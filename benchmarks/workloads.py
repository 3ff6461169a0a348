"""The objects that are rolled out. To measure another kind, describe it here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import orjson

from temporal_rollouts.spec.edits import merged
from temporal_rollouts.spec.extensions import STEPS
from temporal_rollouts.spec.kinds import CLIQUE_SET, FLEET, ROLLOUT, SQUAD
from temporal_rollouts.spec.resources import Json, Resource

CONTAINER = "app"
OLD_IMAGE, NEW_IMAGE = "shop:1", "shop:2"
_ROLES = {
    "router": 2,
    "prefill-leader": 1,
    "prefill-worker": 6,
    "decode-leader": 1,
    "decode-worker": 6,
}


def pod_template(name: str, image: str) -> Json:
    return {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": CONTAINER, "image": image}]},
    }


@dataclass(frozen=True)
class Workload:
    resource: Resource
    strategy: Json
    """Empty for a kind that has none, and no selector."""
    healthy: Callable[[Json], bool]
    """Takes the status of an object whose replicas are all updated and available."""
    template: Callable[[str, str], Json] = pod_template
    children: str = "replicasets"
    pods_each: int = 1
    labels: Json = field(default_factory=dict)
    annotations: Json = field(default_factory=dict)
    services: tuple[str, ...] = ()
    """Each object needs a Service that is named after it and each of these."""
    router: Callable[[str], Json] | None = None
    """Takes an object's name, and gives its `trafficRouting`."""

    @property
    def name(self) -> str:
        return "blue-green" if "blueGreen" in self.strategy else self.resource.kind

    def manifest(self, name: str, replicas: int) -> Json:
        spec = {"replicas": replicas, "template": self.template(name, OLD_IMAGE)}
        if self.strategy:
            spec |= {
                "selector": {"matchLabels": {"app": name}},
                "strategy": self._strategy_of(name),
            }
        return {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": {"name": name, "labels": self.labels, "annotations": self.annotations},
            "spec": spec,
        }

    def with_steps(self, *steps: Json) -> Workload:
        if self.resource == ROLLOUT.resource:
            return replace(self, strategy={"canary": {"steps": list(steps)}})
        return replace(self, annotations={STEPS: orjson.dumps(steps).decode()})

    def _strategy_of(self, name: str) -> Json:
        wiring: Json = {f"{role}Service": f"{name}-{role}" for role in self.services}
        if self.router:
            wiring["trafficRouting"] = self.router(name)
        return merged(self.strategy, dict.fromkeys(self.strategy, wiring) if wiring else {})

    def finished(self, obj: Json) -> bool:
        status, wanted = obj.get("status", {}), obj["spec"]["replicas"]
        counts = ("replicas", "updatedReplicas", "availableReplicas")
        return (
            str(status.get("observedGeneration")) == str(obj["metadata"]["generation"])
            and all(status.get(count) == wanted for count in counts)
            and self.healthy(status)
        )


def _is_healthy(status: Json) -> bool:
    return bool(status["phase"] == "Healthy")


def _ray_cluster(name: str, image: str) -> Json:
    node = {"rayStartParams": {}, "template": pod_template(name, image)}
    workers = {"groupName": "workers", "replicas": 2, "minReplicas": 2, "maxReplicas": 2}
    spec = {"headGroupSpec": node, "workerGroupSpecs": [node | workers]}
    return {"metadata": {"labels": {"app": name}}, "spec": spec}


def _gang(_: str, image: str) -> Json:
    pod = {"containers": [{"name": CONTAINER, "image": image}]}
    cliques = [
        {"name": role, "spec": {"roleName": role, "replicas": pods, "podSpec": pod}}
        for role, pods in _ROLES.items()
    ]
    groups = [
        {"name": name, "cliqueNames": [f"{name}-leader", f"{name}-worker"]}
        for name in ("prefill", "decode")
    ]
    return {"cliques": cliques, "podCliqueScalingGroups": groups}


def canary(*steps: Json) -> Workload:
    return Workload(ROLLOUT.resource, {}, _is_healthy).with_steps(*steps)


def routed(router: Callable[[str], Json], weight: int) -> Workload:
    """A canary that pauses at this weight."""
    plain = canary({"setWeight": weight}, {"pause": {}})
    return replace(plain, services=("stable", "canary"), router=router)


CANARY = canary(
    {"setWeight": 25},
    {"pause": {"duration": "1s"}},
    {"setWeight": 50},
    {"pause": {"duration": "1s"}},
    {"setWeight": 75},
)
PAUSING = canary({"setWeight": 25}, {"pause": {}}, {"setWeight": 50}, {"pause": {}})
ROLLING_SQUAD = Workload(
    SQUAD.resource,
    {"type": "RollingUpdate"},
    _is_healthy,
    template=lambda name, image: {"spec": {"template": pod_template(name, image)}},
    children="pods",
)
BLUE_GREEN = Workload(
    ROLLOUT.resource,
    {"blueGreen": {"scaleDownDelaySeconds": 1}},
    _is_healthy,
    services=("active", "preview"),
)
RAY_FLEET = Workload(
    FLEET.resource,
    {"type": "RollingUpdate"},
    _is_healthy,
    _ray_cluster,
    children="rayclusters",
    pods_each=3,
)
GANGS = Workload(
    CLIQUE_SET.resource, {}, _is_healthy, _gang, children="pods", pods_each=sum(_ROLES.values())
)
DEPLOYMENT = Workload(
    Resource("apps/v1", "Deployment", "deployments"), {"type": "RollingUpdate"}, lambda _: True
)
