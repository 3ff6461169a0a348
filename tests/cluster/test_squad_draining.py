"""A server that is in use is asked to drain, and is neither removed nor changed until it has."""

from pathlib import Path

import yaml

from temporal_rollouts.spec.extensions import DEADLINE
from temporal_rollouts.spec.resources import NODES
from tests.support.app import image_of, is_leaving
from tests.support.game_server import HAS_NO_PLAYER, MARK, RETIRED, SCRIPT, game_server
from tests.support.manifests import (
    EMPTY,
    PAUSE,
    RECREATE,
    WARM,
    canary,
    in_place,
    rolling,
    squad,
    weight,
)
from tests.support.units import holds, open_gate
from tests.support.waiting import consistently, eventually

EXAMPLE = Path(__file__).parents[2] / "examples/squad.yaml"


async def test_every_strategy_waits_across_a_kill_and_past_the_deadline(given):
    worker = await given.own_worker()
    strategies = {
        "rolling": rolling(1, 0),
        "recreate": RECREATE,
        "create-first": canary(0),
        "delete-first": canary(0, "deleteFirst"),
        "in-place": in_place(0),
    }
    squads = await given.all_healthy(
        *(squad(name=n, strategy=s, gated=True, replicas=1) for n, s in strategies.items())
    )
    before = {each: (await each.pods())[0] for each in squads}

    for each in squads:
        await each.set_image("shop:2")
    for each in squads[2:]:
        await each.set_threshold(1)
    await eventually(squads[3].ready, equals={"shop:2": 1})  # It alone starts one after the mark.
    for each in squads:
        (name,) = await eventually(each.marked)
        await eventually(each.message, equals=f"waiting to drain: {name}")
        await each.annotate({DEADLINE: "1"})
    await worker.kill()
    await worker.start()

    async def phases():
        return {await each.phase() for each in squads}

    await consistently(phases, equals={"Progressing"}, seconds=2)
    assert f"waited for:\n  {name}" in (await given.cli("get", "squad/in-place")).out
    for each, was in before.items():
        (pod,) = (p for p in await each.pods() if p["metadata"]["uid"] == was["metadata"]["uid"])
        assert (image_of(pod), is_leaving(pod)) == ("shop:1", False)
        await each.annotate({DEADLINE: None})
        await each.empty(*await each.marked())
    for each in squads:
        await each.reaches("Healthy")
        assert await each.running() == {"shop:2": 1}

    (converted,), was = await squads[-1].pods(), before[squads[-1]]
    assert converted["metadata"]["uid"] == was["metadata"]["uid"]
    assert converted["status"]["podIP"] == was["status"]["podIP"]
    assert not holds(converted, EMPTY), "the new image must speak for itself"


async def test_draining_servers_use_up_the_surge_unless_they_are_excluded(given):
    common = {"gated": True, "replicas": 3, "strategy": rolling(1, 0)}
    counted, excluded = await given.all_healthy(
        squad(name="counted", **common), squad(name="excluded", excludeConstraints=True, **common)
    )

    await counted.set_image("shop:2")
    await excluded.set_image("shop:2")

    await eventually(excluded.ready, equals={"shop:2": 3})
    await eventually(counted.ready, equals={"shop:1": 2, "shop:2": 1})
    await consistently(counted.running, equals={"shop:1": 3, "shop:2": 1}, seconds=0.5)
    assert await excluded.running() == {"shop:1": 3, "shop:2": 3}


async def test_an_abort_lifts_the_mark_of_an_in_place_update(given):
    shop = await given.healthy(squad(gated=True, strategy=in_place(0)))
    await shop.set_image("shop:2")
    await shop.set_threshold(2)
    await eventually(shop.marked)

    await given.client.abort(shop.ref)

    await shop.settles_on({"shop:1": 4})


async def test_a_server_that_is_marked_by_hand_is_replaced(given):
    shop = await given.healthy(squad(gated=True, replicas=1))
    (name,) = await shop.names()

    await shop.annotate_unit(name, {MARK: "true"})
    await eventually(shop.running, equals={"shop:1": 2})
    await shop.empty(name)

    await shop.settles_on({"shop:1": 1})


