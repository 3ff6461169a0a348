"""Keeps each unfinished object's workflow open, and tells it when there is something to decide."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import structlog
from temporalio.service import RPCError

from temporal_rollouts.activities.converge import Outcome
from temporal_rollouts.activities.progress_link import ProgressLink
from temporal_rollouts.activities.trials.tender import Tended
from temporal_rollouts.errors import Unreachable
from temporal_rollouts.spec.messages import Nudge, Ref
from temporal_rollouts.worker.queue import SLOW_SECONDS, Room, WorkQueue

_RUNNING = "WorkflowType IN ('Progress', 'AnalysisRun', 'Experiment') AND ExecutionStatus='Running'"
_SWEEP_EVERY = 30.0
_PROBE_EVERY = 2.0
_BLIP_SECONDS = 8.0

log = structlog.get_logger()


@dataclass
class _Told:
    """What an open workflow knows, or has been nudged about."""

    gist: object
    published: Nudge
    nudged: bool


class Outage:
    """Tells an outage from a blip."""

    def __init__(self, tell: Callable[[bool], None]) -> None:
        """`tell` hears of each change in whether there is one."""
        self._tell = tell
        self._told: bool | None = None
        self._since: float | None = None

    def note(self, trouble: str | None, now: float) -> None:
        if trouble is None:
            self._since = None
        elif self._since is None:
            self._since = now
        if self._since is not None and now - self._since < _BLIP_SECONDS:
            return
        if (stopped := trouble is not None) != self._told:
            self._told = stopped
            self._tell(stopped)


class Nudger:
    def __init__(
        self, link: ProgressLink, report: Callable[[str | None], None], room: Room | None = None
    ) -> None:
        """`report` hears why Temporal cannot be reached, or None when it can."""
        self._report = report
        self._link = link
        self._open: dict[Ref, _Told] = {}
        self._nudges: WorkQueue[Ref] = WorkQueue("nudge", self._nudge, width=8, room=room)
        self.inherited: set[Ref] = set()
        """Unfinished when this term began, and not nudged since."""
        self.is_behind: Callable[[], bool] = lambda: False
        """Whether objects queue for passes. Their workflows then only look like strays."""
        self._answers: dict[Ref, asyncio.Event] = {}

    @property
    def crowded(self) -> bool:
        return self._nudges.crowded

    def hear(self, ref: Ref, outcome: Outcome | Tended, was_turn: bool) -> None:
        published, told = outcome.published, self._open.get(ref)
        if was_turn and ref in self._answers:
            self._answers[ref].set()
        if published is None:
            if self._open.pop(ref, None) and not was_turn:
                self._nudges.add(ref)
            return
        if was_turn:
            self._open[ref] = _Told(outcome.gist, published, nudged=False)
        elif told is None or told.gist != outcome.gist or (outcome.needs_turn and not told.nudged):
            self._open[ref] = _Told(outcome.gist, published, nudged=True)
            self._nudges.add(ref, urgent=bool(published.aborted_at))

    async def run(self) -> None:
        await asyncio.gather(self._nudges.run(), self._keep_open())

    async def _nudge(self, ref: Ref) -> None:
        told = self._open.get(ref)
        if told and not told.nudged:
            return  # The workflow has taken a turn since.
        answered = self._answers[ref] = asyncio.Event()
        try:
            with self._link.reaching():
                if ref in self.inherited:
                    self.inherited.remove(ref)
                    await self._link.unstick(ref)
                await self._link.nudge(ref, told.published if told else Nudge())
            # A backlog waits here, where it merges and costs nothing. In Temporal it would hold up
            # commands, and each task that waited a second would replay its whole history.
            with suppress(TimeoutError):
                await asyncio.wait_for(answered.wait(), SLOW_SECONDS)
        finally:
            del self._answers[ref]

    async def _keep_open(self) -> None:
        due = 0.0
        while True:
            await asyncio.sleep(_PROBE_EVERY)
            try:
                with self._link.reaching():
                    await self._link.client.service_client.check_health(
                        timeout=timedelta(seconds=3)
                    )
                    if time.monotonic() >= due:
                        await self._sweep()
                        due = time.monotonic() + _SWEEP_EVERY
                self._report(None)
            except Unreachable as error:
                self._report(str(error))
                log.warning("steps and deadlines have stopped", error=str(error))
                due = 0

    async def _sweep(self) -> None:
        """Mends what a crash, a terminated workflow or a lost database has left."""
        scope = self._link.scope
        running = await self._link.ids_of(f"{_RUNNING} AND TaskQueue='{scope.task_queue}'")
        wanted = {scope.workflow_id(ref): ref for ref in self._open}
        for id_ in wanted.keys() - running:
            if wanted[id_] in self._open:
                await self._link.open(wanted[id_])
        for id_ in () if self.is_behind() else running - wanted.keys():
            with suppress(RPCError):  # It may have closed since it was listed.
                await self._link.client.get_workflow_handle(id_).signal("nudge")
