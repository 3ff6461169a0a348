"""Runs the demo's commands in a sandbox, shows them, and checks what comes of them."""

import asyncio
import os
import signal
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

from exporter import Exporter
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.rule import Rule
from rich.text import Text
from view import Pod, View

from temporal_rollouts.cli import render
from temporal_rollouts.client import Rollouts
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube import crds
from temporal_rollouts.kube.api import Api
from temporal_rollouts.sandbox import Sandbox, probes, programs, prometheus
from temporal_rollouts.sandbox.process import Process
from temporal_rollouts.spec.kinds import EVERY_KIND, ROLLOUT
from temporal_rollouts.spec.resources import PODS
from temporal_rollouts.tasks import race

_CHECKOUT = Path(__file__).resolve().parent.parent
_PATIENCE = 30
_FRAME_SECONDS = 0.15

console = Console(highlight=False)


class Show:
    def __init__(
        self, box: Sandbox, api: Api, client: Rollouts, app: str, exporter: Exporter, metrics: str
    ) -> None:
        self._api, self._client, self._app, self._exporter = api, client, app, exporter
        # Nothing of the user's own set-up, such as a Temporal profile, may reach the commands.
        self._env = box.env | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{box.env['PATH']}",
            "HOME": str(box.directory),
            "ARGO_ROLLOUTS_PROMETHEUS_ADDRESS": metrics,
        }
        self.worker: Process = Process(
            box.directory / "logs/worker.log",
            ["/usr/bin/env", "-i", *map("=".join, self._env.items()), "rollouts", "worker"],
            lambda: probes.logs(self.worker, "standing by"),
        )

    async def run(self, *lines: str, prints: str = "") -> None:
        """Runs one shell command, which must succeed and print what is given."""
        command = " \\\n    ".join(lines)
        await _prompt(command)
        code, output = await self._shell(command)
        _aside(output)
        if code or prints not in output:
            wrong = f"exited with status {code}" if code else f"did not print {prints}"
            raise RolloutsError(f"`{' '.join(lines)}` {wrong}")

    async def expect(
        self,
        meaning: str,
        phase: str,
        ready: Mapping[str, int],
        failing: Mapping[str, int] | None = None,
    ) -> None:
        """Waits for this phase and exactly these pods, counted by image."""
        pods = Counter({Pod(image, "ready"): count for image, count in ready.items()})
        pods.update({Pod(image, "failing"): count for image, count in (failing or {}).items()})
        try:
            async with asyncio.timeout(_PATIENCE):
                while not ((view := await self._look()) and view.shows(phase, pods)):
                    await asyncio.sleep(_FRAME_SECONDS)
        except TimeoutError:
            console.print(await self._look())
            raise RolloutsError(f"waited {_PATIENCE} s in vain for: {meaning}") from None
        console.print(Text(f"✓ {meaning}", "green"))
        if not console.is_terminal:
            console.print(f"\n{indent(render.text(view), '    ')}\n", markup=False, soft_wrap=True)
        await _beat(2)

    async def crds_are_served(self) -> None:
        for kind in EVERY_KIND.values():
            if kind.resource.group == ROLLOUT.resource.group:
                while not await crds.discover(self._api, kind.resource):
                    await asyncio.sleep(0.05)

    async def simulate_requests(self, error_rates: Mapping[str, float]) -> None:
        """From now on, this share of the requests to each image's pods fails."""
        self._exporter.error_rates = error_rates
        faults = ", ".join(f"{rate:.0%} fail on {image}" for image, rate in error_rates.items())
        _aside(
            "Prometheus is real. The requests are simulated: a sample exporter makes them up\n"
            f"for each pod that is ready in the cluster, and {faults}."
        )
        try:
            await asyncio.wait_for(self._exporter.scraped.wait(), _PATIENCE)
        except TimeoutError:
            raise RolloutsError(f"Prometheus did not scrape in {_PATIENCE} s") from None
        await _beat(3)

    async def start_worker(self) -> None:
        await _prompt("rollouts worker &")
        await self.worker.start()
        _aside(f"[1] {self.worker.pid}")

    async def kill_worker(self) -> None:
        await self.run(f"kill -9 {self.worker.pid}")
        with suppress(RolloutsError):
            await self.worker.watch()

    async def keep_in_view(self) -> None:
        """Keeps the app at the foot of the terminal, under what is printed."""
        with Live(console=console, auto_refresh=False) as live:
            while True:
                live.update(self._frame(await self._look()), refresh=True)
                await asyncio.sleep(_FRAME_SECONDS)

    async def _look(self) -> View | None:
        namespace = self._client.namespace
        if not await self._api.find(ROLLOUT.resource.path(namespace, self._app)):
            return None
        pods = await self._api.items(PODS.path(namespace))
        return View(await self._client.get(self._app), Counter(map(Pod.of, pods)))

    def _frame(self, view: View | None) -> RenderableType:
        worker = Text("no worker", "bold red")
        if self.worker.running:
            leads = "leading" in self.worker.output()
            worker = Text(f"worker {self.worker.pid} {'leads' if leads else 'waits for the Lease'}")
        return Group(Text(), Rule(worker, style="dim"), view or Text("no rollout yet", "dim"))

    async def _shell(self, command: str) -> tuple[int, str]:
        shell = await asyncio.create_subprocess_shell(
            command,
            cwd=_CHECKOUT,
            env=self._env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,  # So that a whole pipeline can be stopped.
        )
        try:
            output, _ = await asyncio.wait_for(shell.communicate(), _PATIENCE)
        except TimeoutError:
            raise RolloutsError(f"`{command}` did not end in {_PATIENCE} s") from None
        finally:
            if shell.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
                await shell.wait()
        return await shell.wait(), output.decode()


