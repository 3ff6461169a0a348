"""The `rollouts` command, run as users run it."""

import asyncio
import re
import socket
import sys
from functools import partial

import orjson
import pytest
import yaml

from temporal_rollouts.spec.analysis.kinds import RUN
from tests.support.analysis import step, template, verdicts
from tests.support.experiments import check, experiment
from tests.support.gangs import clique, clique_set
from tests.support.given import ROLLOUTS, run
from tests.support.manifests import BAD_IMAGE, PAUSE, rollout, squad, weight
from tests.support.proxy import Proxy, proxying
from tests.support.waiting import eventually

SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "shop"},
    "spec": {"selector": {"app": "shop"}, "ports": [{"port": 80}]},
}


def write(folder, *objects):
    file = folder / "shop.yaml"
    file.write_text(yaml.safe_dump_all(objects))
    return file


def one_line(result):
    assert result.code == 1
    (line,) = result.err.splitlines()
    return line


async def test_a_day_with_the_cli(given, tmp_path):
    file = write(tmp_path, SERVICE, rollout(weight(50), PAUSE))
    shop = given.app(rollout())

    assert (
        await given.cli("apply", "-f", file)
    ).out == "service/shop applied\nrollout/shop applied\n"
    assert (await given.cli("status", "shop")).code == 0
    assert "rollout/shop unchanged" in (await given.cli("apply", "-f", file)).out

    await given.cli("set", "image", "ro/shop", "app=shop:2")
    await shop.reaches("Paused")
    got, listed, waited = await asyncio.gather(
        given.cli("get", "shop"), given.cli("list"), given.cli("status", "shop", "--timeout", "1s")
    )
    assert "✓ setWeight: 50\n  ▶ pause" in got.out
    assert listed.out.splitlines()[1].split()[:4] == ["rollout/shop", "Paused", "2", "2/2"]
    assert "not healthy after 1s" in one_line(waited)

    assert "promote accepted" in (await given.cli("promote", "shop")).out
    assert orjson.loads((await given.cli("status", "shop", "-o", "json")).out)["revision"] == 2
    assert "the rollout is not paused" in one_line(await given.cli("promote", "shop"))

    await shop.set_image(BAD_IMAGE)
    await given.cli("abort", "shop")
    failed = await given.cli("status", "shop")
    assert (failed.code, "RolloutAborted" in failed.out) == (1, True)
    assert "revision 2 (shop:2)" in (await given.cli("undo", "shop")).out
    await shop.reaches("Healthy")
    history = orjson.loads((await given.cli("history", "shop", "-o", "json")).out)
    assert [(r["number"], r["role"]) for r in history] == [(4, "stable"), (3, ""), (1, "")]


async def test_kubectl_applies_scales_and_waits(given, tmp_path):
    kubectl = ("kubectl", "-n", given.namespace)

    assert (await run(*kubectl, "apply", "-f", write(tmp_path, rollout()))).code == 0
    assert (await run(*kubectl, "wait", "ro/shop", "--for=condition=Healthy")).code == 0
    assert (await run(*kubectl, "scale", "ro/shop", "--replicas=2")).code == 0

    await given.app(rollout()).settles_on({"shop:1": 2})
    assert "Healthy" in (await run(*kubectl, "get", "ro")).out


async def test_kubectls_own_output_applies_as_it_is(given):
    await given.rollout()
    exported = await run("kubectl", "-n", given.namespace, "get", "ro", "-o", "yaml")

    result = await given.cli("apply", "-f", "-", stdin=exported.out.encode())

    assert (result.code, result.out) == (0, "rollout/shop unchanged\n")


async def test_the_printed_crds_are_accepted(api):
    printed = await run(*ROLLOUTS, "crds", "--all")

    result = await run(
        "kubectl", "apply", "--dry-run=server", "-f", "-", stdin=printed.out.encode()
    )

    assert result.code == 0
    assert "rollouts.argoproj.io" in result.out


async def test_one_bad_object_stops_the_whole_apply(given, tmp_path):
    file = write(tmp_path, rollout(name="good"), rollout(replica=3))

    line = one_line(await given.cli("apply", "-f", file))

    assert (
        line == f"error: {file}: Rollout shop: spec.replica: unknown field; did you mean replicas?"
    )
    assert await given.client.summaries() == []


async def test_cluster_text_stays_text(given):
    manifest = rollout()
    manifest["metadata"]["annotations"] = {"kubernetes.io/change-cause": "[red]hot\x1b[2Jfix"}
    await given.healthy(manifest)

    assert "[red]hot [2Jfix" in (await given.cli("get", "shop")).out


@pytest.fixture(params=["refuses", "is silent"])
def dead_address(request):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if request.param == "is silent":
            server.listen()
        yield f"127.0.0.1:{server.getsockname()[1]}"


async def test_what_cannot_be_reached_is_named_in_one_line(given, sandbox, dead_address, tmp_path):
    await given.paused_canary(weight(50), PAUSE)
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://{dead_address}"
    (tmp_path / "config").write_text(yaml.safe_dump(config))

    cluster, temporal = await asyncio.gather(
        given.cli("get", "shop", "--kubeconfig", tmp_path / "config"),
        given.cli("promote", "shop", env={"TEMPORAL_ADDRESS": dead_address}),
    )

    assert f"cannot reach Kubernetes at https://{dead_address}" in one_line(cluster)
    assert f"Temporal at {dead_address}" in one_line(temporal)


