"""How long each command takes through each interface, on a small and a large one of every kind."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from statistics import median

import orjson

from benchmarks import workloads
from benchmarks.contests.crowd import REALISTIC
from benchmarks.desk import INTERFACES, Desk, Way, timed
from benchmarks.fleet import NAMESPACE, Fleet
from benchmarks.report import Figure
from benchmarks.sizes import Sizes
from benchmarks.stage import empty, fresh
from benchmarks.workloads import CONTAINER, Workload
from temporal_rollouts.client import Details
from temporal_rollouts.spec import manifests
from temporal_rollouts.spec.messages import Ref, Scope, Verb
from temporal_rollouts.spec.resources import Json

_STEPS = {"setWeight": 10}, {"pause": {}}, {"pause": {}}
_KINDS = workloads.CANARY, workloads.ROLLING_SQUAD, workloads.RAY_FLEET, workloads.GANGS
_ROUND = "set image", "pause", "resume", "promote", "abort", "retry", "undo"
_WHOLESALE = "set image", "promote-full", "restart"  # These replace every pod.
_PATCHES: dict[Verb, Json] = {
    "pause": {"spec": {"paused": True}},
    "resume": {"spec": {"paused": False}},
    "promote": {"status": {"pauseConditions": None}},
    "promote-full": {"status": {"promoteFull": True}},
    "abort": {"status": {"abort": True}},
    "retry": {"status": {"abort": False}},
}
_TARGETS = {"get, by rollouts": 800}
_FILES = 1000
_IMAGES = (f"shop:{number}" for number in count(3))


async def on_objects(sizes: Sizes) -> list[Figure]:
    figures = []
    for kind in _KINDS:
        workload = kind.with_steps(*_STEPS)
        for replicas in sizes.pods, 10 * sizes.squad // workload.pods_each:
            found = defaultdict(list)
            async for errand, interface, seconds in _at_work(workload, replicas, sizes):
                found[f"{errand}, by {interface}"].append(1000 * seconds)
            subject = f"{workload.name} of {replicas:,}"
            figures += (
                Figure(subject, what, median(times), "ms", _TARGETS.get(what), "Commands")
                for what, times in found.items()
            )
    return figures


async def on_files(sizes: Sizes) -> list[Figure]:
    async with empty(temporal=False) as stage:
        (folder := stage.box.directory / f"{_FILES}-files").mkdir()
        for number in range(_FILES):
            manifest = REALISTIC.manifest(f"service-{number}", sizes.pods)
            (folder / f"{number}.yaml").write_text(manifests.dump([manifest]))
        targets = {
            "rollouts --help": 0.2,
            f"rollouts lint -f {folder.name}/0.yaml": None,
            f"rollouts lint -f {folder.name}": None,
        }
        figures = []
        for words, target in targets.items():
            times = [await timed(partial(stage.run, words)) for _ in range(sizes.repeats)]
            figures.append(Figure("With no cluster", f"`{words}`", median(times), "s", target))
    return figures


async def _at_work(
    workload: Workload, replicas: int, sizes: Sizes
) -> AsyncIterator[tuple[str, str, float]]:
    async with (
        fresh() as stage,
        Fleet.deployed(stage.api, workload, 1, replicas) as fleet,
        Desk.at(stage) as desk,
    ):
        subject = _Subject(desk, fleet, Ref(workload.resource.kind, NAMESPACE, fleet.names[0]))
        await fleet.set_new_image()
        await fleet.all_show(lambda obj: obj["status"]["phase"] == "Paused")
        await stage.comes_to_rest()
        for errand, ways in subject.looks(workload.manifest(subject.ref.name, replicas)).items():
            for interface, way in [*ways.items()] * sizes.repeats:
                yield errand, interface, await timed(way)
        await subject.steer("undo", "client")
        for errands in [_ROUND] * sizes.repeats + [_WHOLESALE] * (replicas == sizes.pods):
            for interface in INTERFACES:
                for errand in errands:
                    if seconds := await subject.steer(errand, interface):
                        yield errand, interface, seconds


@dataclass(frozen=True)
class _Subject:
    desk: Desk
    fleet: Fleet
    ref: Ref

    @property
    def name(self) -> str:
        return f"{self.ref.kind.lower()}/{self.ref.name}"

    @property
    def page(self) -> str:
        return f"rollouts/{self.ref.kind}/{NAMESPACE}/{self.ref.name}"

    def looks(self, first: Json) -> dict[str, Mapping[str, Way]]:
        """None of them changes the object. What is applied is a twin with no replicas."""
        client, ways, page, ref = self.desk.rollouts, self.desk.ways, self.desk.page, self.ref
        twin = first | {"metadata": first["metadata"] | {"name": "twin"}}
        twin["spec"] = first["spec"] | {"replicas": 0}
        for name, manifest in ("first", first), ("twin", twin):
            (self.desk.stage.box.directory / f"{name}.yaml").write_text(manifests.dump([manifest]))
        return {
            "get": ways(
                f"rollouts get {self.name}",
                f"kubectl get {self.name}",
                f"temporal workflow query -w {Scope().workflow_id(ref)} --name status",
                client=partial(client.get, ref),
                dashboard=page(self.page),
            ),
            "list": ways("rollouts list", f"kubectl get {ref.kind}", client=client.summaries),
            "history": ways(
                f"rollouts history {self.name}",
                client=partial(client.templates, ref),
                dashboard=page(f"{self.page}/diff/1/2"),
            ),
            "why": ways(
                f"rollouts why {self.name}",
                client=partial(client.why, ref),
                dashboard=page(f"{self.page}/why"),
            ),
            "plan": ways("rollouts plan -f first.yaml", client=partial(client.plan, first)),
            "apply again": ways(
                "rollouts apply -f twin.yaml",
                "kubectl apply --server-side --force-conflicts -f twin.yaml",
                client=partial(client.apply, twin),
            ),
        }

    async def steer(self, errand: str, interface: str) -> float | None:
        """Seconds until it has returned and the worker has acted. None if there is no such way."""
        if errand == "restart" and self.ref.kind != "Rollout":
            return None
        await self.fleet.all_show(lambda obj: obj["status"]["phase"] != "Progressing")
        ways = self._ways_to(errand, await self.desk.rollouts.get(self.ref))
        before = _place(self.fleet[self.ref.name])
        start = time.perf_counter()
        await ways.get(interface, ways["client"])()  # The next errand needs this one done.
        end = await self.fleet.shows(self.ref.name, lambda obj: _place(obj) != before)
        return end - start if interface in ways else None

    def _ways_to(self, errand: str, shown: Details) -> Mapping[str, Way]:
        client, ways, ref = self.desk.rollouts, self.desk.ways, self.ref
        if errand == "set image":
            images = {CONTAINER: next(_IMAGES)}
            start = _word({"kind": ref.kind, "name": ref.name, "images": images})
            return ways(
                f"rollouts set image {self.name} {CONTAINER}={images[CONTAINER]}",
                f"temporal workflow start --type Rollout --task-queue rollouts -i {start}",
                client=partial(client.set_images, ref, images),
            )
        binding = shown.model_dump(
            include={"uid", "spec_template", "revision", "step", "aborted_at"}
        )
        button = self.desk.page(self.page, binding | {"verb": errand})
        ours = f"rollouts {errand} {self.name}"
        if errand not in _PATCHES:
            return ways(ours, client=partial(getattr(client, errand), ref), dashboard=button)
        part = "--subresource=status" * ("status" in _PATCHES[errand])
        return ways(
            ours,
            f"kubectl patch {self.name} {part} --type=merge -p {_word(_PATCHES[errand])}",
            f"temporal workflow update execute -w {Scope().workflow_id(ref)} --name {errand}",
            client=partial(client.command, ref, errand),
            dashboard=button,
        )


def _place(obj: Json) -> list[object]:
    """What only the worker changes, and each command does."""
    return [obj["status"].get(name) for name in ("observedGeneration", "currentStepIndex", "phase")]


def _word(value: Json) -> str:
    return orjson.dumps(value).decode()
