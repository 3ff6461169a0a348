"""What gives way when many rollouts move at once."""

import asyncio
import time
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest

from temporal_rollouts.activities.drivers.children import Children
from temporal_rollouts.activities.progress_link import ProgressLink, connect
from temporal_rollouts.activities.trials.tender import Tended
from temporal_rollouts.errors import Unreachable
from temporal_rollouts.kube import turnstile
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.kube.events import Recorder
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.analysis.kinds import RUN
from temporal_rollouts.spec.analysis.measurement import Agenda
from temporal_rollouts.spec.kinds import ROLLOUT
from temporal_rollouts.spec.messages import Ref, Scope
from temporal_rollouts.spec.resources import CONFIG_MAPS, REPLICA_SETS, dig
from temporal_rollouts.tasks import race
from temporal_rollouts.worker.main import Worker
from temporal_rollouts.worker.nudger import Nudger
from temporal_rollouts.worker.settings import Settings
from tests.support.analysis import analysis, template
from tests.support.gangs import clique, clique_set, deployed
from tests.support.manifests import BAD_IMAGE, PAUSE, rollout, weight
from tests.support.proxy import Proxy, proxying
from tests.support.traffic import V1, V2, Shop, install_routes
from tests.support.waiting import consistently, eventually

LANES = 8


class SlowToList(Proxy):
    """As among very many ReplicaSets, until it is told otherwise."""

    def __init__(self, *args):
        super().__init__(*args)
        self.listed = asyncio.Event()

    async def handle(self, request):
        if request.path == REPLICA_SETS.path():
            await self.listed.wait()
        return await super().handle(request)


@pytest.fixture
async def slow(sandbox, tmp_path):
    async with proxying(sandbox, tmp_path, SlowToList) as proxy:
        yield proxy


async def test_a_starting_worker_serves_aborts_before_its_caches_are_full(given, slow):
    async def paused(name, **settings):
        shop = Shop(given, name)
        await shop.deploy_routed(weight(50), PAUSE, spec={"replicas": 2}, **settings)
        await shop.pauses_on(V2)
        return shop

    await install_routes(given.api)
    first = await given.own_worker()
    *aborted, scaled, deleted = await asyncio.gather(
        *map(paused, ("invalid", "patched", "signalled")),
        paused("shrunk", dynamicStableScale=True),
        *map(paused, ("scaled", "deleted")),
    )
    invalid, patched, signalled, shrunk = aborted
    await invalid.edit(minReadySecs=1)
    await invalid.reaches("Degraded")
    await shrunk.settles_on({V1: 1, V2: 1})
    await first.stop()
    for shop in invalid, shrunk, deleted:
        await shop.patch_status(abort=True)
    await scaled.scale(4)

    second = await given.own_worker(KUBECONFIG=str(slow.kubeconfig))
    await eventually(invalid.weights, equals=(100, 0))
    await patched.patch_status(abort=True)
    await signalled.progress.signal("abort")

    for shop in *aborted, deleted:
        await eventually(shop.weights, equals=(100, 0))
    await given.api.delete(deleted.path)
    assert "serving Rollout" not in second.log.read_text()
    assert await scaled.phase() is None

    slow.listed.set()
    await scaled.settles_on({V1: 4, V2: 2})
    await eventually(deleted.workflow_is_open, equals=False)
    for shop in aborted:
        assert (await shop.phase(), await shop.revisions()) == ("Degraded", {1: V1, 2: V2})
        assert (await shop.ready())[V1] == 2


async def test_a_start_outlasts_a_long_listing(given, slow):
    async def attempts():
        pending = (await started.describe()).raw_description.pending_activities
        return max((each.attempt for each in pending), default=0) > 5

    await given.own_worker(KUBECONFIG=str(slow.kubeconfig))
    manifest = given.labelled(rollout(replicas=1))
    manifest["metadata"]["namespace"] = given.namespace
    started = await given.start_workflow(manifest)
    await eventually(attempts)

    slow.listed.set()

    assert (await started.result())["phase"] == "Healthy"


async def test_a_namespace_that_is_left_out_in_mid_list_stays_out(given, monkeypatch):
    def trim(obj):
        leaving.append(asyncio.create_task(cache.leave_out(frozenset({given.namespace}))))
        return obj

    monkeypatch.setattr("temporal_rollouts.kube.api._PAGE_SIZE", "1")
    for name in "abcde":
        await given.api.create(CONFIG_MAPS.path(given.namespace), {"metadata": {"name": name}})
    cache, leaving = Cache(given.api, CONFIG_MAPS, trim, namespace=given.namespace), []

    await race(cache.run(), cache.synced.wait())

    assert leaving
    assert not cache.all()


