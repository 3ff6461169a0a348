"""What keeps one pod from being ready, read from what the scheduler and the kubelet report.

A symptom's words hold no count and no time, so that they stay the same while the cause does.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from temporal_rollouts.engine.conditions import find
from temporal_rollouts.engine.why import scheduling
from temporal_rollouts.spec.resources import Json, dig
from temporal_rollouts.spec.times import duration, epoch

type Kind = Literal[
    "image", "configuration", "crash", "scheduling", "readiness", "starting", "gated"
]
KINDS: tuple[Kind, ...] = get_args(Kind.__value__)
"""The earlier one is, the likelier it is to be the cause of the others."""

NEVER = math.inf

_USUAL_WAIT, _USUAL_START = 10, 60
_SETTLE = 4  # For a probe or gate, so that the message is written within 5 s.
_GRACE = 20  # The kubelet tries again within 15 s.
_CRASHES, _THIRD_BACK_OFF = 3, 20
_FORGIVEN_AFTER = 600  # The kubelet, too, forgets the crashes before a run this long.
_CATCH_UP = 5
_LONGEST = 400

_LOST = ("Unknown", "ContainerStatusUnknown")  # Its node or runtime restarted under it.
_PULLS = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError")
_PASSING = re.compile(
    r"too ?many ?requests|rate limit|qps|time(d )?out|deadline exceeded|\b(429|50\d) [a-z]"
    # Faults of one node's image store, which also end in "not found".
    r"|(parent|extraction) snapshot|lease does not exist|content digest"
)
_ABSENT = re.compile(r"not found|manifest unknown|name unknown|no match for platform")
_DENIED = re.compile(r"denied|unauthorized|forbidden|authorization failed|no basic auth")
_MISSING = re.compile(r"not found|couldn't find key")
_UNSOUND = re.compile(r"runasnonroot|non-root policy|no command specified")


class Symptom(NamedTuple):
    kind: Kind
    what: str
    """Follows the pod's name in a sentence."""
    fix: str
    usual_until: float = 0
    """Before this time it is part of an ordinary start."""
    fatal_after: float = NEVER
    """How long it must last to show that the pod cannot recover."""
    vague: bool = False
    """The kubelet has left out the reason, which it gave a moment ago."""
    probed_until: float = 0
    """When the container's own probes would give up on it."""

    @property
    def rank(self) -> int:
        return KINDS.index(self.kind)


def of(pod: Json, gates: Sequence[str] = (), *, reused: bool = False) -> Symptom | None:
    """None for a pod that is ready, or on its way out.

    `gates` are readiness gates that its spec lacks. A `reused` pod has had its images changed.
    """
    if "deletionTimestamp" in pod["metadata"] or dig(pod, "status", "phase") in (
        "Succeeded",
        "Failed",
    ):
        return None
    found = min(
        _all(pod, gates, reused), key=lambda each: (each.rank, each.fatal_after), default=None
    )
    if found and reused:  # For a moment, its status may still speak of the image before.
        found = found._replace(fatal_after=max(found.fatal_after, _CATCH_UP))
    return found and found._replace(what=" ".join(found.what.split())[:_LONGEST])


def _all(pod: Json, gates: Sequence[str], reused: bool) -> Iterator[Symptom]:
    spec, status = pod["spec"], pod.get("status", {})
    if "nodeName" not in spec:
        yield _unplaced(pod)
        return
    placed = _since(pod, "PodScheduled")
    states = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    if not states:
        fix = f"wait, or check the node {spec['nodeName']}"
        yield Symptom("starting", "has not been started by its node", fix, placed + _USUAL_START)
    for state in states:
        if not state.get("ready") and (symptom := _container(pod, state, placed, reused)):
            yield symptom
    if _holds(status, "ContainersReady"):
        gates = [*(gate["conditionType"] for gate in spec.get("readinessGates", ())), *gates]
        for gate in (gate for gate in gates if not _holds(status, gate)):
            fix = f"have the pod's condition {gate} set to True"
            due = _since(pod, "ContainersReady") + _SETTLE
            yield Symptom("readiness", f"is waiting for the readiness gate {gate}", fix, due)


def _unplaced(pod: Json) -> Symptom:
    spec, created = pod["spec"], epoch(pod["metadata"]["creationTimestamp"])
    if gates := ", ".join(gate["name"] for gate in spec.get("schedulingGates", ())):
        fix = "wait for the gate's owner to lift it"
        what = f"is held by the scheduling gate {gates}"
        return Symptom("gated", what, fix, created + _USUAL_START)
    verdict = find(pod.get("status", {}), "PodScheduled")
    if verdict and verdict.get("reason") != "SchedulingGated":
        groups = scheduling.regroup(verdict.get("message") or verdict.get("reason", ""))
        return Symptom("scheduling", f"cannot be scheduled: {groups}", scheduling.fix(groups))
    name = spec.get("schedulerName", "default-scheduler")
    what, fix = f"has had no answer from the scheduler {name}", f"check that {name} is running"
    return Symptom("starting", what, fix, created + _USUAL_WAIT)


