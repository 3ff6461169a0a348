"""Nothing is lost when the worker, Temporal or the API server dies."""

import asyncio
import os
import signal
import time

import pytest
from temporalio.client import WorkflowFailureError

from temporal_rollouts.client import Rollouts
from temporal_rollouts.engine.conditions import STOPPED
from temporal_rollouts.errors import OutcomeUnknown, RolloutsError
from temporal_rollouts.kube.owner import INSTANCE_LABEL
from temporal_rollouts.spec.resources import PODS, REPLICA_SETS
from temporal_rollouts.spec.times import epoch
from tests.support.app import image_of
from tests.support.manifests import BAD_IMAGE, PAUSE, WARM, pause, rollout, weight
from tests.support.observer import observing
from tests.support.proxy import Proxy, proxying
from tests.support.traffic import Shop, install_routes
from tests.support.units import warming
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.journey

TWO_PAUSES = (weight(20), PAUSE, weight(50), PAUSE)


@pytest.fixture(params=["worker", "temporal", "apiserver"])
async def victim(request, given, sandbox):
    worker = await given.own_worker()
    return worker if request.param == "worker" else getattr(sandbox, request.param)


async def rests_at_the_second_pause(shop):
    await shop.reaches("Paused", step=3)
    await consistently(shop.position, equals=("Paused", 3))
    assert await shop.ready() == {"shop:1": 5, "shop:2": 5}


async def test_a_kill_during_a_timed_pause_restarts_no_timer(given, victim):
    shop = await given.paused_canary(weight(50), pause("8s"), PAUSE)
    before = (await shop.status())["pauseConditions"]

    await victim.kill()
    await victim.start()

    status = await shop.status()
    if (status["phase"], status["currentStepIndex"]) == ("Paused", 1):
        assert status["pauseConditions"] == before
    await shop.reaches("Paused", step=2)
    after = (await shop.status())["pauseConditions"]
    assert epoch(after[0]["startTime"]) - epoch(before[0]["startTime"]) >= 8
    assert len(await shop.events("RolloutStepCompleted")) <= 2


async def test_a_kill_during_an_abort_does_not_undo_it(given, victim):
    limits = {"maxSurge": 1, "maxUnavailable": 0}
    shop = await given.paused_canary(weight(75), PAUSE, canary=limits, ready_after=0.4)

    await shop.progress.signal("abort")
    await eventually(shop.phase, equals="Degraded")
    await victim.kill()
    await victim.start()

    await shop.settles_on({"shop:1": 4})
    assert (await shop.status())["abort"] is True
    await shop.progress.signal("retry")
    await shop.reaches("Paused", step=1)


async def test_write_conflicts_never_end_a_rollout(given, proxy):
    await given.own_worker("--kubeconfig", str(proxy.kubeconfig))
    steps = (weight(50), pause("2s"))
    canary = {"canaryMetadata": {"labels": {"role": "canary"}}}
    apps = await asyncio.gather(
        *(given.rollout(*steps, name=f"shop-{n}", canary=canary) for n in range(20))
    )

    async def meddle():
        while True:
            stamp = {"metadata": {"annotations": {"meddler": str(time.time())}}}
            children = await given.api.items(REPLICA_SETS.path(given.namespace))
            paths = [REPLICA_SETS.path(given.namespace, c["metadata"]["name"]) for c in children]
            paths += [app.path for app in apps]
            await asyncio.gather(
                *(given.api.patch(path, stamp) for path in paths), asyncio.sleep(0.2)
            )

    proxy.writes.clear()
    proxy.conflicts_per_object = 3
    async with observing(given.api, apps[0].resource.path(given.namespace)) as snapshots:
        meddling = asyncio.create_task(meddle())
        await asyncio.gather(*(app.set_image("shop:2") for app in apps))
        for app in apps:
            await app.reaches("Healthy", timeout=240)
        meddling.cancel()

    assert all(o["status"]["phase"] != "Degraded" for each in snapshots for o in each.values())
    for app in apps:
        assert await app.revisions() == {2: "shop:2", 1: "shop:1"}
        assert "meddler" in (await app.object())["metadata"]["annotations"]
        assert not any("role" in pod["metadata"]["labels"] for pod in await app.pods())


