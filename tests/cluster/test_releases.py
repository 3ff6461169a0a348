"""Releases within one cluster. The stories of each test run side by side."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError

from temporal_rollouts.spec.release import API_VERSION, Claim, workflow_id
from temporal_rollouts.spec.resources import CLAIM
from temporal_rollouts.workflows.calls import MAX_HISTORY_EVENTS
from tests.support import analysis, gangs
from tests.support.manifests import BAD_IMAGE, PAUSE, borrowing, fleet, rollout, squad, weight
from tests.support.waiting import PATIENCE, consistently, eventually

HALF = weight(50)
OLD, NEW = {"shop:1": 2}, {"shop:2": 2}


def to(app, image="shop:2", **more):
    return {"name": app.name, "kind": app.ref.kind, "images": {"app": image}, **more}


def wave(*targets, **more):
    return {"targets": [each if isinstance(each, dict) else to(each) for each in targets], **more}


class Release:
    @classmethod
    async def start(cls, given, name, *waves, **spec):
        self, name = cls(), f"{given.namespace}-{name}"
        document = {
            "apiVersion": API_VERSION,
            "kind": "Release",
            "metadata": {"name": name, "namespace": given.namespace},
            "spec": {"waves": [{"name": f"w{n}", **w} for n, w in enumerate(waves)], **spec},
        }
        self.name = name
        self.handle = await given.temporal.start_workflow(
            "Release", document, id=workflow_id(name), task_queue="rollouts"
        )
        return self

    async def status(self):
        return (await self.handle.query("status"))["status"] or {"message": "", "waves": []}

    async def says(self, text):
        async def message():
            said = (await self.status())["message"]
            return text if text in said else said

        await eventually(message, equals=text, every=0.1)

    async def shows(self, *phases):
        async def seen():
            return outcomes(await self.status())

        await eventually(seen, equals=list(phases), every=0.1)

    async def tell(self, verb, **argument):
        return await self.handle.execute_update(verb, argument)

    async def result(self):
        return await asyncio.wait_for(self.handle.result(), PATIENCE)

    async def failure(self, type_):
        with pytest.raises(WorkflowFailureError) as caught:
            await self.result()
        assert caught.value.cause.type == type_, caught.value.cause
        return caught.value.cause.details[0]


def outcomes(status):
    return [target["phase"] for each in status["waves"] for target in each["targets"]]


async def apps(given, names, *steps, **options):
    return await given.all_healthy(
        *(rollout(*steps, name=name, replicas=2, **options) for name in names.split())
    )


async def claim(app):
    return Claim.on((await app.object())["metadata"]["annotations"])


async def waves_approval_and_lockstep(given):
    (api, short), (long,) = await asyncio.gather(
        apps(given, "api short", HALF), apps(given, "long", HALF, PAUSE, weight(100))
    )
    release = await Release.start(
        given, "waves", wave(api), wave(short, long, approval={"timeout": "1h"}, lockstep=True)
    )
    await release.says("wave w1 is waiting for approval")
    assert (await api.ready(), await short.ready()) == (NEW, OLD)
    with pytest.raises(WorkflowUpdateFailedError):
        await release.tell("approve", wave=3)
    await release.tell("approve", by="ada")
    await release.shows("Healthy", "Held", "Paused")
    await eventually(short.message, equals=f"held by release {release.name}")
    await release.tell("promote")
    result = await release.result()
    assert outcomes(result) == ["Healthy"] * 3
    assert result["waves"][1]["approved"]["by"] == "ada"
    for app in (api, short, long):
        assert (await app.ready(), await claim(app)) == (NEW, None)
        assert all(CLAIM not in rs["metadata"]["annotations"] for rs in await app.replica_sets())


async def abort_goes_back_past_pauses_and_spares_what_others_changed(given):
    (first,), (theirs,), (last,) = await asyncio.gather(
        apps(given, "first", PAUSE, revisionHistoryLimit=0),
        apps(given, "theirs"),
        apps(given, "last", HALF, PAUSE),
    )
    release = await Release.start(given, "abort", wave(first, theirs), wave(last))
    await release.shows("Paused", "Healthy", "Pending")
    await release.tell("promote-full")
    await release.shows("Healthy", "Healthy", "Paused")
    rival = await Release.start(given, "rival", wave(to(first, "shop:9")))
    assert f"claimed by release {release.name}" in (await rival.failure("Refused"))["message"]
    await theirs.set_image("shop:3")
    await first.edit(paused=True)
    await release.tell("abort")
    assert outcomes(await release.failure("Aborted")) == ["RolledBack", "LeftAlone", "RolledBack"]
    assert (await first.ready(), await last.ready()) == (OLD, OLD)
    await theirs.settles_on({"shop:3": 2})


async def a_bad_target_changes_nothing(given):
    (good, odd) = await apps(given, "good odd")
    wrong = wave({"name": "odd", "images": {"nope": "x:1"}}, to(odd, name="absent"))
    release = await Release.start(given, "bad", wave(good), wrong)
    said = (await release.failure("Refused"))["message"]
    assert "no container is named 'nope'" in said
    assert "there is no Rollout 'absent'" in said
    assert (await good.object())["metadata"]["generation"] == 1


async def a_failure_waits_for_a_person(given):
    (app,) = await apps(given, "retried", HALF, PAUSE)
    manifest = rollout(HALF, PAUSE, name="retried", replicas=2, image="shop:2")
    release = await Release.start(given, "retry", wave(manifest), onFailure="pause")
    await release.shows("Paused")
    await given.client.abort(app.ref)
    await release.says("retry, promote or abort")
    await release.tell("retry")
    await release.shows("Paused")
    await release.tell("promote")
    assert outcomes(await release.result()) == ["Healthy"]


async def a_terminated_release_holds_its_target(given):
    (app,) = await apps(given, "orphan", PAUSE, HALF)
    release = await Release.start(given, "gone", wave(app))
    await release.shows("Paused")
    await release.handle.terminate()

    async def orphaned():
        return (await claim(app)).orphaned

    await eventually(orphaned, every=0.2)
    await given.client.promote(app.ref)
    assert "which has ended; run: rollouts release unlock" in await app.message()
    await consistently(app.position, ("Progressing", 0), seconds=0.3)
    await app.annotate({CLAIM: None})
    await app.settles_on(NEW)


async def an_offline_cluster_blocks_no_command(given):
    (app,) = await apps(given, "near")
    release = await Release.start(given, "far", wave(app, to(app, cluster="nowhere")))
    await release.says("rollouts.nowhere is offline")
    await release.handle.cancel()
    with pytest.raises(WorkflowFailureError):
        await release.result()
    assert (await release.handle.describe()).status.name == "CANCELED"
    assert await app.ready() == OLD


async def one_of_two_rivals_wins(given):
    one, two = await apps(given, "one two")
    rivals = await asyncio.gather(
        Release.start(given, "left", wave(one, two, approval={})),
        Release.start(given, "right", wave(two, one, approval={})),
    )
    ended, (winning,) = await asyncio.wait(
        [asyncio.create_task(each.result(), name=each.name) for each in rivals],
        return_when=asyncio.FIRST_COMPLETED,
    )
    assert ended.pop().exception().cause.type == "Refused"
    winner = next(each for each in rivals if each.name == winning.get_name())
    await winner.tell("approve", wave="w0")
    assert outcomes(await winning) == ["Healthy"] * 2


async def a_long_history_is_carried_over(given):
    (app,) = await apps(given, "chatty")
    release = await Release.start(given, "chatty", wave(app, approval={"timeout": "1h"}))
    await release.says("waiting for approval")
    await asyncio.gather(*(release.handle.signal("resume") for _ in range(MAX_HISTORY_EVENTS)))
    # By name: such a flood makes Temporal discard a task, perhaps the one that the query saw.
    await release.tell("approve", wave="w0")
    assert outcomes(await release.result()) == ["Healthy"]
    assert (await release.handle.describe()).run_id != release.handle.first_execution_run_id


async def a_bad_document_is_refused(given):
    release = await Release.start(given, "typo", {"target": []})
    with pytest.raises(WorkflowFailureError) as caught:
        await release.result()
    assert "spec.waves[0].targets: missing" in caught.value.cause.message


async def baking(given, name, metric, duration):
    (app,) = await apps(given, name)
    await analysis.template(given, name, metric)
    bake = {"duration": duration, "analysis": analysis.analysis(name)}
    return app, await Release.start(given, name, wave(app, bake=bake))


async def a_bake_passes(given, gauges):
    # Long enough for a measurement: a bake that ends with none does not pass.
    _, release = await baking(given, "calm", gauges.metric("calm", 0, interval="1s"), "10s")
    assert outcomes(await release.result()) == ["Healthy"]
    assert gauges.asked["calm"]


async def a_bake_fails(given, gauges):
    app, release = await baking(given, "noisy", gauges.metric("noisy", 1), "1h")
    status = await release.failure("Failed")
    assert "analysis noisy-bake-" in status["message"]
    assert (outcomes(status), await app.ready()) == (["RolledBack"], OLD)


async def a_late_target_takes_other_kinds_back(given):
    workload, borrower = borrowing(name="lent", replicas=2)
    await given.client.apply(workload)
    late = rollout(name="late", replicas=2, progressDeadlineSeconds=5)
    lent, servers, late = await given.all_healthy(borrower, squad(name="servers", replicas=2), late)
    release = await Release.start(
        given, "kinds", wave(lent, servers, maxParallel=1), wave(to(late, BAD_IMAGE))
    )
    status = await release.failure("Failed")
    assert "ProgressDeadlineExceeded" in status["message"]
    assert outcomes(status) == ["RolledBack"] * 3
    for app in (lent, servers, late):
        await app.settles_on(OLD)


async def a_late_change_by_another_takes_the_rest_back(given):
    (early, kept), (last,) = await asyncio.gather(
        apps(given, "early kept"), apps(given, "later", PAUSE)
    )
    release = await Release.start(given, "meddled", wave(early, kept), wave(last))
    await release.shows("Healthy", "Healthy", "Paused")
    await early.set_image("shop:3")
    await release.tell("promote")
    assert outcomes(await release.failure("Failed")) == ["LeftAlone", "RolledBack", "RolledBack"]
    assert (await kept.ready(), await last.ready()) == (OLD, OLD)


async def lockstep_counts_the_steps_of_a_manifest(given):
    _, (slow,) = await asyncio.gather(apps(given, "bare"), apps(given, "slow", PAUSE))
    manifest = rollout(HALF, weight(100), name="bare", replicas=2, image="shop:2")
    release = await Release.start(given, "stepped", wave(manifest, slow, lockstep=True))
    await release.shows("Held", "Paused")
    await release.tell("promote")
    assert outcomes(await release.result()) == ["Healthy"] * 2


async def an_approval_expires_and_fleets_and_gangs_go_back(given):
    rays, gang, shut = await given.all_healthy(
        fleet(name="rays", replicas=1),
        gangs.clique_set(gangs.clique("a"), name="gang"),
        rollout(name="unapproved", replicas=2),
    )
    before = [(await app.object())["spec"]["template"] for app in (rays, gang)]
    waves = wave(rays, gang), wave(shut, approval={"timeout": "1s"})
    status = await (await Release.start(given, "expiry", *waves)).failure("Failed")
    assert status["message"] == "wave w1 was not approved in time"
    assert outcomes(status) == ["RolledBack", "RolledBack", "Pending"]
    assert [(await app.object())["spec"]["template"] for app in (rays, gang)] == before


async def a_freeze_holds_its_wave_but_no_rollback(given):
    thawed, frozen = await apps(given, "thawed frozen")
    today = datetime.now(UTC).date()
    freeze = {"freeze": [f"{today}..{today + timedelta(days=2)}"]}
    release = await Release.start(given, "freeze", wave(thawed), wave(frozen, windows=[freeze]))
    await release.says(f"outside its windows until {today + timedelta(days=3)}")
    await release.tell("abort")
    assert outcomes(await release.failure("Aborted")) == ["RolledBack", "Pending"]


async def test_releases_that_go_well_and_ill(given, gauges):
    await asyncio.gather(
        waves_approval_and_lockstep(given),
        abort_goes_back_past_pauses_and_spares_what_others_changed(given),
        a_bad_target_changes_nothing(given),
        a_failure_waits_for_a_person(given),
        a_terminated_release_holds_its_target(given),
        an_offline_cluster_blocks_no_command(given),
        one_of_two_rivals_wins(given),
        a_long_history_is_carried_over(given),
        a_bad_document_is_refused(given),
        a_bake_passes(given, gauges),
        a_bake_fails(given, gauges),
        a_late_target_takes_other_kinds_back(given),
        a_late_change_by_another_takes_the_rest_back(given),
        lockstep_counts_the_steps_of_a_manifest(given),
        an_approval_expires_and_fleets_and_gangs_go_back(given),
        a_freeze_holds_its_wave_but_no_rollback(given),
    )
