"""Everything that a user can do to a release. Apart from `unlock`, it needs only Temporal."""

import asyncio
import getpass
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, Self

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.history.v1 import WorkflowExecutionStartedEventAttributes
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from temporal_rollouts.activities.progress_link import TASK_TIMEOUT, ProgressLink, connect
from temporal_rollouts.client.rollouts import Rollouts
from temporal_rollouts.errors import NoWorker, OutcomeUnknown, Refused, Unreachable
from temporal_rollouts.spec import lint_release, release
from temporal_rollouts.spec.messages import Message, Ref, Scope
from temporal_rollouts.spec.release import Directive, ReleaseAnswer, ReleaseStatus
from temporal_rollouts.spec.resources import Json
from temporal_rollouts.spec.times import timestamp

_POLL_SECONDS = 0.5
_OUTAGE_PATIENCE = 60.0
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_BOUND_TO_A_WAVE = ("approve", "promote", "promote-full")


class Listed(Message):
    name: str
    started: str
    phase: str
    """A release's phase, or `Unknown` if no worker answers."""
    wave: str = ""
    healthy: int = 0
    targets: int = 0
    message: str = ""


class Releases:
    """Methods take a release's name, and raise the errors of `errors`."""

    def __init__(self, temporal: Client, scope: Scope, timeout: float = 6) -> None:
        self._temporal, self._scope, self._timeout = temporal, scope, timeout

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, *, cluster: str | None = None, instance_id: str | None = None, timeout: float = 6
    ) -> AsyncIterator[Self]:
        """`cluster` and `instance_id` say whose workers run the releases that `apply` starts."""
        yield cls(await connect(), Scope(cluster, instance_id), timeout)

    async def apply(self, document: Json) -> bool:
        """Starts a release. Returns False if the same one has been started before."""
        wanted = lint_release.check("release", document)
        name = wanted.metadata.name
        async with self._asking(name):
            with suppress(WorkflowAlreadyStartedError):
                await self._temporal.start_workflow(
                    release.KIND,
                    document,
                    id=release.workflow_id(name),
                    task_queue=self._scope.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    task_timeout=TASK_TIMEOUT,
                )
                return True
            start = await self._start_of(name)
            given = await self._temporal.data_converter.decode(start.input.payloads)
        if [release.read(each)[0] for each in given] != [wanted]:
            raise Refused(f"release {name} exists, with a different document; use a new name")
        if (queue := start.task_queue.name) != self._scope.task_queue:
            raise Refused(f"release {name} exists, on the task queue {queue}; use a new name")
        return False

    async def get(self, name: str) -> ReleaseStatus:
        """A finished release needs no worker."""
        return await self._status(await self._describe(name))

    async def summaries(self, limit: int = 50) -> list[Listed]:
        """Those that are running come first, then the newest."""
        query = f"WorkflowType='{release.KIND}' AND ExecutionStatus!='ContinuedAsNew'"
        runs: dict[str, WorkflowExecution] = {}
        async with self._asking():
            async for run in self._temporal.list_workflows(query, limit=limit):
                runs.setdefault(run.id, run)
        return await asyncio.gather(*map(self._listed, runs.values()))

    async def watch(self, name: str) -> AsyncGenerator[ReleaseStatus]:
        """Yields each change until the end. Outlasts restarts, unless nothing answers at first."""
        yield (last := await self.get(name))
        answered = time.monotonic()
        while not last.finished:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                latest = await self.get(name)
            except NoWorker as absence:
                latest = last.model_copy(update={"message": str(absence)})
            except Unreachable:
                if time.monotonic() > answered + _OUTAGE_PATIENCE:
                    raise
                continue
            answered = time.monotonic()
            if latest != last:
                yield (last := latest)

    async def wait(self, name: str) -> ReleaseStatus:
        async with aclosing(self.watch(name)) as changes:
            while not (latest := await anext(changes)).finished:
                pass
        return latest

    async def approve(self, name: str, *, wave: str = "", by: str = "") -> ReleaseStatus:
        """`by` is recorded as given. By default it is the user that this process runs as."""
        return await self.command(name, "approve", wave=wave, by=by)

    async def command(
        self, name: str, verb: str, *, wave: str = "", by: str = "", run_id: str | None = None
    ) -> ReleaseStatus:
        """With a `run_id` from `running`, it is refused by a later release of the same name."""
        if (run := await self._describe(name)).status not in _OPEN:
            raise Refused(f"{verb} was refused: release {name} has ended")
        if run_id not in (None, run.raw_info.first_run_id):
            raise Refused(f"{verb} was refused: release {name} has been started again since")
        if (
            verb in _BOUND_TO_A_WAVE and not wave
        ):  # If delayed, it must not let a later one through.
            now = await self._query(run)
            if verb == "approve" and all(each.phase != "AwaitingApproval" for each in now.waves):
                raise Refused("no wave is waiting for approval; name one to approve it in advance")
            wave = now.wave
        if len(wave) > 200 or len(by) > 200:
            raise Refused("a wave's or a person's name may have at most 200 characters")
        directive = Directive(id=str(uuid.uuid4()), wave=wave, by=by or _user())
        try:
            async with self._asking(name):
                status: ReleaseStatus = await self._handle(name).execute_update(
                    verb, directive, result_type=ReleaseStatus
                )
                return status
        except WorkflowUpdateFailedError as error:
            reason = getattr(error.cause, "message", error)
            raise Refused(f"{verb} was refused: {reason}") from None
        except Unreachable:
            pass
        # An unanswered update is not durable. As a signal with the same ID, it still counts once.
        try:
            async with self._asking(name):
                await self._handle(name).signal(verb, directive)
        except Unreachable as error:
            raise OutcomeUnknown(f"outcome unknown: {error}") from None
        raise OutcomeUnknown(f"outcome unknown: {_no_worker(run.task_queue)}; {verb} is queued")

    async def unlock(self, name: str, cluster: Rollouts, *, all_namespaces: bool) -> list[Ref]:
        """Removes the claims that a release which has ended left in one cluster."""
        claims = await cluster.claims(all_namespaces=all_namespaces)
        running = await self.running(name)  # Asked second, so it knows of every claim's run.
        left = {
            ref: claim
            for ref, claim in claims.items()
            if claim.release == name and claim.run != running
        }
        if running and not left:
            raise Refused(f"release {name} is still running; use: rollouts release abort {name}")
        for ref, claim in left.items():
            await cluster.drop_claim(ref, claim)
        return list(left)

    async def worker_warning(self) -> str | None:
        """Temporal remembers a worker for five minutes, so this misses one that has just died."""
        request = DescribeTaskQueueRequest(
            namespace=self._temporal.namespace,
            task_queue=TaskQueue(name=self._scope.task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        async with self._asking():
            queue = await self._temporal.workflow_service.describe_task_queue(request)
        return None if queue.pollers else _no_worker(self._scope.task_queue)

    async def running(self, name: str) -> str | None:
        """The first run's ID, as claims have it."""
        with suppress(_Missing):
            if (run := await self._describe(name)).status in _OPEN:
                return run.raw_info.first_run_id
        return None

    async def _describe(self, name: str) -> WorkflowExecution:
        async with self._asking(name):
            return await self._handle(name).describe()

    async def _status(self, run: WorkflowExecution) -> ReleaseStatus:
        if run.status in _OPEN:
            return await self._query(run)
        name = _name(run)
        try:
            async with self._asking(name):
                return ReleaseStatus.model_validate(await self._handle(name).result())
        except WorkflowFailureError as failure:
            cause = failure.cause
        if isinstance(cause, ApplicationError) and cause.details:
            return ReleaseStatus.model_validate(cause.details[0])
        if isinstance(cause, ApplicationError) and cause.type == Refused.__name__:
            return ReleaseStatus(name=name, phase="Refused", message=cause.message)
        # It was cancelled, terminated or timed out. Only a worker can say how far it had come.
        last = ReleaseStatus(name=name, phase="Checking")
        with suppress(Unreachable):
            last = await self._query(run)
        why = f"its workflow was stopped: {getattr(cause, 'message', cause)}"
        return (
            last if last.finished else last.model_copy(update={"phase": "Failed", "message": why})
        )

    async def _query(self, run: WorkflowExecution) -> ReleaseStatus:
        name = _name(run)
        try:
            async with self._asking(name):
                answer: ReleaseAnswer = await self._handle(name).query(
                    "status", result_type=ReleaseAnswer
                )
        except WorkflowQueryFailedError as error:
            raise Unreachable(f"release {name} cannot give its status: {error}") from None
        except Unreachable:
            await self._describe(name)  # If Temporal answers this, the silence was the worker's.
            raise NoWorker(f"release {name} is held: {_no_worker(run.task_queue)}") from None
        return answer.status or ReleaseStatus(name=name, phase="Checking")

    async def _listed(self, run: WorkflowExecution) -> Listed:
        name, started = _name(run), timestamp(run.start_time.timestamp(), "seconds")
        try:
            status = await self._status(run)
        except (Unreachable, _Missing) as error:
            return Listed(name=name, started=started, phase="Unknown", message=str(error))
        phases = [target.phase for wave in status.waves for target in wave.targets]
        return Listed(
            name=name,
            started=started,
            phase=status.phase,
            wave=status.wave,
            healthy=phases.count("Healthy"),
            targets=len(phases),
            message=status.message,
        )

    async def _start_of(self, name: str) -> WorkflowExecutionStartedEventAttributes:
        """The first run's, since those that continue it have another input."""
        info = (await self._describe(name)).raw_info
        first = self._temporal.get_workflow_handle(
            release.workflow_id(name), run_id=info.first_run_id
        )
        try:
            event = await anext(first.fetch_history_events(page_size=1))
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            raise Refused(f"release {name} exists, and its document is no longer kept") from None
        return event.workflow_execution_started_event_attributes

    def _handle(self, name: str) -> WorkflowHandle[Any, Any]:
        return self._temporal.get_workflow_handle(release.workflow_id(name))

    @asynccontextmanager
    async def _asking(self, name: str = "") -> AsyncIterator[None]:
        """Limits the time, and turns the SDK's errors into ours."""
        link = ProgressLink(self._temporal, self._scope)
        with link.reaching():
            try:
                async with asyncio.timeout(self._timeout):
                    yield
            except TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError:
                raise Unreachable(f"Temporal at {link.address} did not answer") from None
            except RPCError as error:
                # A wrong Temporal namespace must not pass for a release that is gone.
                if error.status == RPCStatusCode.NOT_FOUND and "Namespace" not in error.message:
                    raise _Missing(f"there is no release {name!r}") from None
                raise


class _Missing(Refused):
    pass


def _name(run: WorkflowExecution) -> str:
    return run.id.removeprefix(release.workflow_id(""))


def _no_worker(queue: str) -> str:
    return f"no worker answers on the task queue {queue}"


def _user() -> str:
    try:
        return getpass.getuser()
    except OSError:  # A container's user may have no name.
        return "unknown"
