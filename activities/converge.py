"""One idempotent pass over an object: from cached facts, through the engine, to writes."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

import structlog

from temporal_rollouts.activities.drivers.driver import NameTaken
from temporal_rollouts.activities.gathering import gather, keep_vigil, look_afresh, with_trouble
from temporal_rollouts.activities.notices.herald import Herald
from temporal_rollouts.activities.passes import Pass, Roster, Served
from temporal_rollouts.activities.storing import Scribe, mend
from temporal_rollouts.activities.trials.examiner import Examiner
from temporal_rollouts.activities.vigil import Vigil
from temporal_rollouts.engine import (
    commands,
    events,
    record,
    summary,
)
from temporal_rollouts.engine.facts import State
from temporal_rollouts.engine.plan import plan
from temporal_rollouts.errors import Unreachable
from temporal_rollouts.kube.api import Api, Conflict, Forbidden, Invalid
from temporal_rollouts.kube.events import Recorder
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.kube.turnstile import hurried_by
from temporal_rollouts.kube.writes import until_no_conflict
from temporal_rollouts.spec.messages import Command, Nudge, Ref, Report
from temporal_rollouts.spec.resources import WAS_PAUSED
from temporal_rollouts.spec.times import as_stored

_ROUTER_DELAY = 2.0
_UNWATCHED_DELAY = 1.0
_BLOCKED_DELAY = 5.0  # Nothing that we watch tells of a raised quota or a changed policy.

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Outcome:
    report: Report
    gist: object = None
    needs_turn: bool = False
    again_in: float | None = None
    thought: float = 0
    """The CPU time that deciding took, which grows with the number of units."""

    @property
    def published(self) -> Nudge | None:
        """None if it needs no workflow."""
        if (status := self.report.status) is None or status.finished:
            return None
        return Nudge(revision=status.revision, aborted_at=status.aborted_at)


@dataclass(frozen=True)
class _Line:
    """The passes over one object. They take turns, so an abort is only as quick as those ahead."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    urgent: asyncio.Event = field(default_factory=asyncio.Event)


