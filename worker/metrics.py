"""What a worker tells Prometheus. Gauges are read from the caches when it asks."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.metadata import version
from itertools import batched

import prometheus_client as prometheus

from temporal_rollouts.activities.progress_link import ProgressLink
from temporal_rollouts.engine import duration
from temporal_rollouts.errors import Unreachable
from temporal_rollouts.kube.containment import contained
from temporal_rollouts.kube.owner import Stored
from temporal_rollouts.spec.messages import Ref
from temporal_rollouts.spec.resources import Json
from temporal_rollouts.worker import series
from temporal_rollouts.worker.catalog import Catalog

_OBJECTS_AT_ONCE = 100
_PROBE_SECONDS = 2
_VERBS = {"POST": "Create", "PATCH": "Patch", "DELETE": "Delete"}

prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]

_INFO = prometheus.Gauge("argo_rollouts_controller_info", "The worker's version.", ["version"])
_LEADER = prometheus.Gauge("rollouts_leader", "1 if this worker holds the Lease.", ["task_queue"])
_TEMPORAL = prometheus.Gauge("rollouts_temporal_up", "1 if Temporal answers.", ["task_queue"])
_REQUESTS = prometheus.Counter(
    "controller_clientset_k8s_request",
    "Requests to the API server.",
    ["kind", "verb", "status_code"],
)
_TOTAL = prometheus.Histogram(
    "rollout_duration_seconds",
    "From the start of an attempt to its end.",
    ["kind", "status"],
    buckets=(30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400, 28800),
)
_MOVING = prometheus.Histogram(
    "rollout_progression_duration_seconds",
    "The part of an attempt that waited for no person.",
    ["kind", "status"],
    buckets=(30, 60, 120, 300, 600, 900, 1800, 3600),
)
_PAUSED = prometheus.Histogram(
    "rollout_manual_pause_duration_seconds",
    "The part of an attempt that waited for a person.",
    ["kind", "status"],
    buckets=(0, 60, 300, 600, 1800, 3600, 7200, 14400, 28800),
)


def count_request(method: str, path: str, watch: bool, status: int) -> None:
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    if len(parts) > 2 and parts[0] == "namespaces":
        del parts[:2]
    verb = _VERBS.get(method) or ("Watch" if watch else "List" if len(parts) == 1 else "Get")
    _REQUESTS.labels(parts[0] if parts else "discovery", verb, status).inc()


class Metrics:
    def __init__(self, catalog: Catalog, task_queue: str) -> None:
        self.link: ProgressLink | None = None
        self._catalog = catalog
        self._leading = False
        self._leader, self._temporal = _LEADER.labels(task_queue), _TEMPORAL.labels(task_queue)
        self._tallies: defaultdict[Ref, series.Tally] = defaultdict(series.Tally)
        _INFO.labels(version("temporal-rollouts")).set(1)

    @contextmanager
    def leading(self) -> Iterator[None]:
        self._leading = True
        try:
            yield
        finally:
            self._leading = False
            self._tallies.clear()

    @contextmanager
    def measuring(self, ref: Ref) -> Iterator[None]:
        """Around a pass."""
        before, started = self._catalog.find(ref), time.monotonic()
        try:
            yield
        except Exception:
            self._tallies[ref].errors += 1
            raise
        finally:
            self._tallies[ref].add_pass(time.monotonic() - started)
            if (after := self._catalog.find(ref)) is None:
                del self._tallies[ref]
            elif before and before is not after and before.uid == after.uid:
                for outcome, total, paused in duration.ended(_span(before), _span(after)):
                    _TOTAL.labels(ref.kind, outcome).observe(total)
                    _MOVING.labels(ref.kind, outcome).observe(total - paused)
                    _PAUSED.labels(ref.kind, outcome).observe(paused)

    def count_event(self, ref: Ref, type_: str, reason: str) -> None:
        if self._catalog.find(ref):
            self._tallies[ref].events[type_, reason] += 1

    async def scrape(self) -> AsyncIterator[bytes]:
        """In Prometheus's text format. Passes go on between the pieces."""
        self._temporal.set(await self._temporal_answers())
        self._leader.set(self._leading)
        yield prometheus.generate_latest()
        objects = list(self._catalog.objects()) if self._leading else []
        pieces: defaultdict[str, list[bytes]] = defaultdict(list)
        idle = series.Tally()
        for batch in batched(objects, _OBJECTS_AT_ONCE, strict=False):
            lines: defaultdict[str, list[str]] = defaultdict(list)
            for obj in batch:
                with contained("cannot report on", obj.ref):
                    for family, line in series.of(obj, self._tallies.get(obj.ref, idle)):
                        lines[family].append(line)
            for family, some in lines.items():
                pieces[family].append("".join(some).encode())
            await asyncio.sleep(0)
        for family, texts in pieces.items():
            type_, meaning = series.FAMILIES[family]
            yield f"# HELP {family} {meaning}\n# TYPE {family} {type_}\n".encode()
            for text in texts:
                yield text
                await asyncio.sleep(0)

    async def _temporal_answers(self) -> bool:
        if (link := self.link) is None:
            return False
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                with link.reaching():
                    return await link.client.service_client.check_health(
                        timeout=timedelta(seconds=_PROBE_SECONDS)
                    )
        except Unreachable, TimeoutError:
            return False


def _span(obj: Stored) -> Json:
    return obj.status.get("duration") or {}
