"""The objects that are rolled out. To measure another kind, describe it here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from temporal_rollouts.spec.edits import merged
from temporal_rollouts.spec.kinds import FLEET, ROLLOUT, SQUAD
from temporal_rollouts.spec.resources import Json, Resource

CONTAINER = "app"
OLD_IMAGE, NEW_IMAGE = "shop:1", "shop:2"


def pod_template(name: str, image: str) -> Json:
    return {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": CONTAINER, "image": image}]},
    }


@dataclass(frozen=True)
class Workload:
    resource: Resource
    strategy: Json
    healthy: Callable[[Json], bool]
    """Takes the status of an object whose replicas are all updated and available."""
    template: Callable[[str, str], Json] = pod_template
    children: str = "replicasets"
    labels: Json = field(default_factory=dict)
    services: tuple[str, ...] = ()
    """Each object needs a Service that is named after it and each of these."""
    router: Callable[[str], Json] | None = None
    """Takes an object's name, and gives its `trafficRouting`."""

    @property
    def name(self) -> str:
        return "blue-green" if "blueGreen" in self.strategy else self.resource.kind

    def manifest(self, name: str, replicas: int) -> Json:
        return {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": {"name": name, "labels": self.labels},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": {"app": name}},
                "template": self.template(name, OLD_IMAGE),
                "strategy": self._strategy_of(name),
            },
        }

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


def canary(*steps: Json) -> Workload:
    return Workload(ROLLOUT.resource, {"canary": {"steps": list(steps)}}, _is_healthy)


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
    FLEET.resource, {"type": "RollingUpdate"}, _is_healthy, _ray_cluster, children="rayclusters"
)
DEPLOYMENT = Workload(
    Resource("apps/v1", "Deployment", "deployments"), {"type": "RollingUpdate"}, lambda _: True
)
