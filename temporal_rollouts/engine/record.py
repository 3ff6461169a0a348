"""The state as it is stored in an object's status.

Argo's fields hold what they can. Its CRD prunes any others, so the rest goes in the ledger: JSON in
the message of one condition.
"""

from functools import lru_cache

import orjson

from temporal_rollouts.engine import conditions, duration, journal, routing_status
from temporal_rollouts.engine.facts import Counts, Entry, Levers, Pause, Stage, State
from temporal_rollouts.engine.ledger_shape import Shape
from temporal_rollouts.engine.plan import Plan
from temporal_rollouts.engine.trials import status as trial_status
from temporal_rollouts.errors import Refused
from temporal_rollouts.spec.intent import Budget
from temporal_rollouts.spec.resources import GROUP, Json
from temporal_rollouts.spec.times import epoch, timestamp

LEDGER = f"{GROUP}/Ledger"
FORMAT = 1


def ledger(status: Json) -> Json:
    """Empty for an object that another controller ran last, and if the ledger is garbled."""
    condition = conditions.find(status, LEDGER)
    try:
        entries = orjson.loads(condition["message"]) if condition else {}
    except orjson.JSONDecodeError:
        return {}
    if not condition or not isinstance(entries, dict):
        return {}
    if isinstance(entries.get("format"), int) and entries["format"] > FORMAT:
        raise Refused("the status was written by a newer version of temporal-rollouts; upgrade")
    # Argo keeps a condition that it does not know, but cuts its times to whole seconds.
    untouched = "." in condition.get("lastUpdateTime", "")
    seen = status.get("currentPodHash", ""), str(status.get("observedGeneration"))
    current = untouched and (entries.get("hash"), entries.get("generation")) == seen
    return entries if current and _readable(condition["message"]) else {}


@lru_cache(maxsize=2048)
def _readable(message: str) -> bool:
    try:
        Shape.model_validate_json(message, strict=True)
        entries = orjson.loads(message)
        routing_status.from_ledger(entries)
        trial_status.from_ledger(entries)
    except AttributeError, LookupError, TypeError, ValueError:
        return False
    return True


def read(status: Json) -> State:
    pauses = [Pause(p["reason"], epoch(p["startTime"])) for p in status.get("pauseConditions", ())]
    doubt = next((pause for pause in pauses if pause.reason.startswith("Inconclusive")), None)
    pause = next((pause for pause in pauses if not pause.reason.startswith("Inconclusive")), None)
    entries = ledger(status)
    step = max(0, int(status.get("currentStepIndex") or entries.get("step") or 0))
    runs = (
        trial_status.from_ledger(entries)
        if entries
        else trial_status.inherit(status, step, doubted=bool(status.get("controllerPause")))
    )
    only_doubted = any(run.held for run in runs.values()) and "pausedStep" not in entries
    began = pause or (status.get("controllerPause") and not only_doubted)
    state = State(
        current=status.get("currentPodHash", ""),
        stable=status.get("stableRS", ""),
        collisions=status.get("collisionCount", 0),
        steps_hash=status.get("currentStepHash", ""),
        step=step,
        pause=pause,
        runs=runs,
        doubt=doubt,
        paused_step=entries.get("pausedStep", step) if began else None,
        abort=status.get("abort", False),
        aborted_at=status.get("abortedAt", ""),
        promote_full=status.get("promoteFull", False),
        counts=Counts(*(status.get(name, 0) for name in _COUNTS)),
    )
    if not entries:
        stage, since = conditions.stage(status)
        if stage in (Stage.DONE, Stage.UNWELL) and not state.promoted:
            stage = Stage.BLOCKED  # Argo may report success before the last analysis has ended.
        state = state._replace(stage=stage, since=since, replicas=state.counts.total)
        return routing_status.inherit(status, state)
    if not entries["template"]:  # No valid spec has been seen since the takeover.
        state = routing_status.inherit(status, state)
    return state._replace(
        revision=entries["revision"],
        digest=entries["template"],
        attempt=entries["attempt"],
        stage=Stage(entries["stage"]),
        since=epoch(entries["since"]),
        replicas=entries["replicas"],
        budget=Budget(*entries["budget"]),
        held=entries.get("held"),
        **routing_status.from_ledger(entries),
        parts_ready=entries.get("partsReady", 0),
        spread=entries.get("spread"),
        answers=entries.get("commands", {}),
        abort_template=entries.get("abortTemplate", ""),
        abort_signature=tuple(entries["abortBy"]) if "abortBy" in entries else None,
        journal=tuple(Entry(*each) for each in entries.get("journal", ())),
        levers=Levers(*entries["levers"]) if "levers" in entries else None,
    )