async def test_an_unanswered_write_is_read_back_for_its_own_object_alone(given):
    class Deaf(Api):
        async def create(self, *args, **query):
            await super().create(*args, **query)
            raise Unreachable("no answer in time")

    apps = await given.all_healthy(*(rollout(name=name, replicas=0) for name in "ab"))
    writer, other = [Owner.of(ROLLOUT, await app.object()) for app in apps]
    children = Children(Deaf(**vars(given.api)), CONFIG_MAPS, given.namespace, dict, len)
    with pytest.raises(Unreachable):
        await children.create(writer, {"metadata": {"name": "child"}})

    await children.recheck(other)
    assert not children.cache.all()
    await children.recheck(writer)
    assert children.cache.get(given.namespace, "child")


async def test_nudges_wait_in_the_worker_while_workflows_take_no_turns(given):
    sent = []

    class Noting(ProgressLink):
        async def nudge(self, ref, published):
            await super().nudge(ref, published)
            sent.append(ref)

    link = Noting(await connect(), Scope(instance_id=given.namespace))  # Nobody polls its queue.
    nudger, began = Nudger(link, lambda _: None), time.monotonic()
    for number in range(500):
        ref = Ref("AnalysisRun", given.namespace, f"run-{number}")
        nudger.hear(ref, Tended(Agenda(phase="Running", open=True)), was_turn=False)
    assert nudger.crowded

    running = asyncio.create_task(nudger._nudges.run())
    await eventually(lambda: len(sent) > LANES)
    running.cancel()

    assert len(sent) <= LANES * (int(time.monotonic() - began) + 1)


async def test_an_objects_events_give_way_to_a_crowd_until_its_own_warning_comes(given):
    apps = await given.all_healthy(*(rollout(name=name, replicas=0) for name in "ab"))
    (shop, other), recorder = apps, Recorder(given.api)
    recorder.must_wait = lambda: True
    posting = asyncio.create_task(recorder.run())
    owners = [Owner.of(ROLLOUT, await app.object()) for app in apps]

    for owner in owners:
        recorder.record(owner, "Patient", "It waited", warning=False)
    recorder.record(owners[0], "Alarming", "It did not", warning=True)

    await eventually(lambda: shop.events("Alarming"))
    assert await shop.events("Patient")
    await consistently(lambda: other.events("Patient"), equals=[], seconds=0.5)
    recorder.must_wait = lambda: False
    await eventually(lambda: other.events("Patient"))
    posting.cancel()


@pytest.mark.parametrize("limit", ["_MOST_DELAY", "_MOST_HELD"])
async def test_a_crowd_that_never_ends_does_not_hold_events_for_ever(given, monkeypatch, limit):
    monkeypatch.setattr(f"temporal_rollouts.kube.events.{limit}", 0)
    shop, recorder = await given.rollout(replicas=0), Recorder(given.api)
    recorder.must_wait = lambda: True
    posting = asyncio.create_task(recorder.run())

    recorder.record(Owner.of(ROLLOUT, await shop.object()), "Patient", "It waited", warning=False)

    await eventually(lambda: shop.events("Patient"))
    posting.cancel()


@pytest.fixture
async def jam(given, monkeypatch):
    """Runs a worker. Once called, lets no pass of it begin and no write through but urgent ones."""

    async def block():
        monkeypatch.setattr(turnstile, "SLOW_SECONDS", 3600)
        for _ in range(turnstile.PLACES):
            await places.enter_async_context(worker._turnstile.passing())
        worker._turnstile._waiting += 2 * turnstile.PLACES

    given.instance_id = given.namespace
    settings = Settings(Scope(instance_id=given.namespace), namespace=given.namespace)
    worker = Worker(given.api, settings)
    serving = asyncio.create_task(worker.serve())
    async with AsyncExitStack() as places:
        yield block
    serving.cancel()
    await asyncio.wait([serving])


async def test_an_abort_hurries_the_turn_that_is_ahead_of_it(given, jam, monkeypatch):
    monkeypatch.setattr("temporal_rollouts.workflows.calls._SHORT_TRY", timedelta(hours=1))
    await install_routes(given.api)
    shop = Shop(given, "shop")
    await shop.deploy_routed(weight(50), PAUSE, spec={"replicas": 2})
    await shop.pauses_on(V2)
    await jam()
    await shop.progress.signal("promote")
    await consistently(shop.phase, equals="Paused", seconds=0.3)

    await shop.patch_status(abort=True)

    await eventually(shop.weights, equals=(100, 0))


