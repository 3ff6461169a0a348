"""The Kubernetes events that a change of state stands for, in Argo's words and order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from temporal_rollouts.engine import commands, conditions
from temporal_rollouts.engine.facts import Slot, Stage
from temporal_rollouts.engine.plan import Plan
from temporal_rollouts.spec.analysis.measurement import FAILURES, VERDICTS
from temporal_rollouts.spec.messages import Command, Ref
from temporal_rollouts.spec.resources import Json


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


_FIRST = ("RolloutAddedToInformer", "RolloutUpdated", "NewReplicaSetCreated", "RolloutNotCompleted")
_LAST = ("RolloutAborted", "RolloutCompleted")


def rank(event: Event) -> int:
    """Sorts the events of one pass into the order of their causes."""
    if event.reason in _FIRST:
        return _FIRST.index(event.reason) - len(_FIRST)
    return int(event.reason in _LAST)


def of(ref: Ref, was: Json, status: Json, plan: Plan, turn: Sequence[Command]) -> Iterator[Event]:
    before, state, facts = plan.before, plan.state, plan.facts
    revision = f"revision {state.revision} ({state.current})"
    if not was:
        message = f"Rollout resource added to informer: {ref.namespace}/{ref.name}"
        yield Event("RolloutAddedToInformer", message)
    if facts.blocker and status["message"] != was.get("message"):
        yield Event(*facts.blocker, warning=True)
    if state.current != before.current:
        yield Event("RolloutUpdated", f"Rollout updated to revision {state.revision}")
        if before.promoted and not (state.blue_green and not before.current):
            yield Event(
                "RolloutNotCompleted", f"Rollout not completed, started update to {revision}"
            )
    weights = [each.routing.weight if each.routing else None for each in (before, state)]
    if weights[0] != weights[1] and state.traffic and state.traffic.routing:
        since = "" if weights[0] is None else f" from {weights[0]}"
        yield Event("TrafficWeightUpdated", f"Traffic weight updated{since} to {weights[1]}")
    yield from _verdicts(plan)
    yield from _steps(plan)
    if state.stage is Stage.ABORTED and (before.stage, before.since) != (state.stage, state.since):
        progressing = conditions.find(status, "Progressing") or status
        yield Event("RolloutAborted", progressing["message"], warning=True)
    if state.stable != before.stable:
        message = f"Rollout completed update to {revision}: {_why(plan)}"
        yield Event("RolloutCompleted", message)
    for command in turn:
        key = commands.key(command)
        if key not in before.answers and state.answers[key]:
            message = f"{command.verb} was refused: {state.answers[key]}"
            yield Event("CommandRefused", message, warning=True)


def created(noun: str, name: str, number: int) -> Event:
    return Event("NewReplicaSetCreated", f"Created {noun} {name} (revision {number})")


def replica(what: str, name: str, number: int) -> Event:
    return Event("SetReplicaChanged", f"Replica {name} {what} revision {number}")


def scaled(noun: str, name: str, number: int, was: int, size: int) -> Event:
    what = f"Scaled {'up' if size > was else 'down'} {noun} {name} (revision {number})"
    return Event("ScalingReplicaSet", f"{what} from {was} to {size}")


def _verdicts(plan: Plan) -> Iterator[Event]:
    before, trials = plan.before.runs, plan.facts.trials
    for slot, run in before.items():
        phase = trials[run.name].phase if run.name in trials else run.phase
        if slot is not Slot.EXPERIMENT and phase != run.phase and phase in VERDICTS:
            yield _verdict(slot, run.name, phase, run.phase)
    for slot, run in plan.state.runs.items():
        if slot is not Slot.EXPERIMENT and (slot not in before or before[slot].name != run.name):
            yield _verdict(slot, run.name, run.phase, "NoPreviousStatus")


def _verdict(slot: Slot, name: str, phase: str, was: str) -> Event:
    message = f"{slot} Analysis Run '{name}' Status New: '{phase}' Previous: '{was}'"
    return Event(f"AnalysisRun{phase}", message, warning=phase in FAILURES)


def _steps(plan: Plan) -> Iterator[Event]:
    before, state, steps = plan.before, plan.state, plan.facts.intent.steps
    same_run = (before.current, before.attempt) == (state.current, state.attempt) and (
        before.steps_hash == state.steps_hash
    )
    if state.current != before.current and before.stable and steps and not state.blue_green:
        if state.current == before.stable:
            yield Event("SkipSteps", "Rollback to stable ReplicaSets")
        elif plan.within_rollback_window:
            yield Event("SkipSteps", "Rollback to active ReplicaSets within RollbackWindow")
    for index in () if state.blue_green else plan.passed:
        message = f"Rollout step {index + 1}/{len(steps)} completed ({steps[index]})"
        yield Event("RolloutStepCompleted", message)
    moved_on = before.paused_step != state.paused_step or not same_run
    if before.paused_step is not None and moved_on and not state.abort:
        yield Event("RolloutResumed", "Rollout is resumed")
    if state.pause and moved_on:
        yield Event("RolloutPaused", f"Rollout is paused ({state.pause.reason})")
    if state.doubt and not before.doubt:
        yield Event("RolloutPaused", f"Rollout is paused ({state.doubt.reason})")


def _why(plan: Plan) -> str:
    if plan.before.stable not in plan.facts.revisions:
        return "Initial deploy"
    if plan.in_full:
        return "Full promotion requested"
    if plan.state.fast_rollback or plan.within_rollback_window:
        return "Rollback within window" if plan.facts.intent.rollback_window else "Fast rollback"
    if plan.state.blue_green:
        return "Completed blue-green update"
    return f"Completed all {len(plan.facts.intent.steps)} canary steps"
