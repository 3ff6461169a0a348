"""How a workflow runs a short write."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    FailureError,
    is_cancelled_exception,
)

MAX_HISTORY_EVENTS = 500  # A new Lease holder replays them all before it can abort.

PATIENTLY = RetryPolicy(
    initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=4)
)

_ONCE = RetryPolicy(maximum_attempts=1)
_SHORT_TRY = timedelta(seconds=2)


class Interrupted(Exception):
    """The call was given up. It may have taken effect, or may yet."""


async def call(
    name: str,
    *args: object,
    returns: Any,
    summary: str,
    unless: Callable[[], bool] = lambda: False,
) -> Any:
    """Tries a local activity, which is quickest, then an ordinary one until it works or `unless`.

    A local activity holds back signals, so it gets one short try. A final failure is raised as
    the activity's own ApplicationError.
    """
    options: dict[str, Any] = {"args": args, "result_type": returns, "summary": summary}
    try:
        return await workflow.execute_local_activity(
            name, start_to_close_timeout=_SHORT_TRY, retry_policy=_ONCE, **options
        )
    except FailureError as error:
        _raise_if_final(error)
    return await call_durably(name, *args, returns=returns, summary=summary, unless=unless)


async def call_durably(
    name: str,
    *args: object,
    returns: Any,
    summary: str,
    unless: Callable[[], bool] = lambda: False,
) -> Any:
    """An ordinary activity starts only once its arguments are in the history.

    Those of a local activity are lost with its workflow task, and are then worked out anew.
    """
    attempts = workflow.start_activity(
        name,
        args=args,
        result_type=returns,
        summary=summary,
        start_to_close_timeout=timedelta(seconds=10),
        retry_policy=PATIENTLY,
    )
    await workflow.wait_condition(lambda: attempts.done() or unless())
    if not attempts.done():
        attempts.cancel()
        await asyncio.gather(attempts, return_exceptions=True)
        raise Interrupted
    try:
        return attempts.result()
    except ActivityError as error:
        _raise_if_final(error)
        raise


def _raise_if_final(error: FailureError) -> None:
    cause = error.cause if isinstance(error, ActivityError) else error
    if isinstance(cause, ApplicationError) and cause.non_retryable:
        raise cause from None
    if is_cancelled_exception(error):
        raise error
