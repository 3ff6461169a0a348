"""Figures, and the table that shows them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    subject: str
    measure: str
    value: float
    unit: str = ""
    at_most: float | None = None
    grid: str = ""
    """The title of a table in which its subject is a column."""

    @property
    def missed(self) -> bool:
        return self.at_most is not None and self.value > self.at_most

    def cells(self) -> tuple[str, ...]:
        target = ""
        if self.at_most is not None:
            verdict = "**missed**" if self.missed else "met"
            target = f"≤ {amount(self.at_most, self.unit)}: {verdict}"
        return self.subject, self.measure, amount(self.value, self.unit), target


def amount(number: float, unit: str = "") -> str:
    digits = f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
    return f"{digits} {unit}".rstrip()


def percentile(samples: Sequence[float], percent: int) -> float:
    """By nearest rank, so that it is always a value that was measured."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def tables(figures: Sequence[Figure]) -> Iterator[str]:
    for title in dict.fromkeys(figure.grid for figure in figures):
        some = [figure for figure in figures if figure.grid == title]
        header = ("Scenario", "Measure", "Result", "Target")
        yield _grid(title, some) if title else markdown(header, [each.cells() for each in some])


def _grid(title: str, figures: Sequence[Figure]) -> str:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for each in figures:
        rows[each.measure][each.subject] = (
            amount(each.value, each.unit) + ", **missed**" * each.missed
        )
    subjects = list(dict.fromkeys(figure.subject for figure in figures))
    cells = [(name, *(row.get(subject, "") for subject in subjects)) for name, row in rows.items()]
    return markdown((title, *subjects), cells)


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = tuple("-" * width for width in widths)
    return "\n".join(
        f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |"
        for row in (header, rule, *rows)
    )
