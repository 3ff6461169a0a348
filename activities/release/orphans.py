"""Marks the claims whose release has closed or is gone, which holds their targets."""

import asyncio
from collections import defaultdict
from datetime import timedelta

from temporalio.service import RPCError, RPCStatusCode

from temporal_rollouts.activities.release.targets import Found, Targets
from temporal_rollouts.kube.containment import contained
from temporal_rollouts.spec.messages import Ref
from temporal_rollouts.spec.release import Claim, workflow_id

_SWEEP_SECONDS = 5


async def watch(targets: Targets) -> None:
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        await _sweep(targets)


async def _sweep(targets: Targets) -> None:
    claimed = defaultdict(list)
    for served in targets.converger.roster.kinds.values():
        for owner in served.owners.all():
            if (claim := Claim.on(owner.annotations)) and claim.run:
                claimed[claim.release, claim.run].append(owner.ref)
    for (release, run), refs in claimed.items():
        with contained("cannot look for a claim's release", refs[0]):
            ended = await _has_ended(targets, release, run)
            for ref in refs:
                with contained("cannot mark a claim", ref):
                    await _mark(targets, ref, run, ended=ended)


async def _mark(targets: Targets, ref: Ref, run: str, *, ended: bool) -> None:
    found: Found | None = await targets.find(ref)
    if found and (claim := found.ours(run)) and claim.orphaned != ended:
        await targets.write(found, claim.model_copy(update={"orphaned": ended, "analysis": ""}))


async def _has_ended(targets: Targets, release: str, run: str) -> bool:
    handle = targets.link.client.get_workflow_handle(workflow_id(release))
    with targets.link.reaching():
        try:
            latest = await handle.describe(rpc_timeout=timedelta(seconds=5))
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return True
            raise
    status = latest.status.name if latest.status else ""
    is_ours = latest.raw_description.workflow_execution_info.first_run_id == run
    return not is_ours or status not in ("RUNNING", "CONTINUED_AS_NEW")
