"""Drivers read an object's revisions and carry out the engine's moves."""

from pkgutil import resolve_name

from temporal_rollouts.activities.drivers.driver import Driver
from temporal_rollouts.kube.api import Api

# By name, so that a command imports only the one that it needs.
_DRIVERS = {
    "Rollout": "replicasets:ReplicaSets",
    "Squad": "squads:Squads",
    "RayClusterFleet": "fleets:Fleets",
    "PodCliqueSet": "gangs.driver:CliqueSets",
}


def of(kind: str, api: Api, namespace: str | None) -> Driver:
    """With no namespace, it watches them all."""
    driver: Driver = resolve_name(f"{__name__}.{_DRIVERS[kind]}")(api, namespace)
    return driver