async def test_a_promote_at_the_instant_of_the_pause_counts_once(given):
    shop = await given.rollout(*TWO_PAUSES, replicas=10)
    since = (await shop.object())["metadata"]["resourceVersion"]
    await shop.set_image("shop:2")

    async for _, obj in given.api.watch(shop.resource.path(given.namespace), since):
        if obj.get("status", {}).get("phase") == "Paused":
            await shop.progress.signal("promote")
            break

    await rests_at_the_second_pause(shop)


async def test_a_promote_counts_once_while_the_watch_is_dead(given, proxy):
    await given.own_worker("--kubeconfig", str(proxy.kubeconfig))
    shop = await given.paused_canary(*TWO_PAUSES, replicas=10)
    proxy.silence_watches()
    await shop.edit(revisionHistoryLimit=5)  # Now the worker's copy is stale.

    await shop.progress.signal("promote")

    await rests_at_the_second_pause(shop)


@pytest.mark.parametrize("killed", ["before", "after"])
@pytest.mark.parametrize("through", ["Progress", "Rollout"])
async def test_a_promote_counts_once_across_a_killed_worker(given, killed, through):
    worker = await given.own_worker()
    shop = await given.rollout(*TWO_PAUSES, replicas=10)
    change = {"name": "shop", "namespace": given.namespace, "images": {"app": "shop:2"}}
    started = await given.start_workflow(change)
    handle = started if through == "Rollout" else shop.progress
    await shop.reaches("Paused", step=1)

    if killed == "before":
        await worker.kill()
    await handle.signal("promote")
    await worker.kill()
    await worker.start()

    await rests_at_the_second_pause(shop)


@pytest.mark.parametrize("through", ["Progress", "Rollout"])
async def test_a_promote_sent_early_to_no_worker_is_not_kept(given, through):
    worker = await given.own_worker()
    manifest = rollout(*TWO_PAUSES)
    manifest["spec"]["template"]["spec"]["readinessGates"] = [{"conditionType": WARM}]
    async with warming(given):
        shop = await given.healthy(manifest)
    change = {"name": "shop", "namespace": given.namespace, "images": {"app": "shop:2"}}
    started = await given.start_workflow(change)
    handle = started if through == "Rollout" else shop.progress
    await eventually(shop.running, equals={"shop:1": 4, "shop:2": 1})
    await eventually(shop.workflow_revision, equals=2)
    await worker.kill()

    await handle.signal("promote")
    async with warming(given):
        await shop.settles_on({"shop:1": 4, "shop:2": 1})
    await asyncio.sleep(1.1)  # The clocks of Temporal and of a worker may differ by a second.
    await worker.start()

    await eventually(lambda: shop.events("CommandRefused"))
    await shop.reaches("Paused", step=1)


async def test_an_abort_outranks_an_earlier_command_that_lands_late(given):
    worker = await given.own_worker()
    shop = await given.paused_canary(*TWO_PAUSES)
    await worker.stop()

    async with Rollouts.connect(given.namespace, timeout=4) as impatient:
        with pytest.raises(OutcomeUnknown, match="no worker answered"):
            await impatient.promote("shop", full=True)
        await impatient.abort("shop")
    await worker.start()

    await eventually(lambda: shop.events("CommandRefused"))
    await shop.settles_on({"shop:1": 4})


async def test_commands_bind_to_their_revision_while_no_worker_runs(given):
    worker = await given.own_worker()
    old = await given.paused_canary(*TWO_PAUSES, name="old")
    new = await given.rollout(*TWO_PAUSES, name="new")
    await worker.stop()

    await old.progress.signal("abort")
    await old.set_image("shop:3")
    await new.set_image("shop:2")
    await given.client.abort("new")
    await worker.start()

    await old.reaches("Paused", step=1)
    assert await old.ready() == {"shop:1": 4, "shop:3": 1}
    await new.reaches("Degraded")
    assert await new.running() == {"shop:1": 4}


