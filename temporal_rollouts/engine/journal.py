"""Who or what changed an update's course, when and why.

An entry goes into the status with the change that it explains, and from there onto its revision.
Entries are numbered, so copying one again after a crash changes nothing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import orjson

from temporal_rollouts.engine import claims, commands
from temporal_rollouts.engine.facts import Entry, Facts, Levers, Revision, Stage, State
from temporal_rollouts.spec.messages import Command
from temporal_rollouts.spec.resources import GROUP
from temporal_rollouts.spec.times import timestamp

ANNOTATION = f"{GROUP}/journal"
KEPT = 20

_LONGEST_NAME, _LONGEST_REASON = 100, 300


def read(annotations: Mapping[str, str]) -> list[Entry]:
    """Anyone may have edited it, and that must not hold up a rollout."""
    try:
        entries = [Entry(**each) for each in orjson.loads(annotations.get(ANNOTATION, "[]"))]
    except TypeError, ValueError:
        return []
    types = [*Entry.__annotations__.values()]
    return [entry for entry in entries if [*map(type, entry)] == types]


def owed(revision: Revision, state: State) -> dict[str, str]:
    """The annotation that a revision should be given, if it lacks an entry."""
    if not (ours := [entry for entry in state.journal if entry.hash == revision.hash]):
        return {}
    has = read(revision.annotations)
    wanted = _latest([*has, *ours])
    return (
        {} if wanted == has else {ANNOTATION: orjson.dumps([e._asdict() for e in wanted]).decode()}
    )


def patched(
    facts: Facts, before: State, found: State, absorbed: State, turn: Sequence[Command]
) -> Iterator[Entry]:
    """What others have written to the status or to `spec.paused` since the last pass."""
    was, now = before.levers, levers(facts, before)

    def entry(action: str, field: str) -> Entry:
        return _entry(found, action, "patch", facts.managers.get(field, ""))

    if absorbed.stage is Stage.ABORTED and found.stage is not Stage.ABORTED:
        signed = found.abort_signature
        yield _entry(found, "abort", "command", *signed) if signed else entry("abort", "abort")
    elif absorbed.promote_full and was and not was.full:
        yield entry("promote-full", "promoteFull")
    elif found.stage is Stage.ABORTED and absorbed.stage is Stage.RETRIED:
        yield entry("retry", "abort")
    elif was and (now.pauses < was.pauses or now.step > was.step) and not before.promoted:
        field = "pauseConditions" if now.pauses < was.pauses else "currentStepIndex"
        yield _entry(
            before._replace(step=was.step), "promote", "patch", facts.managers.get(field, "")
        )
    if was and now.paused != was.paused:
        verb = "pause" if now.paused else "resume"
        if "paused" in facts.managers or all(command.verb != verb for command in turn):
            yield entry(verb, "paused")


def released(facts: Facts, before: State, absorbed: State, claimed: State) -> Iterator[Entry]:
    if claim := facts.claim:
        if claim.back == claimed.digest != before.digest:
            yield _entry(absorbed, "rollback", "release", claim.release)
        elif claimed.promote_full and not (
            absorbed.promote_full or claims.goes_back(facts, claimed)
        ):
            yield _entry(absorbed, "promote-full", "release", claim.release)


def commanded(
    facts: Facts, state: State, turn: Sequence[Command], obeyed: State
) -> Iterator[Entry]:
    """The commands that this turn accepted, less those that asked for what was already so."""
    paused, aborted = facts.intent.paused, state.abort
    if state.levers and "paused" not in facts.managers:
        paused = state.levers.paused  # An earlier run of this turn may have written the spec.
    last = state.journal[-1] if state.journal else None
    for key, command in {commands.key(command): command for command in turn}.items():
        if key in state.answers or obeyed.answers[key]:
            continue
        verb = command.verb
        entry = _entry(state, verb, "command", command.by, command.reason)
        if not {"pause": paused, "resume": not paused, "abort": aborted}.get(verb):
            yield entry
        elif last and (last.action, last.via, last.by) == (verb, "patch", "") and verb != "abort":
            # A crash after this command's write to the spec made that look like a stranger's.
            yield entry._replace(number=last.number)
        paused = verb == "pause" or (paused and verb in ("abort", "retry"))
        aborted = verb == "abort" or (aborted and verb not in ("retry", "promote-full"))


def judged(state: State, action: str, by: str, reason: str) -> Entry:
    return _entry(state, action, "engine", by, reason)


def levers(facts: Facts, state: State) -> Levers:
    return Levers(facts.intent.paused, state.promote_full, len(state.pauses), state.step)


def write(facts: Facts, state: State, news: Sequence[Entry], now: float) -> State:
    """Entries leave the status only when others come, since that would take a write of its own."""
    if not state.current:
        return state
    state = state._replace(levers=levers(facts, state), abort_signature=None)
    if not news:
        return state
    copied = [entry for each in facts.revisions.values() for entry in read(each.annotations)]
    number = max((entry.number for entry in (*copied, *state.journal)), default=0)
    kept = {state.current, *facts.revisions}
    waiting = [entry for entry in state.journal if entry not in copied and entry.hash in kept]
    for entry in news:
        number += not entry.number
        waiting.append(entry._replace(number=entry.number or number, at=timestamp(now)))
    return state._replace(journal=tuple(_latest(waiting)))


def signature(by: str, reason: str) -> tuple[str, str]:
    return by[:_LONGEST_NAME], reason[:_LONGEST_REASON]


def _entry(state: State, action: str, via: str, by: str, reason: str = "") -> Entry:
    return Entry(
        0, "", state.current, state.revision, state.step, action, via, *signature(by, reason)
    )


def _latest(entries: Iterable[Entry]) -> list[Entry]:
    return sorted({entry.number: entry for entry in entries}.values())[-KEPT:]
