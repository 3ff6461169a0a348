"""How quick the dashboard is with a large fleet, in Chromium. Only one object has pods."""

import asyncio
import shutil
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import batched
from statistics import median

from benchmarks.contenders import OURS
from benchmarks.fleet import Fleet
from benchmarks.report import Figure
from benchmarks.sizes import Sizes
from benchmarks.stage import PATIENCE, empty
from benchmarks.workloads import CANARY, PAUSING
from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube.owner import INSTANCE_LABEL

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
_AT_ONCE = 20
# Each is timed by the page, up to the end of the frame that shows the result.
_PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
_FIRST_PAINT = f"""async () => {{
    while (!document.querySelector("a.row")) await new Promise(requestAnimationFrame);
    {_PAINTED} return performance.now();
}}"""
_FILTER = f"""async (text) => {{
    const [input, start] = [document.querySelector("input"), performance.now()];
    input.value = text;
    input.dispatchEvent(new Event("input"));
    {_PAINTED} return performance.now() - start;
}}"""
_OPEN = f"""async () => {{
    const start = performance.now();
    document.querySelector("a.row").click();
    const shows = (text) => document.body.textContent.includes(text);
    while (!shows("To unblock") || !shows("Revision 2")) await new Promise(requestAnimationFrame);
    {_PAINTED} return performance.now() - start;
}}"""
_PRESS = f"""async ([verb, next]) => {{
    const button = (key) => document.querySelector(`[data-key=${{key}}][aria-disabled=false]`);
    const start = performance.now();
    button(verb).click();
    const answered = () => !document.querySelector("#toast .busy");
    while (!answered() || !button(next)) await new Promise(requestAnimationFrame);
    {_PAINTED} return performance.now() - start;
}}"""


async def measure(sizes: Sizes) -> list[Figure]:
    from playwright.async_api import async_playwright

    if not (chromium := shutil.which("chromium")):
        raise RolloutsError("the dashboard scenario needs chromium on PATH")
    async with empty() as stage, async_playwright() as playwright, AsyncExitStack() as held:
        await stage.start(OURS, "--instance-id=live")
        live = replace(PAUSING, labels={INSTANCE_LABEL: "live"})
        async with Fleet.deployed(stage.api, live, 1, sizes.pods, prefix="live") as fleet:
            await fleet.set_new_image()
            await fleet.all_show(lambda obj: obj["status"]["phase"] == "Paused")
        names, path = [f"shop-{n}" for n in range(1, sizes.rows)], CANARY.resource.path("default")
        for some in batched(names, _AT_ONCE, strict=False):
            await asyncio.gather(*(stage.api.create(path, CANARY.manifest(n, 0)) for n in some))
        browser = await playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        page = await browser.new_page(viewport={"width": 1440, "height": 900})
        await stage.settle()

        start = time.perf_counter()
        await page.goto(await held.enter_async_context(stage.dashboard()))
        await page.get_by_text(f"of {sizes.rows:,}").wait_for(timeout=PATIENCE * 1000)
        cold = time.perf_counter() - start

        paints = []
        for _ in range(sizes.repeats):
            await page.reload(wait_until="commit")
            paints.append(await page.evaluate(_FIRST_PAINT))
        typed = [names[-1][:length] for length in range(len(names[-1]) + 1)] * sizes.repeats
        filters = [await page.evaluate(_FILTER, text) for text in typed]
        await page.evaluate(_FILTER, "")
        drawn = await page.locator("a.row").count()
        await page.evaluate(_FILTER, "live")
        opened = await page.evaluate(_OPEN)
        verbs = [["pause", "resume"], ["resume", "pause"]] * sizes.repeats
        presses = [await page.evaluate(_PRESS, pair) for pair in verbs]
    subject = f"Dashboard, with {sizes.rows} Rollouts"
    return [
        Figure(subject, "From the command's start to a full list", cold, "s"),
        Figure(subject, "From loading the page to painted rows, median", median(paints), "ms"),
        Figure(subject, "From a key in the filter to painted rows, median", median(filters), "ms"),
        Figure(subject, "The same, slowest", max(filters), "ms"),
        Figure(subject, "Rows that exist as elements", drawn),
        Figure(subject, "From a click on a row to its page, with why it waits", opened, "ms"),
        Figure(subject, "From Pause or Resume to the new state, median", median(presses), "ms"),
    ]
