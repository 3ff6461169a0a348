"""Everything that a user can do to a rollout. Methods import what only they need, to start fast."""

import asyncio
import getpass
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Self

from temporal_rollouts.client import waiting, workers
from temporal_rollouts.client.views import Details, RevisionView, Shown, Summary, Why
from temporal_rollouts.engine import record
from temporal_rollouts.engine.commands import mismatch
from temporal_rollouts.errors import Problem, Refused, Unreachable
from temporal_rollouts.kube import reads, writes
from temporal_rollouts.kube.api import Api, ApiError, Forbidden, NotFound
from temporal_rollouts.kube.owner import INSTANCE_LABEL, Owner
from temporal_rollouts.spec import edits, kinds, lint
from temporal_rollouts.spec.messages import (
    NAME_PATTERN,
    Binding,
    Command,
    Ref,
    Scope,
    Status,
    Verb,
)
from temporal_rollouts.spec.release import CLAIM_MANAGER, Claim
from temporal_rollouts.spec.resources import CLAIM, Json, Resource, dig
from temporal_rollouts.spec.times import timestamp

if TYPE_CHECKING:
    from temporalio.client import Client

    from temporal_rollouts.client.forecasts import Forecast

_POLL_SECONDS = 0.2
# A measurement or a pod can change with no change to the rollout.
_REFRESH_UPDATING, _REFRESH_AT_REST = 3.0, 15.0
_LEAST_REST, _REST_PER_READ = 0.5, 5
_WORKER_PATIENCE = 6.0
_OUTAGE_PATIENCE = 60.0
_REVIEWS = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
_REPLACED = "it was meant for an object of that name that has since been deleted"
_RESTARTER = "rollouts-restart"  # Under our usual name, the next apply would call the restart off.


