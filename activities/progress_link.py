"""How anything outside an object's workflow reaches it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import (
    ListWorkflowExecutionsRequest,
    ResetStickyTaskQueueRequest,
)
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, TLSConfig

from temporal_rollouts.activities.dialling import cause_of
from temporal_rollouts.errors import Refused, RolloutsError, Unreachable
from temporal_rollouts.spec.analysis.kinds import TRIALS
from temporal_rollouts.spec.analysis.measurement import Round
from temporal_rollouts.spec.messages import Command, Nudge, Ref, Scope, Status, Turn

TASK_TIMEOUT = timedelta(seconds=3)
"""The default of 10 s is how long a killed worker would hold up an abort."""
_RPC_TIMEOUT = timedelta(seconds=10)


async def connect(identity: str | None = None, *, lazy: bool = True) -> Client:
    """Finds Temporal as its CLI does. A lazy connection is made by the first call."""
    try:
        settings = {"target_host": "localhost:7233"} | ClientConfig.load_client_connect_config()
    except (RuntimeError, ValueError, OSError) as error:
        raise RolloutsError(f"cannot use the Temporal settings: {error}") from error
    connection: dict[str, Any] = settings | {"identity": identity}
    tls = connection.get("tls")
    if isinstance(tls, TLSConfig) and bool(tls.client_cert) != bool(tls.client_private_key):
        raise RolloutsError(
            "cannot use the Temporal settings: a client certificate and its key go together;"
            " set both TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH"
        )
    return await Client.connect(**connection, data_converter=pydantic_data_converter, lazy=lazy)


@dataclass(frozen=True)
class ProgressLink:
    """Each method starts the workflow if it is not open."""

    client: Client
    scope: Scope

    @property
    def address(self) -> str:
        return self.client.service_client.config.target_host

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turns the SDK's errors into one line. A failed connection is a RuntimeError."""
        try:
            yield
        except (RPCError, RuntimeError) as error:
            cause = error.message if isinstance(error, RPCError) else cause_of(error)
            raise Unreachable(f"cannot reach Temporal at {self.address}: {cause}") from error

    async def open(self, ref: Ref) -> None:
        """Also takes the workflow from another task queue, if the object has changed instance."""
        await self._start(ref)
        handle = self.client.get_workflow_handle(self.scope.workflow_id(ref))
        if (await handle.describe()).task_queue != self.scope.task_queue:
            await self._start(ref, id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING)

    async def nudge(self, ref: Ref, published: Nudge) -> None:
        await self._start(ref, start_signal="nudge", start_signal_args=[published])

    async def unstick(self, ref: Ref) -> None:
        """Or its next task would first wait a second or two for the worker that last ran it."""
        request = ResetStickyTaskQueueRequest(
            namespace=self.client.namespace,
            execution=WorkflowExecution(workflow_id=self.scope.workflow_id(ref)),
        )
        with suppress(RPCError):  # It may not be open.
            await self.client.workflow_service.reset_sticky_task_queue(
                request, timeout=_RPC_TIMEOUT
            )

    async def ids_of(self, query: str) -> set[str]:
        """The SDK's own listing decodes all else too, and holds up the loop for each page."""
        request = ListWorkflowExecutionsRequest(
            namespace=self.client.namespace, query=query, page_size=1000
        )
        ids: set[str] = set()
        while True:
            page = await self.client.workflow_service.list_workflow_executions(request, retry=True)
            ids |= {each.execution.workflow_id for each in page.executions}
            if not page.next_page_token:
                return ids
            request.next_page_token = page.next_page_token

    async def signal(self, ref: Ref, command: Command) -> None:
        await self._start(ref, start_signal=command.verb, start_signal_args=[_binding(command)])

    async def ask(self, ref: Ref, command: Command, timeout: float) -> Status:
        """Raises TimeoutError if no worker answers. The command may still land."""
        start: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
            "Progress", Turn(ref=ref), **self._options(ref)
        )
        try:
            async with asyncio.timeout(timeout):
                status: Status = await self.client.execute_update_with_start_workflow(
                    command.verb,
                    _binding(command),
                    start_workflow_operation=start,
                    result_type=Status,
                )
        except WorkflowUpdateRPCTimeoutOrCancelledError as error:
            raise TimeoutError from error
        except WorkflowUpdateFailedError as error:
            raise Refused(getattr(error.cause, "message", str(error))) from None
        finally:  # The SDK stores a failure here too, and would log it as never retrieved.
            if start._workflow_handle.done():
                start._workflow_handle.exception()
        return status

    async def _start(self, ref: Ref, **more: Any) -> None:
        options = self._options(ref) | more
        name, start = (
            (ref.kind, Round(ref=ref)) if ref.kind in TRIALS else ("Progress", Turn(ref=ref))
        )
        await self.client.start_workflow(name, start, rpc_timeout=_RPC_TIMEOUT, **options)

    def _options(self, ref: Ref) -> dict[str, Any]:
        return {
            "id": self.scope.workflow_id(ref),
            "task_queue": self.scope.task_queue,
            "id_conflict_policy": WorkflowIDConflictPolicy.USE_EXISTING,
            "task_timeout": TASK_TIMEOUT,
        }


def _binding(command: Command) -> dict[str, Any]:
    return command.model_dump(exclude={"verb"}, exclude_none=True)