async def test_scaling_and_abort_need_no_temporal(given, sandbox):
    await install_routes(given.api)
    routed = Shop(given, "routed")
    shop, resting, _ = await asyncio.gather(
        given.paused_canary(weight(50), PAUSE),
        given.rollout(name="resting", replicas=1),
        routed.deploy_routed(weight(50), PAUSE, abortScaleDownDelaySeconds=1, spec={"replicas": 2}),
    )
    await routed.pauses_on("shop:2", step=1)
    at_rest = await resting.object()
    await sandbox.temporal.kill()

    await given.client.restart("shop")

    async def is_restarted():
        return "restartedAt" in await shop.status()

    await eventually(is_restarted)
    await shop.scale(6)
    await shop.settles_on({"shop:1": 3, "shop:2": 3})
    with pytest.raises(RolloutsError, match="Temporal"):
        await given.client.promote("shop")
    await given.client.abort("shop")
    await shop.settles_on({"shop:1": 6})
    await given.api.delete(PODS.path(given.namespace, (await shop.names())[0]))
    await shop.settles_on({"shop:1": 6})

    stopped = await eventually(lambda: routed.condition(STOPPED), every=0.2)
    assert "steps, analysis and deadlines have stopped" in stopped["message"]
    assert await routed.position() == ("Paused", 1)
    async with routed.always_served():
        await routed.patch_status(abort=True)
        await routed.settles_on({"shop:1": 2})
    assert await routed.weights() == (100, 0)
    assert await routed.condition(STOPPED) == stopped

    await sandbox.temporal.start()
    for app in (routed, shop):
        await eventually(lambda app=app: app.condition(STOPPED), equals={}, every=0.2)
    assert await resting.object() == at_rest


async def test_a_worker_started_without_temporal_catches_up(given, sandbox):
    await sandbox.temporal.kill()
    await given.own_worker(until="leading")
    shop = await given.rollout(weight(50), PAUSE)
    await shop.set_image("shop:2")
    await shop.settles_on({"shop:1": 2, "shop:2": 2})

    await sandbox.temporal.start()

    await shop.reaches("Paused", step=1)


async def test_a_lost_workflow_is_opened_again_and_carries_on(given):
    await given.own_worker()
    shop = await given.paused_canary(weight(50), pause("8s"))

    await shop.progress.terminate()

    await shop.reaches("Healthy", timeout=60)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
async def test_a_standby_takes_over(given, fault):
    first = await given.own_worker()
    second = await given.own_worker(until="standing by")
    shop = await given.paused_canary(*TWO_PAUSES, replicas=10, ready_after=0.2)
    assert "leading" not in second.log.read_text()

    async with shop.within_bounds(floor=8, ceiling=13):
        first.process.send_signal(fault)
        await shop.progress.signal("promote")
        await shop.reaches("Paused", step=3)
        if fault == signal.SIGSTOP:
            first.process.send_signal(signal.SIGCONT)
            await first.says("lapsed")
        await rests_at_the_second_pause(shop)

    if fault == signal.SIGTERM:
        assert await first.process.wait() == 0


async def test_the_deadline_does_not_run_during_pauses_or_after_the_update(given):
    options = {"progressDeadlineSeconds": 6, "progressDeadlineAbort": True, "ready_after": 0.5}
    timed, manual, scaled = await asyncio.gather(
        given.rollout(weight(50), pause("8s"), name="timed", **options),
        given.rollout(weight(50), PAUSE, name="manual", **options),
        given.rollout(name="scaled", replicas=0, **options | {"ready_after": 8}),
    )

    async with timed.statuses() as a, manual.statuses() as b, scaled.statuses() as c:
        await asyncio.gather(timed.set_image("shop:2"), manual.set_image("shop:2"), scaled.scale(2))
        await timed.reaches("Healthy")
        await manual.reaches("Paused")
        await given.client.promote("manual")
        await asyncio.gather(manual.reaches("Healthy"), scaled.reaches("Healthy"))

    assert "Degraded" not in {status["phase"] for status in (*a, *b, *c)}


async def test_the_deadline_aborts_an_update_that_is_stuck(given):
    shop = await given.rollout()

    async def failed_pulls():
        return sum("ImagePullBackOff" in str(pod["status"]) for pod in await shop.pods())

    started = time.time()
    await shop.set_image(BAD_IMAGE)
    await eventually(failed_pulls, equals=2)  # The abort can only name a cause that is there.
    await shop.edit(progressDeadlineSeconds=3, progressDeadlineAbort=True)
    await shop.reaches("Degraded")

    assert epoch((await shop.status())["abortedAt"]) - started >= 3
    await shop.settles_on({"shop:1": 4})
    (event,) = await eventually(lambda: shop.events("RolloutAborted"))
    assert "has timed out progressing. Pod shop-" in event["message"]
    assert "ImagePullBackOff" in event["message"]


