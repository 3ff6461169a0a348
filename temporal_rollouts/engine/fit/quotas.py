"""Charges new pods to resource quotas."""

from collections.abc import Iterable, Iterator

from temporal_rollouts.engine.fit.amounts import (
    Amounts,
    add,
    amounts,
    asked,
    containers,
    limits,
    requests,
    show,
    stated,
)
from temporal_rollouts.engine.fit.answers import Shortage
from temporal_rollouts.engine.fit.cluster import Cluster, name_of
from temporal_rollouts.engine.fit.selectors import REQUIRED, Clause
from temporal_rollouts.spec.resources import Json, dig

_COMPUTE = ("cpu", "memory")
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Account:
    """One quota. `wanted` also counts the pods that were refused."""

    def __init__(self, quota: Json) -> None:
        self.name, spec = quota["metadata"]["name"], quota.get("spec") or {}
        self.hard = amounts(dig(quota, "status", "hard") or spec.get("hard"))
        self.used = amounts(dig(quota, "status", "used"))
        self.uncounted = self.hard.keys() - self.used.keys()
        self.wanted = {**self.used}
        self.exceeded: set[str] = set()
        self.scopes = [Clause(scope, "Exists") for scope in spec.get("scopes") or ()] + [
            Clause(each["scopeName"], each["operator"], tuple(each.get("values") or ()))
            for each in dig(spec, "scopeSelector", "matchExpressions") or ()
        ]

    def covers(self, scopes: dict[str, str]) -> bool:
        return all(scope.holds(scopes) for scope in self.scopes)


class Books:
    def __init__(self, cluster: Cluster, without: set[str]) -> None:
        # Without the pods, there is no telling what those that go would give back.
        self._quotas = {} if without and "pods" in cluster.unread else cluster.quotas
        # A limit range that could not be read may supply whatever a container leaves out.
        self._as_stated = "limit ranges" not in cluster.unread
        self._accounts: dict[str, Account] = {}
        self._omissions: list[Shortage] = []
        self.unmodelled: list[str] = []
        for pod in (cluster.pods[name][0].source for name in without if name in cluster.pods):
            for account in self._covering(pod):
                add(account.used, charge := _charge(pod["spec"]), -1)
                add(account.wanted, charge, -1)

    def charge(self, pod: Json) -> bool:
        """Whether every quota has room for the pod, in which case it is now counted."""
        if not (accounts := self._covering(pod)):
            return True
        charge, allowed = _charge(pod["spec"]), True
        for account in accounts:
            add(account.wanted, charge)
            over = {
                key
                for key, hard in account.hard.items()
                if charge.get(key) and account.used.get(key, 0) + charge[key] > hard
            }
            omitted = [*_omitted(account, pod["spec"])] if self._as_stated else []
            account.exceeded |= over
            self._omissions += omitted
            allowed = allowed and not over and not omitted
            if account.uncounted & charge.keys():
                self.unmodelled.append(f"quota {account.name} has not been counted yet")
        for account in accounts if allowed else ():
            add(account.used, charge)
        return allowed

    def shortages(self) -> Iterator[Shortage]:
        yield from self._omissions
        for account in self._accounts.values():
            for key in sorted(account.exceeded):
                by, hard = account.wanted[key] - account.hard[key], show(key, account.hard[key])
                text = f"quota {account.name}: {key} would be {show(key, by)} over its {hard}"
                yield Shortage("quota", text, account.name, key, by)

    def _covering(self, pod: Json) -> list[Account]:
        quotas = self._quotas.get(pod["metadata"]["namespace"], ())
        scopes = _scopes(pod["spec"]) if quotas else {}
        if not self._as_stated:
            scopes.pop("BestEffort", None)
        for quota in quotas:
            if name_of(quota) not in self._accounts:
                self._accounts[name_of(quota)] = Account(quota)
        accounts = (self._accounts[name_of(quota)] for quota in quotas)
        return [each for each in accounts if each.covers(scopes)]


def recounted(quota: Json, pods: Iterable[Json]) -> Json:
    """With the status that the quota controller would give it, as far as pods go."""
    account = Account(quota)
    used: Amounts = {}
    for pod in pods:
        here = pod["metadata"]["namespace"] == quota["metadata"]["namespace"]
        if here and account.covers(_scopes(pod["spec"])):
            add(used, _charge(pod["spec"]))
    written = {
        key: f"{used.get(key, 0)}m" if key.rpartition(".")[2] == "cpu" else used.get(key, 0)
        for key in account.hard
    }
    return quota | {"status": {"used": written}}


def _charge(spec: Json) -> Amounts:
    charge = {"pods": 1, "count/pods": 1}
    for name, amount in requests(spec).items():
        charge[f"requests.{name}"] = amount
        if "/" not in name:
            charge[name] = amount
    most = limits(spec)
    return charge | {f"limits.{n}": most[n] for n in (*_COMPUTE, "ephemeral-storage") if n in most}


def _omitted(account: Account, spec: Json) -> Iterator[Shortage]:
    """A quota on CPU or memory makes every container state it, unless the pod does."""
    if asked(spec):
        return
    for key in account.hard:
        side, _, resource = key.rpartition(".")
        for container in containers(spec) if resource in _COMPUTE else ():
            if resource not in stated(container, side or "requests"):
                text = f"quota {account.name}: container {container.get('name')} must set {key}"
                yield Shortage("quota", text, account.name, key)


def _scopes(spec: Json) -> dict[str, str]:
    """The scopes that a pod is in, as labels for a quota to select."""
    sized = any(
        stated(holder, side).get(resource)
        for holder in ([spec] if asked(spec) else containers(spec))
        for side in ("requests", "limits")
        for resource in _COMPUTE
    )
    scopes = {
        "NotBestEffort" if sized else "BestEffort": "",
        "NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating": "",
    }
    if name := spec.get("priorityClassName"):
        scopes["PriorityClass"] = name
    for kind in ("podAffinity", "podAntiAffinity"):
        rules = dig(spec, "affinity", kind) or {}
        preferred = (each["podAffinityTerm"] for each in rules.get(_PREFERRED) or ())
        for term in (*(rules.get(REQUIRED) or ()), *preferred):
            if term.get("namespaces") or term.get("namespaceSelector") is not None:
                scopes["CrossNamespacePodAffinity"] = ""
    return scopes
