"""The `rollouts` command. Commands import what they need when they run, to keep `--help` quick."""

import gc

import click

from temporal_rollouts import garbage
from temporal_rollouts.cli import (
    convert,
    dashboard,
    doctor,
    examples,
    files,
    install,
    look,
    plan,
    release,
    sandbox,
    schema,
    shell,
    steer,
    why,
)
from temporal_rollouts.cli.options import complain
from temporal_rollouts.errors import RolloutsError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="temporal-rollouts")
def rollouts() -> None:
    """Progressive delivery for Kubernetes on durable Temporal workflows."""


for command in (
    *(
        files.apply,
        files.lint,
        plan.plan,
        install.crds,
        install.worker,
        doctor.doctor,
        sandbox.sandbox,
    ),
    *(look.get, look.history, look.list_, look.status, steer.set_, steer.undo, *steer.COMMANDS),
    *(why.why, release.release, dashboard.dashboard),
    *(convert.convert, schema.schema, shell.completion),
):
    rollouts.add_command(command)
examples.attach(rollouts)


def main(name: str | None = None) -> None:
    gc.set_threshold(garbage.USUAL_THRESHOLD)
    try:
        rollouts(prog_name=name)
    except RolloutsError as error:
        complain("error", error)
        raise SystemExit(1) from None
    finally:
        gc.freeze()  # The collections at exit would take a tenth of a second.


def kubectl_plugin() -> None:
    main("kubectl rollouts")


def kubectl_completion() -> None:
    shell.answer_kubectl(rollouts)
