"""`rollouts why`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from temporal_rollouts.cli import options

if TYPE_CHECKING:
    from temporal_rollouts.client import Rollouts, Why


@click.command()
@options.name
@click.option("--debug", is_flag=True, help="Give each node's verdict on a pod that has none.")
@options.with_client
async def why(client: Rollouts, name: str, debug: bool, as_json: bool) -> None:
    """Say what a rollout is waiting for, and what would unblock it."""

    answer = await client.why(name, debug=debug)
    options.say("\n".join(map(options.plain, _lines(answer))), answer, as_json)


def _lines(answer: Why) -> Iterator[str]:
    idle = "" if answer.causes else ", and is waiting for nothing"
    yield f"{answer.kind.lower()}/{answer.name} is {answer.phase}{idle}"
    for cause in answer.causes:
        others = len(cause.pods) - 1 if cause.kind != "drain" else 0
        yield ""
        yield f"{cause.kind}: {cause.what}" + (f" (and {others} more alike)" if others > 0 else "")
        yield f"  to unblock: {cause.fix}"
        for node, reasons in cause.nodes.items():
            yield f"  {node}: {', '.join(reasons) or 'no objection'}"
    for note in answer.notes:
        yield f"note: {note}"