async def test_two_promotes_sent_at_one_pause_pass_one(given, sandbox):
    await given.own_worker()
    shop = await given.paused_canary(weight(50), PAUSE, PAUSE, PAUSE)

    os.kill(sandbox.apiserver.pid, signal.SIGSTOP)
    try:
        for _ in range(2):
            await shop.progress.signal("promote")
            await asyncio.sleep(0.2)  # So that the second arrives while the first is being stored.
    finally:
        os.kill(sandbox.apiserver.pid, signal.SIGCONT)

    await shop.reaches("Paused", step=2)
    await consistently(shop.position, equals=("Paused", 2))
    await shop.progress.signal("promote")
    await shop.reaches("Paused", step=3)


async def test_a_promote_that_lifts_a_manual_pause_is_accepted_despite_conflicts(given, proxy):
    await given.own_worker("--kubeconfig", str(proxy.kubeconfig))
    shop = await given.rollout()
    await given.client.pause("shop")
    proxy.writes.clear()
    proxy.conflicts_per_object = 2

    assert (await given.client.promote("shop")).phase == "Healthy"
    assert await shop.phase() == "Healthy"


async def test_a_rollout_moves_to_another_instance_in_mid_canary(given):
    worker = await given.own_worker()
    shop = await given.paused_canary(weight(50), PAUSE)
    await worker.stop()

    label = {INSTANCE_LABEL: f"{given.namespace}-next"}
    await given.api.patch(shop.path, {"metadata": {"labels": label}})
    await given.own_worker("--instance-id", label[INSTANCE_LABEL])

    async def queue():
        return (await shop.progress.describe()).task_queue

    await eventually(queue, equals=f"rollouts.{given.namespace}-next")
    await given.client.promote("shop")
    await shop.settles_on({"shop:2": 4})


async def test_status_says_that_temporal_is_down(given, sandbox):
    shop = await given.rollout(weight(50), PAUSE)
    await sandbox.temporal.kill()
    await shop.set_image("shop:2")

    result = await given.cli("status", "shop")

    assert (result.code, "cannot reach Temporal" in result.err) == (1, True)


async def test_a_bare_retry_does_not_undo_an_abort_that_came_after_it(given):
    worker = await given.own_worker()
    early, late = await asyncio.gather(
        *(given.paused_canary(*TWO_PAUSES, name=name) for name in ("early", "late"))
    )
    await worker.stop()

    await early.progress.signal("retry")
    await asyncio.sleep(1.1)  # The clocks of Temporal and of a client may differ by a second.
    await asyncio.gather(given.client.abort("early"), given.client.abort("late"))
    await late.progress.signal("retry")
    await worker.start()

    await eventually(lambda: early.events("CommandRefused"))
    await early.settles_on({"shop:1": 4})
    await late.reaches("Paused", step=1)


class Withholding(Proxy):
    """Stores a new image, and never says so."""

    async def handle(self, request):
        if request.method != "PATCH" or b'"image"' not in await request.read():
            return await super().handle(request)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url, body = self._upstream + request.raw_path, await request.read()
        async with self._session.patch(url, data=body, headers=headers):
            return await asyncio.Future()


async def test_a_start_that_is_cut_short_does_not_write_over_a_later_edit(given, sandbox):
    async with proxying(sandbox, given.folder, Withholding) as proxy:
        worker = await given.own_worker("--kubeconfig", str(proxy.kubeconfig))
        shop = await given.rollout(weight(50), PAUSE, replicas=1)
        wanted = {"name": "shop", "namespace": given.namespace, "images": {"app": "shop:2"}}

        async def image():
            return image_of((await shop.object())["spec"]["template"])

        started = await given.start_workflow(wanted)
        await eventually(image, equals="shop:2")
        await worker.kill()
    await shop.set_image("shop:3")
    await given.own_worker()

    with pytest.raises(WorkflowFailureError) as failure:
        await asyncio.wait_for(started.result(), 40)
    assert "superseded" in failure.value.cause.message
    assert await image() == "shop:3"
