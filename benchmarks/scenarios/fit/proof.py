"""Puts random cases to a real API server and scheduler, and sets their answers beside ours."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from benchmarks.scenarios.fit.cases import ELSEWHERE, PRIORITY_CLASSES, RUNTIME_CLASS, Case
from temporal_rollouts.engine.fit import Cluster, Group, Placement, explain, filters, place
from temporal_rollouts.kube.api import Api, Conflict, Forbidden, Invalid
from temporal_rollouts.spec.resources import Json, dig

_PATIENCE = 300
_LONGEST_BACKOFF = 10
_ROOTS = {
    "poddisruptionbudgets": "/apis/policy/v1",
    "priorityclasses": "/apis/scheduling.k8s.io/v1",
    "runtimeclasses": "/apis/node.k8s.io/v1",
}
_OUR_WORDS = {
    "Too many pods": filters.NO_SLOT,
    "were unschedulable": "cordoned",
    "untolerated taint": "untolerated taint",
    "node affinity/selector": "node selector or affinity not matched",
    "free ports": filters.PORT_TAKEN,
    "missing required label": filters.UNLABELLED,
    "topology spread": filters.SKEWED,
    "match pod affinity": filters.LONELY,
    "match pod anti-affinity": filters.SHUNS,
    "existing pods anti-affinity": filters.SHUNNED,
}


@dataclass
class Answer:
    verdict: str
    refused: bool = False
    reasons: dict[str, int] | None = None
    victims: set[str] = field(default_factory=set)


@dataclass
class Trial:
    case: Case
    ours: Answer
    real: Answer


async def single_pods(api: Api, seeds: Iterable[int]) -> list[Trial]:
    cases = [Case(seed) for seed in seeds]
    cluster = await _build(api, cases)
    ours = [_answer(cluster, explain(cluster, case.newcomers[0])) for case in cases]
    real = await _each(cases, lambda case: _schedule(api, case.newcomers[0]))
    trials = [Trial(*each) for each in zip(cases, ours, real, strict=True)]

    async def evicted() -> bool:
        """The scheduler nominates a node first, and evicts in the background."""
        pods = await api.items(_path("pods"))
        leaving = {_name(pod) for pod in pods if pod["metadata"].get("deletionTimestamp")}
        for trial in trials:
            staying = (pod for pod in trial.case.residents if not _terminates(pod))
            trial.real.victims = leaving.intersection(map(_name, staying))
        return all(trial.real.victims >= trial.ours.victims for trial in trials)

    with suppress(TimeoutError):  # The caller then sees the difference.
        await _until(evicted, _LONGEST_BACKOFF)
    return trials


async def surges(api: Api, seeds: Iterable[int]) -> list[Trial]:
    cases = [Case(seed, surge=True) for seed in seeds]
    cluster = await _build(api, cases)
    ours = [Answer(place(cluster, [Group(case.newcomers)]).verdict) for case in cases]

    async def submit(case: Case) -> None:
        with suppress(Forbidden, Invalid):
            for pod in case.newcomers:
                await _create(api, "pods", pod)

    await _each(cases, submit)
    before, bound = None, set[str]()
    while bound != before:  # The scheduler never says that it has finished.
        await asyncio.sleep(_LONGEST_BACKOFF + 1)
        pods = await api.items(_path("pods"), fieldSelector="spec.nodeName!=")
        before, bound = bound, set(map(_name, pods))
    real = [Answer("fits" if bound >= set(map(_name, c.newcomers)) else "no") for c in cases]
    return [Trial(*each) for each in zip(cases, ours, real, strict=True)]


def _answer(cluster: Cluster, placement: Placement) -> Answer:
    reasons: Counter[str] = Counter()
    for text, nodes in placement.groups:
        reasons[re.sub("(?<=taint) .*", "", text)] += nodes
    victims = {name for name in placement.preempted if not cluster.pods[name][0].terminating}
    return Answer(placement.verdict, bool(placement.refusals), dict(reasons), victims)


async def _schedule(api: Api, pod: Json) -> Answer:
    """The scheduler's first word on a new pod."""
    try:
        created = (await _create(api, "pods", pod))["metadata"]
    except Forbidden, Invalid:
        return Answer("no", refused=True)
    path, since = _path("pods", created["namespace"]), created["resourceVersion"]
    async with asyncio.timeout(_PATIENCE):
        while True:
            async for _, seen in api.watch(
                path, since, fieldSelector=f"metadata.name={created['name']}"
            ):
                if dig(seen, "spec", "nodeName"):
                    return Answer("fits")
                for condition in dig(seen, "status", "conditions") or ():
                    verdict = "fits" if seen["status"].get("nominatedNodeName") else "no"
                    return Answer(verdict, reasons=_reasons(condition["message"]))


