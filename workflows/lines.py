"""A release's line to each task queue: one activity at a time, with the latest orders."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from temporal_rollouts.engine.release.state import State
from temporal_rollouts.spec.orders import Batch, Order, Sight
from temporal_rollouts.workflows.calls import PATIENTLY

_SILENCE = timedelta(seconds=5)
_REST_SECONDS = 1

type _Question = tuple[tuple[Order, Sight], ...]
"""Each order, with the sight that would be no news. A probe has none."""


class Lines:
    def __init__(self, release: str, batches: int) -> None:
        self.batches = batches
        self._release = release
        self._open: dict[str, tuple[_Question, asyncio.Task[Any]]] = {}

    @property
    def has_news(self) -> bool:
        return any(task.done() for _, task in self._open.values())

    def collect(self, offline: Mapping[str, str]) -> tuple[dict[int, Sight], dict[str, str]]:
        """The sights that have come, and the queues that are now offline."""
        sights: dict[int, Sight] = {}
        silent = dict(offline)
        for queue, (_, task) in list(self._open.items()):
            if task.done():
                del self._open[queue]
                try:
                    sights |= task.result() or {}
                    silent.pop(queue, None)
                except ActivityError as error:
                    cause = error.cause
                    told = isinstance(cause, ApplicationError)
                    silent[queue] = (
                        str(getattr(cause, "message", "")) if told else "no worker answers"
                    )
        return sights, silent

    def send(self, due: Mapping[str, tuple[Order, ...]], state: State) -> None:
        """Orders are never left on an offline queue, where they would go stale."""
        wanted = {
            queue: tuple(
                (o, state.marks[o.key].sight) for o in orders if queue not in state.offline
            )
            for queue, orders in due.items()
        }
        for queue, (sent, task) in list(self._open.items()):
            if wanted.get(queue) != sent:
                task.cancel()
                del self._open[queue]
        for queue, question in wanted.items():
            if queue not in self._open:
                task = self._steer(queue, question) if question else _start_probe(queue)
                task.add_done_callback(_retrieve)
                self._open[queue] = question, task

    def _steer(self, queue: str, question: _Question) -> asyncio.Task[Any]:
        orders = tuple(order for order, _ in question)
        self.batches += 1
        batch = Batch(
            release=self._release,
            run=workflow.info().first_execution_run_id,
            number=self.batches,
            orders=orders,
            seen={order.key: sight for order, sight in question},
        )
        wants = "/".join(sorted({order.want for order in orders}))
        return workflow.start_activity(
            "release_steer",
            batch.model_dump(mode="json", exclude_defaults=True),
            result_type=dict[int, Sight],
            task_queue=queue,
            summary=f"{wants} {len(orders)} on {queue}",
            schedule_to_start_timeout=_SILENCE,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=8),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )


def _start_probe(queue: str) -> asyncio.Task[None]:
    """Temporal retries it, so an outage of any length adds nothing to the history."""

    async def probe() -> None:
        await workflow.sleep(_REST_SECONDS)
        await workflow.execute_activity(
            "release_probe",
            task_queue=queue,
            summary=f"wait for {queue}",
            start_to_close_timeout=_SILENCE,
            retry_policy=PATIENTLY,
        )

    return asyncio.create_task(probe())


def _retrieve(task: asyncio.Task[Any]) -> None:
    """Or the failure of one that was dropped would be logged."""
    if not task.cancelled():
        task.exception()
