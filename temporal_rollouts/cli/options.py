"""The options that commands share, and how a command gets its client."""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

from temporal_rollouts import garbage
from temporal_rollouts.cli import shell

if TYPE_CHECKING:
    from temporal_rollouts.client import Ref, Rollouts

name = click.argument("name", shell_complete=shell.names)
namespace = click.option("-n", "--namespace", metavar="NAME", help="By default, the context's.")
kubeconfig = click.option("--kubeconfig", metavar="FILE", help="Instead of $KUBECONFIG.")
context = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")
cluster = click.option(
    "--cluster",
    metavar="NAME",
    envvar="ROLLOUTS_CLUSTER",
    show_envvar=True,
    help="This cluster's name, where several share a Temporal namespace.",
)
output = click.option(
    "-o",
    "--output",
    "as_json",
    type=click.Choice(["text", "json"]),
    default="text",
    callback=lambda _, __, value: value == "json",
    help="The output format.",
)
files = click.option(
    "-f",
    "--filename",
    "files",
    metavar="FILE",
    type=click.Path(readable=False),
    multiple=True,
    required=True,
    help="A YAML or JSON file, a folder of them, or - for standard input. May be repeated.",
)
timeout = click.option(
    "--timeout", metavar="TIME", help="Give up after this long, as in 90s or 10m."
)


def seconds(timeout: str | None) -> float | None:
    from temporal_rollouts.spec.times import duration

    try:
        return duration(timeout or 0) or None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--timeout") from None


def connection(command: Callable[..., None]) -> Callable[..., None]:
    return namespace(context(kubeconfig(cluster(output(command)))))


def with_client(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Runs an async command, passing it a connected client."""

    @connection
    @functools.wraps(command)
    def run(namespace: str | None, **options: Any) -> None:
        with garbage.while_importing():
            import asyncio

            from temporal_rollouts.client import Rollouts

        where = {name: options.pop(name) for name in ("context", "kubeconfig", "cluster")}

        async def connected() -> None:
            async with Rollouts.connect(namespace, **where) as client:
                await command(client, **options)

        asyncio.run(connected())

    return run


def say(text: str, data: object, as_json: bool) -> None:
    if as_json:
        import pydantic_core

        text = pydantic_core.to_json(data, indent=2).decode()
    click.echo(text)


def plain(words: str) -> str:
    """What comes from a cluster or a file must not reach the terminal as control codes."""
    return words if words.isprintable() else "".join(c if c.isprintable() else " " for c in words)


def complain(level: str, what: object) -> None:
    lines = map(plain, str(what).split("\n"))
    click.echo(f"{level}: " + "\n".join(lines), err=True)


async def warn_if_no_worker(client: Rollouts, name: str | Ref) -> None:
    if warning := await client.worker_warning(name):
        complain("warning", warning)
