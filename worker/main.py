"""The worker's life: stand by, lead for as long as the Lease holds, and stop cleanly."""

import asyncio
import gc
import os
import secrets
import socket
import time
from contextlib import suppress

import structlog

from temporal_rollouts import garbage
from temporal_rollouts.activities.converge import Converger, Outcome
from temporal_rollouts.activities.notices.bulletin import Bulletin
from temporal_rollouts.activities.notices.courier import Courier
from temporal_rollouts.activities.notices.herald import Herald
from temporal_rollouts.activities.progress_link import ProgressLink, connect
from temporal_rollouts.activities.providers import http
from temporal_rollouts.activities.providers.activity import Errands
from temporal_rollouts.activities.release import orphans
from temporal_rollouts.activities.release.ovens import Oven
from temporal_rollouts.activities.release.steward import Steward
from temporal_rollouts.activities.release.targets import Targets
from temporal_rollouts.activities.rollout import Activities
from temporal_rollouts.activities.search import Search
from temporal_rollouts.activities.trials.clerk import Clerk
from temporal_rollouts.activities.trials.examiner import Examiner
from temporal_rollouts.activities.trials.measuring import Measuring
from temporal_rollouts.activities.trials.tender import Tended
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube.api import Api, Forbidden, Invalid, NotFound
from temporal_rollouts.kube.events import Recorder
from temporal_rollouts.kube.owner import Stored
from temporal_rollouts.kube.turnstile import Turnstile
from temporal_rollouts.spec.analysis.kinds import TRIALS
from temporal_rollouts.spec.analysis.measurement import VERDICTS
from temporal_rollouts.spec.kinds import ROLLOUT
from temporal_rollouts.spec.messages import Ref
from temporal_rollouts.spec.notices import PREFIX
from temporal_rollouts.spec.resources import NAMESPACES
from temporal_rollouts.tasks import race, until_signalled
from temporal_rollouts.worker import health
from temporal_rollouts.worker.catalog import Catalog
from temporal_rollouts.worker.lease import Lease
from temporal_rollouts.worker.metrics import Metrics, count_request
from temporal_rollouts.worker.nudger import Nudger, Outage
from temporal_rollouts.worker.polling import guard_queue, poll_as_leader, poll_shared
from temporal_rollouts.worker.queue import WorkQueue
from temporal_rollouts.worker.sdk_metrics import SdkMetrics
from temporal_rollouts.worker.settings import Settings

# A pass reads every unit, so a pass for each unit's change would cost their number squared.
_REST_PER_THOUGHT = 15
_SETTLING_SECONDS = 3
_AT_REST = ("Healthy", *VERDICTS)

log = structlog.get_logger()


async def run(settings: Settings) -> None:
    """Serves until SIGINT or SIGTERM."""
    gc.freeze()
    async with Api.connect(settings.kubeconfig, settings.context, timeout=15) as api:
        await until_signalled(Worker(api, settings).serve())
    log.info("stopped")


