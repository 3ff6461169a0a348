"""`--observe`: the worker's own passes, over an API that only pretends to write."""

from temporal_rollouts.activities.converge import Converger
from temporal_rollouts.activities.trials.clerk import Clerk
from temporal_rollouts.activities.trials.examiner import Examiner
from temporal_rollouts.errors import Refused
from temporal_rollouts.kube import crds
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.defaults import stored_as
from temporal_rollouts.kube.events import Recorder
from temporal_rollouts.kube.owner import Owner, Stored
from temporal_rollouts.kube.pretence import Pretence
from temporal_rollouts.spec.edits import merged
from temporal_rollouts.spec.kinds import ROLLOUT
from temporal_rollouts.spec.resources import REPLICA_SETS, Json
from temporal_rollouts.spec.rollout import HASH_LABEL
from temporal_rollouts.tasks import race
from temporal_rollouts.worker.catalog import Catalog
from temporal_rollouts.worker.findings import Finding, Survey
from temporal_rollouts.worker.settings import Settings

_PASSES = 6
"""No pod comes or goes meanwhile, so an object soon has nothing more to write."""


async def survey(settings: Settings) -> Survey:
    async with Api.connect(settings.kubeconfig, settings.context) as api:
        await crds.discover(api, ROLLOUT.resource)  # The catalog would wait for a cluster.
        return await _Observer(api, settings).run()


class _Observer:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._settings = settings
        self._api = Pretence.over(api, self._rehearse)
        self._recorder = Recorder(self._api)  # It is never run.
        self._catalog = Catalog(self._api, self._recorder, settings)
        self._subject: Stored | None = None
        self._findings: list[Finding] = []

    async def run(self) -> Survey:
        await race(self._catalog.run(), self._look(), self._stop_if_refused())
        return Survey(self._findings)

    async def _stop_if_refused(self) -> None:
        raise Refused(f"{await self._api.refusals.get()}; grant get, list and watch on it")

    async def _look(self) -> None:
        catalog, writes = self._catalog, self._api.writes
        await catalog.until(catalog.is_complete)
        if not catalog.is_serving():
            raise Refused("this cluster has no CRD that a worker could serve; check the context")
        examiner = Examiner(catalog.docket, self._settings.allowed_queues)
        converger = Converger(self._api, catalog, examiner, self._recorder, "observing")
        clerk = Clerk(catalog.docket, catalog.tenders)
        for obj in sorted(catalog.objects(), key=lambda obj: str(obj.ref)):
            self._subject, finding = obj, Finding(str(obj.ref))
            for _ in range(_PASSES):
                so_far = len(writes)
                if not isinstance(obj, Owner):
                    await clerk.converge(obj.ref, ())
                elif status := (await converger.converge(obj.ref, ())).report.status:
                    finding.refused = [status.message] if status.blocked else []
                if len(writes) == so_far:
                    break
            self._file(finding)
        if served := catalog.kinds.get(ROLLOUT.name):
            await served.driver.sweep(self._settings.namespace)
            if writes:
                self._file(Finding("what deleted Rollouts left"))

    def _file(self, finding: Finding) -> None:
        finding.note(self._api.writes)
        self._api.writes.clear()
        self._findings.append(finding)

    async def _rehearse(self, body: Json) -> Json:
        """Stands in for the API server's defaults, where they make an existing revision of it."""
        owner = self._subject
        if body["kind"] != REPLICA_SETS.kind or not isinstance(owner, Owner):
            return body
        written = body["spec"]["template"]
        hashed = {"metadata": {"labels": {HASH_LABEL: written["metadata"]["labels"][HASH_LABEL]}}}
        for template in (await self._catalog.kinds[owner.ref.kind].driver.load(owner)).values():
            if stored_as(written, stored := merged(template, hashed)):
                return body | {"spec": body["spec"] | {"template": stored}}
        return body
