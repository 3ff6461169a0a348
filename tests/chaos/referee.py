"""Checks the invariants against the API server's record and the user's diary."""

import json
from collections import Counter, defaultdict

from tests.chaos import outcomes, releases, trials
from tests.chaos.capacity import Capacity
from tests.chaos.conduct import Conduct
from tests.chaos.facts import (
    HASH,
    MARKER,
    NOTE,
    TOKEN,
    View,
    Violation,
    annotation,
    belongs,
    image_in,
    is_ready,
    own,
    seconds_of,
    shares,
)

_SCALE_DOWN = "scale-down-deadline"


def judge(subject, diary, entries):
    """Safety: what must hold at every version. Gives the violations, and what was covered."""
    runs, workflows = trials.Trials(), outcomes.Outcomes(subject, diary)
    claims = releases.Releases(subject, diary)
    conduct, capacity = Conduct(subject, diary, runs), Capacity(subject)
    world, view, broken, found = defaultdict(dict), None, {}, []
    for entry in (entry for entry in entries if belongs(subject, entry.name)):
        before = world[entry.kind].pop(entry.name, None)
        if entry.obj:
            world[entry.kind][entry.name] = entry.obj
        if entry.kind == subject.kind:
            old, view = view, View(subject, entry.obj)
            capacity.see_object(entry, view)
            if old:
                conduct.see(entry, old, view)
                workflows.see(entry, old, view)
                claims.see(entry, old, view)
        problems = capacity.problems(entry, world) | dict(_overwrites(entry, before, diary))
        problems |= runs.see(entry)
        if subject.checks and TOKEN in json.dumps(entry.obj):
            problems["leak"] = f"a Secret is in the {entry.kind} {entry.name}"
        found += [
            Violation(rule, subject.name, entry.version, what)
            for rule, what in problems.items()
            if rule not in broken
        ]
        broken = problems
    ends = Counter(f"workflow {started.end or 'open'}" for started in diary.workflows.values())
    ends.update(f"target of a release {each.end or 'open'}" for each in diary.releases.values())
    found += [*conduct.violations(), *workflows.violations(), *claims.violations()]
    return found, conduct.seen + ends


def _overwrites(entry, before, diary):
    if entry.kind == "ReplicaSet":
        was, is_ = (annotation(obj, _SCALE_DOWN) for obj in (before, entry.obj))
        if was and is_ and was != is_:
            yield "timer", f"the scale-down of {entry.name} moved from {was} to {is_}"
    changed = annotation(before, NOTE) != annotation(entry.obj, NOTE)
    if entry.kind == "Service" and changed and entry.version not in diary.writes:
        yield "erased", f"an annotation of {entry.name} was overwritten"


def unfinished(subject, diary, world):
    """Liveness: why the object is not where the user's edits and commands must leave it."""
    view = View(subject, world[subject.kind][subject.name])
    # Workflows apply their images in any order, or are refused, or lost.
    is_latest = view.image == diary.image or diary.workflows or diary.releases
    if not (view.observed and is_latest) or view.replicas != diary.replicas:
        return "the latest spec has not been seen"
    for command in diary.commands:
        if _is_owed(command, view, diary):
            return f"{command.verb} was {command.outcome}, and has had no effect"
    if view.flaw:
        return _unfinished_while_invalid(subject, view, world)
    if why := outcomes.unfinished(diary, view) or releases.unfinished(diary, view):
        return why
    parts = own(subject, world, subject.part_kind)
    ready = Counter(image_in(part["spec"]) for part in parts if is_ready(part))
    new, whole = ready.pop(view.image, 0) / subject.parts, diary.replicas
    old = ready.total() / subject.parts
    step = subject.steps[view.step] if view.step < len(subject.steps) else {}
    weights = [s["setWeight"] for s in subject.steps[: view.step] if "setWeight" in s]
    weight = 100 if view.promoted else 0 if view.abort or not weights else weights[-1]
    if view.abort:
        phase, right = "Degraded", (new, old) == (0, whole)
    elif view.held:
        return "" if view.phase == "Paused" else f"it is {view.phase} under spec.paused"
    elif view.promoted:
        phase, right = "Healthy", (new, old) == (whole, 0)
    elif "pause" not in step or seconds_of(step) < float("inf"):
        return f"it has stopped at step {view.step}"
    elif subject.traffic:
        phase, right = "Paused", new > 0 and old == whole
    else:
        near = abs(new - (new + old) * weight / 100) < 1
        phase, right = "Paused", near and whole <= new + old <= whole + subject.surge
    if view.phase != phase or not right:
        return f"it should be {phase}, and is {view.phase} with {new} new and {old} old units ready"
    if len(ready) > 1:
        return f"it still runs {', '.join(ready)}"
    if unready := [part["metadata"]["name"] for part in parts if not is_ready(part)]:
        return f"neither ready nor gone: {', '.join(unready)}"
    if subject.traffic and (share := shares(subject, world)[view.current]) != weight:
        return f"the current revision has {share}% of traffic, not {weight}%"
    return trials.unfinished(subject, view, world)


def _unfinished_while_invalid(subject, view, world):
    """The update stands still, perhaps on pods that never start. Scaling and abort work."""
    if view.phase != "Degraded":
        return f"it is {view.phase} under an invalid spec"
    pods, whole = own(subject, world, "Pod"), view.replicas
    stable = sum(is_ready(p) and p["metadata"]["labels"][HASH] == view.stable for p in pods)
    if view.abort:
        right = len(pods) == stable == whole
        right &= not (subject.traffic and shares(subject, world)[view.current])
    elif subject.traffic:
        right = stable == whole
    else:
        right = whole <= len(pods) <= whole + subject.surge
    return "" if right else f"invalid, it has {len(pods)} pods for {whole}, {stable} of them stable"


def _is_owed(command, view, diary):
    """The command is certain to have arrived, and what it was meant to change still stands."""
    saw = command.saw
    if not command.bound or command.outcome not in ("accepted", "queued"):
        return False
    if (saw.revision, saw.attempt) != (view.revision, view.attempt):
        return False
    needs_valid_spec = command.verb in ("promote", "promote-full", "retry")
    if needs_valid_spec and command.outcome == "queued" and command.began < diary.invalid_until:
        return False
    patched_since = any(began > command.began - 1 for began in diary.writes.values())
    match command.verb:
        case "abort":
            return not (view.abort or view.promoted)
        case "retry":
            return view.abort and view.aborted_at == saw.aborted_at
        case "promote":
            return bool(view.pause) and view.pause == saw.pause and not view.abort
        case "promote-full":
            return bool(view.pause) and not view.abort
    is_last = all(c is command or c.ended < command.began for c in diary.commands)
    certain = is_last and not patched_since and all(c.outcome != "unknown" for c in diary.commands)
    return certain and view.held != (command.verb == "pause")


def leaks(place, files):
    """Every template holds the marker. Temporal's database is searched as bytes."""
    contents = [file.read_bytes() for file in files]
    return [
        Violation("leak", place, 0, f"{what} is in it")
        for what, text in (("a pod template", MARKER), ("a Secret", TOKEN))
        if any(text.encode() in content for content in contents)
    ]
