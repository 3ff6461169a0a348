"""`rollouts convert`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from temporal_rollouts.cli import options
from temporal_rollouts.cli.files import passing

if TYPE_CHECKING:
    from temporal_rollouts.spec.resources import Json


@click.command()
@click.argument("deployment", required=False)
@click.option(
    "-f",
    "--filename",
    "files",
    metavar="FILE",
    type=click.Path(),
    multiple=True,
    help="Read this, not the cluster.",
)
@click.option("--workload-ref", is_flag=True, help="Keep the Deployment, and borrow its template.")
@options.namespace
@options.context
@options.kubeconfig
def convert(
    deployment: str | None, files: Sequence[str], workload_ref: bool, **where: str | None
) -> None:
    """Print a Deployment as a Rollout. Nothing is written to the cluster.

    Autoscalers are pointed at the Rollout, and a file's other objects pass through.
    """
    import asyncio

    from temporal_rollouts.spec import conversion, kinds, lint, manifests

    if bool(deployment) == bool(files):
        raise click.UsageError("give either a Deployment's name or -f FILE")
    if files and any(where.values()):
        raise click.UsageError("-n, --context and --kubeconfig are for a Deployment in a cluster")
    given = (
        asyncio.run(_fetch(deployment, **where)) if deployment else [o for _, o in passing(files)]
    )
    converted = conversion.convert(given, workload_ref=workload_ref)
    if deployment:  # It is in the cluster already.
        converted = [obj for obj in converted if not conversion.is_deployment(obj)]
    for obj in filter(kinds.of, converted):
        lint.check("once converted", obj)
    for warning in conversion.warnings(given):
        options.complain("warning", warning)
    click.echo(manifests.dump(converted), nl=False)


async def _fetch(
    name: str, namespace: str | None, context: str | None, kubeconfig: str | None
) -> list[Json]:
    """The Deployment and its autoscalers."""
    import re

    from temporal_rollouts.errors import Refused
    from temporal_rollouts.kube.api import Api, Forbidden
    from temporal_rollouts.spec.conversion import as_written, scales
    from temporal_rollouts.spec.messages import NAME_PATTERN
    from temporal_rollouts.spec.resources import AUTOSCALERS
    from temporal_rollouts.spec.workloads import DEPLOYMENTS

    name = re.sub(r"^deploy(ments?)?(\.apps)?/", "", name)
    if not re.fullmatch(NAME_PATTERN, name):
        raise Refused(f"{name!r} is not a Deployment's name")
    async with Api.connect(kubeconfig, context, timeout=6) as api:
        namespace = namespace or api.namespace
        if not (found := await api.find(DEPLOYMENTS.path(namespace, name))):
            raise Refused(f"there is no Deployment {name!r} in namespace {namespace}")
        try:
            listed = await api.items(AUTOSCALERS.path(namespace))
        except Forbidden:
            click.echo("warning: may not list autoscalers; retarget any yourself", err=True)
            listed = []
    typed = (o | {"apiVersion": AUTOSCALERS.api_version, "kind": AUTOSCALERS.kind} for o in listed)
    return [as_written(obj) for obj in (found, *(each for each in typed if scales(each, found)))]