async def test_a_kubeconfig_that_cannot_be_looked_at_is_not_taken_for_absent(given, tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)

    assert "cannot use the kubeconfig" in one_line(await given.cli("list", "--kubeconfig", loop))


async def test_a_missing_worker_is_named_in_one_line(given):
    given.instance_id = "nobody"
    await given.applied(rollout())

    status, pause, image = await asyncio.gather(
        given.cli("status", "shop"),
        given.cli("pause", "shop"),
        given.cli("set", "image", "shop", "app=shop:2"),
    )

    assert "no worker is running for the task queue rollouts.nobody" in one_line(status)
    assert "outcome unknown: no worker answered" in one_line(pause)
    assert (image.code, "no worker is running" in image.err) == (0, True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("get", "nothing"), "there is no Rollout 'nothing' in namespace"),
        (("get", "deployment/shop"), "unknown kind 'deployment'"),
        (("get", ""), "is not a valid name"),
        (("get", "shop", "--context", "elsewhere"), "elsewhere"),
        (("get", "shop", "--kubeconfig", "/nonexistent"), "no kubeconfig at /nonexistent"),
        (("apply", "-f", "/nonexistent.yaml"), "/nonexistent.yaml: file: No such file"),
    ],
)
async def test_mistakes_get_one_line(given, args, message):
    assert message in one_line(await given.cli(*args))


async def test_get_shows_the_latest_attempts_analyses(given, gauges):
    metrics = gauges.metric("errors", 0.5), gauges.metric("latency", initialDelay="1h")
    await template(given, "health", *metrics)
    shop = await given.rollout(weight(50), step("health"))
    assert (await given.client.get("shop")).trials == ()

    await shop.set_image("shop:2")
    await shop.reaches("Degraded")
    text, data = await asyncio.gather(
        given.cli("get", "shop"), given.cli("get", "shop", "-o", "json")
    )
    assert "-2-1  step 2  Failed\n  errors   Failed  1 failed  last: 0.5\n  latency  " in text.out
    (trial,) = orjson.loads(data.out)["trials"]
    assert (trial["kind"], trial["metrics"][0]["value"]) == ("AnalysisRun", "0.5")

    del gauges.values["errors"]
    await given.client.retry("shop")

    async def errors():
        trials = (await given.client.get("shop")).trials
        return [(trial.phase, trial.metrics[0].error > 0) for trial in trials]

    await eventually(errors, equals=[("Running", True)])
    assert "500" in (await given.client.get("shop")).trials[0].metrics[0].message


async def test_get_shows_an_experiment_with_its_runs(given, gauges):
    await template(given, "errors", gauges.metric("errors", 0.5))
    shop = await given.rollout(experiment(check("errors", required=True)))
    await shop.set_image("shop:2")
    await shop.reaches("Degraded")

    out = (await given.cli("get", "shop")).out

    assert re.search(r"\nexperiment/shop-\S+  experiment  Failed", out)
    assert "-errors  errors  Failed\n    errors  Failed  1 failed  last: 0.5\n" in out


async def test_get_works_for_one_who_may_not_read_runs(given, gauges, sandbox):
    await template(given, "slow", gauges.metric("slow", initialDelay="1h"))
    shop = await given.rollout(step("slow"))
    await shop.set_image("shop:2")
    viewer = await given.viewer(sandbox)
    await eventually(partial(verdicts, shop), equals={"2-0": "Running"})

    got = await given.cli("get", "shop", "--kubeconfig", viewer)

    assert "-2-0  step  Running  cannot list analysisruns" in got.out


class Gathering(Proxy):
    """Answers no list of pods or of revisions until both have been asked for."""

    def __init__(self, *args):
        super().__init__(*args)
        self._asked = {"pods": asyncio.Event(), "controllerrevisions": asyncio.Event()}

    async def handle(self, request):
        if asked := self._asked.get(request.url.name):
            asked.set()
            await asyncio.gather(*(each.wait() for each in self._asked.values()))
        return await super().handle(request)


@pytest.mark.parametrize("manifest", [squad(), clique_set(clique("a"))], ids=["squad", "gang"])
async def test_get_asks_for_pods_and_revisions_at_once(given, sandbox, tmp_path, manifest):
    ref = (await given.healthy(manifest)).ref

    async with proxying(sandbox, tmp_path, Gathering) as proxy:
        got = await given.cli("get", f"{ref.kind}/{ref.name}", "--kubeconfig", proxy.kubeconfig)

    assert "pod, ready" in got.out, got.err


async def test_the_client_starts_without_the_drivers_or_temporal():
    code = "import sys, temporal_rollouts.client; print(*sys.modules)"

    loaded = (await run(sys.executable, "-c", code)).out.split()

    assert "temporal_rollouts.client" in loaded
    assert not {"temporal_rollouts.activities.drivers", "structlog", "temporalio"} & {*loaded}


async def test_a_generated_name_is_created_each_time(given, gauges, tmp_path):
    manifest = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "AnalysisRun",
        "metadata": {"generateName": "check-"},
        "spec": {"metrics": [gauges.metric("errors", 0.01)]},
    }

    lines = (await given.cli("apply", "-f", write(tmp_path, manifest, manifest))).out.splitlines()

    stored = await given.api.items(RUN.resource.path(given.namespace))
    assert len(stored) == 2
    assert set(lines) == {f"analysisrun/{each['metadata']['name']} created" for each in stored}
