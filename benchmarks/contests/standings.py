"""Samples side by side, as a table and as a plot."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.contenders import OURS
from benchmarks.contests.samples import TEMPORAL, Measure, Sample

type Row = dict[str, list[Sample]]

_PEERS = "Argo", "Argo, tuned"
_COLUMNS = OURS.name, TEMPORAL, *_PEERS
_BOUNDS = {(False, False): "{}", (False, True): "< {}", (True, False): "> {}", (True, True): "?"}
_COLOURS = {OURS.name: "#1f6feb", "Argo": "#b0b7c0", "Argo, tuned": "#6a737d"}


def table(samples: Iterable[Sample]) -> str:
    header = ("", "", "Ours", TEMPORAL, *_PEERS, "Ours ÷ Argo", "Target")
    return report.markdown(
        header, [_cells(*each) for each in _rows(samples).items() if OURS.name in each[1]]
    )


def plot(samples: Iterable[Sample], path: Path) -> None:
    """One panel for each measure that has a target against Argo."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    rows = {measure: row for measure, row in _rows(samples).items() if measure.of_default}
    figure = Figure(figsize=(9, 1.25 * -(-len(rows) // 2)), layout="constrained")
    for place, (measure, row) in enumerate(rows.items(), 1):
        axes = figure.add_subplot(-(-len(rows) // 2), 2, place)
        for column in (column for column in _COLOURS if column in row):
            low, middle, high = _spread(row[column])
            error = [[middle - low], [high - middle]]
            bar = axes.barh(column, middle, xerr=error, color=_COLOURS[column])
            axes.bar_label(bar, [_middle(row[column], measure.unit)], padding=4, fontsize=8)
        axes.set_title(f"{measure.subject}: {measure.what}", fontsize=9, loc="left")
        axes.invert_yaxis()
        axes.margins(x=0.25)
        axes.set_xticks([])
        axes.tick_params(length=0, labelsize=8)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "standings"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _rows(samples: Iterable[Sample]) -> dict[Measure, Row]:
    rows: dict[Measure, Row] = {}
    for sample in samples:
        rows.setdefault(sample.measure, {}).setdefault(sample.column, []).append(sample)
    return rows


def _cells(measure: Measure, row: Row) -> tuple[str, ...]:
    ours = _spread(row[OURS.name])[1]
    ratios, targets, met = [], [], True
    for peer, share in zip(_PEERS, (measure.of_default, measure.of_tuned), strict=True):
        if peer in row and (theirs := _spread(row[peer])[1]):
            bound = _BOUNDS[_cut_short(row[OURS.name]), _cut_short(row[peer])]
            ratios.append(bound.format(f"{ours / theirs:.2g}"))
            if share:
                targets.append(f"{share}")
                met &= ours <= share * theirs
    if measure.at_most is not None:
        targets.append(report.amount(measure.at_most, measure.unit))
        met &= ours <= measure.at_most
    met &= not _cut_short(row[OURS.name])
    verdict = f"≤ {', '.join(targets)}: {'met' if met else '**missed**'}" if targets else ""
    figures = (_with_spread(row[each], measure.unit) if each in row else "" for each in _COLUMNS)
    return measure.subject, measure.what, *figures, ", ".join(ratios), verdict


def _spread(samples: Sequence[Sample]) -> tuple[float, float, float]:
    values = [sample.value for sample in samples]
    return min(values), median(values), max(values)


def _cut_short(samples: Sequence[Sample]) -> bool:
    return any(sample.cut_short for sample in samples)


def _middle(samples: Sequence[Sample], unit: str) -> str:
    return f"{'over ' if _cut_short(samples) else ''}{report.amount(_spread(samples)[1], unit)}"


def _with_spread(samples: Sequence[Sample], unit: str) -> str:
    low, _, high = map(report.amount, _spread(samples))
    return _middle(samples, unit) + (f" ({low} to {high})" if low != high else "")
