"""The simulated node's decisions, and the sandbox that runs them."""

import asyncio
import math
import sys
from pathlib import Path

import psutil
import pytest

from temporal_rollouts.errors import Refused, RolloutsError
from temporal_rollouts.kube.api import STRATEGIC_PATCH, Api
from temporal_rollouts.sandbox import Sandbox
from temporal_rollouts.sandbox.kubelet import (
    READY_AFTER,
    TERMINATE_AFTER,
    UNREADY,
    Decision,
    decide,
)
from temporal_rollouts.sandbox.process import Process
from temporal_rollouts.spec.resources import PODS, Json
from tests.support.waiting import eventually

NEVER = math.inf
START = 1000.25
ADDRESS = "198.18.0.1"


def new_pod(annotations: Json | None = None, spec: Json | None = None, **container: object) -> Json:
    return {
        "metadata": {"name": "shop", "annotations": annotations or {}},
        "spec": {"containers": [{"name": "app", "image": "shop:1", **container}], **(spec or {})},
        "status": {"phase": "Pending"},
    }


def tend(pod: Json, now: float = START) -> Decision:
    """Applies the decision, and checks that one write was enough."""
    decision = decide(pod, now, ADDRESS, START)
    pod["status"] |= decision.status or {}
    assert decide(pod, now, ADDRESS, START).status is None
    return decision


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def container_of(pod: Json) -> Json:
    return pod["status"]["containerStatuses"][0]


@pytest.mark.parametrize(
    ("pod", "ready", "wake_at"),
    [
        (new_pod(), True, NEVER),
        (new_pod(image="crash.example:5000/crash"), True, NEVER),
        (new_pod(spec={"initContainers": [{"name": "init", "image": "init:1"}]}), True, NEVER),
        (new_pod({READY_AFTER: "soon"}), True, NEVER),
        (new_pod({READY_AFTER: "0.5"}), False, START + 0.5),
        (new_pod(readinessProbe={"initialDelaySeconds": 5}), False, START + 5),
        (new_pod(lifecycle={"postStart": {"exec": {"command": ["sleep", "3"]}}}), False, START + 3),
        (new_pod({UNREADY: "true"}), False, NEVER),
    ],
)
def test_a_started_pod_is_ready_once_nothing_holds_it(pod: Json, ready: bool, wake_at: float):
    assert tend(pod).wake_at == wake_at
    assert (pod["status"]["phase"], is_ready(pod)) == ("Running", ready)
    if wake_at < NEVER:
        tend(pod, wake_at)
        assert is_ready(pod)


@pytest.mark.parametrize(
    ("pod", "phase", "reason"),
    [
        (new_pod(image="does-not-exist:1"), "Pending", "ImagePullBackOff"),
        (new_pod(image="Shop:1"), "Pending", "InvalidImageName"),
        (new_pod(image="shop:2-crash"), "Running", "CrashLoopBackOff"),
        (new_pod(command=["/bad-command-1"]), "Running", "CrashLoopBackOff"),
        (
            new_pod(spec={"initContainers": [{"name": "init", "image": "init:crash"}]}),
            "Pending",
            "CrashLoopBackOff",
        ),
    ],
)
def test_a_broken_pod_is_never_ready(pod: Json, phase: str, reason: str):
    assert tend(pod).wake_at == (START + 10 if reason == "CrashLoopBackOff" else NEVER)
    [state] = pod["status"].get("initContainerStatuses") or pod["status"]["containerStatuses"]
    assert (pod["status"]["phase"], state["state"]["waiting"]["reason"]) == (phase, reason)
    assert not is_ready(pod)


def test_a_readiness_gate_is_awaited_and_left_to_its_owner():
    pod = new_pod(spec={"readinessGates": [{"conditionType": "gate"}]})
    tend(pod)
    assert not is_ready(pod)
    assert "gate" not in {each["type"] for each in pod["status"]["conditions"]}

    opened = {"type": "gate", "status": "True", "reason": "Registered"}
    pod["status"]["conditions"].append(opened)
    tend(pod)
    assert is_ready(pod)
    assert opened in pod["status"]["conditions"]


def test_a_new_image_is_unready_for_the_start_up_delay():
    pod = new_pod({READY_AFTER: "2"})
    tend(pod)
    tend(pod, START + 2)

    pod["spec"]["containers"][0]["image"] = "shop:2"
    assert tend(pod, START + 10).wake_at == START + 12
    assert (is_ready(pod), container_of(pod)["restartCount"]) == (False, 1)


@pytest.mark.parametrize(
    ("annotations", "now", "expected"),
    [
        ({}, START, Decision(remove=True)),
        ({TERMINATE_AFTER: "1.5"}, START + 1, Decision(wake_at=START + 1.5)),
        ({TERMINATE_AFTER: "1.5"}, START + 1.5, Decision(remove=True)),
    ],
)
def test_a_deletion_ends_after_its_delay(annotations: Json, now: float, expected: Decision):
    pod = new_pod(annotations)
    pod["metadata"] |= {"deletionTimestamp": "...", "deletionGracePeriodSeconds": 30}
    assert tend(pod, now) == expected


@pytest.mark.parametrize(("grace", "end"), [(30, 5), (2, 2)])
def test_a_deletion_waits_for_its_hook_within_the_grace_period(grace, end):
    pod = new_pod(lifecycle={"preStop": {"sleep": {"seconds": 5}}})
    pod["metadata"] |= {"deletionTimestamp": "...", "deletionGracePeriodSeconds": grace}
    assert tend(pod) == Decision(wake_at=START + end)


