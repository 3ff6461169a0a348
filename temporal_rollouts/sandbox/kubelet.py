"""What a simulated node does with a pod. Pure: the pod and the time go in, a decision comes out.

No container runs. A pod's spec and annotations say how it pretends to behave:

- an image containing `does-not-exist`, or ending in `error`, cannot be pulled;
- one containing `rate-limited` meets a registry's limit, and one with a capital or a space before
  its tag has an invalid name;
- an image tag containing `crash`, or a command starting with `/bad-command`, crash-loops, with a
  kubelet's back-off; with `crash-once`, it runs on after its first restart;
- `runAsNonRoot` with user 0 is a bad configuration, and so, under `CHECK_REFERENCES: "true"`, is an
  environment from a Secret or ConfigMap that does not exist;
- `READY_AFTER` or a readiness probe's initial delay, whichever is longer, delays readiness;
- `UNREADY: "true"` fails readiness while it is set, and readiness gates are honoured;
- `TERMINATE_AFTER` delays the end of a deletion;
- a `postStart` hook that sleeps delays readiness too, and a `preStop` hook a deletion;
- under a `restartPolicy` of `Never` or `OnFailure`, containers end as `scripts` says.
"""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from temporal_rollouts.sandbox import scripts
from temporal_rollouts.spec.resources import GROUP, Json, dig
from temporal_rollouts.spec.times import duration, epoch, timestamp

READY_AFTER = f"sandbox.{GROUP}/ready-after"
TERMINATE_AFTER = f"sandbox.{GROUP}/terminate-after"
UNREADY = f"sandbox.{GROUP}/unready"
CHECK_REFERENCES = f"sandbox.{GROUP}/check-references"

_BACK_OFF_SECONDS = 1
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 10, 300
_SOURCES = {"secret": "secret", "configMap": "configmap"}
_BAD_CONFIGURATION = "CreateContainerConfigError"
_SIGTERM = 143


@dataclass(frozen=True, slots=True)
class Decision:
    status: Json | None = None  # The fields of the pod's status that must change.
    remove: bool = False
    wake_at: float = math.inf  # When time alone will change the decision.


def decide(
    pod: Json, now: float, address: str, deleted_at: float, absent: Collection[tuple[str, str]] = ()
) -> Decision:
    """`address` is the pod's, or a free one. `deleted_at` is when a deletion was first seen.

    `absent` are those of its `references` that do not exist.
    """
    metadata = pod["metadata"]
    if grace := metadata.get("deletionGracePeriodSeconds"):
        hooks = max(_hook(container, "preStop") for container in pod["spec"]["containers"])
        return _removal(deleted_at + max(min(hooks, grace), _seconds(pod, TERMINATE_AFTER)), now)
    if "deletionTimestamp" in metadata and "finalizers" not in metadata:
        # A deletion is two writes to etcd, and the API server may have died between them.
        return _removal(deleted_at + _BACK_OFF_SECONDS, now)
    if pod["status"].get("phase") in ("Succeeded", "Failed"):
        return Decision()
    if "deletionTimestamp" in metadata:  # Only finalizers keep it.
        return Decision(_changes(pod, _stopped(pod, now)))
    if now < (given_up := _pulling_until(pod)):
        return Decision(wake_at=given_up)
    retry_at = now + _BACK_OFF_SECONDS if absent else math.inf
    if blocked := _blocked_by_init(pod, now, absent):
        status, turns_at = blocked
        return Decision(_changes(pod, status), wake_at=min(turns_at, retry_at))
    status = _running(pod, now, address, absent)
    starts = zip(pod["spec"]["containers"], status["containerStatuses"], strict=True)
    due = (at for each in starts for at in (_ready_at(pod, *each), _turns_at(pod, *each)))
    wake_at = min((at for at in due if at > now), default=math.inf)
    return Decision(_changes(pod, status), wake_at=min(wake_at, retry_at))


