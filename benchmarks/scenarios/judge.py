"""The built-in judge beside fixed thresholds, on simulated latencies. It needs no sandbox.

A sample is taken every 15 s. A look, once a minute, sees the last 15 minutes.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from benchmarks.report import Figure
from benchmarks.sizes import Sizes
from temporal_rollouts.engine.judge import Series, judge
from temporal_rollouts.spec.analysis.judge import Rules

WINDOW, STRIDE = 60, 4
REGRESSION = 1.2
LIMIT = 1.1
"""The fixed thresholds sit halfway to the regression, and know the usual latency exactly."""

type Noise = Callable[[Generator, int], Series]
"""The logarithm of latency over its usual value: a row for each series, a column for each time."""


def white(spread: float, pods: int = 1) -> Noise:
    return lambda rng, length: rng.normal(0, spread, (pods, length))


def heavy(rng: Generator, length: int) -> Series:
    return 0.15 * rng.standard_t(2, (1, length))


def windowed(rng: Generator, length: int) -> Series:
    """Like rate() over a minute, which shares three quarters of its data with the next sample."""
    return np.convolve(rng.normal(0, 0.3, length + 3), np.full(4, 1 / 4), "valid")[None]


def wandering(spread: float, memory: float) -> Noise:
    def noise(rng: Generator, length: int) -> Series:
        shocks = rng.normal(0, spread * np.sqrt(1 - memory**2), length)
        return lfilter([1], [1, -memory], shocks, zi=[memory * rng.normal(0, spread)])[0][None]

    return noise


def coarse(rng: Generator, length: int) -> Series:
    return np.log(np.ceil(4 * np.exp(rng.normal(0, 0.2, (1, length))) - 0.5).clip(1) / 4)


def uneven(spread: float, pods: int, summed: bool = False) -> Noise:
    """Each pod is always a little faster or slower than the rest."""

    def noise(rng: Generator, length: int) -> Series:
        rows = rng.normal(0, spread, (pods, 1)) + rng.normal(0, 0.1, (pods, length))
        return rows.mean(axis=0, keepdims=True) if summed else rows

    return noise


class World(NamedTuple):
    canary: Noise
    stable: Noise
    load: Noise = white(0)
    """Moves both sides alike."""
    planned: int | None = 10
    looks: int = 10
    instant: bool = False
    """A look sees one median for each pod, in place of its series."""
    assumed: bool = True
    """The judge's assumptions hold, so its false-alarm rate is a target."""


WORLDS = {
    "Quiet": World(white(0.05), white(0.05)),
    "Noisy": World(white(0.3), white(0.3)),
    "Heavy tails": World(heavy, heavy),
    "Ties": World(coarse, coarse),
    "Noisier canary": World(white(0.3), white(0.1)),
    "Drifting load": World(white(0.1), white(0.1), load=wandering(0.2, 0.99)),
    "Overlapping rate()": World(windowed, windowed),
    "Autocorrelated": World(wandering(0.15, 0.8), wandering(0.15, 0.8)),
    "Endless": World(windowed, windowed, planned=None, looks=30),
    "Pods 5% apart, summed": World(uneven(0.05, 2, True), uneven(0.05, 8, True)),
    "Pods 10% apart, a series each": World(uneven(0.1, 4), uneven(0.1, 12)),
    "Pods 10% apart, a sample each": World(uneven(0.1, 4), uneven(0.1, 12), instant=True),
    "Pods 10% apart, summed": World(uneven(0.1, 2, True), uneven(0.1, 8, True), assumed=False),
    "Slow wander": World(wandering(0.15, 0.95), wandering(0.15, 0.95), assumed=False),
}
_SERIES, _PODS = Rules(worse="higher"), Rules(worse="higher", independent=True, minSamples=3)


def _looks(world: World, rng: Generator, factor: float) -> Iterator[list[list[float]]]:
    length = WINDOW + STRIDE * (world.looks - 1)
    load = world.load(rng, length)
    sides = (
        factor * np.exp(load + world.canary(rng, length)),
        np.exp(load + world.stable(rng, length)),
    )
    for start in range(0, STRIDE * world.looks, STRIDE):
        seen = (side[:, start : start + WINDOW] for side in sides)
        yield [(np.median(s, axis=1) if world.instant else s.ravel()).tolist() for s in seen]


def trial(world: World, rng: Generator, factor: float) -> dict[str, int]:
    """The first look at which each method rolls back, and at which the judge is inconclusive."""
    first: dict[str, int] = {}
    rules = _PODS if world.instant else _SERIES
    for look, (canary, stable) in enumerate(_looks(world, rng, factor), 1):
        verdict = "judge" in first or judge(canary, stable, rules, look, world.planned).verdict
        happened = {
            "judge": verdict == "Failed",
            "inconclusive": verdict == "Inconclusive",
            "fixed limit": median(canary) > LIMIT,
            "fixed ratio": median(canary) > LIMIT * median(stable),
        }
        first = {what: look for what, did in happened.items() if did} | first
    return first


def simulate(name: str, trials: int) -> Iterator[Figure]:
    world, rng = WORLDS[name], np.random.default_rng(list(name.encode()))
    equal = Counter(what for _ in range(trials) for what in trial(world, rng, 1))
    slower = [trial(world, rng, REGRESSION) for _ in range(max(1, trials // 4))]
    for method in ("judge", "fixed limit", "fixed ratio"):
        target = 5 if method == "judge" and world.assumed else None
        yield Figure(name, f"{method}: false rollbacks", 100 * equal[method] / trials, "%", target)
        caught = [first[method] for first in slower if method in first]
        yield Figure(name, f"{method}: catches +20%", 100 * len(caught) / len(slower), "%")
        if caught:
            yield Figure(name, f"{method}: mean looks to catch it", sum(caught) / len(caught))
    yield Figure(name, "judge: ever inconclusive, equal", 100 * equal["inconclusive"] / trials, "%")


async def measure(sizes: Sizes) -> list[Figure]:
    return [figure for name in WORLDS for figure in simulate(name, sizes.trials)]
