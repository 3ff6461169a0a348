"""Writes wait their turn in the worker, but not behind slow ones, and an abort's never do."""

import asyncio
from collections import defaultdict

import pytest

from temporal_rollouts.kube import turnstile
from temporal_rollouts.kube.turnstile import PLACES, Turnstile, hurried_by
from temporal_rollouts.worker.queue import WorkQueue
from tests.support.waiting import consistently, eventually


@pytest.fixture
async def writes():
    """Starts writes that hang until they are cancelled, and lists those that have been sent."""

    class Writes:
        def __init__(self):
            self.gate, self.sent, self.tasks = Turnstile(), [], []
            self.urgent = defaultdict(asyncio.Event)

        def start(self, *names):
            self.tasks += [asyncio.create_task(self._write(name)) for name in names]

        async def _write(self, name):
            with hurried_by(self.urgent[name]):
                async with self.gate.passing():
                    self.sent.append(name)
                    await asyncio.Future()

    yield (made := Writes())
    for task in made.tasks:
        task.cancel()


async def test_an_abort_goes_past_the_queue(writes, monkeypatch):
    monkeypatch.setattr(turnstile, "SLOW_SECONDS", 3600)
    writes.start(*range(PLACES + 2))
    writes.urgent["abort"].set()
    writes.start("abort")
    await eventually(lambda: writes.sent, equals=[*range(PLACES), "abort"])

    writes.tasks[0].cancel()

    await eventually(lambda: writes.sent, equals=[*range(PLACES), "abort", PLACES])


async def test_a_write_that_turns_urgent_leaves_the_queue_and_takes_no_place(writes, monkeypatch):
    monkeypatch.setattr(turnstile, "SLOW_SECONDS", 3600)
    writes.start(*range(PLACES), "first", "hurried", "last", "left")
    await eventually(lambda: len(writes.sent), equals=PLACES)

    writes.urgent["hurried"].set()
    await eventually(lambda: writes.sent[PLACES:], equals=["hurried"])
    for task in writes.tasks[:2]:
        task.cancel()

    await eventually(lambda: writes.sent[PLACES:], equals=["hurried", "first", "last"])
    await consistently(lambda: "left" in writes.sent, equals=False, seconds=0.1)


async def test_a_slow_write_gives_up_its_place_once(writes, monkeypatch):
    monkeypatch.setattr(turnstile, "SLOW_SECONDS", 0)
    writes.start(*range(3 * PLACES))
    await eventually(lambda: len(writes.sent), equals=3 * PLACES)
    for task in writes.tasks:
        task.cancel()
    await asyncio.wait(writes.tasks)

    monkeypatch.setattr(turnstile, "SLOW_SECONDS", 3600)
    writes.start(*range(2 * PLACES))

    await eventually(lambda: len(writes.sent), equals=4 * PLACES)
    await consistently(lambda: len(writes.sent), equals=4 * PLACES, seconds=0.1)


async def test_only_urgent_work_begins_while_writes_are_backed_up(writes, monkeypatch):
    async def handle(key):
        handled.append(key)

    monkeypatch.setattr(turnstile, "SLOW_SECONDS", 3600)
    writes.start(*range(2 * PLACES + 1))
    await eventually(lambda: len(writes.sent), equals=PLACES)
    queue, handled = WorkQueue("test", handle, width=1, room=writes.gate.clear), []
    queue.add("ordinary")
    queue.add("abort", urgent=True)
    writes.tasks.append(asyncio.create_task(queue.run()))
    await eventually(lambda: handled, equals=["abort"])
    await consistently(lambda: handled, equals=["abort"], seconds=0.2)

    for task in writes.tasks[: 2 * PLACES]:
        task.cancel()

    await eventually(lambda: handled, equals=["abort", "ordinary"])


async def test_a_backlog_that_never_ends_lets_other_work_begin():
    async def write_for_ever():
        while True:
            async with gate.passing():
                await asyncio.sleep(0.001)

    gate = Turnstile()
    writers = [asyncio.create_task(write_for_ever()) for _ in range(5 * PLACES)]
    await asyncio.sleep(0)
    clearing = asyncio.create_task(gate.clear())
    await asyncio.sleep(0)
    assert not clearing.done()

    await eventually(clearing.done)
    for each in writers:
        each.cancel()


async def test_an_urgent_key_rests_too_until_it_is_woken():
    async def handle(key):
        handled.append(key)

    queue, handled = WorkQueue("test", handle, width=1), []
    running = asyncio.create_task(queue.run())
    queue.rest("large", 3600)
    for key in "large", "large", "small":
        queue.add(key, urgent=True)
    await eventually(lambda: handled, equals=["small"])

    queue.wake("large")

    await eventually(lambda: handled, equals=["small", "large"])
    running.cancel()