def references(pod: Json) -> set[tuple[str, str]]:
    """The kind and name of each object that must exist before the pod's containers can start."""
    if _annotation(pod, CHECK_REFERENCES) != "true" or pod["status"].get("phase") != "Pending":
        return set()
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    return {found for container in containers for found in _references(container)}


def _references(container: Json) -> Iterator[tuple[str, str]]:
    for field, kind in _SOURCES.items():
        whole = (each.get(f"{field}Ref") for each in container.get("envFrom", ()))
        keys = (dig(each, "valueFrom", f"{field}KeyRef") for each in container.get("env", ()))
        yield from (
            (kind, ref["name"]) for ref in (*whole, *keys) if ref and not ref.get("optional")
        )


def _removal(at: float, now: float) -> Decision:
    return Decision(remove=True) if now >= at else Decision(wake_at=at)


def _changes(pod: Json, status: Json) -> Json | None:
    return {key: value for key, value in status.items() if pod["status"].get(key) != value} or None


def _pulling_until(pod: Json) -> float:
    """Where pods take time to start, a pull takes longer than that to fail."""
    slow = _seconds(pod, READY_AFTER) and "containerStatuses" not in pod["status"]
    if not (slow and any(map(_cannot_pull, pod["spec"]["containers"]))):
        return 0
    return epoch(pod["metadata"]["creationTimestamp"]) + 2 + _seconds(pod, READY_AFTER)


def _cannot_pull(container: Json) -> bool:
    image: str = container["image"]
    return "does-not-exist" in image or image.endswith("error")


def _blocked_by_init(
    pod: Json, now: float, absent: Collection[tuple[str, str]]
) -> tuple[Json, float] | None:
    """Init containers finish at once and leave no trace, unless one cannot run."""
    if "containerStatuses" in pod["status"]:
        return None
    known = {state["name"]: state for state in pod["status"].get("initContainerStatuses", ())}
    for container in pod["spec"].get("initContainers", ()):
        state = _tended(pod, container, known.get(container["name"], {}), now, absent)
        if "waiting" in state["state"]:
            return {
                "initContainerStatuses": [state | {"ready": False}],
                "conditions": _conditions(pod, now, Initialized=False, Ready=False),
            }, math.inf if _ends(pod) else _turns_at(pod, container, state)
    return None


def _running(pod: Json, now: float, address: str, absent: Collection[tuple[str, str]]) -> Json:
    before = pod["status"]
    known = {state["name"]: state for state in before.get("containerStatuses", ())}
    states = []
    for container in pod["spec"]["containers"]:
        state = _tended(pod, container, known.get(container["name"], {}), now, absent)
        while now >= (at := _turns_at(pod, container, state)):
            state = _turned(pod, container, state, at)
        states.append(state | {"ready": now >= _ready_at(pod, container, state)})
    containers_ready = all(state["ready"] for state in states)
    true = {each["type"] for each in before.get("conditions", ()) if each["status"] == "True"}
    gates = {gate["conditionType"] for gate in pod["spec"].get("readinessGates", ())}
    return {
        "observedGeneration": pod["metadata"].get("generation"),
        "phase": _phase(states),
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": before.get("startTime") or _stamp(now),
        "initContainerStatuses": None,
        "containerStatuses": states,
        "conditions": _conditions(
            pod,
            now,
            PodReadyToStartContainers=True,
            Initialized=True,
            ContainersReady=containers_ready,
            Ready=containers_ready and gates <= true,
        ),
    }


def _tended(
    pod: Json, container: Json, before: Json, now: float, absent: Collection[tuple[str, str]]
) -> Json:
    """Started if it can be, and again after each crash whose back-off has passed."""
    if dig(before, "state", "waiting", "reason") == _BAD_CONFIGURATION:
        before = before | {"image": None}
    state = _container(container, before, now, _misconfigured(pod, container, absent))
    while not _ends(pod) and now >= (at := _turns_at(pod, container, state)):
        state = _restarted(pod, container, state, at)
    return state


