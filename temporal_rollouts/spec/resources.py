"""Where each type of object lives in the Kubernetes API."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from temporal_rollouts.errors import Misconfigured

Json = dict[str, Any]  # As a `type`, it would be a definition of its own in schemas and docs.

GROUP = "temporal-rollouts.dev"
TROUBLE = f"{GROUP}/trouble"
CLAIM = f"{GROUP}/release"
WAS_PAUSED = f"{GROUP}/was-paused"
"""On a Lease: why its holder cannot take steps."""


def dig(value: Any, *keys: str) -> Any:
    """The value at a path of keys, or None where the path breaks off."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def name_of(obj: Json) -> Any:
    """Or the start of the name that the API server will give it."""
    return dig(obj, "metadata", "name") or dig(obj, "metadata", "generateName")


def is_name(text: str) -> bool:
    """It stays one segment of a path. Quoting is no help: the API server unquotes first."""
    return text not in ("", ".", "..") and "/" not in text and "%" not in text


def _segment(name: str) -> str:
    if not is_name(name):
        raise Misconfigured(f"{name!r} is not a valid name; give the object's name alone")
    return quote(name, safe="")


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    kind: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        """Without a namespace: a cluster-scoped object, or the objects of all namespaces."""
        scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
        tail = "" if name is None else f"/{_segment(name)}"
        return f"{self.root}{scope}/{self.plural}{tail}"


AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
CONTROLLER_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
EVENTS = Resource("v1", "Event", "events")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
RAY_CLUSTERS = Resource("ray.io/v1", "RayCluster", "rayclusters")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICES = Resource("v1", "Service", "services")
POD_GANGS = Resource("scheduler.grove.io/v1alpha1", "PodGang", "podgangs")
POD_GROUPS = Resource("scheduling.godel.kubewharf.io/v1alpha1", "PodGroup", "podgroups")
TOPOLOGIES = Resource("grove.io/v1alpha1", "ClusterTopologyBinding", "clustertopologybindings")