class Rollouts:
    """Methods take `NAME`, `kind/NAME` or a Ref, and raise the errors of `errors`."""

    def __init__(self, api: Api, namespace: str, cluster: str | None, timeout: float) -> None:
        self.namespace = namespace
        self._api, self._cluster, self._timeout = api, cluster, timeout
        self._temporal: Client | None = None
        self._name = ""

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        namespace: str | None = None,
        *,
        context: str | None = None,
        kubeconfig: str | None = None,
        cluster: str | None = None,
        timeout: float = 6,
    ) -> AsyncIterator[Self]:
        """`cluster` is the workers' `--cluster`. `timeout` limits each request, in seconds."""
        async with Api.connect(kubeconfig, context, timeout) as api:
            yield cls(api, namespace or api.namespace, cluster, timeout)

    def ref(self, name: str | Ref) -> Ref:
        if isinstance(name, Ref):
            return name
        kind, _, name = name.rpartition("/")
        if not re.fullmatch(NAME_PATTERN, name):
            raise Refused(f"{name!r} is not a valid name")
        return Ref(kinds.named(kind or "Rollout").name, self.namespace, name)

    async def apply(self, manifest: Json) -> bool:
        """Applies an object of any kind server-side, and returns whether that changed it."""
        lint.check("manifest", manifest)
        namespace = dig(manifest, "metadata", "namespace") or self.namespace
        path = await writes.locate(self._api, manifest, namespace)

        async def attempt() -> bool:
            live = await self._api.find(path)
            stored = await writes.apply(self._api, path, manifest, live)
            return live is None or edits.appliable(live) != edits.appliable(stored)

        return await writes.until_no_conflict(attempt)

    async def create(self, manifest: Json) -> str:
        """Creates an object that has a `generateName` and no name, and returns its name."""
        lint.check("manifest", manifest, may_generate_name=True)
        if name := manifest["metadata"].get("name"):
            raise Refused(f"{manifest['kind']} {name} has a name of its own; apply it")
        namespace = manifest["metadata"].get("namespace") or self.namespace
        path = await writes.locate(self._api, manifest, namespace)
        body = edits.appliable(manifest)
        created = await self._api.create(
            path, body, fieldManager=edits.MANAGER, fieldValidation="Strict"
        )
        return str(created["metadata"]["name"])

    async def plan(self, *manifests: Json) -> Forecast:
        """What applying them together would lead to, and whether that fits. It writes nothing."""
        from temporal_rollouts.client import planning

        return await planning.online(self._api, manifests, self.namespace)

    async def set_images(self, name: str | Ref, images: Mapping[str, str]) -> Summary:
        async def attempt() -> Owner:
            owner = await self._owner(name)
            template = edits.with_images(owner.kind, owner.template(), images)
            return await writes.set_template(self._api, owner, template)

        return Summary.of(await writes.until_no_conflict(attempt))

    async def undo(
        self, name: str | Ref, to_revision: int | None = None, *, shown: Binding | None = None
    ) -> RevisionView:
        """Brings back a kept revision's template: by default, the one before the spec's."""
        ref = self.ref(name)

        async def attempt() -> RevisionView:
            owner = await self._owner(ref)
            _require(shown, owner, "undo")
            present = owner.template()
            history = await self._history(owner)
            state, (intent, _) = record.read(owner.status), owner.read()
            # A template that was refused, or not yet seen, has no revision of its own.
            in_spec = state.current if state.digest in ("", intent.digest) else None
            for view, template in history:
                if view.number == to_revision or (not to_revision and view.hash != in_spec):
                    template = owner.kind.restore(present, template)
                    if live_problem := _misfit(owner, template):
                        raise Refused(f"revision {view.number} cannot come back: {live_problem}")
                    await writes.set_template(self._api, owner, template, intent.after_rollback)
                    return view
            kept = ", ".join(str(view.number) for view, _ in reversed(history)) or "none"
            wanted = f"revision {to_revision}" if to_revision else "earlier revision"
            raise Refused(f"{ref} has no {wanted}; those kept are: {kept}")

        return await writes.until_no_conflict(attempt)

    async def restart(
        self, name: str | Ref, *, after: float = 0, shown: Shown | None = None
    ) -> Summary:
        """Has every pod replaced, starting in `after` seconds. It makes no new revision."""
        ref = self.ref(name)
        if ref.kind != "Rollout":
            raise Refused(f"only a Rollout can be restarted; change the {ref.kind}'s template")
        owner = await self._owner(ref)
        if shown and shown.uid != owner.uid:
            raise Refused(f"restart was refused: {_REPLACED}")
        at = timestamp(time.time() + after, "seconds")
        patch = {"metadata": {"uid": owner.uid}, "spec": {"restartAt": at}}
        stored = await self._api.patch(owner.path, patch, fieldManager=_RESTARTER)
        return Summary.of(owner.after(stored))

    async def get(self, name: str | Ref, *, with_units: bool = False) -> Details:
        return await self._details(await self._in_full(name), with_units)

    async def follow(self, name: str | Ref) -> AsyncGenerator[Details]:
        """Yields the details, with units, as they change. The more they cost, the less often."""
        last, answered = None, time.monotonic()
        while True:
            began = time.monotonic()
            try:
                owner = await self._in_full(name)
                latest = await self._details(owner, with_units=True)
            except Unreachable:
                if last is None or began > answered + _OUTAGE_PATIENCE:
                    raise
                await asyncio.sleep(_REFRESH_UPDATING)
                continue
            answered = time.monotonic()
            if latest != last:
                yield (last := latest)
            await asyncio.sleep(max(_LEAST_REST, _REST_PER_READ * (answered - began)))
            refresh = _REFRESH_UPDATING if latest.updating else _REFRESH_AT_REST
            await waiting.for_change(self._api, owner, refresh)

    async def names(self, begun: str = "") -> list[str]:
        """Those that begin so, as commands take them."""
        word, slash, _ = begun.rpartition("/")

        async def of(kind: kinds.Kind) -> list[str]:
            prefix = word + slash or ("" if kind is kinds.ROLLOUT else f"{kind.name.lower()}/")
            with suppress(Forbidden, NotFound):
                objects = await self._api.items(kind.resource.path(self.namespace))
                return [prefix + obj["metadata"]["name"] for obj in objects]
            return []

        found = await asyncio.gather(
            *map(of, [kinds.named(word)] if word else kinds.KINDS.values())
        )
        return [name for each in found for name in each if name.startswith(begun)]

    async def templates(self, name: str | Ref) -> dict[int, Json]:
        """Of each kept revision, by its number."""
        history = await self._history(await self._in_full(name))
        return {view.number: template for view, template in history}

    async def why(self, name: str | Ref, *, debug: bool = False) -> Why:
        """What it is waiting for. With `debug`, each node's verdict on a pod that has none."""
        from temporal_rollouts.client import why

        owner = await self._owner(name)
        return await why.ask(self._api, owner, self._scope(owner).task_queue, debug=debug)

    async def summaries(self, *, all_namespaces: bool = False) -> list[Summary]:
        """Leaves out the kinds that the user may not list, unless that leaves none."""
        found: list[Summary] = []
        async for page in self._pages(all_namespaces):  # The next is on its way meanwhile.
            borrowers = (reads.resolve(self._api, each) for each in page if each.workload_ref)
            resolved = {each.uid: each for each in await asyncio.gather(*borrowers)}
            found += (Summary.listed(resolved.get(each.uid, each)) for each in page)
        return found

    async def watch(self, name: str | Ref) -> AsyncGenerator[Summary]:
        """Yields each change. Outlasts restarts, but raises if no worker can act at first."""
        owner = await self._in_full(name)
        yield (last := Summary.of(owner))
        queue, answered = self._scope(owner).task_queue, time.monotonic()
        first, patience = await workers.pulse(self._api, queue), answered + _WORKER_PATIENCE
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                latest = Summary.of(await self._in_full(owner.ref))
                pulse = (
                    first and await workers.pulse(self._api, queue) if answered > patience else None
                )
                answered = time.monotonic()
            except Unreachable:
                if time.monotonic() > answered + _OUTAGE_PATIENCE:
                    raise
                continue
            if latest != last:
                yield (last := latest)
            if first and pulse:
                if complaint := workers.complaint(queue, pulse, alive=pulse != first):
                    raise Unreachable(complaint)
                first = None

    async def wait(self, name: str | Ref) -> Summary:
        """Returns once the rollout is `Healthy` or `Degraded`."""
        async with aclosing(self.watch(name)) as changes:
            while (latest := await anext(changes)).phase not in ("Healthy", "Degraded"):
                pass
        return latest

    async def pause(self, name: str | Ref) -> Status:
        return await self.command(name, "pause")

    async def resume(self, name: str | Ref) -> Status:
        return await self.command(name, "resume")

    async def promote(self, name: str | Ref, *, full: bool = False) -> Status:
        return await self.command(name, "promote-full" if full else "promote")

    async def retry(self, name: str | Ref) -> Status:
        return await self.command(name, "retry")

    async def abort(
        self, name: str | Ref, *, shown: Binding | None = None, by: str = "", reason: str = ""
    ) -> Status:
        """Patches the status, so it needs neither Temporal nor a running worker to be accepted."""
        by = by or await self._user()

        async def attempt() -> Status:
            owner = await self._owner(name)
            _require(shown, owner, "abort")
            state, (intent, problems) = record.read(owner.status), owner.read()
            unseen = bool(state.digest) and not problems and intent.digest != state.digest
            if state.promoted and not unseen:
                raise Refused(
                    "abort was refused: no update is under way; undo goes back a revision"
                )
            patch = record.abort_patch(owner.status, intent.digest, time.time(), by, reason)
            body = {"metadata": owner.precondition, "status": patch}
            return Summary.of(owner.after(await self._api.patch(f"{owner.path}/status", body)))

        return await writes.until_no_conflict(attempt)

    async def command(
        self,
        name: str | Ref,
        verb: Verb,
        *,
        shown: Binding | None = None,
        by: str = "",
        reason: str = "",
    ) -> Status:
        """With `shown`, it is refused unless the rollout is still where its sender saw it.

        `by` and `reason` go into the revision's journal. `by` is by default the user's name.
        """
        if verb == "abort":
            return await self.abort(name, shown=shown, by=by, reason=reason)
        from temporal_rollouts.activities.progress_link import ProgressLink, connect
        from temporal_rollouts.client.commands import send

        signature = {"by": by or await self._user(), "reason": reason}
        signed = (shown or Binding()).model_copy(update=signature)
        owner = await self._owner(name)
        _require_same(shown, owner, verb)
        self._temporal = self._temporal or await connect()
        return await send(
            ProgressLink(self._temporal, self._scope(owner)), owner, verb, self._timeout, signed
        )

    async def claims(self, *, all_namespaces: bool = False) -> dict[Ref, Claim]:
        """The objects that releases have claimed."""
        return {
            each.ref: claim
            async for page in self._pages(all_namespaces)
            for each in page
            if (claim := Claim.on(each.annotations))
        }

    async def drop_claim(self, ref: Ref, claim: Claim) -> None:
        """For `Releases.unlock`. It leaves a claim that another release has made since."""

        async def attempt() -> None:
            owner = await self._owner(ref)
            if (live := Claim.on(owner.annotations)) and live.run == claim.run:
                patch = {"metadata": owner.precondition | {"annotations": {CLAIM: None}}}
                await self._api.patch(owner.path, patch, fieldManager=CLAIM_MANAGER)

        await writes.until_no_conflict(attempt)

    async def worker_warning(self, name: str | Ref) -> str | None:
        """Says so if no worker seems to serve the object."""
        queue = self._scope(await self._owner(name)).task_queue
        pulse = await workers.pulse(self._api, queue)
        return pulse and workers.complaint(queue, pulse, alive=pulse.recent)

    async def _user(self) -> str:
        """As Kubernetes knows them, or else the operating system."""
        if not self._name:
            review = {"apiVersion": _REVIEWS.api_version, "kind": _REVIEWS.kind}
            with suppress(ApiError):
                answer = await self._api.create(_REVIEWS.path(), review)
                self._name = dig(answer, "status", "userInfo", "username") or ""
        with suppress(OSError):  # A container's user may have no name.
            self._name = self._name or getpass.getuser()
        return self._name

    async def _owner(self, name: str | Ref) -> Owner:
        return await reads.owner(self._api, self.ref(name))

    async def _pages(self, all_namespaces: bool) -> AsyncIterator[list[Owner]]:
        namespace = None if all_namespaces else self.namespace
        failures: list[Exception] = []
        for kind in kinds.KINDS.values():
            try:
                async for page in self._api.pages(kind.resource.path(namespace)):
                    yield [_listable(kind, obj) for obj in page["items"]]
            except (Forbidden, NotFound) as error:
                failures.append(error)
        if len(failures) == len(kinds.KINDS):
            if refusal := next((f for f in failures if isinstance(f, Forbidden)), None):
                raise refusal
            await reads.require_kind(self._api, "Rollout")

    async def _in_full(self, name: str | Ref) -> Owner:
        """Without sight of the workload, an old revision could pass for the latest."""
        owner = await self._owner(name)
        if owner.unreadable:
            raise Refused(f"{owner.ref}: {owner.lack}")
        return owner

    async def _details(self, owner: Owner, with_units: bool) -> Details:
        from temporal_rollouts.client import details

        return await details.of(self._api, owner, with_units=with_units)

    async def _history(self, owner: Owner) -> list[tuple[RevisionView, Json]]:
        from temporal_rollouts.client import details

        return await details.history(self._api, owner)

    def _scope(self, owner: Owner) -> Scope:
        return Scope(self._cluster, owner.labels.get(INSTANCE_LABEL))


