"""Everything that an object is waiting for, most pressing first."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from temporal_rollouts.engine import conditions, progress, steps
from temporal_rollouts.engine.facts import INVALID_SPEC, Facts, Slot, Stage, State
from temporal_rollouts.engine.fit import Placement
from temporal_rollouts.engine.trials import gates
from temporal_rollouts.engine.why import cases, scheduling
from temporal_rollouts.engine.why.cases import Case
from temporal_rollouts.errors import Problem
from temporal_rollouts.spec.messages import Cause
from temporal_rollouts.spec.resources import GROUP, Json
from temporal_rollouts.spec.times import spelt

_CORRECT = "correct the spec, and apply it"
_ROUTER = "waiting for the router: "


def diagnose(
    name: str, facts: Facts, state: State, status: Json, pods: Iterable[Case], now: float
) -> list[Cause]:
    """`name` is as commands take it. Nothing, if the object is healthy."""
    found = [
        *_stops(name, state, status),
        *_refusals(status),
        *_of_pods(pods),
        *_pauses(name, facts, state, now),
        *_gates(name, facts, state, status),
    ]
    if found or status.get("phase") in (None, "Healthy"):
        return found
    what, fix = status.get("message", ""), "wait"
    if facts.maturing or any(r.available < r.ready for r in facts.revisions.values()):
        what = f"units must stay ready for {facts.intent.min_ready} s (minReadySeconds)"
    if (due := progress.deadline(facts, state)) is not None:
        fix += f"; the progress deadline is in {max(0, math.ceil(due - now))} s"
    return [Cause(kind="progress", what=what, fix=fix)]


def on_nodes(cause: Cause, placements: Mapping[str, Placement], *, debug: bool) -> Cause:
    """The scheduler's words stand unless our rules account for every node."""
    if cause.kind != "scheduling" or (placement := placements.get(cause.pods[0])) is None:
        return cause
    changes: Json = {"nodes": dict(sorted(placement.nodes.items())) if debug else {}}
    if placement.verdict == "no" and placement.nodes and all(placement.nodes.values()):
        groups = scheduling.words(placement.groups)
        what = f"Pod {cause.pods[0]} cannot be scheduled: {groups}"
        changes |= {"what": what, "fix": scheduling.fix(groups)}
    return cause.model_copy(update=changes)


def unseen(message: str, problems: Sequence[Problem]) -> list[Cause]:
    """Of a change that the status does not reflect yet."""
    invalid = [Cause(kind="spec", what=str(problem), fix=_CORRECT) for problem in problems]
    return invalid or [Cause(kind="progress", what=message, fix="wait for a worker to see it")]


def absence(complaint: str, *, worker_runs: bool) -> Cause:
    if worker_runs:
        return Cause(
            kind="temporal",
            what=complaint,
            fix="start Temporal, or correct the worker's address for it",
        )
    what, _, fix = complaint.partition("; ")
    return Cause(kind="worker", what=what, fix=fix)


def _stops(name: str, state: State, status: Json) -> Iterator[Cause]:
    progressing = conditions.find(status, "Progressing") or {}
    if invalid := conditions.find(status, INVALID_SPEC):
        yield Cause(kind="spec", what=invalid["message"], fix=_CORRECT)
    elif status.get("phase") == "Degraded" and not (state.abort or state.stage is Stage.LATE):
        yield _refusal(progressing.get("message") or status["message"])
    if state.abort:
        what = progressing.get("message") if state.stage is Stage.ABORTED else None
        fix = f"apply a new template, or run: rollouts undo {name}, or: rollouts retry {name}"
        yield Cause(kind="abort", what=what or "the update is aborted", fix=fix)
    elif state.stage is Stage.LATE:
        fix = f"it goes on once there is progress; to give up, run: rollouts undo {name}"
        yield Cause(kind="deadline", what="the progress deadline has passed", fix=fix)


def _refusals(status: Json) -> Iterator[Cause]:
    if failure := conditions.find(status, "ReplicaFailure"):
        yield _refusal(failure["message"])
    if blocked := conditions.find(status, f"{GROUP}/PodsBlocked"):
        budget = "disruption budget" in blocked["message"]
        fix = (
            "relax the disruption budget, or add ready pods" if budget else "allow the worker that"
        )
        kind = "restart" if "evict" in blocked["message"] else "admission"
        yield Cause(kind=kind, what=blocked["message"], fix=fix)


def _refusal(message: str) -> Cause:
    if "exceeded quota" in message:
        fix = "raise the quota, free some of it, or lower the surge"
        return Cause(kind="quota", what=message, fix=fix)
    return Cause(kind="admission", what=message, fix="change the spec, or what refuses it")


def _of_pods(pods: Iterable[Case]) -> Iterator[Cause]:
    """Pods that fail alike are told of once."""
    alike: dict[str, list[Case]] = {}
    for case in cases.in_order(pods):
        alike.setdefault(case.symptom.what, []).append(case)
    for first, *rest in alike.values():
        names = tuple(case.pod for case in (first, *rest))
        yield Cause(kind=first.symptom.kind, what=str(first), fix=first.symptom.fix, pods=names)


def _pauses(name: str, facts: Facts, state: State, now: float) -> Iterator[Cause]:
    promote = f"run: rollouts promote {name}"
    if facts.intent.paused:
        yield Cause(kind="pause", what="manually paused", fix=f"run: rollouts resume {name}")
    if state.doubt:
        runs = ", ".join(run.name for run in state.runs.values() if run.held)
        what = f"paused, since {runs or 'an analysis'} was inconclusive"
        yield Cause(kind="inconclusive", what=what, fix=f"{promote}, or: rollouts abort {name}")
    if state.pause:
        what = f"paused at step {state.step + 1}/{len(facts.intent.steps)}"
        what = "paused before the switch of traffic" if state.blue_green else what
        if (end := steps.pause_end(facts, state)) is None:
            yield Cause(kind="pause", what=what, fix=promote)
        else:
            left = max(0, math.ceil(end - now))
            what = f"{what}, for {spelt(left)} more"
            yield Cause(kind="pause", what=what, fix=f"wait, or {promote}", seconds_left=left)


def _gates(name: str, facts: Facts, state: State, status: Json) -> Iterator[Cause]:
    message = status.get("message", "")
    if (slot := gates.awaited(facts, state)) and not state.runs[slot].held:
        kind = "experiment" if slot is Slot.EXPERIMENT else "analysis"
        what = f"waiting for the verdict of {kind} {state.runs[slot].name}"
        yield Cause(kind=kind, what=what, fix=f"wait, and follow it with: rollouts get {name}")
    elif message.startswith(("waiting for the background analysis", "waiting for the undo")):
        yield Cause(kind="analysis", what=message, fix=f"see its errors with: rollouts get {name}")
    if draining := facts.draining:
        what = f"{conditions.drains(draining)}, still in use"
        fix = "wait until each server sets its deletable gates to True"
        yield Cause(kind="drain", what=what, fix=fix, pods=tuple(draining))
    if message.startswith(_ROUTER):
        fix = "check that the router's controller is running, and accepts the change"
        yield Cause(kind="router", what=message, fix=fix)