type Act = Callable[[Show], Awaitable[None]]


def perform(app: str, acts: Sequence[Act]) -> None:
    """Plays the acts, each under its docstring as a title. Exits non-zero if one goes wrong."""
    try:
        asyncio.run(_perform(app, acts))
    except RolloutsError as error:
        sys.exit(f"error: {error}")
    except asyncio.CancelledError, KeyboardInterrupt:
        sys.exit("Interrupted. The sandbox is stopped.")
    console.print("\nEvery outcome was checked, and the sandbox is stopped.", style="bold green")
    console.print("For one of your own, run: .venv/bin/rollouts sandbox")


async def _perform(app: str, acts: Sequence[Act]) -> None:
    playing = asyncio.current_task()
    assert playing
    for stop in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, playing.cancel)

    if not (programs.installed() and programs.installed("prometheus")):
        console.print("Downloading Kubernetes, Temporal and Prometheus from conda-forge, once...")
    console.print("Starting Kubernetes, Temporal and Prometheus.")
    console.print("Only the nodes, and the requests to their pods, are simulated.")
    async with AsyncExitStack() as held:
        folder = Path(held.enter_context(TemporaryDirectory(prefix="rollouts-demo-")))
        box = await held.enter_async_context(Sandbox(folder, ui=True))
        console.print(f"While this runs, Temporal's UI is at {box.temporal_ui}")
        api = await held.enter_async_context(Api.connect(str(box.kubeconfig)))
        client = await held.enter_async_context(Rollouts.connect(kubeconfig=str(box.kubeconfig)))
        exporter = Exporter(api)
        target = await held.enter_async_context(exporter.serving())
        metrics = await held.enter_async_context(
            prometheus.running(folder / "metrics", target, every="500ms")
        )
        console.print(f"and Prometheus's is at {metrics}")
        show = Show(box, api, client, app, exporter, metrics)
        held.push_async_callback(show.worker.kill)
        live_view = [show.keep_in_view()] if console.is_terminal else []
        await race(_play(show, acts), box.watch(), exporter.run(), *live_view)


async def _play(show: Show, acts: Sequence[Act]) -> None:
    for number, act in enumerate(acts, 1):
        console.print(Text(f"\n{number}/{len(acts)}  {act.__doc__}", "bold magenta"))
        await _beat(1)
        await act(show)


async def _prompt(command: str) -> None:
    console.print(Text.assemble(("$ ", "cyan"), (command, "bold")), soft_wrap=True)
    await _beat(0.4 + len(command) / 100)


def _aside(output: str) -> None:
    for line in output.splitlines():
        console.print(Text(f"  {line}", "dim"), soft_wrap=True)


async def _beat(seconds: float) -> None:
    """Time to read, if anyone is watching."""
    if console.is_terminal:
        await asyncio.sleep(seconds)
