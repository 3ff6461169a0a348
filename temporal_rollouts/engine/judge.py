"""Is the canary worse than stable? A rank test that may be repeated at every measurement.

Importing this module imports scipy, which takes most of a second.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from temporal_rollouts.spec.analysis.judge import Rules
from temporal_rollouts.spec.analysis.measurement import Verdict

type Series = NDArray[np.float64]

_EXACT_PAIRS = 400
"""Beyond this many pairs the exact test is slow, and the normal curve is close to it."""


class Side(NamedTuple):
    median: float
    samples: int
    independent: int


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str
    canary: Side
    stable: Side
    effect: float
    """The canary's change from stable, as a share of stable. Positive is higher."""
    p: float
    threshold: float


def threshold(false_alarm_rate: float, look: int, planned: int | None) -> float:
    """This look's share of the rate. The shares add up to it, so looks may depend on each other."""
    if planned:  # An error makes no test and is not counted, so `look` may pass `planned`.
        return false_alarm_rate / planned
    return false_alarm_rate * (1 / math.sqrt(look) - 1 / math.sqrt(look + 1))


def judge(
    canary: Sequence[float], stable: Sequence[float], rules: Rules, look: int, planned: int | None
) -> Judgement:
    """Each side has at least one sample and no NaN, in the order that its source gave them."""
    new, old = np.array(canary, dtype=float), np.array(stable, dtype=float)
    sign = 1 if rules.worse == "higher" else -1
    run = 1 if rules.independent else _run_length(*_ranks(new, old))
    # A short window underestimates the run, so dependent samples have a handicap to clear as well.
    handicap = rules.min_effect * (1 - 1 / run)
    ranks = _ranks(sign * new, sign * old * (1 + handicap * np.sign(sign * old)))
    new_blocks, old_blocks = (_blocks(side, run) for side in ranks)
    ours = Side(float(np.median(new)), len(new), len(new_blocks))
    theirs = Side(float(np.median(old)), len(old), len(old_blocks))
    if ours.median == theirs.median:  # An error rate is mostly zero, even when it has grown.
        effect = _change(sum(canary) / len(new), sum(stable) / len(old))
    else:
        effect = _change(ours.median, theirs.median)
    p, limit = _p(new_blocks, old_blocks), threshold(rules.false_alarm_rate, look, planned)

    verdict: Verdict
    if min(len(new), len(old)) < rules.min_samples:
        verdict, reason = "Inconclusive", f"too few samples: each side needs {rules.min_samples}"
    elif _least_p(ours.independent, theirs.independent) > limit:
        verdict, reason = "Inconclusive", "too few independent samples to show any regression"
    elif p > limit:
        verdict, reason = "Successful", "the canary is not significantly worse"
    elif sign * effect < rules.min_effect:
        verdict, reason = "Successful", "the canary is worse by less than minEffect"
    else:
        verdict, reason = "Failed", "the canary is worse"
    return Judgement(verdict, reason, ours, theirs, effect, p, limit)


def _change(new: float, old: float) -> float:
    if new == old:
        return 0
    if old == 0 or math.isinf(old):
        return math.copysign(math.inf, new - old)
    return (new - old) / abs(old)


def _ranks(new: Series, old: Series) -> list[Series]:
    return np.split(stats.rankdata(np.concatenate([new, old])), [len(new)])


def _run_length(new: Series, old: Series) -> int:
    """How many neighbours say no more than one independent sample would."""
    # Sides of one length are likely to cover the same moments. Load that moves both of them makes
    # the test more cautious, so only what moves them apart needs allowing for.
    series = [new - old] if len(new) == len(old) else [new, old]
    return round(max(map(_correlation_time, series)))


def _correlation_time(series: Series) -> float:
    """One, plus twice the autocorrelations up to the first lag at which there is none."""
    centred = series - series.mean()
    if not centred.any():
        return 1
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(series))) ** 2)[: len(series)]
    leading = covariances[1 : np.argmax(covariances <= 0)]
    return float(1 + 2 * leading.sum() / covariances[0])


def _blocks(ranks: Series, run: int) -> Series:
    """The mean of each run of neighbours. Samples that are left over lengthen some runs."""
    count = max(1, len(ranks) // run)
    edges = np.arange(count + 1) * len(ranks) // count
    return np.add.reduceat(ranks, edges[:-1]) / np.diff(edges)


def _p(new: Series, old: Series) -> float:
    # Neither corrects for ties: that would make one error among many zeros look significant.
    if len(new) * len(old) <= _EXACT_PAIRS:
        return float(stats.mannwhitneyu(new, old, alternative="greater", method="exact").pvalue)
    return float(stats.ranksums(new, old, alternative="greater").pvalue)


@lru_cache(maxsize=1024)
def _least_p(new: int, old: int) -> float:
    """What the test gives when every sample of the canary is worse than all of stable's."""
    ranks = np.arange(new + old, dtype=float)
    return _p(ranks[old:], ranks[:old])
