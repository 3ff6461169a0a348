"""A contest runs each controller in turn, several times. Name it here, and it runs."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from benchmarks.contenders import Contender
from benchmarks.contests import canaries, failover, rest
from benchmarks.contests.samples import Sample
from benchmarks.sizes import Sizes

CONTESTS: dict[str, Callable[[Sequence[Contender], Sizes], AsyncIterator[Sample]]] = {
    "small-fleet": partial(canaries.contest, canaries.SMALL, aborts=True),
    "fleet": partial(canaries.contest, 1),
    "large-fleet": partial(canaries.contest, canaries.LARGE, aborts=True),
    "failover": failover.contest,
    "rest": rest.contest,
}
