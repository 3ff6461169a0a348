"""Each controller starts cold among many finished Rollouts, serves two commands, and then idles."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack

from benchmarks import meters
from benchmarks.contenders import OURS, Contender
from benchmarks.contests import crowd, interfaces
from benchmarks.contests.probes import Probes, send_abort, send_promote
from benchmarks.contests.samples import TEMPORAL, Measure, Sample, in_turns
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage, empty

_STATUSES = {"rollouts/status"}
_IDLE_SECONDS = 30  # Each of our periodic jobs comes round in this time.


async def contest(contenders: Sequence[Contender], sizes: Sizes) -> AsyncIterator[Sample]:
    turns = list(in_turns(contenders, sizes.rounds))
    async with empty() as stage, AsyncExitStack() as held:
        await stage.start(OURS)
        probes = await held.enter_async_context(Probes.paused(stage.api, 2 * len(turns)))
        await crowd.gather(stage, sizes.resting)
        for contender in dict.fromkeys((contenders[-1], OURS)):
            # Whatever either would write on first sight of these objects is not measured.
            await stage.start(contender, until="")
            await stage.comes_to_rest()
            await stage.stop()
        subject = f"{sizes.resting:,} at rest"
        unused = probes.names.copy()
        for contender in turns:
            aborted, promoted = unused.pop(), unused.pop()
            await send_abort(stage.api, aborted)
            await send_promote(stage.api, promoted)
            writes, start = await meters.api_writes(stage.box, _STATUSES), time.perf_counter()
            await stage.start(contender, until="")
            ends = await asyncio.gather(probes.restored(aborted), probes.promoted(promoted))
            colds = (
                Measure(subject, "cold start, until an abort is served", "s", 1, 1),
                Measure(subject, "cold start, until a promotion is served", "s"),
            )
            for cold, end in zip(colds, ends, strict=True):
                yield Sample(cold, contender.name, end - start)
            await stage.comes_to_rest()
            writes = await meters.api_writes(stage.box, _STATUSES) - writes
            yield Sample(Measure(subject, "status writes on starting"), contender.name, writes)
            for sample in await _idle(stage, contender, subject, unused):
                yield sample
            await stage.stop()
        async for sample in interfaces.among(stage, subject, sizes):
            yield sample


async def _idle(
    stage: Stage, contender: Contender, subject: str, paused: Sequence[str]
) -> list[Sample]:
    box, worker = stage.box, stage.worker

    async def writes() -> float:
        return await meters.api_writes(box, ignoring={"leases"})

    before = await writes()
    with meters.cpu_of(worker, box.temporal) as cpu:
        await asyncio.sleep(_IDLE_SECONDS)
    share = {process: 100 * used / _IDLE_SECONDS for process, used in cpu.items()}
    memory = Measure(subject, "memory", "MiB", 0.5, 0.5)
    busy = Measure(subject, "CPU", "% of a core", at_most=2)
    written = Measure(subject, f"writes in {_IDLE_SECONDS} s, but for Leases", at_most=0)
    found = [
        Sample(memory, contender.name, meters.mebibytes(worker)),
        Sample(busy, contender.name, share[worker]),
        Sample(written, contender.name, await writes() - before),
    ]
    if contender.is_ours:
        running = stage.temporal.list_workflows("ExecutionStatus='Running'")
        strays = [each async for each in running if each.id.rpartition("/")[2] not in paused]
        found += [
            Sample(memory, TEMPORAL, meters.mebibytes(box.temporal)),
            Sample(busy, TEMPORAL, share[box.temporal]),
            Sample(Measure(subject, "open workflows", at_most=0), contender.name, len(strays)),
        ]
    return found