def _misconfigured(pod: Json, container: Json, absent: Collection[tuple[str, str]]) -> str:
    user = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
    if user.get("runAsNonRoot") and user.get("runAsUser") == 0:
        where = f'pod: "{_full_name(pod)}", container: {container["name"]}'
        return f"container's runAsUser breaks non-root policy ({where})"
    lacking = (found for found in _references(container) if found in absent)
    return next((f'{kind} "{name}" not found' for kind, name in lacking), "")


def _restarted(pod: Json, container: Json, state: Json, at: float) -> Json:
    """The first restart is at once. Each later one waits twice as long as the last."""
    delay = min(2 * _back_off(state) or _FIRST_BACK_OFF, _LONGEST_BACK_OFF)
    state = _container(container, state | {"image": None}, at)
    if "crash-once" in container["image"]:
        return state | _started_at(at)
    span = f"{delay // 60}m{delay % 60}s".removeprefix("0m")
    what = f"restarting failed container={container['name']} pod={_full_name(pod)}"
    return state | _waiting("CrashLoopBackOff", f"back-off {span} {what}")


def _back_off(state: Json) -> int:
    found = re.match(r"back-off (\d\w+) ", dig(state, "state", "waiting", "message") or "")
    return int(duration(found[1])) if found else 0


def _full_name(pod: Json) -> str:
    meta = pod["metadata"]
    return f"{meta.get('name')}_{meta.get('namespace')}({meta.get('uid')})"


def _phase(states: list[Json]) -> str:
    if all("terminated" in state["state"] for state in states):
        failed = any(state["state"]["terminated"]["exitCode"] for state in states)
        return "Failed" if failed else "Succeeded"
    return "Running" if all("containerID" in state for state in states) else "Pending"


def _turns_at(pod: Json, container: Json, state: Json) -> float:
    """When a container that is meant to end does so, or is started again after a failure."""
    if not _ends(pod) and dig(state, "state", "waiting", "reason") == "CrashLoopBackOff":
        return _started(state) + _back_off(state)
    if not _ends(pod) or "containerID" not in state or "terminated" in state["state"]:
        return math.inf
    backing_off = "waiting" in state["state"] and pod["spec"]["restartPolicy"] == "OnFailure"
    return _started(state) + _ending(pod, container).after + backing_off * _BACK_OFF_SECONDS


def _turned(pod: Json, container: Json, state: Json, at: float) -> Json:
    code = _ending(pod, container).code
    if not code or pod["spec"]["restartPolicy"] == "Never":
        return state | _exited(code, at)
    if "running" in state["state"]:
        return state | _crashed() | {"lastState": _exited(code, at)["state"]}
    return _container(container, state | {"image": None}, at)


def _ends(pod: Json) -> bool:
    return pod["spec"].get("restartPolicy") in ("Never", "OnFailure")


def _ending(pod: Json, container: Json) -> scripts.Ending:
    if _crashes(container):
        return scripts.Ending(0, 1)
    words = [*container.get("command", ()), *container.get("args", ())]
    # An image's own command is taken for a server, unless a Job runs it.
    return scripts.ending(words) if words or _of_job(pod) else scripts.Ending(math.inf, 0)


def _of_job(pod: Json) -> bool:
    return any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", ()))


def _exited(code: int, at: float) -> Json:
    end = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": _stamp(at)}
    return {"state": {"terminated": end}, "ready": False, "started": False}


def _stopped(pod: Json, now: float) -> Json:
    """Work that is cut short must not count for its Job as done."""
    code = _SIGTERM if _of_job(pod) else 0
    return {
        "phase": "Failed" if code else "Succeeded",
        "containerStatuses": [
            state if "terminated" in state["state"] else state | _exited(code, now)
            for state in pod["status"].get("containerStatuses", ())
        ],
        "conditions": _conditions(pod, now, ContainersReady=False, Ready=False),
    }


