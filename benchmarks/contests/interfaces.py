"""How long each way of looking takes, in a crowded cluster."""

from collections.abc import AsyncIterator
from functools import partial

from benchmarks.contenders import OURS
from benchmarks.contests import crowd
from benchmarks.contests.samples import Measure, Sample
from benchmarks.desk import Way, timed
from benchmarks.sizes import Sizes
from benchmarks.stage import Stage
from temporal_rollouts.client import Rollouts


async def among(stage: Stage, subject: str, sizes: Sizes) -> AsyncIterator[Sample]:
    namespace, name = crowd.place(sizes.resting - 1)
    async with Rollouts.connect(namespace, kubeconfig=str(stage.box.kubeconfig)) as client:
        ways: dict[str, Way] = {
            "`rollouts get`": partial(stage.run, f"rollouts get {name} -n {namespace}"),
            "`rollouts list`, of 100": partial(stage.run, f"rollouts list -n {namespace}"),
            "`rollouts list -A`": partial(stage.run, "rollouts list -A"),
            "`kubectl get rollouts -A`": partial(stage.run, "kubectl get rollouts -A"),
            "the client's `get`": partial(client.get, name),
            "the client's `summaries`, of all": partial(client.summaries, all_namespaces=True),
        }
        for what, look in ways.items():
            measure = Measure(subject, what, "s", at_most=0.8 if what == "`rollouts get`" else None)
            for _ in range(sizes.rounds):
                yield Sample(measure, OURS.name, await timed(look))
