"""What a scenario runs on: a fresh sandbox, with a worker in a process of its own."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from temporalio.client import Client

from benchmarks import meters
from benchmarks.contenders import OURS, ROLLOUTS, Contender
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube import crds
from temporal_rollouts.kube.api import Api
from temporal_rollouts.sandbox import Sandbox, kuberay, probes
from temporal_rollouts.sandbox.process import Process
from temporal_rollouts.spec.resources import LEASES

PATIENCE = 1800

_RUNNING = "ExecutionStatus='Running'"
_SETTLE_SECONDS = 2
_IDLE_SHARE = 0.15


@dataclass
class Stage:
    box: Sandbox
    api: Api
    env: dict[str, str]
    workers: list[Process] = field(default_factory=list)
    temporal: Client = field(init=False)

    @property
    def worker(self) -> Process:
        return self.workers[-1]

    async def start(self, contender: Contender, *flags: str, until: str | None = None) -> Process:
        """Returns when it leads, or has logged `until`."""
        # Nothing of the user's own set-up, such as a Temporal profile, may reach the programs.
        env = "/usr/bin/env", "-i", "POD_NAMESPACE=default", *map("=".join, self.env.items())
        process = Process(
            self.box.directory / f"logs/worker-{len(self.workers)}.log",
            [*env, *contender.command, *flags],
            lambda: probes.logs(process, contender.leads if until is None else until),
        )
        self.workers.append(process)
        await process.start()
        return process

    async def stop(self) -> None:
        """Leaves no Lease for the next controller to wait out."""
        await asyncio.gather(*(worker.kill() for worker in self.workers))
        await self.api.delete(LEASES.path("default"))

    @asynccontextmanager
    async def setting_up(self, contender: Contender) -> AsyncIterator[None]:
        """On leaving, the contender runs afresh with its own flags alone, and is at rest."""
        await self.start(contender, *contender.unthrottled)
        yield
        await self.stop()
        await self.start(contender)
        await self.comes_to_rest()

    async def comes_to_rest(self) -> None:
        """Until the controller and the API server have all but idled for a while."""
        async with asyncio.timeout(PATIENCE):
            while True:
                with meters.cpu_of(self.worker, self.box.apiserver) as used:
                    await self.settle()
                if sum(used.values()) < _IDLE_SHARE * _SETTLE_SECONDS:
                    return

    async def run(self, words: str) -> None:
        if await (await self._spawn(words, asyncio.subprocess.DEVNULL)).wait():
            raise RolloutsError(f"`{words}` failed")

    @asynccontextmanager
    async def dashboard(self) -> AsyncIterator[str]:
        """Gives its URL."""
        server = await self._spawn("rollouts dashboard --port=0", asyncio.subprocess.PIPE)
        try:
            assert server.stdout
            yield (await server.stdout.readline()).decode().strip()
        finally:
            server.terminate()
            await server.wait()

    async def _spawn(self, words: str, stdout: int) -> asyncio.subprocess.Process:
        program, *args = words.split()
        return await asyncio.create_subprocess_exec(
            ROLLOUTS if program == "rollouts" else program,
            *args,
            cwd=self.box.directory,
            env=self.env,
            stdout=stdout,
        )

    async def workflows_closed(self) -> None:
        """Temporal has no watch, so call this once the objects are healthy and little is left."""
        async with asyncio.timeout(PATIENCE):
            while (await self.temporal.count_workflows(_RUNNING)).count:
                await asyncio.sleep(0.1)

    async def history_events(self, workflow: str, since: datetime) -> list[int]:
        """For each object, over all the runs of its workflow."""
        await self.settle()  # Listings lag behind.
        events: Counter[str] = Counter()
        async for run in self.temporal.list_workflows(f"WorkflowType='{workflow}'"):
            if run.start_time >= since:
                events[run.id] += run.history_length
        return list(events.values())

    async def settle(self) -> None:
        """Lets the last of the set-up pass, so that none of it is measured."""
        await asyncio.sleep(_SETTLE_SECONDS)


@asynccontextmanager
async def empty(*, temporal: bool = True) -> AsyncIterator[Stage]:
    """With our CRDs and RayCluster, and no controller."""
    async with AsyncExitStack() as held:
        folder = Path(held.enter_context(TemporaryDirectory(prefix="rollouts-bench-")))
        box = await held.enter_async_context(Sandbox(folder, temporal=temporal))
        api = await held.enter_async_context(Api.connect(str(box.kubeconfig), timeout=PATIENCE))
        await crds.install(api)
        await kuberay.install(api)
        await box.notice_crds()
        stage = Stage(box, api, box.env)
        held.push_async_callback(stage.stop)
        stage.temporal = await Client.connect(box.temporal_address, lazy=True)
        yield stage


@asynccontextmanager
async def fresh() -> AsyncIterator[Stage]:
    async with empty() as stage:
        await stage.start(OURS)
        yield stage