def _container(container: Json, before: Json, now: float, fault: str = "") -> Json:
    """A container's status, which is started anew whenever its image changes."""
    image = container["image"]
    if before.get("image") == image:
        return before
    state: Json = {"restartCount": 0, "imageID": "", "lastState": {}} | before
    state |= {"name": container["name"], "image": image, "started": False}
    if stopped := _image_fault(container) or (fault and _waiting(_BAD_CONFIGURATION, fault)):
        return state | stopped
    state |= {
        # Timestamps keep only whole seconds, so the exact start is remembered in the ID.
        "containerID": f"sandbox://{container['name']}-{int(now * 1000)}",
        "imageID": f"sandbox://{image}",
        "restartCount": state["restartCount"] + ("containerID" in before),
    }
    if _crashes(container):
        end = _exited(1, now)["state"]["terminated"] | {"startedAt": _stamp(now)}
        return state | _crashed() | {"lastState": {"terminated": end}}
    return state | _started_at(now)


def _started_at(now: float) -> Json:
    return {"started": True, "state": {"running": {"startedAt": _stamp(now)}}}


def _image_fault(container: Json) -> Json | None:
    image = container["image"]
    if re.search(r"[A-Z ]", re.split("[:@]", image.rpartition("/")[2])[0]):
        why = f'couldn\'t parse image name "{image}": invalid reference format'
        return _waiting("InvalidImageName", f'Failed to apply default image tag "{image}": {why}')
    if "rate-limited" in image:
        why = "429 Too Many Requests - Server message: toomanyrequests"
    elif _cannot_pull(container):
        why = f"{image}: not found"
    else:
        return None
    failure = f'failed to pull and unpack image "{image}": failed to resolve reference "{image}"'
    message = f'Back-off pulling image "{image}": ErrImagePull: {failure}: {why}'
    return _waiting("ImagePullBackOff", message)


def _waiting(reason: str, message: str) -> Json:
    return {"state": {"waiting": {"reason": reason, "message": message}}}


def _crashed() -> Json:
    return _waiting("CrashLoopBackOff", "back-off restarting failed container") | {"started": False}


def _crashes(container: Json) -> bool:
    tag = container["image"].rpartition("/")[2].partition(":")[2]
    return "crash" in tag or " ".join(container.get("command", ())).startswith("/bad-command")


def _ready_at(pod: Json, container: Json, state: Json) -> float:
    if "running" not in state["state"] or _annotation(pod, UNREADY) == "true":
        return math.inf
    probe: float = container.get("readinessProbe", {}).get("initialDelaySeconds", 0)
    return _started(state) + max(probe, _hook(container, "postStart"), _seconds(pod, READY_AFTER))


def _hook(container: Json, name: str) -> float:
    hook = dig(container, "lifecycle", name)
    seconds: float | None = dig(hook, "sleep", "seconds")
    return seconds or scripts.ending(dig(hook, "exec", "command") or ()).after


def _started(state: Json) -> float:
    return _number(state.get("containerID", "").rpartition("-")[2]) / 1000


def _conditions(pod: Json, now: float, **ours: bool) -> list[Json]:
    """Others' conditions are kept, and so is the transition time of ours that still hold."""
    conditions = {each["type"]: each for each in pod["status"].get("conditions", ())}
    for kind, holds in ours.items():
        if conditions.get(kind, {}).get("status") != str(holds):
            conditions[kind] = {
                "type": kind,
                "status": str(holds),
                "lastTransitionTime": _stamp(now),
            }
    return list(conditions.values())


def _annotation(pod: Json, name: str) -> str:
    return str(pod["metadata"].get("annotations", {}).get(name, ""))


def _seconds(pod: Json, annotation: str) -> float:
    return _number(_annotation(pod, annotation))


def _number(text: str) -> float:
    """Zero for nonsense: one odd pod must not stop the node."""
    try:
        return max(0, float(text))
    except ValueError:
        return 0


def _stamp(now: float) -> str:
    return timestamp(now, "seconds")