class Converger:
    """Lives for one term of the Lease."""

    def __init__(
        self,
        api: Api,
        roster: Roster,
        examiner: Examiner,
        recorder: Recorder,
        term: str,
        herald: Herald | None = None,
    ) -> None:
        self.roster = roster
        self.on_outcome: Callable[[Ref, Outcome, bool], None] = lambda *_: None
        """Hears of each pass, and whether it was the workflow's turn."""
        self.on_failure: Callable[[Ref], None] = lambda _: None
        """Hears of a turn that broke off, perhaps between its status and its children."""
        self.around_pass: Callable[[Ref], AbstractContextManager[object]] = nullcontext
        self.stopped: bool | None = None
        """Whether Temporal is out of reach, once that is known."""
        self.vigil = Vigil(api)
        self._api = api
        self._examiner = examiner
        self._recorder = recorder
        self._term = term
        self._lines: WeakValueDictionary[Ref, _Line] = WeakValueDictionary()
        self._listeners: dict[Ref, set[asyncio.Queue[Report]]] = {}
        self._scribe = Scribe(herald)
        self._herald = herald
        self._last_seen: dict[Ref, Owner] = {}

    @contextmanager
    def listening(
        self, ref: Ref, shared: asyncio.Queue[Report] | None = None
    ) -> Iterator[asyncio.Queue[Report]]:
        """Gives the report of each pass over an object."""
        reports = shared or asyncio.Queue()
        self._listeners.setdefault(ref, set()).add(reports)
        try:
            yield reports
        finally:
            self._listeners[ref].discard(reports)
            if not self._listeners[ref]:
                del self._listeners[ref]

    def hurry(self, ref: Ref) -> None:
        """The writes of its passes wait for no others, until no pass is left."""
        if line := self._lines.get(ref):
            line.urgent.set()

    async def converge(
        self, ref: Ref, turn: Sequence[Command] | None = None, *, fresh: bool = False
    ) -> Outcome:
        aborts = any(command.verb == "abort" for command in turn or ())
        work = Pass(self._api, self._served(ref, aborts), ref, turn, fresh)
        owners, line = work.served.owners, self._lines.setdefault(ref, _Line())
        if aborts:
            self.hurry(ref)
        async with line.lock:
            if fresh or (turn is not None and owners.get(ref.namespace, ref.name) is None):
                await owners.refresh(ref.namespace, ref.name)
            try:
                with self.around_pass(ref), hurried_by(line.urgent):
                    outcome = await until_no_conflict(lambda: self._attempt(work))
            except BaseException:
                if turn is not None:
                    self.on_failure(ref)
                raise
            self.on_outcome(ref, outcome, turn is not None)
        for reports in self._listeners.get(ref, ()):
            reports.put_nowait(outcome.report)
        return outcome

    def _served(self, ref: Ref, aborts: bool) -> Served:
        if served := self.roster.kinds.get(ref.kind):
            return served
        if served := self.roster.early(ref.kind):
            owner = served.owners.get(ref.namespace, ref.name)
            if (owner and (owner.aborting or aborts)) or ref in self._last_seen:
                return served
        raise Unreachable(f"this worker does not serve {ref.kind} at present; see its log")

    async def _attempt(self, work: Pass) -> Outcome:
        ref, served = work.ref, work.served
        owner, last = served.owners.get(ref.namespace, ref.name), self._last_seen.get(ref)
        if last and (owner is None or owner.uid != last.uid):
            try:
                await served.driver.let_go(last)
            except (Forbidden, Invalid) as refusal:  # It must not hold up a namesake.
                log.warning("cannot let go", object=str(ref), error=str(refusal))
            self._examiner.forget(last)
            self.vigil.end(ref)
            del self._last_seen[ref]
        if owner is None:
            self._scribe.forget(ref)
            if self._herald:
                self._herald.forget(ref)
            return Outcome(Report(status=None))
        if owner.retreating:
            self.hurry(ref)
        if last is None or last.status != owner.status:
            owner = await mend(work, owner)
        if self.roster.early(ref.kind):
            await served.driver.load(owner)
        work.first_sight |= last is None
        if ref not in self._last_seen and owner.status.get("phase") not in (None, "Healthy"):
            await served.driver.fence(owner, self._term)
        self._last_seen[ref] = owner
        before = record.read(owner.status)
        # A command may be meant for a template that its sender has seen, and we have not.
        fresh = bool(work.fresh or work.turn or before.abort_template)
        owner = await served.driver.resolve(owner, fresh=fresh)
        facts = await gather(work, self._examiner, owner, before)
        note = owner.annotations.get(WAS_PAUSED, "")
        facts = commands.rewind(facts, note, before, work.turn or ())
        if self.stopped is not None:
            facts = replace(facts, stopped=self.stopped)
        wait = keep_vigil(work, self.vigil, owner, facts, before)
        facts = with_trouble(work, owner, facts, before, wait) if wait else facts
        started, now = time.thread_time(), as_stored(time.time())
        decided = plan(facts, before, now, work.turn)
        work.thought += time.thread_time() - started
        if wait and (decided.failed_fast or (decided.turns_late and wait.cases is None)):
            await look_afresh(work, wait)
            facts = with_trouble(work, owner, facts, before, wait)
            decided = plan(facts, before, now, work.turn)
        state = decided.state
        if (state.current, state.abort) != (before.current, before.abort):
            keep_vigil(work, self.vigil, owner, facts, state)
        if state.abort:  # Even once its status is at rest: the route's write may have failed.
            self.hurry(ref)
        enclosed = slice(0)  # The events that the status tells of, which have their notices.
        try:
            early = len(work.events)
            owner, put_off = await self._scribe.store(work, owner, decided, now)
            self._last_seen[ref], enclosed = owner, slice(early, len(work.events))
            async for event in served.driver.carry_out(owner, decided):
                work.events.append(event)
            owner = await self._scribe.number(work, owner, state)
            async for event in self._examiner.carry_out(owner, decided):
                work.events.append(event)
        except NameTaken as taken:
            work.taken |= {*taken.args}
            raise Conflict(409, "the name is taken") from None
        finally:
            if self._herald and work.events:
                others = work.events.copy()
                del others[enclosed]
                self._herald.hear(owner, decided, others)
            self._announce(work, owner, state)
        if decided.last_act and not put_off:
            await work.patch(owner, "", {"spec": decided.last_act})
            return await self._attempt(work)

        status = summary.status(ref, owner.uid, decided.facts.intent, owner.status, state)
        answers = {
            command.name: state.answers[commands.key(command)] for command in work.turn or ()
        }
        refusals = {id_: refusal for id_, refusal in answers.items() if refusal}
        report = Report(status=status, refusals=refusals, timer=summary.timer(decided, time.time()))
        waits = [put_off, *(r.changes_at and r.changes_at - now for r in facts.revisions.values())]
        if (facts.blocker and facts.intent.valid) or owner.unreadable:  # The cluster may change.
            waits.append(_BLOCKED_DELAY)
        if facts.awaiting:  # Not every router tells of a change through an object.
            waits.append(_ROUTER_DELAY)
        if self.roster.early(ref.kind):
            waits.append(_UNWATCHED_DELAY)
        waits.append(decided.wake_at and decided.wake_at - now)
        again_in = min(filter(None, waits), default=None)
        gist = summary.gist(decided, status)
        return Outcome(report, gist, decided.needs_turn, again_in, work.thought)

    def _announce(self, work: Pass, owner: Owner, state: State) -> None:
        for event in sorted(work.events, key=events.rank):
            event = event._replace(reason=owner.kind.dialect.say(event.reason))
            self._recorder.record(owner, *event)
            (log.warning if event.warning else log.info)(
                event.message,
                reason=event.reason,
                object=str(owner.ref),
                revision=state.revision,
                step=state.step,
            )
        work.events.clear()