def test_a_pod_kept_by_a_finalizer_is_stopped():
    pod = new_pod()
    tend(pod)
    pod["metadata"] |= {"deletionTimestamp": "...", "deletionGracePeriodSeconds": 0}
    pod["metadata"]["finalizers"] = ["example.com/keep"]

    assert not tend(pod).remove
    assert (pod["status"]["phase"], is_ready(pod)) == ("Succeeded", False)


@pytest.mark.parametrize("phase", ["Pending", "Running", "Succeeded"])
def test_a_deletion_that_the_api_server_left_half_done_is_repeated(phase):
    pod = new_pod()
    pod["status"]["phase"] = phase
    pod["metadata"] |= {"deletionTimestamp": "...", "deletionGracePeriodSeconds": 0}

    assert tend(pod) == Decision(wake_at=START + 1)
    assert tend(pod, START + 1) == Decision(remove=True)


async def test_the_pods_of_a_deployment_become_ready(api: Api, namespace: str):
    deployments, labels = f"/apis/apps/v1/namespaces/{namespace}/deployments", {"app": "shop"}
    template = {"metadata": {"labels": labels}, "spec": new_pod()["spec"]}
    spec = {"replicas": 5, "selector": {"matchLabels": labels}, "template": template}
    await api.create(deployments, {"metadata": {"name": "shop"}, "spec": spec})

    async def ready_addresses() -> int:
        pods = await api.items(PODS.path(namespace))
        return len({pod["status"]["podIP"] for pod in pods if is_ready(pod)})

    await eventually(ready_addresses, equals=5)


async def test_a_pod_changes_image_in_place_and_is_deleted(api: Api, namespace: str):
    path = PODS.path(namespace, "shop")

    async def ready_image() -> str | None:
        pod = await api.get(path)
        return container_of(pod)["image"] if is_ready(pod) else None

    async def gone() -> bool:
        return await api.find(path) is None

    await api.create(PODS.path(namespace), new_pod({READY_AFTER: "0.1", TERMINATE_AFTER: "0.1"}))
    await eventually(ready_image, equals="shop:1")
    address = (await api.get(path))["status"]["podIP"]

    await api.patch(path, {"spec": new_pod(image="shop:2")["spec"]}, STRATEGIC_PATCH)
    await eventually(ready_image, equals="shop:2")
    pod = await api.get(path)
    assert (pod["status"]["podIP"], container_of(pod)["restartCount"]) == (address, 1)

    await api.delete(path)
    await eventually(gone)


async def test_a_folder_in_use_is_refused(sandbox: Sandbox):
    with pytest.raises(Refused, match="a sandbox is running in"):
        async with Sandbox(sandbox.directory):
            pass


async def test_a_program_that_dies_on_start_shows_its_log(tmp_path: Path):
    command = [sys.executable, "-c", "raise SystemExit('no such flag')"]
    process = Process(tmp_path / "broken.log", command, asyncio.Event().wait)
    with pytest.raises(RolloutsError, match=r"(?s)broken exited with status 1.*no such flag"):
        await process.start()


async def test_nothing_outlives_a_killed_parent(tmp_path: Path):
    script = """
import asyncio, pathlib, sys
from temporal_rollouts.sandbox import Sandbox

async def main():
    async with Sandbox(pathlib.Path(sys.argv[1])) as box:
        print("ready", flush=True)
        await box.watch()

asyncio.run(main())
"""
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, tmp_path, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert await parent.stdout.readline() == b"ready\n"
        children = psutil.Process(parent.pid).children(recursive=True)
    finally:
        parent.kill()
        await parent.wait()

    assert len(children) == 6
    await eventually(lambda: not any(map(is_alive, children)))


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("command", "after", "code"),
    [
        (["sleep", "2m"], 120, 0),
        (["exit", "7"], 0, 7),
        (["pytest"], 0, 0),
        (["/bad-command"], 0, 1),
        (["/bin/sh", "-c", "-x", "sleep 2 && exit 1"], 2, 1),
        (["sh", "-c", "false && sleep 9; sleep 0.5\nfalse"], 0.5, 1),
        (["sh", "-c", "false || exit 0; sleep infinity"], 0, 0),
    ],
)
def test_a_container_that_is_never_restarted_ends_as_its_command_would(command, after, code):
    pod = new_pod(spec={"restartPolicy": "Never"}, command=command)
    assert tend(pod).wake_at == (START + after if after else NEVER)
    tend(pod, START + after)
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == code
    assert pod["status"]["phase"] == ("Failed" if code else "Succeeded")


@pytest.mark.parametrize("command", [[], ["sleep", "infinity"]])
def test_a_server_runs_on_though_it_is_never_restarted(command):
    pod = new_pod(spec={"restartPolicy": "Never"}, command=command)
    assert tend(pod).wake_at == NEVER
    assert is_ready(pod)


def test_a_failure_is_restarted_on_request():
    pod = new_pod(spec={"restartPolicy": "OnFailure"}, command=["sh", "-c", "sleep 2; false"])
    assert [tend(pod, START + at).wake_at - START for at in (0, 2, 3)] == [2, 3, 5]
    assert (pod["status"]["phase"], pod["status"]["containerStatuses"][0]["restartCount"]) == (
        "Running",
        1,
    )
