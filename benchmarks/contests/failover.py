"""The active replica gets `kill -9`, and a paused rollout is promoted at the same moment."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence

from benchmarks.contenders import Contender
from benchmarks.contests import probes
from benchmarks.contests.samples import Measure, Sample, in_turns
from benchmarks.fleet import NAMESPACE, Fleet
from benchmarks.sizes import Sizes
from benchmarks.stage import empty
from benchmarks.workloads import PAUSING
from temporal_rollouts.spec.resources import LEASES, dig

_RESUMES = Measure("kill -9 of the leader", "until the next step", "s", 0.33, 0.33, at_most=5)
_FLEET = 20


async def contest(contenders: Sequence[Contender], sizes: Sizes) -> AsyncIterator[Sample]:
    for contender in in_turns(contenders, sizes.rounds):
        async with empty(temporal=contender.is_ours) as stage:
            api, leader = stage.api, await stage.start(contender)
            await stage.start(contender, until=contender.stands_by)
            async with Fleet.deployed(api, PAUSING, _FLEET, sizes.pods) as fleet:
                await fleet.set_new_image()
                await fleet.all_show(lambda obj: dig(obj, "status", "phase") == "Paused")
                await stage.comes_to_rest()
                # Just after a renewal, which is the worst moment.
                leases = await api.items(LEASES.path(NAMESPACE))
                while await api.items(LEASES.path(NAMESPACE)) == leases:
                    await asyncio.sleep(0.02)

                start, name = time.perf_counter(), fleet.names[0]
                await leader.kill()
                await probes.send_promote(api, name)
                end = await fleet.shows(name, probes.is_promoted)
        yield Sample(_RESUMES, contender.name, end - start)
