"""One release of many targets, and one of ten times as many. Each has a sandbox to itself."""

import asyncio
import time
from collections import defaultdict
from contextlib import aclosing
from functools import partial
from statistics import median

from benchmarks import meters
from benchmarks.desk import INTERFACES, Desk, timed
from benchmarks.fleet import NAMESPACE, Fleet
from benchmarks.report import Figure
from benchmarks.sizes import Sizes
from benchmarks.stage import PATIENCE, fresh
from benchmarks.workloads import CONTAINER, NEW_IMAGE, OLD_IMAGE, canary
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.spec import manifests, release
from temporal_rollouts.spec.messages import Scope
from temporal_rollouts.spec.resources import Json

_ONE_STEP = canary({"setWeight": 50})
_NAME, _HELD = "everything", "held"
_WAVES, _PODS, _GROWTH = 5, 2, 10


async def measure(sizes: Sizes) -> list[Figure]:
    small, large = sizes.targets, _GROWTH * sizes.targets
    return [*await _release(small, sizes.repeats), *await _release(large, sizes.repeats)]


async def _release(size: int, repeats: int) -> list[Figure]:
    async with fresh() as stage, Fleet.deployed(stage.api, _ONE_STEP, size, _PODS) as fleet:
        await stage.workflows_closed()
        await stage.settle()
        metered = {"worker CPU": stage.worker, "Temporal CPU": stage.box.temporal}
        with meters.cpu_of(*metered.values()) as used:
            start = time.perf_counter()
            async with asyncio.timeout(PATIENCE):
                result = await stage.temporal.execute_workflow(
                    release.KIND,
                    _document(_NAME, fleet.names, NEW_IMAGE),
                    id=release.workflow_id(_NAME),
                    task_queue=Scope().task_queue,
                )
            seconds = time.perf_counter() - start
        cpu = {name: used[process] for name, process in metered.items()}
        if sum(t["phase"] == "Healthy" for w in result["waves"] for t in w["targets"]) != size:
            raise RolloutsError(f"not all of the {size} targets are healthy")
        await stage.settle()  # Listings lag behind.
        query = f"WorkflowType='{release.KIND}'"
        runs = [run.raw_info async for run in stage.temporal.list_workflows(query)]
        async with Desk.at(stage) as desk:
            commands = await _commands(desk, fleet.names, repeats)
    found = [
        ("healthy", seconds, "s"),
        *((name, used, "s") for name, used in cpu.items()),
        ("largest history", max(run.history_length for run in runs), "events"),
        ("its size", max(run.history_size_bytes for run in runs) / 1024, "KiB"),
        ("runs", len(runs), ""),
        *((what, 1000 * median(times), "ms") for what, times in commands.items()),
    ]
    return [Figure(f"{size} targets", *each, grid="Releases") for each in found]


async def _commands(desk: Desk, names: list[str], repeats: int) -> dict[str, list[float]]:
    """On a second release, which has claimed its targets and waits for approval."""
    client, ways, page, path = desk.releases, desk.ways, desk.page, f"releases/{_HELD}"
    document = _document(_HELD, names, OLD_IMAGE)
    document["spec"]["waves"][0]["approval"] = {}
    (desk.stage.box.directory / "release.yaml").write_text(manifests.dump([document]))
    await client.apply(document)
    async with aclosing(client.watch(_HELD)) as changes:
        while not any(wave.phase == "AwaitingApproval" for wave in (await anext(changes)).waves):
            pass
    await desk.stage.comes_to_rest()
    workflow = f"-w {release.workflow_id(_HELD)} --name"
    order = {"wave": "", "run": await client.running(_HELD)}
    errands = {
        "apply again": ways(
            "rollouts release apply -f release.yaml", client=partial(client.apply, document)
        ),
        "get": ways(
            f"rollouts release get {_HELD}",
            f"temporal workflow query {workflow} status",
            client=partial(client.get, _HELD),
            dashboard=page(path),
        ),
        "list": ways(
            "rollouts release list",
            "temporal workflow list -q WorkflowType='Release'",
            client=client.summaries,
            dashboard=page("releases"),
        ),
    } | {
        verb: ways(
            f"rollouts release {verb} {_HELD}",
            f"temporal workflow update execute {workflow} {verb}",
            client=partial(client.command, _HELD, verb),
            dashboard=page(path, order | {"verb": verb}),
        )
        for verb in ("pause", "resume")
    }
    found = defaultdict(list)
    for interface in INTERFACES * repeats:
        for errand, some in errands.items():
            if way := some.get(interface):
                found[f"{errand}, by {interface}"].append(await timed(way))
    return found


def _document(title: str, names: list[str], image: str) -> Json:
    targets = [{"name": name, "images": {CONTAINER: image}} for name in names]
    waves = [
        {"name": f"wave-{number}", "targets": targets[number::_WAVES]}
        for number in range(min(_WAVES, len(targets)))
    ]
    return {
        "apiVersion": release.API_VERSION,
        "kind": release.KIND,
        "metadata": {"name": title, "namespace": NAMESPACE},
        "spec": {"waves": waves},
    }
