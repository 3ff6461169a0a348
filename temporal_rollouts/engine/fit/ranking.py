"""Picks the emptiest node that takes a pod, as the scheduler prefers, without trying them all."""

from collections import defaultdict
from heapq import heappop, heappush

from temporal_rollouts.engine.fit import filters
from temporal_rollouts.engine.fit.cluster import Node, Pod

_HOSTNAME = "kubernetes.io/hostname"
type _Entry = tuple[float, str]


class Ranking:
    """A heap of nodes for each spread domain, so that a closed domain is skipped at once."""

    def __init__(self, judge: filters.Filter) -> None:
        self._judge, self._nodes = judge, judge.board.cluster.nodes
        self._wide = [skew for skew in judge.skews if skew.key != _HOSTNAME]
        self._heaps: dict[tuple[str, ...], list[_Entry]] = defaultdict(list)
        self._ranked: set[Node] = set()
        # Nodes that were turned down, until an arrival or a departure might change that.
        self._lonely: list[Node] = []
        self._shunned: list[Node] = []
        for node in self._nodes.values():
            self._rank(node)
        judge.board.watchers.append(self._notice)

    def best(self) -> Node | None:
        skewed: list[Node] = []
        heaps = (
            heap
            for values, heap in self._heaps.items()
            if heap and all(map(filters.Skew.allows, self._wide, values, strict=True))
        )
        heads = [head for heap in heaps if (head := self._head(heap, skewed))]
        self._restore(skewed)
        return self._nodes[min(heads)[1]] if heads else None

    def _head(self, heap: list[_Entry], skewed: list[Node]) -> _Entry | None:
        waiting = {
            filters.SKEWED: skewed,
            filters.LONELY: self._lonely,
            filters.SHUNS: self._shunned,
            filters.SHUNNED: self._shunned,
        }
        while heap:
            node = self._nodes[heap[0][1]]
            reasons = self._judge.reasons(node)
            if not reasons and heap[0][0] == self._fullness(node):
                return heap[0]
            heappop(heap)
            if reasons:
                self._ranked.remove(node)
                waiting.get(reasons[0], []).append(node)
            else:
                heappush(heap, (self._fullness(node), node.name))
        return None

    def _notice(self, pod: Pod, node: Node, by: int) -> None:
        if by < 0:
            self._rank(node)
            self._restore(self._shunned)
            self._restore(self._lonely)
        elif self._lonely and self._opens(pod, node):
            self._restore(self._lonely)

    def _opens(self, pod: Pod, node: Node) -> bool:
        """Whether a pod that is sought has come to a domain that had none."""
        return self._judge.is_sought(pod) and self._judge.sought_is_new(node)

    def _restore(self, nodes: list[Node]) -> None:
        while nodes:
            self._rank(nodes.pop())

    def _rank(self, node: Node) -> None:
        if node not in self._ranked and not self._judge.objections[node]:
            self._ranked.add(node)
            domain = tuple([node.labels.get(skew.key, "") for skew in self._wide])
            heappush(self._heaps[domain], (self._fullness(node), node.name))

    def _fullness(self, node: Node) -> float:
        used, asked = self._judge.board.load(node).used, self._judge.pod.requests
        fullness = used.get("pods", 0) / 1e6  # Pods that request nothing still spread out.
        for name in ("cpu", "memory"):
            fullness += (used.get(name, 0) + asked.get(name, 0)) / (node.allocatable.get(name) or 1)
        return fullness