def write(name: str, generation: int, status: Json, plan: Plan, now: float) -> Json:
    """The status that a plan leads to. Fields and conditions that are not ours are kept."""
    state, facts = plan.state, plan.facts
    wanted = conditions.after(name, status, plan, now)
    if state.current or state.answers:  # Until then there is nothing to remember.
        entries = _entries(state) | {"generation": str(generation)}
        wanted[LEDGER] = _ledger_condition(status, entries, now)
    phase, message = conditions.phase(wanted, plan)
    pauses = [{"reason": p.reason, "startTime": timestamp(p.since)} for p in state.pauses]
    extra_counts = {
        "HPAReplicas": routing_status.demand(plan),
        "unavailableReplicas": max(0, sum(plan.sizes.values()) - state.counts.available),
    }
    fields: Json = {
        "observedGeneration": facts.dialect.generation_type(generation),
        "phase": phase,
        "message": message,
        "conditions": list(wanted.values()),
        "currentPodHash": state.current,
        "stableRS": state.stable,
        **dict.fromkeys(facts.dialect.hash_fields, state.current),
        **facts.remarks.fields,
        **routing_status.fields(state),
        "collisionCount": state.collisions,
        "currentStepHash": state.steps_hash,
        "pauseConditions": status.get("pauseConditions")
        if plan.before.pauses == state.pauses
        else pauses,
        "controllerPause": state.paused_step is not None or state.doubt is not None,
        "abort": state.abort,
        "abortedAt": state.aborted_at,
        "promoteFull": state.promote_full,
        "duration": duration.after(status.get("duration") or {}, plan, now),
        **{name: extra_counts[name] for name in facts.dialect.extra_counts},
        **dict(zip(_COUNTS, state.counts, strict=True)),
    }
    for strategy, field, run in trial_status.fields(facts, state):
        fields[strategy] = (fields.get(strategy, status.get(strategy)) or {}) | {field: run}
    if facts.intent.scale_selector:
        fields[facts.dialect.selector_field] = routing_status.selector(plan)
    # As upstream does, leave out what is zero, false or empty, but for the step index.
    written = {key: value for key, value in (status | fields).items() if value or key not in fields}
    written.pop("currentStepIndex", None)
    if (facts.intent.steps and not state.blue_green) or (
        facts.blocker and "currentStepIndex" in status
    ):
        written["currentStepIndex"] = state.step
    return written


def abort_patch(status: Json, digest: str, now: float, by: str = "", reason: str = "") -> Json:
    """Aborts the update to this template, even if no worker has seen the template yet."""
    patch: Json = {"abort": True, "abortedAt": timestamp(now), "promoteFull": None}
    if entries := ledger(status):
        entries["abortBy"] = journal.signature(by, reason)
        if entries["template"] != digest:
            entries["abortTemplate"] = digest
        ours = _ledger_condition(status, entries, now)
        patch["conditions"] = [ours if c["type"] == LEDGER else c for c in status["conditions"]]
    return patch


_COUNTS = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")


def _entries(state: State) -> Json:
    entries = {
        "format": FORMAT,
        "hash": state.current,
        "revision": state.revision,
        "template": state.digest,
        "attempt": state.attempt,
        "stage": state.stage,
        "since": timestamp(state.since),
        "replicas": state.replicas,
        "budget": list(state.budget),
        "pausedStep": state.paused_step,
        "runs": trial_status.to_ledger(state),
        "held": state.held,
        **routing_status.to_ledger(state),
        "partsReady": state.parts_ready or None,
        "spread": state.spread,
        "commands": state.answers or None,
        "journal": [*map(list, state.journal)] or None,
        "levers": state.levers and list(state.levers),
    }
    return {key: value for key, value in entries.items() if value is not None}


def _ledger_condition(status: Json, entries: Json, now: float) -> Json:
    message = orjson.dumps(entries).decode()
    old = conditions.find(status, LEDGER) if ledger(status) else None
    return conditions.settle(old, LEDGER, True, "Recorded", message, now)
