"""A snapshot of a cluster, indexed for placing pods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from temporal_rollouts.engine.fit import godel
from temporal_rollouts.engine.fit.amounts import Amounts, add, amounts, is_sidecar, requests
from temporal_rollouts.engine.fit.answers import Unmodelled
from temporal_rollouts.engine.fit.selectors import (
    REQUIRED,
    Labels,
    Taint,
    Term,
    keyed,
    matches,
    selector,
)
from temporal_rollouts.spec.resources import Json, dig

Objects = Iterable[Json] | None
_ANY_ADDRESS = "0.0.0.0"


class Port(NamedTuple):
    number: int
    protocol: str
    address: str

    def clashes(self, other: Port) -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _ANY_ADDRESS in addresses)


@dataclass(slots=True, eq=False)
class Pod:
    """What a pod means to its neighbours. The rest is read from `source` when it is needed."""

    source: Json
    namespace: str
    labels: Labels
    requests: Amounts
    ports: tuple[Port, ...]
    shuns: tuple[Term, ...]
    priority: int
    pool: str

    @property
    def name(self) -> str:
        return name_of(self.source)

    @property
    def notes(self) -> Labels:
        return self.source["metadata"].get("annotations") or {}

    @property
    def terminating(self) -> bool:
        return bool(self.source["metadata"].get("deletionTimestamp"))


@dataclass(slots=True)
class Load:
    """The pods on a node, and what they take."""

    pods: list[Pod] = field(default_factory=list)
    used: Amounts = field(default_factory=dict)

    def copy(self) -> Load:
        return Load([*self.pods], {**self.used})

    def change(self, pod: Pod, by: int) -> None:
        (self.pods.append if by > 0 else self.pods.remove)(pod)
        add(self.used, pod.requests, by)


@dataclass(slots=True, eq=False)
class Node:
    name: str
    labels: Labels
    taints: tuple[Taint, ...]
    cordoned: bool
    allocatable: Amounts
    load: Load = field(default_factory=Load)
    nominees: list[Pod] = field(default_factory=list)

    @classmethod
    def of(cls, node: Json) -> Self:
        spec = node.get("spec") or {}
        taints = tuple(
            Taint(taint["key"], taint.get("value", ""), taint["effect"])
            for taint in spec.get("taints") or ()
            if taint["effect"] != "PreferNoSchedule"
        )
        return cls(
            node["metadata"]["name"],
            node["metadata"].get("labels") or {},
            taints,
            bool(spec.get("unschedulable")),
            amounts(dig(node, "status", "allocatable")),
        )


type Seat = tuple[Pod, Node]


@dataclass
class Cluster:
    unread: frozenset[str]
    nodes: dict[str, Node]
    namespaces: dict[str, Labels]
    quotas: dict[str, list[Json]]  # By namespace, as are the next two.
    limit_ranges: dict[str, list[Json]]
    budgets: dict[str, list[Json]]
    priority_classes: dict[str, Json]
    runtime_classes: dict[str, Json]
    pods: dict[str, tuple[Pod, Node | None]] = field(default_factory=dict)
    shunning: dict[Term, list[Seat]] = field(default_factory=lambda: defaultdict(list))
    unmodelled: set[str] = field(default_factory=set)  # In the pods that are there.
    _seated: dict[str, list[Seat]] = field(default_factory=lambda: defaultdict(list))
    _terms: dict[str, tuple[Term, ...]] = field(default_factory=dict, compare=False)
    _indexes: dict[tuple[str, str], dict[str | None, list[Seat]]] = field(
        default_factory=dict, compare=False
    )

    @classmethod
    def of(
        cls,
        nodes: Objects,
        pods: Objects,
        *,
        namespaces: Objects = (),
        quotas: Objects = (),
        limit_ranges: Objects = (),
        budgets: Objects = (),
        priority_classes: Objects = (),
        runtime_classes: Objects = (),
        node_resources: Objects = (),
    ) -> Self:
        """From the API's JSON. Give None for what could not be read.

        `node_resources` are Katalyst's CustomNodeResources, which hold Gödel's best-effort pool.
        """
        given = {
            "nodes": nodes,
            "pods": pods,
            "quotas": quotas,
            "limit ranges": limit_ranges,
            "disruption budgets": budgets,
            "priority classes": priority_classes,
            "runtime classes": runtime_classes,
        }
        cluster = cls(
            frozenset(what for what, objects in given.items() if objects is None),
            {node.name: node for node in map(Node.of, nodes or ())},
            {n: each["metadata"].get("labels") or {} for n, each in _named(namespaces).items()},
            _by_namespace(quotas),
            _by_namespace(limit_ranges),
            _by_namespace(budgets),
            _named(priority_classes),
            _named(runtime_classes),
        )
        reports = _named(node_resources)
        if not reports:
            cluster.unread |= {"CustomNodeResources"}
        for name in reports.keys() & cluster.nodes.keys():
            spare = amounts(dig(reports[name], "status", "resources", "allocatable"))
            cluster.nodes[name].allocatable |= godel.reclaimed(spare)
        for pod in pods or ():
            try:
                cluster._index(pod)
            except Unmodelled as error:
                if pod["spec"].get("nodeName"):
                    cluster.unmodelled.add(f"pod {name_of(pod)}: {error}")
        return cluster

    def read(self, pod: Json, shuns: tuple[Term, ...]) -> Pod:
        metadata, spec = pod["metadata"], pod["spec"]
        taken, pool = requests(spec, pod.get("status")), godel.GUARANTEED
        if spec.get("schedulerName") == godel.SCHEDULER:
            pool = godel.pool(metadata.get("annotations") or {})
            if pool == godel.BEST_EFFORT:
                taken |= godel.reclaimed(taken)
        taken["pods"] = 1
        namespace, labels = metadata["namespace"], metadata.get("labels") or {}
        priority = spec.get("priority") or 0
        return Pod(pod, namespace, labels, taken, tuple(_ports(spec)), shuns, priority, pool)

    def terms(self, pod: Json, kind: str) -> tuple[Term, ...]:
        """A pod's required `podAffinity` or `podAntiAffinity`."""
        written = dig(pod["spec"].get("affinity"), kind, REQUIRED)
        if not written:
            return ()
        metadata = pod["metadata"]
        # The API server has already narrowed the selectors of a pod that exists.
        own = {} if exists(pod) else metadata.get("labels") or {}
        key = repr((written, own, metadata["namespace"]))  # Replicas share their terms.
        if key not in self._terms:
            self._terms[key] = tuple(
                Term(term["topologyKey"], keyed(term, own), self._scope(term, metadata))
                for term in written
            )
        return self._terms[key]

    def covered(self, term: Term) -> Iterator[Seat]:
        """The pods on nodes that a term selects."""
        narrow = next((each for each in reversed(term.clauses) if each.operator == "In"), None)
        for namespace in self._seated if term.namespaces is None else term.namespaces:
            seats = self._seated.get(namespace, [])
            if narrow:
                index = self._by_label(namespace, narrow.key)
                seats = [seat for value in set(narrow.values) for seat in index.get(value, ())]
            yield from (seat for seat in seats if matches(term.clauses, seat[0].labels))

    def _by_label(self, namespace: str, key: str) -> dict[str | None, list[Seat]]:
        if (namespace, key) not in self._indexes:
            index = defaultdict(list)
            for seat in self._seated.get(namespace, ()):
                index[seat[0].labels.get(key)].append(seat)
            self._indexes[namespace, key] = index
        return self._indexes[namespace, key]

    def _scope(self, term: Json, metadata: Json) -> frozenset[str] | None:
        listed, written = term.get("namespaces") or (), term.get("namespaceSelector")
        if written is None:
            return frozenset(listed or [metadata["namespace"]])
        if not (clauses := selector(written)):
            return None
        if not self.namespaces:
            raise Unmodelled("a namespace selector, since namespaces could not be read")
        chosen = (name for name, labels in self.namespaces.items() if matches(clauses, labels))
        return frozenset([*listed, *chosen])

    def _index(self, source: Json) -> None:
        status = source.get("status") or {}
        if status.get("phase") in ("Succeeded", "Failed"):
            return
        try:
            shuns = self.terms(source, "podAntiAffinity")
        except Unmodelled as error:
            shuns = ()
            self.unmodelled.add(f"another pod's anti-affinity has {error}")
        pod, bound = self.read(source, shuns), source["spec"].get("nodeName")
        node = self.nodes.get(bound)
        self.pods[pod.name] = pod, node
        if node:
            node.load.change(pod, 1)
            self._seated[pod.namespace].append(seat := (pod, node))
            for term in shuns:
                self.shunning[term].append(seat)
        elif not bound and (promised := self.nodes.get(status.get("nominatedNodeName", ""))):
            promised.nominees.append(pod)


def name_of(thing: Json) -> str:
    return f"{thing['metadata']['namespace']}/{thing['metadata'].get('name', '')}"


def exists(pod: Json) -> bool:
    return bool(pod["metadata"].get("uid"))


def _ports(spec: Json) -> Iterator[Port]:
    sidecars = filter(is_sidecar, spec.get("initContainers") or ())
    for container in (*sidecars, *(spec.get("containers") or ())):
        for port in container.get("ports") or ():
            number = port.get("hostPort") or (spec.get("hostNetwork") and port["containerPort"])
            if number:
                yield Port(
                    number, port.get("protocol") or "TCP", port.get("hostIP") or _ANY_ADDRESS
                )


def _named(objects: Objects) -> dict[str, Json]:
    return {each["metadata"]["name"]: each for each in objects or ()}


def _by_namespace(objects: Objects) -> dict[str, list[Json]]:
    found = defaultdict(list)
    for each in objects or ():
        found[each["metadata"]["namespace"]].append(each)
    return dict(found)