class Worker:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._settings = settings
        self._name = f"{os.getpid()}@{socket.gethostname()}#{secrets.token_hex(3)}"
        self._lease = Lease(api, settings.home, settings.scope.task_queue, self._name)
        self._turnstile = Turnstile()
        paced = api.paced(self._turnstile)
        self._api = paced.guarded(self._lease.check)
        self._unguarded = api
        self._recorder = Recorder(paced)
        self._catalog = Catalog(self._api, self._recorder, settings)
        self._bulletin = Bulletin(api, settings.secret_namespace or api.namespace)
        self._metrics = Metrics(self._catalog, settings.scope.task_queue)
        self._recorder.on_event = self._metrics.count_event
        api.tell(count_request)

    async def serve(self) -> None:
        settings, catalog = self._settings, self._catalog
        extras = [SdkMetrics().run] if settings.temporal_metrics else []
        async with health.serving(settings.listen, self._metrics.scrape, catalog.is_ready):
            await race(self._work(), *(job() for job in extras))

    async def _work(self) -> None:
        events = asyncio.create_task(self._recorder.run())
        listing = asyncio.create_task(self._spare_the_listing())
        try:
            await race(self._catalog.run(), self._bulletin.run(), self._take_turns_leading())
        finally:
            listing.cancel()
            await self._lease.release()
            await self._recorder.flush()
            events.cancel()

    async def _spare_the_listing(self) -> None:
        with garbage.while_listing():
            await self._catalog.until(self._catalog.is_full)

    async def _take_turns_leading(self) -> None:
        client = await connect(f"{self._name}/{await self._home_uid()}")
        link = self._metrics.link = ProgressLink(client, self._settings.scope)
        await race(guard_queue(link), self._lead_when_able(link), self._share_work(link))

    async def _share_work(self, link: ProgressLink) -> None:
        settings, api = self._settings, self._unguarded
        await self._catalog.until(self._catalog.is_serving)
        async with http.connect() as fetch:
            measuring = Measuring(
                api,
                fetch,
                Errands(link, settings.allowed_queues),
                settings.namespace,
                settings.scope.instance_id,
                settings.secret_namespace or api.namespace,
            )
            courier = Courier(self._bulletin, fetch, self._recorder, self._catalog.find)
            await poll_shared(link, [measuring.measure, courier.notify], settings.version)

    async def _lead_when_able(self, link: ProgressLink) -> None:
        catalog = self._catalog
        with suppress(TimeoutError):  # A kind that it may not list never gets there.
            async with asyncio.timeout(_SETTLING_SECONDS):
                await catalog.until(lambda: catalog.is_complete() or any(catalog.early_aborts()))
        while True:
            # A worker with nothing to serve must not keep the Lease from one that has.
            await catalog.until(catalog.is_serving)
            await self._bulletin.ready.wait()  # Or default subscribers would miss the first events.
            log.info("standing by", lease=f"{self._settings.home}/{link.scope.task_queue}")
            term = await self._lease.acquire()
            log.info("leading", term=term)
            with self._metrics.leading():
                idle = catalog.until(lambda: not catalog.is_serving())
                await race(self._lease.hold(), self._lead(link, term), idle)
            if catalog.is_serving():
                log.warning("the Lease has lapsed")
            else:
                log.warning("nothing is left to serve")
                await self._lease.release()

    async def _lead(self, link: ProgressLink, term: str) -> None:
        catalog = self._catalog
        examiner = Examiner(catalog.docket, self._settings.allowed_queues)
        herald = Herald(self._bulletin, link, self._recorder)
        notices: WorkQueue[Ref] = WorkQueue("notify", herald.hand_over, width=4)
        converger = Converger(self._api, catalog, examiner, self._recorder, term, herald)
        clerk = Clerk(catalog.docket, catalog.tenders)
        passes: WorkQueue[Ref] = WorkQueue(
            "converge",
            lambda ref: (clerk if ref.kind in TRIALS else converger).converge(ref),
            width=8,  # More would only lengthen the queue of writes, where nothing merges.
            room=self._turnstile.clear,
        )

        def show_outage(stopped: bool) -> None:
            converger.stopped = clerk.stopped = stopped
            for obj in catalog.objects():
                if obj.status.get("phase") not in _AT_REST:
                    passes.add(obj.ref)  # An abort is urgent, and so goes ahead of these.

        def report(trouble: str | None) -> None:
            self._lease.report(trouble)
            outage.note(trouble, time.monotonic())

        outage, nudger = Outage(show_outage), Nudger(link, report, self._turnstile.clear)

        def hear(ref: Ref, outcome: Outcome | Tended, was_turn: bool) -> None:
            obj = catalog.find(ref)
            passes.add_later(ref, outcome.again_in, urgent=bool(obj and obj.retreating))
            if (
                isinstance(outcome, Outcome)
                and (rest := _REST_PER_THOUGHT * outcome.thought) > 0.02
            ):
                passes.rest(ref, min(rest, 1))
            nudger.hear(ref, outcome, was_turn)

        def hurry(obj: Stored) -> None:
            passes.add(obj.ref, urgent=True)
            passes.wake(obj.ref)
            converger.hurry(obj.ref)

        def look_at(obj: Stored) -> None:
            if obj.aborting:
                hurry(obj)
            else:
                passes.add(obj.ref, urgent=obj.retreating)

        def look_at_subscribers() -> None:
            for obj in catalog.objects():
                if any(key.startswith(PREFIX) for key in obj.annotations):
                    passes.add(obj.ref)

        herald.on_waiting, herald.on_handed = notices.add, passes.add
        self._bulletin.on_change = look_at_subscribers
        converger.on_outcome = clerk.on_outcome = hear
        converger.around_pass = clerk.around_pass = self._metrics.measuring
        converger.on_failure = converger.vigil.on_change = passes.add
        catalog.on_change, catalog.on_alarm = look_at, hurry
        nudger.is_behind = lambda: passes.crowded or not catalog.is_full()
        self._recorder.must_wait = lambda: passes.crowded or nudger.crowded
        for obj in sorted(catalog.objects(), key=lambda obj: obj.status.get("phase") in _AT_REST):
            look_at(obj)
            if obj.status.get("phase") not in (None, *_AT_REST):
                nudger.inherited.add(obj.ref)
        search = Search(link.client)
        activities = Activities(self._api, converger, link, self._settings.namespace, search)
        oven = Oven(catalog.docket)
        targets = Targets(self._api, converger, link, oven, passes.add, self._settings.namespace)
        served = [
            *activities.all(),
            *Steward(targets, self._bulletin.for_releases).all(),
            clerk.tend,
        ]
        sweep = asyncio.create_task(self._sweep())
        try:
            await race(
                passes.run(),
                nudger.run(),
                search.run(),
                notices.run(),
                converger.vigil.run(),
                orphans.watch(targets),
                poll_as_leader(link, served, self._settings.version),
            )
        finally:
            sweep.cancel()
            catalog.on_change = catalog.on_alarm = lambda _: None
            self._bulletin.on_change = lambda: None
            self._recorder.must_wait = lambda: False

    async def _sweep(self) -> None:
        """We set no finalizers, so a Rollout may have gone unseen between two terms."""
        while True:
            try:
                if served := self._catalog.kinds.get(ROLLOUT.name):
                    return await served.driver.sweep(self._settings.namespace)
            except RolloutsError as error:
                log.warning("cannot release deleted Rollouts' traffic", error=str(error))
                if isinstance(error, Forbidden | Invalid):
                    return None
            await asyncio.sleep(2)

    async def _home_uid(self) -> str:
        while True:
            try:
                home = await self._api.get(NAMESPACES.path(name=self._settings.home))
                return str(home["metadata"]["uid"])
            except NotFound:
                raise
            except RolloutsError as error:
                log.warning("cannot read the Lease's namespace", error=str(error))
                await asyncio.sleep(1)
