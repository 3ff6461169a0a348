"""Runs contests and scenarios one after another, and prints their figures as Markdown tables."""

import asyncio
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import click
import orjson
import uvloop

from benchmarks import contenders, report
from benchmarks.contests import CONTESTS, canaries, standings
from benchmarks.contests.samples import Measure, Sample
from benchmarks.scenarios import SCENARIOS
from benchmarks.sizes import Sizes
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.sandbox import programs

COUNT = click.IntRange(min=1)
FILE = click.Path(dir_okay=False, path_type=Path)
PROGRAM = click.Path(
    exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path
)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*CONTESTS, *SCENARIOS]))
@click.option("--peer", type=PROGRAM, help="An Argo Rollouts controller to run beside ours.")
@click.option("--only", multiple=True, help="Run just this contender, such as ours.")
@click.option("--keep", type=FILE, help="Add samples to this file, and report on all that it has.")
@click.option("--plot", type=FILE, help="Draw the contests to this SVG file.")
@click.option("--rounds", type=click.IntRange(min=0), default=Sizes.rounds, help="Of each contest.")
@click.option("--give-up", type=COUNT, help="Seconds after which a fleet's update is cut short.")
@click.option("--rollouts", type=COUNT, default=Sizes.rollouts, help="Objects in a fleet.")
@click.option("--resting", type=COUNT, default=Sizes.resting, help="Objects at rest.")
@click.option("--pods", type=COUNT, default=Sizes.pods, help="Pods of each object.")
@click.option("--squad", type=COUNT, default=Sizes.squad, help="Of a small Squad or Ray fleet.")
@click.option("--signals", type=COUNT, default=Sizes.signals, help="Signals to each workflow type.")
@click.option("--repeats", type=COUNT, default=Sizes.repeats, help="Runs of each command.")
@click.option("--trials", type=COUNT, default=Sizes.trials, help="Simulated rollouts of each kind.")
@click.option("--runs", type=COUNT, default=Sizes.runs, help="Simultaneous analysis runs.")
@click.option("--clusters", type=COUNT, default=Sizes.clusters, help="Random clusters for fit.")
@click.option("--targets", type=COUNT, default=Sizes.targets, help="Of the smaller release.")
@click.option("--rows", type=COUNT, default=Sizes.rows, help="Rollouts on the dashboard.")
def main(
    names: Sequence[str],
    only: Sequence[str],
    peer: Path | None,
    keep: Path | None,
    plot: Path | None,
    **counts: int,
) -> None:
    """Run the named contests and scenarios, or all of them, each on a fresh sandbox."""
    if peer:
        _confine_to_loopback()
    sizes, field = Sizes(**counts), [contenders.OURS, *(contenders.argos(peer) if peer else ())]
    field = [each for each in field if each.name in only or not only]
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    samples = _kept(keep) if keep and keep.exists() else []
    figures: list[report.Figure] = []
    try:
        for name in names or (*CONTESTS, *SCENARIOS):
            click.echo(f"measuring {name}...", err=True)
            if name in CONTESTS:
                uvloop.run(_collect(CONTESTS[name](field, sizes), samples, keep))
            else:
                figures += uvloop.run(SCENARIOS[name](sizes))
    except RolloutsError as error:
        raise click.ClickException(str(error)) from None
    finally:  # A late failure does not lose what came before.
        samples += list(canaries.growth(samples, sizes))
        for table in samples and standings.table(samples), *report.tables(figures):
            click.echo(f"\n{table}\n" if table else "", nl=False)
        click.echo(f"\n{cores} cores; load average {load:.1f} at the start.")
    if plot:
        standings.plot(samples, plot)


async def _collect(found: AsyncIterator[Sample], samples: list[Sample], keep: Path | None) -> None:
    async for sample in found:
        samples.append(sample)
        if keep:
            await asyncio.to_thread(keep.write_bytes, orjson.dumps(samples, default=tuple))


def _kept(path: Path) -> list[Sample]:
    return [Sample(Measure(*measure), *rest) for measure, *rest in orjson.loads(path.read_bytes())]


def _confine_to_loopback() -> None:
    """Argo's controller listens on every address, so all runs in a network namespace of its own."""
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return
    if not (shutil.which("unshare") and shutil.which("ip")):
        raise click.ClickException("--peer needs `unshare` and `ip`; install util-linux, iproute2")
    uvloop.run(programs.install())
    script = 'ip link set lo up && exec "$@"'
    os.execvp("unshare", ["unshare", "-rn", "sh", "-c", script, "-", *sys.orig_argv])


if __name__ == "__main__":
    main()
