"""How long a person waits for each command, and a program for each call of the client."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from statistics import median
from unittest.mock import patch

import orjson

from benchmarks.contests.crowd import REALISTIC
from benchmarks.fleet import Fleet
from benchmarks.report import Figure
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage, fresh
from benchmarks.workloads import CANARY, CONTAINER, PAUSING
from temporal_rollouts.client import Rollouts
from temporal_rollouts.spec import manifests
from temporal_rollouts.spec.resources import dig

_FILES = 1000
_TARGETS = {"rollouts --help": 0.2, "rollouts get shop-0": 0.8}
_READS = (
    *_TARGETS,
    "rollouts list",
    "rollouts history shop-0",
    "rollouts why shop-0",
    "rollouts lint -f one.yaml",
    f"rollouts lint -f {_FILES}-files",
    "rollouts plan -f one.yaml",
    "rollouts apply -f one.yaml",
    "kubectl apply -f one.yaml",
    "kubectl get rollout shop-0",
    "temporal workflow query -w rollout/default/shop-0 --name status",
)
_IMAGES = orjson.dumps({"name": "NAME", "images": {CONTAINER: "shop:3"}}).decode()
_STEERING = (
    "rollouts pause NAME",
    "rollouts resume NAME",
    "rollouts promote NAME",
    "rollouts abort NAME",
    "rollouts retry NAME",
    "temporal workflow signal -w rollout/default/NAME --name abort",
    "temporal workflow update execute -w rollout/default/NAME --name retry",
    f"temporal workflow start --type Rollout --task-queue rollouts -i {_IMAGES}",
    "rollouts undo NAME",
    f"rollouts set image NAME {CONTAINER}=shop:4",
    "rollouts promote-full NAME",
    "rollouts status NAME",
    "rollouts restart NAME",
)
_CALLS: dict[str, Callable[[Rollouts, str], Awaitable[object]]] = {
    "get": Rollouts.get,
    "why": Rollouts.why,
    "pause": Rollouts.pause,
    "resume": Rollouts.resume,
    "promote": Rollouts.promote,
    "abort": Rollouts.abort,
    "retry": Rollouts.retry,
    "set_images": lambda client, name: client.set_images(name, {CONTAINER: "shop:3"}),
    "undo": Rollouts.undo,
    "restart": Rollouts.restart,
    "apply": lambda client, name: client.apply(CANARY.manifest(f"new-{name}", 1)),
    "plan": lambda client, name: client.plan(CANARY.manifest(name, 1)),
}


async def measure(sizes: Sizes) -> list[Figure]:
    size = max(sizes.rollouts, 2 * sizes.repeats)
    async with fresh() as stage, Fleet.deployed(stage.api, PAUSING, size, sizes.pods) as fleet:
        home = stage.box.directory
        (home / "one.yaml").write_text(manifests.dump([CANARY.manifest("one", sizes.pods)]))
        (folder := home / f"{_FILES}-files").mkdir()
        for number in range(_FILES):
            manifest = REALISTIC.manifest(f"service-{number}", sizes.pods)
            (folder / f"{number}.yaml").write_text(manifests.dump([manifest]))
        await fleet.set_new_image()
        await fleet.all_show(lambda obj: dig(obj, "status", "phase") == "Paused")
        subject, figures = f"Among {len(fleet.names)} Rollouts, median", []
        for words in (*_READS, *_STEERING):
            if words in (_READS[0], "rollouts status NAME"):
                await stage.comes_to_rest()
            names = fleet.names[: sizes.repeats]
            seconds = median([await stage.run(words.replace("NAME", name)) for name in names])
            figures.append(Figure(subject, f"`{words}`", seconds, "s", _TARGETS.get(words)))
        async for call, seconds in _calls(stage, fleet.names[-sizes.repeats :]):
            figures.append(Figure(subject, f"the client's `{call}`", 1000 * seconds, "ms"))
    return figures


async def _calls(stage: Stage, names: list[str]) -> AsyncIterator[tuple[str, float]]:
    await stage.comes_to_rest()
    with patch.dict(os.environ, stage.env, clear=True):
        async with Rollouts.connect() as client:
            for what, call in _CALLS.items():
                seconds = []
                for name in names:
                    start = time.perf_counter()
                    await call(client, name)
                    seconds.append(time.perf_counter() - start)
                yield what, median(seconds)
