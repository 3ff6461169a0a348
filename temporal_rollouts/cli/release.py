"""`rollouts release`."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from temporal_rollouts import garbage
from temporal_rollouts.cli import files as manifests
from temporal_rollouts.cli import options
from temporal_rollouts.errors import Refused, RolloutsError

if TYPE_CHECKING:
    from temporal_rollouts.client import Rollouts
    from temporal_rollouts.client.releases import Releases


@click.group()
def release() -> None:
    """Release many rollouts, across clusters, as one."""


def _with_releases(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Runs an async command, passing it a client of Temporal alone."""

    @options.output
    @functools.wraps(command)
    def run(cluster: str | None = None, instance_id: str | None = None, **given: Any) -> None:
        with garbage.while_importing():
            import asyncio

            from temporal_rollouts.client.releases import Releases

        async def connected() -> None:
            async with Releases.connect(cluster=cluster, instance_id=instance_id) as releases:
                await command(releases, **given)

        asyncio.run(connected())

    return run


@release.command()
@options.files
@options.cluster
@click.option("--instance-id", metavar="NAME", help="The workers' --instance-id.")
@_with_releases
async def apply(releases: Releases, files: Sequence[str], as_json: bool) -> None:
    """Start a release. Applying the same one again does nothing.

    The workers of --cluster run it, and serve the targets that name no cluster.
    """
    from temporal_rollouts.spec.lint_release import is_release

    objects = manifests.passing(files)
    for source, obj in objects:
        if not is_release(obj):
            raise Refused(f"{source}: {obj['kind']} is not a Release; use: rollouts apply")
    results = []
    for _, document in objects:
        name, started = document["metadata"]["name"], await releases.apply(document)
        results.append({"release": name, "started": started})
        if not as_json:
            outcome = "started" if started else "unchanged: it was applied before"
            click.echo(f"release/{name} {outcome}")
    if as_json:
        options.say("", results, as_json)
    if any(each["started"] for each in results) and (warning := await releases.worker_warning()):
        options.complain("warning", warning)


@release.command()
@click.argument("name")
@click.option("-w", "--watch", is_flag=True, help="Keep the view up to date until the end.")
@_with_releases
async def get(releases: Releases, name: str, watch: bool, as_json: bool) -> None:
    """Show a release's waves, by cluster."""
    from rich.live import Live

    from temporal_rollouts.cli import release_view as view
    from temporal_rollouts.cli import render

    if not watch:
        latest = await releases.get(name)
        options.say(render.text(view.details(latest)), latest, as_json)
    elif render.console.is_terminal and not as_json:
        with Live(console=render.console, auto_refresh=False) as live:
            async for latest in releases.watch(name):
                live.update(view.details(latest, render.console.height), refresh=True)
    else:
        async for latest in releases.watch(name):
            options.say(render.text(view.details(latest)) + "\n", latest, as_json)


@release.command("list")
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True)
@_with_releases
async def list_(releases: Releases, limit: int, as_json: bool) -> None:
    """List the releases that Temporal retains."""
    from temporal_rollouts.cli import release_view as view

    found = await releases.summaries(limit)
    options.say(view.listing(found) if found else "no releases", found, as_json)


@release.command()
@click.argument("name")
@options.timeout
@_with_releases
async def status(releases: Releases, name: str, timeout: str | None, as_json: bool) -> None:
    """Wait for a release to end. Exits 0 only if every target is healthy."""
    import asyncio
    from contextlib import aclosing

    from temporal_rollouts.cli import release_view as view

    seconds, last = options.seconds(timeout), None
    try:
        async with asyncio.timeout(seconds), aclosing(releases.watch(name)) as changes:
            async for latest in changes:
                for line in () if as_json else view.news(last, latest):
                    click.echo(line)
                last = latest
    except TimeoutError:
        raise RolloutsError(f"release {name} has not ended after {timeout}") from None
    if as_json:
        options.say("", last, as_json)
    raise click.exceptions.Exit(0 if last and last.phase == "Healthy" else 1)


@release.command()
@click.argument("name")
@options.with_client
async def unlock(client: Rollouts, name: str, as_json: bool) -> None:
    """Free the targets of a release that is gone.

    It works on the kubeconfig's cluster, in every namespace unless -n names one. A target that was
    held goes on with its steps.
    """
    from temporal_rollouts.client.releases import Releases

    everywhere = not click.get_current_context().params["namespace"]
    async with Releases.connect() as releases:
        freed = await releases.unlock(name, client, all_namespaces=everywhere)
    text = "\n".join(f"{ref} unlocked" for ref in freed)
    options.say(text or f"release {name} has no claims here", freed, as_json)


def _command(verb: str, help_: str) -> None:
    @release.command(verb, help=help_)
    @click.argument("name")
    @click.option("--wave", metavar="NAME", default="", help="The wave that this is meant for.")
    @click.option("--by", metavar="WHO", default="", help="By default, your user name.")
    @_with_releases
    async def send(releases: Releases, name: str, wave: str, by: str, as_json: bool) -> None:
        latest = await releases.command(name, verb, wave=wave, by=by)
        options.say(f"release/{name}: {verb} accepted", latest, as_json)


_command("approve", "Let a wave begin, and record who said so.")
_command("pause", "Hold a release where it is.")
_command("resume", "Lift a pause.")
_command("promote", "Go past a pause, a bake or a failure.")
_command("promote-full", "Skip the current wave's steps and its bake.")
_command("abort", "Take every changed target back, last wave first.")
_command("retry", "Try the failed targets of a paused release again.")