def _container(pod: Json, state: Json, placed: float, reused: bool) -> Symptom | None:
    waiting = dig(state, "state", "waiting") or {}
    reason, message = waiting.get("reason", ""), waiting.get("message", "")
    ended = dig(state, "state", "terminated")
    if reason in ("CrashLoopBackOff", "RunContainerError") or (ended and state["restartCount"]):
        return _crash(pod, state, reused)
    if running := dig(state, "state", "running"):
        return _unready(pod, state, epoch(running["startedAt"]))
    if ended and ended.get("exitCode"):
        what = f"has a container that has ended: {state['name']}, with code {ended['exitCode']}"
        fix = f"see: kubectl logs {_address(pod)} -c {state['name']}"
        return Symptom("starting", what, fix, placed + _USUAL_START)
    if not waiting:
        return None
    lead = f"is waiting for container {state['name']}"
    if reason in _PULLS:
        return _pull(lead, state["image"], message)
    what = ": ".join(filter(None, (lead, reason, message)))
    if reason == "InvalidImageName":
        return Symptom("image", what, "correct the image's name", fatal_after=0)
    if reason == "ErrImageNeverPull":
        fix = "load the image onto the node, or change imagePullPolicy"
        return Symptom("image", what, fix, fatal_after=_GRACE)
    if reason in ("CreateContainerConfigError", "CreateContainerError"):
        if _says(_MISSING, message):
            fix = "create what is missing, or correct the reference to it"
            return Symptom("configuration", what, fix, fatal_after=_GRACE)
        fatal_after = 0 if _says(_UNSOUND, message) else NEVER
        return Symptom("configuration", what, "correct the pod template", fatal_after=fatal_after)
    fix = f"wait, or see the events in: kubectl describe pod {_address(pod)}"
    usual = reason in ("ContainerCreating", "PodInitializing")
    return Symptom("starting", what, fix, placed + _USUAL_START if usual else 0)


def _pull(lead: str, image: str, message: str) -> Symptom:
    """The kubelet goes back and forth between two reasons. Both are told as the lasting one."""
    cause = re.sub(r'^Back-off pulling image "[^"]*"(: ErrImagePull: )?', "", message)
    cause = re.sub(r"^rpc error: code = \w+ desc = ", "", cause)
    what = f"{lead}: ImagePullBackOff: {cause or f'cannot pull {image}'}"
    if _says(_ABSENT, cause):
        return Symptom("image", what, "push the image, or correct its name", fatal_after=0)
    if _says(_DENIED, cause):  # The pull secret may be on its way.
        fix = "check the image's name and the pod's imagePullSecrets"
        return Symptom("image", what, fix, fatal_after=_GRACE)
    return Symptom("image", what, "wait, or check that nodes reach the registry", vague=not cause)


def _says(pattern: re.Pattern[str], message: str) -> bool:
    """Names and addresses could hold any word, and are left out."""
    words = re.sub(r'"[^"]*"|\S*/\S*', "", message.lower())
    return bool(pattern.search(words)) and not _PASSING.search(words)


def _crash(pod: Json, state: Json, reused: bool) -> Symptom | None:
    name, back_off = state["name"], dig(state, "state", "waiting", "message") or ""
    end = dig(state, "state", "terminated") or dig(state, "lastState", "terminated") or {}
    init = any(c["name"] == name for c in pod["spec"].get("initContainers", ()))
    if init and "terminated" in state["state"] and not end.get("exitCode"):
        return None  # It has succeeded at last.
    how = f"exited with code {end.get('exitCode', 'unknown')} ({end.get('reason', 'Error')})"
    fix = f"see: kubectl logs --previous {_address(pod)} -c {name}"
    if end.get("reason") == "OOMKilled":
        fix = "raise the container's memory limit"
    began, finished = end.get("startedAt"), end.get("finishedAt")
    # One that could not be started at all began in 1970.
    ran = epoch(finished) - epoch(began) if began and finished and epoch(began) else 0
    if reused:  # A change of image adds to the restarts, but begins the back-off anew.
        delay = re.match(r"back-off (\d\w*) ", back_off)
        repeated = bool(delay and duration(delay[1]) >= _THIRD_BACK_OFF)
    else:
        repeated = state["restartCount"] + 1 >= _CRASHES and ran < _FORGIVEN_AFTER
    repeated = repeated and end.get("reason") not in _LOST
    looping = "waiting" in state["state"] or not reused
    what = f"keeps crashing: container {name} {how}"
    return Symptom("crash", what, fix, 0 if looping else NEVER, 0 if repeated else NEVER)


def _unready(pod: Json, state: Json, started: float) -> Symptom:
    """A startup probe says how long a start may take, so it has all of its time."""
    spec, name = pod["spec"], state["name"]
    container = next(
        c for c in (*spec.get("initContainers", ()), *spec["containers"]) if c["name"] == name
    )
    probes = [container[key] for key in ("startupProbe", "readinessProbe") if key in container]
    fix = f"see: kubectl logs {_address(pod)} -c {name}"
    if not probes and container not in spec["containers"]:
        what = f"is waiting for init container {name} to end"
        return Symptom("starting", what, fix, started + _USUAL_START)
    if "startupProbe" in container and not state.get("started"):
        what, usual = "has not passed its startup probe", _allowance(container["startupProbe"])
    elif "readinessProbe" in container:
        what = "has not passed its readiness probe"
        usual = container["readinessProbe"].get("initialDelaySeconds", 0) + _SETTLE
    else:
        what, usual = "is running, but not ready", _USUAL_WAIT
    what, allowed = f"is not ready: container {name} {what}", sum(map(_allowance, probes))
    return Symptom(
        "readiness", what, fix, started + usual, probed_until=started + max(usual, allowed)
    )


def _allowance(probe: Json) -> float:
    tries = probe.get("periodSeconds", 10) * probe.get("failureThreshold", 3)
    return float(probe.get("initialDelaySeconds", 0) + tries)


def _holds(status: Json, type_: str) -> bool:
    return (find(status, type_) or {}).get("status") == "True"


def _since(pod: Json, type_: str) -> float:
    stamp = (find(pod.get("status", {}), type_) or {}).get("lastTransitionTime")
    return epoch(stamp or pod["metadata"]["creationTimestamp"])


def _address(pod: Json) -> str:
    return "-n {namespace} {name}".format(**pod["metadata"])
