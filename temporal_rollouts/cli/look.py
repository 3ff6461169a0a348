"""Commands that only read."""

from typing import TYPE_CHECKING

import click

from temporal_rollouts import garbage
from temporal_rollouts.cli import options
from temporal_rollouts.errors import RolloutsError

if TYPE_CHECKING:
    from temporal_rollouts.client import Rollouts


@click.command()
@options.name
@click.option("-w", "--watch", is_flag=True, help="Keep the view up to date.")
@options.with_client
async def get(client: Rollouts, name: str, watch: bool, as_json: bool) -> None:
    """Show a rollout's steps, time left, analyses, revisions and units."""
    from rich.live import Live

    from temporal_rollouts.cli import render

    if not watch:
        details = await client.get(name, with_units=True)
        options.say(render.text(render.details(details)), details, as_json)
    elif as_json or not render.console.is_terminal:
        async for details in client.follow(name):
            options.say(render.text(render.details(details)) + "\n", details, as_json)
    else:
        changes = client.follow(name)
        details = await anext(changes)
        # It is drawn afresh between changes too, which keeps the clocks running.
        with Live(
            console=render.console,
            refresh_per_second=2,
            get_renderable=lambda: render.details(details),
        ) as live:
            while True:
                details = await anext(changes)
                live.refresh()


@click.command("list")
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@options.with_client
async def list_(client: Rollouts, all_namespaces: bool, as_json: bool) -> None:
    """List rollouts of every kind."""
    from temporal_rollouts.cli import render

    with garbage.while_listing():
        found = await client.summaries(all_namespaces=all_namespaces)
    where = "any namespace" if all_namespaces else f"namespace {client.namespace}"
    text = render.fleet(found, all_namespaces) if found else f"no rollouts in {where}"
    options.say(text, found, as_json)


@click.command()
@options.name
@options.with_client
async def history(client: Rollouts, name: str, as_json: bool) -> None:
    """List the kept revisions, and who or what changed their course."""
    from temporal_rollouts.cli import render

    revisions = (await client.get(name)).revisions
    text = "\n\n".join(filter(None, (render.history(revisions), render.interventions(revisions))))
    options.say(text, revisions, as_json)


@click.command()
@options.name
@options.timeout
@options.with_client
async def status(client: Rollouts, name: str, timeout: str | None, as_json: bool) -> None:
    """Wait for a rollout to end. Exits 0 only if it is healthy."""
    import asyncio
    from contextlib import ExitStack, aclosing

    from rich.live import Live

    from temporal_rollouts.cli import render

    seconds, said = options.seconds(timeout), ""
    try:
        async with asyncio.timeout(seconds), aclosing(client.watch(name)) as changes:
            summary = await anext(changes)
            with ExitStack() as screen:
                if drawn := render.console.is_terminal and not as_json:
                    screen.enter_context(
                        Live(console=render.console, get_renderable=lambda: render.bar(summary))
                    )
                while summary.phase not in ("Healthy", "Degraded"):
                    if not (drawn or as_json) and said != (said := render.line(summary)):
                        click.echo(said)
                    summary = await anext(changes)
    except TimeoutError:
        raise RolloutsError(f"{client.ref(name)} is not healthy after {timeout}") from None
    if not drawn:
        options.say(render.line(summary), summary, as_json)
    raise click.exceptions.Exit(0 if summary.phase == "Healthy" else 1)
