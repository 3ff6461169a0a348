"""Commands that change a rollout's course."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from temporal_rollouts.cli import options

if TYPE_CHECKING:
    from temporal_rollouts.client import Rollouts
    from temporal_rollouts.spec.messages import Verb


@click.group("set")
def set_() -> None:
    """Change part of a template."""


@set_.command()
@options.name
@click.argument("pairs", metavar="CONTAINER=IMAGE...", nargs=-1, required=True)
@options.with_client
async def image(client: Rollouts, name: str, pairs: Sequence[str], as_json: bool) -> None:
    """Start a rollout of new images."""
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(f"{malformed[0]!r} is not of the form CONTAINER=IMAGE")
    images = {container: image for container, _, image in (pair.partition("=") for pair in pairs)}
    summary = await client.set_images(name, images)
    options.say(f"{summary.ref}: {'unchanged' if summary.seen else 'image set'}", summary, as_json)
    await options.warn_if_no_worker(client, name)


@click.command()
@options.name
@click.option("--to-revision", type=click.IntRange(min=0), help="By default, the previous one.")
@options.with_client
async def undo(client: Rollouts, name: str, to_revision: int | None, as_json: bool) -> None:
    """Roll out an earlier revision again."""
    revision = await client.undo(name, to_revision)
    back = f"going back to revision {revision.number} ({', '.join(revision.images)})"
    options.say(f"{client.ref(name)}: {back}", revision, as_json)
    await options.warn_if_no_worker(client, name)


@click.command()
@options.name
@click.option("--in", "delay", metavar="TIME", default="0", help="Start later, as in 30s or 2h.")
@options.with_client
async def restart(client: Rollouts, name: str, delay: str, as_json: bool) -> None:
    """Replace a Rollout's pods, with no new revision. Needs no Temporal."""
    from temporal_rollouts.spec import times, values

    try:
        seconds = times.duration(values.seconds_or_units(delay))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--in") from None
    summary = await client.restart(name, after=seconds)
    when = f"restarts in {delay}" if seconds else "restarting"
    options.say(f"{summary.ref}: {when}", summary, as_json)
    await options.warn_if_no_worker(client, name)


def _command(verb: Verb, help_: str) -> click.Command:
    @click.command(verb, help=help_)
    @options.name
    @click.option("--reason", metavar="TEXT", default="", help="Why, for `history`.")
    @click.option("--by", metavar="WHO", default="", help="By default, your Kubernetes user name.")
    @options.with_client
    async def send(
        client: Rollouts, name: str, by: str, reason: str, as_json: bool, full: bool = False
    ) -> None:
        status = await client.command(name, "promote-full" if full else verb, by=by, reason=reason)
        where = "" if verb == "abort" else f"; now {status.phase} at {status.position}"
        options.say(f"{status.ref}: {verb} accepted{where}", status, as_json)
        if verb == "abort":
            await options.warn_if_no_worker(client, name)

    if verb == "promote":
        send.params.insert(1, click.Option(["--full"], is_flag=True, help="As promote-full."))
    return send


COMMANDS = [
    restart,
    _command("pause", "Hold a rollout where it is."),
    _command("resume", "Lift a manual pause."),
    _command("promote", "End the current pause, or the analysis that the step waits for."),
    _command("promote-full", "Skip all remaining steps."),
    _command("abort", "Go back to the stable revision. Needs no Temporal."),
    _command("retry", "Start an aborted update again."),
]
