"""The benchmark runs, and judges its samples rightly. Nothing here is timed."""

import sys

import pytest

from benchmarks.contenders import OURS, argos
from benchmarks.contests import canaries, standings
from benchmarks.contests.samples import Measure, Sample, in_turns
from benchmarks.sizes import Sizes
from tests.support.given import run

TIME = Measure("fleet", "time", "s", of_default=0.5, of_tuned=1)


def row(ours, default, tuned, cut_short=None):
    columns = {"ours": ours, "Argo": default, "Argo, tuned": tuned}
    samples = [
        Sample(TIME, column, value, column == cut_short)
        for column, values in columns.items()
        for value in values
    ]
    return [cell.strip() for cell in standings.table(samples).splitlines()[-1].split("|")[3:-1]]


def test_the_median_is_judged_and_the_spread_is_shown():
    assert row([10, 40, 12], [24], [12]) == [
        *("12 s (10 to 40)", "", "24 s", "12 s"),
        *("0.5, 1", "≤ 0.5, 1: met"),
    ]


@pytest.mark.parametrize(
    ("default", "tuned", "cut_short"), [(23, 12, None), (24, 11, None), (24, 12, "ours")]
)
def test_a_loss_to_either_argo_or_an_unfinished_run_is_a_miss(default, tuned, cut_short):
    assert "missed" in row([12], [default], [tuned], cut_short)[-1]


def test_a_run_that_was_cut_short_is_shown_as_a_bound():
    assert row([12], [48], [12], "Argo")[2:5] == ["over 48 s", "12 s", "< 0.25, 1"]


def test_growth_pairs_each_round_of_the_two_fleets():
    runs = (100, 2), (1000, 20), (200, 5), (100, 4), (1000, 48)
    samples = [
        Sample(Measure(f"{size:,} canaries", "controller's CPU"), "ours", cpu) for size, cpu in runs
    ]

    assert [each.value for each in canaries.growth(samples, Sizes(rollouts=200))] == [10, 12]


def test_every_other_round_is_in_reverse():
    default, tuned = argos("controller")

    assert list(in_turns([OURS, default, tuned], 2)) == [OURS, default, tuned, tuned, default, OURS]


@pytest.mark.journey
async def test_a_small_contest_runs_to_its_table_and_plot(tmp_path):
    plot = tmp_path / "plot.svg"
    options = "--rollouts=2", "--rounds=1", f"--plot={plot}"

    result = await run(sys.executable, "-m", "benchmarks", "large-fleet", *options)

    assert result.code == 0, result.err
    assert "abort to traffic restored, p99" in result.out
    assert "10 canaries: until all are healthy" in plot.read_text()
