"""Finds the analysis runs and experiments of a rollout's latest attempt."""

import asyncio
from contextlib import suppress

from temporal_rollouts.client.views import MetricView, TrialView
from temporal_rollouts.engine import bookkeeping, record
from temporal_rollouts.engine.facts import Slot, State
from temporal_rollouts.engine.trials import gates
from temporal_rollouts.kube.api import Api, Forbidden, NotFound
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.analysis.kinds import EXPERIMENT, RUN, Companion
from temporal_rollouts.spec.resources import GROUP, Json, dig
from temporal_rollouts.spec.rollout import HASH_LABEL
from temporal_rollouts.spec.values import integer

_ROLES = {Slot.PRE.value: "pre-promotion", Slot.POST.value: "post-promotion"}


async def latest(api: Api, owner: Owner) -> tuple[TrialView, ...]:
    """Asks the cluster only for the kinds that the rollout uses."""
    state = record.read(owner.status)
    slots = {*state.runs, *(slot for slot, _ in gates.requests(owner.read(state.replicas)[0]))}
    views: list[TrialView] = []
    found: list[Json] = []
    for kind in dict.fromkeys(map(_kind, sorted(slots))):
        path = kind.resource.path(owner.ref.namespace)
        try:
            listed = await api.items(path, labelSelector=f"{HASH_LABEL}={state.current}")
            found += (obj for obj in listed if _belongs(obj, owner, state))
        except Forbidden, NotFound:
            views += _from_status(kind, state)
    found.sort(key=lambda obj: _note(obj, "began") or obj["metadata"]["creationTimestamp"])
    by_role = {_role(obj["metadata"]["labels"]): obj for obj in found}  # A rerun replaces its run.
    return (*await asyncio.gather(*(_view(api, *each) for each in by_role.items())), *views)


def _kind(slot: Slot) -> Companion:
    return EXPERIMENT if slot is Slot.EXPERIMENT else RUN


def _note(obj: Json, name: str) -> str:
    return str(dig(obj, "metadata", "annotations", f"{GROUP}/{name}") or "")


def _belongs(obj: Json, owner: Owner, state: State) -> bool:
    meta = obj["metadata"]
    return (
        any(ref["uid"] == owner.uid for ref in meta.get("ownerReferences", ()))
        and bookkeeping.numbers(meta.get("annotations", {}), owner.kind.dialect)[0]
        == state.revision
        and (integer(_note(obj, "attempt")) or 0) == state.attempt
    )


def _role(labels: Json) -> str:
    slot, step = labels.get("rollout-type", Slot.EXPERIMENT.value), labels.get("step-index", "")
    return f"step {int(step) + 1}" if step.isdecimal() else _ROLES.get(slot, slot.lower())


def _from_status(kind: Companion, state: State) -> list[TrialView]:
    """All that the rollout itself says."""
    return [
        TrialView(
            kind=kind.name,
            name=run.name,
            role=_role({"rollout-type": slot.value}),
            phase=run.phase,
            message=f"cannot list {kind.resource.plural} for the details",
        )
        for slot, run in state.runs.items()
        if _kind(slot) is kind
    ]


async def _view(api: Api, role: str, obj: Json) -> TrialView:
    status, namespace = obj.get("status") or {}, obj["metadata"]["namespace"]
    results = {result["name"]: result for result in status.get("metricResults") or ()}
    # A name that holds an argument is known only once the metric has a result.
    names = (metric["name"] for metric in dig(obj, "spec", "metrics") or ())
    results = {name: {"name": name} for name in names if "{{" not in name} | results
    runs = (_of_experiment(api, namespace, each) for each in status.get("analysisRuns") or ())
    return TrialView(
        kind=obj["kind"],
        name=obj["metadata"]["name"],
        role=role,
        phase=status.get("phase") or "Pending",
        message=status.get("message", ""),
        metrics=tuple(map(MetricView.of, results.values())),
        runs=tuple(await asyncio.gather(*runs)),
    )


async def _of_experiment(api: Api, namespace: str, entry: Json) -> TrialView:
    name, role = entry.get("analysisRun", ""), entry["name"]
    with suppress(Forbidden, NotFound):
        if name:
            return await _view(api, role, await api.get(RUN.resource.path(namespace, name)))
    phase, message = entry.get("phase") or "Pending", entry.get("message", "")
    return TrialView(kind=RUN.name, name=name or role, role=role, phase=phase, message=message)