def _require(shown: Binding | None, owner: Owner, what: str) -> None:
    """For the writes that go round the workflow. Like an abort, they suit any step."""
    _require_same(shown, owner, what)
    command = Command(verb="abort", **(shown or Binding()).model_dump())
    if why := mismatch(record.read(owner.status), command):
        raise Refused(f"{what} was refused: {why}")


def _require_same(shown: Binding | None, owner: Owner, what: str) -> None:
    if not isinstance(shown, Shown):
        return
    if shown.uid != owner.uid:
        raise Refused(f"{what} was refused: {_REPLACED}")
    # Once the new template has a revision, that is what the refusal names.
    unnumbered = shown.revision in (None, record.read(owner.status).revision)
    if unnumbered and shown.spec_template != owner.read()[0].digest:
        raise Refused(f"{what} was refused: the template has changed since it was shown")


def _listable(kind: kinds.Kind, obj: Json) -> Owner:
    try:
        return Owner.of(kind, obj)
    except TypeError:  # Its spec is nested too deeply to keep, so no worker has seen it either.
        return Owner.of(kind, obj | {"spec": {}})


def _misfit(owner: Owner, template: Json) -> Problem | None:
    """A problem that the template would add to the spec, such as missing a changed selector."""
    _, problems = owner.with_template(template).read()
    return next((problem for problem in problems if problem not in owner.read()[1]), None)