async def test_an_abort_that_takes_many_passes_goes_ahead_in_each(given, jam):
    strategy = {"maxSurge": 1, "maxUnavailable": 0}
    shop = await given.paused_canary(weight(75), PAUSE, canary=strategy)
    await jam()

    await shop.patch_status(abort=True)

    await shop.settles_on({V1: 4})


async def test_an_abort_amid_a_gangs_change_goes_ahead(given, jam):
    gang = await deployed(given, clique_set(clique("a", 3, 1)))
    await gang.set_image(BAD_IMAGE)
    await gang.starts(BAD_IMAGE)
    await jam()

    await gang.patch_status(abort=True)

    await gang.settles_on({"llm:1": 3})


ROUTED = {"canary": {"trafficRouting": {"nginx": {"stableIngress": "shop"}}}}
BLUE_GREEN = {"blueGreen": {"activeService": "shop"}}


@pytest.mark.parametrize(
    ("strategy", "status", "urgent"),
    [
        ({"canary": {}}, {"conditions": []}, True),
        ({"canary": {}}, {"updatedReplicas": 1}, True),
        ({"canary": {}}, {"replicas": 0}, True),
        ({"canary": {}}, {}, False),
        (ROUTED, {"updatedReplicas": 1, "canary": {"weights": {"canary": {"weight": 5}}}}, True),
        (ROUTED, {"updatedReplicas": 1, "canary": {"weights": {"canary": {"weight": 0}}}}, False),
        (ROUTED, {"canary": {"weights": {"canary": {"weight": 0}, "verified": False}}}, True),
        (BLUE_GREEN, {"updatedReplicas": 1, "blueGreen": {"activeSelector": "new"}}, True),
        (BLUE_GREEN, {"updatedReplicas": 1, "blueGreen": {"activeSelector": "old"}}, False),
    ],
)
def test_an_abort_is_urgent_only_until_stable_serves_everyone(strategy, status, urgent):
    stored = {"abort": True, "conditions": [{"reason": "RolloutAborted"}], "stableRS": "old"}
    metadata = {"name": "shop", "namespace": "default", "uid": "1", "resourceVersion": "1"}
    metadata["generation"] = 1
    spec = {"replicas": 4, "strategy": strategy}
    obj = {"metadata": metadata, "spec": spec, "status": stored | {"replicas": 4} | status}

    assert Owner.of(ROLLOUT, obj).retreating == urgent


async def test_a_failed_analysis_aborts_ahead_of_other_work(given, jam, gauges):
    await template(given, "watch", gauges.metric("watch", 0.01, interval="1h"))
    shop = await given.paused_canary(weight(50), PAUSE, canary={"analysis": analysis("watch")})

    async def measured():
        found = await given.api.items(RUN.resource.path(given.namespace))
        return [run["metadata"]["name"] for run in found if dig(run, "status", "metricResults")]

    [name] = await eventually(measured)
    await jam()

    path = RUN.resource.path(given.namespace, name)
    await given.api.patch(path, {"status": {"phase": "Failed"}})

    await shop.settles_on({V1: 4})


async def test_no_workflow_is_taken_for_a_stray_while_passes_are_behind(given):
    async def signals():
        await nudger._sweep()
        events = (await handle.fetch_history()).events
        return sum(each.HasField("workflow_execution_signaled_event_attributes") for each in events)

    link = ProgressLink(await connect(), Scope(instance_id=given.namespace))  # Nobody polls.
    ref, nudger = Ref("Rollout", given.namespace, "unheard"), Nudger(link, lambda _: None)
    await link.open(ref)
    handle = link.client.get_workflow_handle(link.scope.workflow_id(ref))
    await eventually(lambda: link.ids_of(f"TaskQueue='{link.scope.task_queue}'"))

    nudger.is_behind = lambda: True
    assert await signals() == 0
    nudger.is_behind = lambda: False
    assert await signals() == 1
    await handle.terminate()


async def test_pages_that_are_fetched_ahead_come_once_and_in_order(given, monkeypatch):
    monkeypatch.setattr("temporal_rollouts.kube.api._PAGE_SIZE", "2")
    path, names = CONFIG_MAPS.path(given.namespace), list("abcde")
    for name in names:
        await given.api.create(path, {"metadata": {"name": name, "labels": {"paged": "yes"}}})

    found = await given.api.items(path, labelSelector="paged")

    assert [each["metadata"]["name"] for each in found] == names
