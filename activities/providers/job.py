"""Runs a Kubernetes Job for each measurement, which ends as the Job does."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from temporal_rollouts.activities.providers.provider import NoReading, Provider, Reading
from temporal_rollouts.kube.api import Api, Conflict, Expired, Forbidden, Invalid, NotFound
from temporal_rollouts.spec.analysis.sources import Job, JobMetadata
from temporal_rollouts.spec.resources import JOBS, PODS, Json, Resource, dig
from temporal_rollouts.tasks import race

RUN_UID = "analysisrun.argoproj.io/uid"
METRIC = "analysisrun.argoproj.io/metric-name"

_WATCH_SECONDS = 20
_LONGEST_NAME = 63  # It becomes the value of a label.
_UNPULLABLE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")


class JobProvider(Provider[Job]):
    async def measure(self) -> Reading:
        try:
            reading = await (self._wait() if self.occasion.begun else self._start())
        except (Forbidden, Invalid, NotFound) as error:
            raise NoReading(str(error)) from None
        return reading._replace(metadata={"job-name": self._name, "job-namespace": self._namespace})

    @property
    def _name(self) -> str:
        return job_name(self.occasion.run["uid"], self.occasion.metric, self.occasion.number)

    @property
    def _namespace(self) -> str:
        return str(self.occasion.run["namespace"])

    @property
    def _of_run(self) -> str:
        return f"{RUN_UID}={self.occasion.run['uid']}"

    async def _start(self) -> Reading:
        api, path = self.occasion.api, JOBS.path(self._namespace)
        kept = {self._name, *(each.metadata.get("job-name") for each in self.occasion.earlier)}
        for job in await api.items(path, labelSelector=self._of_run):
            ours = dig(job, "metadata", "annotations", METRIC) == self.occasion.metric
            if ours and job["metadata"]["name"] not in kept:
                await delete_job(api, self._namespace, job["metadata"]["name"])
        try:
            await api.create(path, self._manifest(), fieldValidation="Strict")
        except Conflict as error:
            there = await api.find(JOBS.path(self._namespace, self._name))
            if not _owned(there, "uid", self.occasion.run["uid"]):
                raise NoReading(str(error)) from None
        return Reading(phase="Running")

    def _manifest(self) -> Json:
        run, spec = self.occasion.run, self.settings.spec
        own = self.settings.metadata or JobMetadata()
        label = {RUN_UID: run["uid"]}
        pods = spec["template"].get("metadata") or {}
        pods = pods | {"labels": (pods.get("labels") or {}) | label}
        owner = {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "AnalysisRun",
            "name": run["name"],
            "uid": run["uid"],
            "controller": True,
            "blockOwnerDeletion": True,
        }
        origin = {
            "analysisrun.argoproj.io/name": run["name"],
            "analysisrun.argoproj.io/namespace": run["namespace"],
            METRIC: self.occasion.metric,
        }
        return {
            "apiVersion": JOBS.api_version,
            "kind": JOBS.kind,
            "metadata": {
                "name": self._name,
                "labels": own.labels | label,
                "annotations": own.annotations | origin,
                "ownerReferences": [owner],
            },
            "spec": spec | {"template": spec["template"] | {"metadata": pods}},
        }

    async def _wait(self) -> Reading:
        ends: list[Reading] = []
        with suppress(TimeoutError, Expired):
            async with asyncio.timeout(_WATCH_SECONDS):
                await race(self._watch_job(ends), self._watch_pods(ends))
        return ends[0] if ends else Reading(phase="Running")

    async def _watch_job(self, ends: list[Reading]) -> None:
        async with aclosing(self._seen(JOBS, fieldSelector=f"metadata.name={self._name}")) as jobs:
            async for job in jobs:
                if job is None:
                    raise NoReading(f"Job {self._name} was deleted before its end was seen")
                if end := _outcome(job):
                    ends.append(end)
                    return

    async def _watch_pods(self, ends: list[Reading]) -> None:
        async with aclosing(self._seen(PODS, labelSelector=self._of_run)) as pods:
            async for pod in pods:
                if pod and _owned(pod, "name", self._name) and (end := _stuck(pod)):
                    ends.append(end)
                    return

    async def _seen(self, resource: Resource, **query: str) -> AsyncGenerator[Json | None]:
        """The objects as they are and as they change. None if there are none, or one has gone."""
        api, path = self.occasion.api, resource.path(self._namespace)
        listed = await api.get(path, **query)
        for obj in listed["items"] or [None]:
            yield obj
        async with aclosing(
            api.watch(path, listed["metadata"]["resourceVersion"], **query)
        ) as news:
            async for change, obj in news:
                yield None if change == "DELETED" else obj


async def delete_job(api: Api, namespace: str, name: str) -> None:
    with suppress(NotFound):
        await api.delete(JOBS.path(namespace, name), {"propagationPolicy": "Background"})


def job_name(uid: str, metric: str, number: int) -> str:
    """A metric's name that must be altered gains a hash, so that no two metrics share a Job."""
    room = _LONGEST_NAME - len(f"{uid}..{number}")
    plain = "-".join(re.findall("[a-z0-9]+", metric.lower()))
    if len(metric) > room or not re.fullmatch(r"[a-z0-9]+((\.|-+)[a-z0-9]+)*", metric):
        digest = hashlib.sha256(metric.encode()).hexdigest()[:6]
        metric = f"{plain[: room - 7]}-{digest}".lstrip("-")
    return f"{uid}.{metric}.{number}"


def _owned(obj: Json | None, key: str, value: str) -> bool:
    return any(owner[key] == value for owner in dig(obj, "metadata", "ownerReferences") or ())


def _outcome(job: Json) -> Reading | None:
    for condition in dig(job, "status", "conditions") or ():
        match condition:
            case {"type": "Complete", "status": "True"}:
                return Reading(phase="Successful", value="")
            case {"type": "Failed", "status": "True"}:
                return Reading(phase="Failed", value="", message=condition.get("message", ""))
    return None


def _stuck(pod: Json) -> Reading | None:
    for group in ("initContainerStatuses", "containerStatuses"):
        for container in dig(pod, "status", group) or ():
            waiting = dig(container, "state", "waiting") or {}
            if waiting.get("reason") in _UNPULLABLE:
                message = (
                    f"Pod {pod['metadata']['name']}, container {container['name']} has terminal "
                    f"error ({waiting['reason']}): {waiting.get('message', '')}"
                )
                return Reading(phase="Inconclusive", value="", message=message)
    return None