async def test_a_node_that_the_autoscaler_wants_back_is_drained(given):
    shop = await given.healthy(squad(gated=True, replicas=1))
    (pod,) = await shop.pods()
    node = NODES.path(name=pod["spec"]["nodeName"])
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}

    await given.api.patch(node, {"spec": {"taints": [taint]}})
    try:
        await eventually(shop.marked, equals=[pod["metadata"]["name"]])
        await eventually(shop.ready, equals={"shop:1": 1})
    finally:
        await given.api.patch(node, {"spec": {"taints": None}})

    await shop.empty(pod["metadata"]["name"])
    await shop.settles_on({"shop:1": 1})


async def test_servers_that_tolerate_the_autoscalers_taint_are_replaced_once(given):
    pinned = {
        "nodeSelector": {"kubernetes.io/hostname": "node-1"},
        "tolerations": [{"operator": "Exists"}],
    }
    shop = await given.healthy(squad(gated=True, strategy=rolling(1, 0), pod={"spec": pinned}))
    node, taint = (
        NODES.path(name="node-1"),
        {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"},
    )

    await given.api.patch(node, {"spec": {"taints": [taint]}})
    try:
        await eventually(shop.running, equals={"shop:1": 8})
        await consistently(shop.running, equals={"shop:1": 8})
    finally:
        await given.api.patch(node, {"spec": {"taints": None}})


async def test_an_aborted_recreate_takes_players_again_while_the_old_ones_finish(given):
    shop = await given.healthy(squad(gated=True, strategy=RECREATE, replicas=2))
    await shop.set_image("shop:2")
    await eventually(shop.marked)

    await given.client.abort(shop.ref)

    await eventually(shop.ready, equals={"shop:1": 2})


async def test_a_game_that_is_not_restarted_in_place_stays_ready(given):
    sidecar = {
        "spec": {
            "containers": [{"name": "app", "image": "shop:1"}, {"name": "logs", "image": "logs:1"}]
        }
    }
    shop = await given.applied(squad(cold=True, replicas=1, strategy=in_place(0), pod=sidecar))
    (pod,) = await eventually(shop.pods)
    await open_gate(given.api, given.namespace, pod["metadata"]["name"], WARM)
    await shop.reaches("Healthy")

    await shop.set_image("logs:2", container="logs")
    await shop.set_threshold(1)

    await shop.reaches("Healthy")


async def test_servers_are_not_converted_back_to_a_revision_that_differs_in_more_than_images(given):
    shop = await given.healthy(squad(weight(100), PAUSE, replicas=1))
    await shop.edit(template={"spec": {"template": {"spec": {"priority": 0}}}})
    await shop.reaches("Paused")

    await shop.edit(strategy=in_place(0))

    await shop.reaches("Degraded")
    assert "spec.priority: cannot change in place" in await shop.message()


async def test_the_example_server_keeps_its_player_through_an_update(given, sandbox):
    *_, manifest = yaml.safe_load_all(EXAMPLE.read_text())
    await given.kubectl("create", "configmap", "game-server", f"--from-file={SCRIPT}")
    await given.kubectl("apply", "-f", EXAMPLE)
    game = given.app(manifest)
    await game.reaches("Healthy")
    await game.edit(replicas=1, strategy=in_place(0))

    async def unmarked():
        return len(await game.names()) - len(await game.marked())

    await eventually(unmarked, equals=1)
    for surplus in await game.marked():
        await open_gate(given.api, given.namespace, surplus, HAS_NO_PLAYER)
        await open_gate(given.api, given.namespace, surplus, RETIRED)
    await game.reaches("Healthy")

    async def pod_count():
        return len(await game.pods())

    await eventually(pod_count, equals=1)
    (name,), addresses = await game.names(), await game.addresses()

    async with game_server(sandbox, given.api, given.namespace, name, rules=()) as server:
        player = await server.join()
        await game.set_image("python:3.15-alpine", "server")
        await game.reaches("Paused")
        await given.client.promote(game.ref)
        await eventually(server.gates, equals=("False", "True"))
        await consistently(game.running, equals={"python:3.14-alpine": 1}, seconds=0.5)
        assert await player.plays()

        player.leave()
        await game.reaches("Healthy")

    assert await game.ready() == {"python:3.15-alpine": 1}
    assert await game.addresses() == addresses
