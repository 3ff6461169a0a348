"""A cluster with some pods added and others taken away. The cluster itself never changes."""

from collections.abc import Callable, Iterable, Iterator

from temporal_rollouts.engine.fit.cluster import Cluster, Load, Node, Pod, Seat
from temporal_rollouts.engine.fit.needs import Site
from temporal_rollouts.engine.fit.selectors import Term

type Move = tuple[Pod, Node, int]  # 1 for an arrival, and -1 for a departure.


class Board:
    def __init__(self, cluster: Cluster, gone: Iterable[str]) -> None:
        self.cluster = cluster
        self.moves: list[Move] = []
        self.watchers: list[Callable[[Pod, Node, int], None]] = []
        self.absent: set[Pod] = set()
        self.arrived: dict[Pod, Node] = {}
        self._loads: dict[Node, Load] = {}
        self._objections: dict[Site, dict[Node, str | None]] = {}
        for pod, node in (cluster.pods[name] for name in gone if name in cluster.pods):
            if node:
                self._apply(pod, node, -1)
            self.absent.add(pod)

    def load(self, node: Node) -> Load:
        return self._loads.get(node, node.load)

    def objections(self, site: Site) -> dict[Node, str | None]:
        if site not in self._objections:
            nodes = self.cluster.nodes.values()
            self._objections[site] = {node: site.objection(node) for node in nodes}
        return self._objections[site]

    def move(self, pod: Pod, node: Node, by: int) -> None:
        self.moves.append((pod, node, by))
        self._apply(pod, node, by)

    def rewind(self, to: int) -> None:
        while len(self.moves) > to:
            pod, node, by = self.moves.pop()
            self._apply(pod, node, -by)

    def covered(self, term: Term) -> Iterator[Seat]:
        yield from (seat for seat in self.cluster.covered(term) if seat[0] not in self.absent)
        yield from ((p, n) for p, n in self.arrived.items() if term.covers(p.namespace, p.labels))

    def shunning(self, pod: Pod) -> Iterator[tuple[Term, Node]]:
        """The anti-affinity terms of other pods that cover this one, and where those pods are."""
        for term, seats in self.cluster.shunning.items():
            if term.covers(pod.namespace, pod.labels):
                yield from ((term, node) for other, node in seats if other not in self.absent)
        for other, node in self.arrived.items():
            yield from ((t, node) for t in other.shuns if t.covers(pod.namespace, pod.labels))

    def _apply(self, pod: Pod, node: Node, by: int) -> None:
        if node not in self._loads:
            self._loads[node] = node.load.copy()
        self._loads[node].change(pod, by)
        if pod in self.absent:
            self.absent.remove(pod)
        elif by > 0:
            self.arrived[pod] = node
        elif not self.arrived.pop(pod, None):
            self.absent.add(pod)
        for watcher in self.watchers:
            watcher(pod, node, by)
