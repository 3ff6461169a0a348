"""`plan`: what applying manifests would lead to."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from temporal_rollouts.cli import options
from temporal_rollouts.cli.files import read_valid

if TYPE_CHECKING:
    from temporal_rollouts.client.forecasts import Forecast


@click.command()
@options.files
@click.option("--offline", is_flag=True, help="Use no cluster, and leave out the fit.")
@options.connection
def plan(
    files: Sequence[str], offline: bool, as_json: bool, namespace: str | None, **connection: Any
) -> None:
    """Show what applying manifests would do, and whether it fits.

    Nothing is written. Exits 1 if the cluster has no room for the peak.
    """
    import asyncio

    from temporal_rollouts.cli import render, render_plan
    from temporal_rollouts.client import Rollouts, planning

    manifests = [obj for _, obj in read_valid(files)]

    async def online() -> Forecast:
        async with Rollouts.connect(namespace, timeout=30, **connection) as client:
            return await client.plan(*manifests)

    found = (
        planning.offline(manifests, namespace or "default") if offline else asyncio.run(online())
    )
    options.say("" if as_json else render.text(render_plan.forecast(found)), found, as_json)
    if found.fit and found.fit.verdict == "no":
        raise SystemExit(1)
