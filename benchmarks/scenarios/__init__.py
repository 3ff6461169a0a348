"""A scenario is an async function from sizes to figures. Name it here, and it runs."""

from collections.abc import Callable, Coroutine
from functools import partial

from benchmarks import workloads
from benchmarks.report import Figure
from benchmarks.scenarios import (
    analyses,
    commands,
    dashboard,
    fit,
    judge,
    releases,
    routing,
    scale_out,
    signals,
    update,
)
from benchmarks.sizes import Sizes

SCENARIOS: dict[str, Callable[[Sizes], Coroutine[None, None, list[Figure]]]] = {
    "histories": partial(update.by_the_worker, workloads.CANARY),
    "deployments": partial(update.by_kubernetes, workloads.DEPLOYMENT),
    "squads": partial(update.with_more_replicas, workloads.ROLLING_SQUAD),
    "ray": partial(update.with_more_replicas, workloads.RAY_FLEET),
    "gangs": partial(update.with_more_replicas, workloads.GANGS),
    "blue-green": partial(update.with_more_objects, workloads.BLUE_GREEN),
    "signals": signals.measure,
    "routing": routing.measure,
    "commands": commands.on_objects,
    "files": commands.on_files,
    "dashboard": dashboard.measure,
    "analyses": analyses.measure,
    "judge": judge.measure,
    "releases": releases.measure,
    "scale-out": scale_out.measure,
    "fit": fit.measure,
}
