"""Reads what the diagnosis needs. It takes no worker and no Temporal."""

import time
from collections.abc import Mapping

from temporal_rollouts.activities import drivers, patients
from temporal_rollouts.client import workers
from temporal_rollouts.client.views import Summary, Why
from temporal_rollouts.engine import fit, record
from temporal_rollouts.engine.facts import Facts
from temporal_rollouts.engine.why import cases, diagnosis
from temporal_rollouts.kube.api import Api, Forbidden
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.kube.survey import survey
from temporal_rollouts.spec.resources import NODES, PODS


async def ask(api: Api, owner: Owner, queue: str, *, debug: bool) -> Why:
    ref, summary, state = owner.ref, Summary.of(owner), record.read(owner.status)
    (intent, problems), driver = (
        owner.read(state.replicas),
        drivers.of(ref.kind, api, ref.namespace),
    )
    facts, found, notes = Facts(intent, {}), [], []
    try:
        await driver.load(owner)
        facts = Facts(intent, driver.observe(owner, intent, state, time.time()))
        short = cases.short(facts, state) if intent.valid else None
        if short and (pods := driver.pods_of(owner, facts, short.hash)):
            found = await patients.look(api, ref.namespace, pods)
    except Forbidden as refusal:
        notes.append(f"pods were not looked at: {refusal}")

    name = ref.name if ref.kind == "Rollout" else f"{ref.kind.lower()}/{ref.name}"
    causes = diagnosis.diagnose(name, facts, state, owner.status, found, time.time())
    if not summary.seen:
        causes = diagnosis.unseen(summary.message, problems) + causes
    if pulse := await workers.pulse(api, queue):
        if (complaint := workers.complaint(queue, pulse, alive=pulse.recent)) and causes:
            causes.insert(0, diagnosis.absence(complaint, worker_runs=pulse.recent))
        elif complaint:
            notes.append(complaint)
    if unplaced := [cause.pods[0] for cause in causes if cause.kind == "scheduling"]:
        try:
            placements = await _placements(api, ref.namespace, unplaced)
        except Forbidden:
            notes += ["each node's verdict needs the right to list all nodes and pods"] * debug
        else:
            causes = [diagnosis.on_nodes(cause, placements, debug=debug) for cause in causes]
            rules = {rule for each in placements.values() for rule in each.unmodelled}
            notes += (f"nodes' verdicts leave out: {rule}" for rule in sorted(rules) if debug)
    where = {"kind": ref.kind, "namespace": ref.namespace, "name": ref.name}
    return Why(**where, phase=summary.phase, causes=tuple(causes), notes=tuple(notes))


async def _placements(api: Api, namespace: str, names: list[str]) -> Mapping[str, fit.Placement]:
    for resource in (NODES, PODS):  # With either hidden, reading the rest would be in vain.
        await api.get(resource.path(), limit="1")
    cluster = fit.Cluster.of(**(await survey(api, ())).inputs)
    pods = {name: await api.find(PODS.path(namespace, name)) for name in names}
    return {name: fit.explain(cluster, pod) for name, pod in pods.items() if pod}
