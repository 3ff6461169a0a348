"""Every canary of a fleet gets a new image at once."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, suppress

from benchmarks import meters
from benchmarks.contenders import Contender
from benchmarks.contests.probes import Probes
from benchmarks.contests.samples import TEMPORAL, Measure, Sample, in_turns
from benchmarks.fleet import NAMESPACE, Fleet
from benchmarks.report import percentile
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage, empty
from benchmarks.workloads import CANARY
from temporal_rollouts.spec.resources import EVENTS

# Metrics do not say who wrote. Only the controller writes these, apart from the new images.
_WRITTEN = "rollouts", "rollouts/status", "replicasets"
_PROBES_SHARE = 10
_ABORT_GAP = 2
_TIME, _CPU, _PLANE = "until all are healthy", "controller's CPU", "control plane's CPU"
_MOST_GROWTH = {_TIME: 11, _CPU: 11, _PLANE: None}

SMALL, LARGE = 0.5, 5


async def contest(
    scale: float, contenders: Sequence[Contender], sizes: Sizes, *, aborts: bool = False
) -> AsyncIterator[Sample]:
    size = round(scale * sizes.rollouts)
    for contender in in_turns(contenders, sizes.rounds):
        async with empty(temporal=contender.is_ours) as stage:
            for sample in await _run(stage, contender, size, sizes, aborts):
                yield sample


def growth(samples: Sequence[Sample], sizes: Sizes) -> Iterator[Sample]:
    """Each round of the large fleet, as a multiple of the same round of the small one."""
    small, large = (round(scale * sizes.rollouts) for scale in (SMALL, LARGE))
    rounds: defaultdict[tuple[str, str, str], list[Sample]] = defaultdict(list)
    for each in samples:
        rounds[each.measure.subject, each.measure.what, each.column].append(each)
    for (subject, what, column), larger in rounds.items():
        if subject == _subject(large) and what in _MOST_GROWTH:
            measure = Measure(f"{small:,} to {large:,}", what, "times", at_most=_MOST_GROWTH[what])
            smaller = rounds.get((_subject(small), what, column), ())
            for low, high in zip(smaller, larger, strict=False):
                if not low.cut_short:
                    yield Sample(measure, column, high.value / low.value, high.cut_short)


def _subject(size: int) -> str:
    return f"{size:,} canaries"


async def _run(
    stage: Stage, contender: Contender, size: int, sizes: Sizes, aborts: bool
) -> list[Sample]:
    box, api, count = stage.box, stage.api, size // _PROBES_SHARE if aborts else 0
    async with AsyncExitStack() as held:
        async with stage.setting_up(contender):
            fleet = await held.enter_async_context(Fleet.deployed(api, CANARY, size, sizes.pods))
            probes = await held.enter_async_context(Probes.paused(api, count))
        writes, events = -await meters.api_writes(box, _WRITTEN), -await _events(stage)

        async def update() -> tuple[float, bool]:
            with suppress(TimeoutError):
                async with asyncio.timeout(sizes.give_up) as limit:
                    await fleet.set_new_image()
                    await fleet.finishes(generation=2)
            return time.perf_counter() - start, limit.expired()

        with meters.cpu_of(stage.worker, *box.processes) as cpu:
            start, aborting = time.perf_counter(), probes.abort_in_turn(_ABORT_GAP)
            (seconds, cut_short), delays = await asyncio.gather(update(), aborting)
            if not cut_short:
                await stage.comes_to_rest()  # Events may trail behind.

    def sample(what: str, value: float, unit: str = "", **targets: float) -> Sample:
        measure = Measure(_subject(size), what, unit, **targets)
        return Sample(measure, contender.name, value, cut_short)

    plane = sum(cpu.values()) - cpu[stage.worker] - cpu.get(box.temporal, 0)
    found = [
        sample(_TIME, seconds, "s", of_default=0.5, of_tuned=1),
        used := sample(_CPU, cpu[stage.worker], "s"),
        sample(_PLANE, plane, "s"),
        peak := sample("peak memory", meters.peak_mebibytes(stage.worker), "MiB"),
    ]
    if contender.is_ours:
        found += [
            Sample(used.measure, TEMPORAL, cpu[box.temporal], cut_short),
            Sample(peak.measure, TEMPORAL, meters.peak_mebibytes(box.temporal)),
        ]
    if delays:  # Their writes cannot be told from the fleet's.
        usual, worst = (percentile(delays, percent) for percent in (50, 99))
        targets = {"of_default": 0.5, "of_tuned": 0.5, "at_most": 1}
        restored = (
            sample("abort to traffic restored, median", usual, "s"),
            sample("abort to traffic restored, p99", worst, "s", **targets),
        )
        return [*found, *(each._replace(cut_short=False) for each in restored)]
    writes += await meters.api_writes(box, _WRITTEN) - size
    return [
        *found,
        sample("writes each", writes / size, of_default=0.5, of_tuned=0.5),
        sample("events stored each", (events + await _events(stage)) / size),
    ]


async def _events(stage: Stage) -> int:
    ours = "source=rollouts-controller"
    found = await stage.api.items(EVENTS.path(NAMESPACE), fieldSelector=ours)
    return sum(event["count"] for event in found)
