"""A whole fleet is given a new image at once."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from statistics import mean

from benchmarks import meters
from benchmarks.fleet import Fleet
from benchmarks.report import Figure
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage, fresh
from benchmarks.workloads import Workload
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.sandbox.process import Process

_GROWTH = 10


@dataclass(frozen=True)
class Cost:
    subject: str
    began: datetime
    seconds: float
    cpu: dict[Process, float]
    writes_each: float


async def by_the_worker(workload: Workload, sizes: Sizes) -> list[Figure]:
    async with fresh() as stage:
        cost = await _update(stage, workload, sizes)
        memory = meters.peak_mebibytes(stage.worker)
        events = await stage.history_events("Progress", cost.began)
    if len(events) != sizes.rollouts:
        raise RolloutsError(f"found {len(events)} workflows for {sizes.rollouts} rollouts")
    subject, cpu_target = cost.subject, 10 if sizes.full_fleet else None
    return [
        Figure(subject, "all healthy, workflows closed", cost.seconds, "s"),
        Figure(subject, "worker CPU", cost.cpu[stage.worker], "s", at_most=cpu_target),
        Figure(subject, "Temporal CPU", cost.cpu[stage.box.temporal], "s"),
        Figure(subject, "worker peak RSS", memory, "MiB"),
        Figure(subject, "history events each, mean", mean(events), at_most=50),
        Figure(subject, "history events each, max", max(events), at_most=50),
        *_on_the_cluster(stage, cost),
    ]


async def by_kubernetes(workload: Workload, sizes: Sizes) -> list[Figure]:
    """The floor that the control plane sets: no steps, no pauses, and the worker idle."""
    async with fresh() as stage:
        cost = await _update(stage, workload, sizes)
    return [Figure(cost.subject, "all healthy", cost.seconds, "s"), *_on_the_cluster(stage, cost)]


async def with_more_objects(workload: Workload, sizes: Sizes) -> list[Figure]:
    fewer = replace(sizes, rollouts=max(1, sizes.rollouts // _GROWTH))
    return await _as_it_grows(workload, fewer, sizes)


async def with_more_replicas(workload: Workload, sizes: Sizes) -> list[Figure]:
    one = replace(sizes, rollouts=1, pods=max(1, sizes.squad // workload.pods_each))
    return await _as_it_grows(workload, one, replace(one, pods=_GROWTH * one.pods))


async def _as_it_grows(workload: Workload, small: Sizes, large: Sizes) -> list[Figure]:
    """Each size has a sandbox and a worker to itself."""
    figures, cpu, seconds = [], [], []
    for sizes in small, large:
        async with fresh() as stage:
            cost = await _update(stage, workload, sizes)
        cpu.append(cost.cpu[stage.worker])
        seconds.append(cost.seconds)
        figures += [
            Figure(cost.subject, "healthy, workflows closed", seconds[-1], "s"),
            Figure(cost.subject, "worker CPU", cpu[-1], "s"),
        ]
    subject = f"{workload.name}, {_GROWTH} times the size"
    return [
        *figures,
        Figure(subject, "time, ratio", seconds[1] / seconds[0]),
        Figure(subject, "worker CPU, ratio", cpu[1] / cpu[0], at_most=_GROWTH),
    ]


def _on_the_cluster(stage: Stage, cost: Cost) -> list[Figure]:
    return [
        Figure(cost.subject, "API writes each, without Events", cost.writes_each),
        Figure(cost.subject, "API server CPU", cost.cpu[stage.box.apiserver], "s"),
        Figure(cost.subject, "controller manager CPU", cost.cpu[stage.box.controller_manager], "s"),
    ]


async def _update(stage: Stage, workload: Workload, sizes: Sizes) -> Cost:
    # Metrics do not say who wrote. Only the controller writes these, apart from the new images.
    plural = workload.resource.plural
    written = (plural, f"{plural}/status", workload.children)
    processes = (stage.worker, *stage.box.processes)
    async with Fleet.deployed(stage.api, workload, sizes.rollouts, sizes.pods) as fleet:
        await stage.workflows_closed()
        await stage.settle()
        writes_before = await meters.api_writes(stage.box, written)
        with meters.cpu_of(*processes) as cpu:
            began, start = datetime.now(UTC), time.perf_counter()
            await fleet.set_new_image()
            await fleet.finishes(generation=2)
            await stage.workflows_closed()
            seconds = time.perf_counter() - start
        writes = await meters.api_writes(stage.box, written) - writes_before - sizes.rollouts
    subject = f"{sizes.rollouts} x {workload.name} of {sizes.pods} replicas"
    return Cost(subject, began, seconds, cpu, writes / sizes.rollouts)