def _reasons(message: str) -> dict[str, int] | None:
    """None when a rule on node names kept the scheduler from looking at every node."""
    if "satisfy plugin(s)" in message:
        return None
    reasons: Counter[str] = Counter()
    for part in message.partition(": ")[2].partition(". ")[0].rstrip(".").split(", "):
        count, text = part.split(" ", 1)
        ours = (word for theirs, word in _OUR_WORDS.items() if theirs in text)
        reasons[next(ours, text.replace("Insufficient", "insufficient"))] += int(count)
    return dict(reasons)


async def _build(api: Api, cases: Sequence[Case]) -> Cluster:
    await _add_namespace(api, ELSEWHERE)
    with suppress(Conflict):
        for each in PRIORITY_CLASSES:
            await _create(api, "priorityclasses", each)
        await _create(api, "runtimeclasses", RUNTIME_CLASS)
    await _each(cases, lambda case: _add_namespace(api, case.name))
    await _each(cases, lambda case: _populate(api, case))
    await _catch_up(api, f"{cases[0].name}-before")
    await _each(cases, lambda case: _add_policies(api, case))

    async def counted() -> bool:
        quotas = await api.items(_path("resourcequotas"))
        budgets = await api.items(_path("poddisruptionbudgets"))
        return all(dig(each, "status", "used") for each in quotas) and all(
            dig(each, "status", "observedGeneration") for each in budgets
        )

    await _until(counted, _PATIENCE)
    await _catch_up(api, f"{cases[0].name}-after")
    return Cluster.of(
        await api.items(_path("nodes")),
        await api.items(_path("pods")),
        namespaces=await api.items(_path("namespaces")),
        quotas=await api.items(_path("resourcequotas")),
        limit_ranges=await api.items(_path("limitranges")),
        budgets=await api.items(_path("poddisruptionbudgets")),
        priority_classes=await api.items(_path("priorityclasses")),
        runtime_classes=await api.items(_path("runtimeclasses")),
    )


async def _add_namespace(api: Api, name: str) -> None:
    with suppress(Conflict):
        await _create(api, "namespaces", {"metadata": {"name": name}})
        await _create(api, "serviceaccounts", {"metadata": {"name": "default", "namespace": name}})


async def _populate(api: Api, case: Case) -> None:
    for node in case.nodes:
        await _create(api, "nodes", node)
    for pod in case.residents:
        await _create(api, "pods", pod)
        path = f"{_path('pods', pod['metadata']['namespace'])}/{pod['metadata']['name']}"
        await api.patch(f"{path}/status", {"status": pod["status"]})
        if _terminates(pod):
            await api.delete(path)


async def _add_policies(api: Api, case: Case) -> None:
    for plural, policies in (
        ("limitranges", case.limit_ranges),
        ("resourcequotas", case.quotas),
        ("poddisruptionbudgets", case.budgets),
    ):
        for policy in policies:
            await _create(api, plural, policy)


async def _catch_up(api: Api, name: str) -> None:
    """Once a new pod is on a new node, the scheduler has seen all earlier pods and nodes."""
    node = {"name": name, "labels": {"case": name}}
    await _create(api, "nodes", {"metadata": node, "status": {"allocatable": {"pods": "1"}}})
    spec = {"containers": [{"name": "c", "image": "app"}], "nodeSelector": {"case": name}}
    await _create(api, "pods", {"metadata": {"name": name, "namespace": ELSEWHERE}, "spec": spec})

    async def bound() -> bool:
        return "nodeName" in (await api.get(f"{_path('pods', ELSEWHERE)}/{name}"))["spec"]

    await _until(bound, _PATIENCE)


async def _until(holds: Callable[[], Awaitable[bool]], seconds: float) -> None:
    async with asyncio.timeout(seconds):
        while not await holds():
            await asyncio.sleep(0.1)


async def _each[T](cases: Sequence[Case], work: Callable[[Case], Awaitable[T]]) -> list[T]:
    width = asyncio.Semaphore(16)

    async def one(case: Case) -> T:
        async with width:
            return await work(case)

    return await asyncio.gather(*map(one, cases))


async def _create(api: Api, plural: str, body: Json) -> Json:
    return await api.create(_path(plural, body["metadata"].get("namespace")), body)


def _path(plural: str, namespace: str | None = None) -> str:
    within = f"/namespaces/{namespace}" if namespace else ""
    return f"{_ROOTS.get(plural, '/api/v1')}{within}/{plural}"


def _name(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _terminates(pod: Json) -> bool:
    return "terminating" in pod["metadata"].get("annotations", ())
