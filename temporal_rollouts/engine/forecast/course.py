"""Runs an update through the real engine, with units that never fail and a person who agrees."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from temporal_rollouts.engine import steps
from temporal_rollouts.engine.facts import Facts, Revision, Slot, State, TrialFacts
from temporal_rollouts.engine.plan import Plan, plan
from temporal_rollouts.engine.trials import gates
from temporal_rollouts.spec.experiment import ExperimentStep
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.messages import Command, Verb

type Timing = Callable[[gates.Request], float | None]
"""The least time that a trial takes. None if only a person can end it."""


class Moment(NamedTuple):
    """What exists at one point of the update."""

    step: int
    units: Mapping[str, int]
    """By revision."""
    experiments: tuple[int, ...] = ()
    """The steps whose experiments have pods."""


class Stop(NamedTuple):
    """How things stand when a step ends. The index past the last step is the update's end."""

    step: int
    new: int
    old: int
    traffic: float | None
    """The new revision's share, where a router or a Service decides it."""
    seconds: float
    person: bool


@dataclass
class Course:
    state: State
    """Once the spec has been seen."""
    last: State
    moments: list[Moment] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    held: bool = False
    """The spec is paused, so nothing moves until a person resumes it."""
    linger: float = 0
    """For how long old units outlast the update."""


def at_rest(intent: Intent) -> tuple[dict[str, Revision], State]:
    """An object that has long been healthy on some other template."""
    earlier = replace(intent, template={"before": intent.digest}, paused=False)
    world = _World(Facts(earlier, {}), State(), 1, lambda _: 0)
    state = world.run().last
    return {hash_: replace(each, created="") for hash_, each in world.pool.items()}, state


def follow(facts: Facts, state: State, now: float, timing: Timing) -> Course:
    return _World(facts, state, now, timing).run()


class _World:
    """Units start only once the engine has nothing more to order, which is when most exist."""

    def __init__(self, facts: Facts, state: State, now: float, timing: Timing) -> None:
        self.pool = {hash_: _sized(r, r.want, r.want) for hash_, r in facts.revisions.items()}
        self._facts = replace(facts, intent=replace(facts.intent, deadline=None))
        self._state, self._now, self._timing = state, now, timing
        self._starting: dict[str, list[float]] = {hash_: [] for hash_ in self.pool}
        """For each unit that is not available yet, when it will be."""
        self._experiments: dict[int, float] = {}
        """By step, when its pods go."""
        self._began, self._asked, self._ids = now, False, count()

    def run(self) -> Course:
        first = plan(replace(self._facts, revisions=self.pool), self._state, self._now).state
        course, ended = Course(first, first), False
        turn: tuple[Command, ...] = ()
        while True:
            facts = replace(self._facts, revisions=self.pool, trials=self._trials())
            decided = plan(facts, self._state, self._now, turn)
            self._facts, self._state, turn = decided.facts, decided.state, ()
            course.stops += (self._stop(index, decided.before) for index in decided.passed)
            if not ended and not decided.state.updating:
                course.stops.append(self._stop(len(facts.intent.steps), decided.state))
                ended = True
            self._carry_out(decided)
            if not course.moments or course.moments[-1] != self._moment():
                course.moments.append(self._moment())
            if ended and any(r.want > self.pool[h].want for h, r in facts.revisions.items()):
                course.linger = self._now - self._began
            if self.pool != facts.revisions or self._state != decided.before or self._start():
                continue
            if self._awaits_a_person():
                course.held |= facts.intent.paused
                self._asked |= not facts.intent.paused
                verb: Verb = "resume" if facts.intent.paused else "promote"
                turn = (Command(id=f"forecast-{next(self._ids)}", verb=verb),)
            elif (wake_at := self._next_event(decided)) is not None:
                self._now = wake_at
            else:
                course.last = self._state
                return course

    def _carry_out(self, decided: Plan) -> None:
        state, self.pool = decided.state, dict(self.pool)
        for hash_, size in decided.sizes.items():
            was = self.pool.get(hash_) or Revision(hash_, state.revision, created="~")
            if hash_ == state.current:
                was = replace(was, number=state.revision, digests=(state.digest,))
            starting = self._starting.setdefault(hash_, [])
            starting += [math.inf] * (size - was.want)
            del starting[max(0, len(starting) + min(0, size - was.want)) :]
            deadline = decided.deadlines.get(hash_) if size else None
            self.pool[hash_] = replace(
                _sized(was, size, size - len(starting)), scale_down_at=deadline
            )

    def _start(self) -> bool:
        """Says whether any unit became available."""
        before, self.pool = self.pool, dict(self.pool)
        for hash_, times in self._starting.items():
            due = (min(at, self._now + self._facts.intent.min_ready) for at in times)
            times[:] = [at for at in due if at > self._now]
            want = before[hash_].want
            self.pool[hash_] = _sized(before[hash_], want, want - len(times))
        return self.pool != before

    def _trials(self) -> dict[str, TrialFacts]:
        return {
            name: TrialFacts(name, phase="Successful" if end <= self._now else "Running")
            for name, end in self._trial_ends().items()
        }

    def _trial_ends(self) -> dict[str, float]:
        wanted, ends = gates.wanted(self._facts, self._state), {}
        for slot, run in gates.active(self._facts, self._state).items():
            seconds = None if slot is Slot.BACKGROUND else self._timing(request := wanted[slot])
            ends[run.name] = math.inf if seconds is None else run.since + seconds
            if slot is Slot.EXPERIMENT and isinstance(request, ExperimentStep):
                end = self._now if seconds is None else ends[run.name]
                self._experiments[self._state.step] = end + request.scale_down_delay_seconds
        return ends

    def _moment(self) -> Moment:
        units = {hash_: revision.want for hash_, revision in self.pool.items() if revision.want}
        running = self._state.step if gates.awaited(self._facts, self._state) else None
        experiments = (s for s, end in self._experiments.items() if end > self._now or s == running)
        return Moment(self._state.step, units, tuple(experiments))

    def _next_event(self, decided: Plan) -> float | None:
        times = (
            decided.wake_at,
            steps.pause_end(self._facts, self._state),
            *self._trial_ends().values(),
            *self._experiments.values(),
            *(starting[0] for starting in self._starting.values() if starting),
        )
        return min((at for at in times if at and self._now < at < math.inf), default=None)

    def _awaits_a_person(self) -> bool:
        facts, state = self._facts, self._state
        slot = gates.awaited(facts, state)
        endless = slot and self._trial_ends()[state.runs[slot].name] == math.inf
        open_pause = state.pauses and steps.pause_end(facts, state) is None
        waits = facts.intent.paused or open_pause or endless
        return bool(waits) and state.updating and not state.abort

    def _stop(self, index: int, state: State) -> Stop:
        current = self._state.current
        new = self.pool[current].want if current in self.pool else 0
        old = sum(revision.want for revision in self.pool.values()) - new
        share = None
        if state.steered and state.traffic and state.routing:
            routing, total = state.routing, state.traffic.total
            weight = routing.weight if routing.canary == current else 0
            share = 100 * (total if routing.stable == current else weight) / total
        stop = Stop(index, new, old, share, self._now - self._began, self._asked)
        self._began, self._asked = self._now, False
        return stop


def _sized(revision: Revision, size: int, available: int) -> Revision:
    """With nothing of how its real units are doing."""
    return Revision(
        revision.hash,
        revision.number,
        revision.former_numbers,
        revision.created,
        revision.digests,
        want=size,
        have=size,
        ready=available,
        available=available,
        scale_down_at=revision.scale_down_at,
    )
