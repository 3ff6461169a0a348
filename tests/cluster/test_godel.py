"""No Gödel scheduler runs here: the tests bind pods and set a group's phase themselves."""

import asyncio

from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.spec.edits import merged
from temporal_rollouts.spec.resources import POD_GROUPS, PODS, Resource
from tests.support.app import name_of
from tests.support.gangs import (
    IN_ORDER,
    Stack,
    clique,
    clique_set,
    gang_scheduler,
    is_gated,
    open_crd,
)
from tests.support.manifests import fleet, rollout, squad
from tests.support.waiting import eventually

SCHEDULER = {"schedulerName": "godel-scheduler"}
WISHES = {
    "godel.bytedance.com/can-be-preempted": "true",
    "katalyst.kubewharf.io/qos_level": "reclaimed_cores",
}
GROUP_NAME = "godel.bytedance.com/pod-group-name"


def role(name, *counts, **notes):
    return clique(name, *counts, pod=SCHEDULER) | {"annotations": WISHES | notes}


async def test_its_name_and_annotations_reach_the_pods_of_every_kind(given):
    pod = {"metadata": {"annotations": WISHES}, "spec": SCHEDULER}
    web = merged(rollout(name="web", replicas=1), {"spec": {"template": pod}})
    await asyncio.gather(
        *map(
            given.applied, (web, squad(pod=pod, replicas=1), fleet(name="ray", pod=pod, replicas=1))
        ),
        Stack(given, clique_set(role("a", **{GROUP_NAME: "mine"}))).create(),
    )

    async def pods():
        found = await given.api.items(PODS.path(given.namespace))
        return found if len(found) == 5 else None

    for each in await eventually(pods):
        assert each["spec"]["schedulerName"] == "godel-scheduler"
        assert each["metadata"]["annotations"].items() >= WISHES.items()
        own = "mine" if name_of(each).startswith("d-0") else None
        assert each["metadata"]["annotations"].get(GROUP_NAME) == own


async def test_a_gang_has_a_pod_group_from_its_turn_on_and_a_new_one_after_a_timeout(given):
    manifest = clique_set(role("a", 2), role("b", 2, 1), cliqueStartupType=IN_ORDER)
    d = await Stack(given, manifest).create()
    await d.says("Unenforced", "all-or-nothing placement (there is no PodGroup CRD)")

    async def uid():
        return (await d.children(POD_GROUPS)).get("d-0", {}).get("metadata", {}).get("uid")

    async def released():
        return sorted(host for host, pod in (await d.hosts()).items() if not is_gated(pod))

    async def is_replaced_on_timeout():
        before = await uid()
        path = POD_GROUPS.path(given.namespace, "d-0")
        await given.api.patch(path, {"status": {"phase": "Timeout"}})

        async def is_new():
            return await uid() not in (None, before)

        await eventually(is_new)

    async with open_crd(given.api, POD_GROUPS, "Namespaced"):
        await d.says("Unenforced", "a PodGroup has only their sum")
        await d.has(POD_GROUPS, "d-0")  # The second stage's timeout must not start yet.
        await eventually(released, equals=["d-0-a-0", "d-0-a-1"])
        for host, pod in (await d.hosts()).items():
            name, meta = "d-0-s1" if is_gated(pod) else "d-0", pod["metadata"]
            assert meta["labels"][GROUP_NAME] == meta["annotations"][GROUP_NAME] == name, host
        await is_replaced_on_timeout()

        async with gang_scheduler(d, 2, counts_running=True):
            await d.reaches("Healthy")
            groups = await d.children(POD_GROUPS)
            assert {n: g["spec"]["minMember"] for n, g in groups.items()} == {"d-0": 2, "d-0-s1": 1}
        await d.scale(0)
        await d.has(POD_GROUPS)


async def test_no_rights_are_needed_on_a_kind_that_the_cluster_lacks(given, sandbox):
    absent = Resource("absent.example.com/v1", "PodGroup", "podgroups")
    async with Api.connect(str(await given.viewer(sandbox))) as api:
        cache = Cache(api, absent, dict, namespace=given.namespace)
        running = asyncio.create_task(cache.run())
        await asyncio.wait_for(cache.synced.wait(), 30)
        running.cancel()
    assert not cache.served
