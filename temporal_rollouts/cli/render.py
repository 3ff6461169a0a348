"""Rollouts as text. What comes from the cluster is never read as markup or terminal codes."""

import time
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.text import Text

from temporal_rollouts.cli.options import plain
from temporal_rollouts.client import Details, MetricView, RevisionView, Summary, TrialView
from temporal_rollouts.spec.messages import Branch
from temporal_rollouts.spec.times import epoch, spelt

console = Console(highlight=False, soft_wrap=True)

_COLOURS = {"Healthy": "green", "Progressing": "cyan", "Paused": "yellow", "Degraded": "red"}
_VERDICTS = {"Successful": "green", "Inconclusive": "yellow", "Failed": "red", "Error": "red"}
_LONGEST_VALUE, _LONGEST_MESSAGE = 60, 200
_MOST_PARTS, _BAR_WIDTH = 8, 24


def text(view: RenderableType) -> str:
    with console.capture() as captured:
        console.print(view)
    return captured.get().rstrip("\n")


def details(rollout: Details) -> RenderableType:
    title = Text.assemble(
        (str(rollout.ref), "bold"), "  ", (rollout.phase, f"bold {_COLOURS[rollout.phase]}")
    )
    lines = [title]
    if rollout.message:
        lines.append(Text(plain(rollout.message), "dim"))
    lines.append(Text(f"{rollout.desired} desired, {rollout.total} current, {_counts(rollout)}"))
    if weights := rollout.weights:
        canary = 100 * weights.canary / (weights.canary + weights.stable)
        note = "" if weights.verified else " (not yet in effect)"
        lines.append(Text(f"traffic: {100 - canary:g}% stable, {canary:g}% canary{note}"))
    if rollout.deadline_at:
        lines.append(Text(f"deadline: {_left(rollout.deadline_at)} left to make progress"))
    if rollout.steps:
        lines.append(Text())
    for index, step in enumerate(map(plain, rollout.steps)):
        if index == rollout.step and not rollout.aborted_at:
            left = rollout.pause_ends_at and f"  {_left(rollout.pause_ends_at)} left"
            lines.append(Text(f"  ▶ {step}{left}", f"bold {_COLOURS[rollout.phase]}"))
        else:
            done = index < rollout.step
            lines.append(Text(f"  {'✓' if done else '·'} {step}", "green" if done else "dim"))
    if rollout.trials:
        lines += [Text(), *(line for trial in rollout.trials for line in _trial(trial, ""))]
    header, *rows = history(rollout.revisions).splitlines()
    lines += [Text(), Text(header, "dim")]
    for row, revision in zip(rows, rollout.revisions, strict=True):
        going = revision.scale_down_at and f"  scales down in {_left(revision.scale_down_at)}"
        lines.append(Text.assemble((row, "bold" if revision.role else ""), (going, "yellow")))
        lines += _branches(revision.units, "", revision.more_units)
    if draining := [name for revision in rollout.revisions for name in revision.draining]:
        lines += [Text(), Text("Still in use, and waited for:", "yellow")]
        lines += (Text(f"  {name}") for name in draining[:_MOST_PARTS])
        if len(draining) > _MOST_PARTS:
            lines.append(Text(f"  and {len(draining) - _MOST_PARTS} more", "dim"))
    return Group(*lines)


def line(rollout: Summary) -> str:
    under_way = rollout.seen and rollout.updating and not rollout.aborted_at
    where = f" at {plain(rollout.position)}" if under_way and rollout.steps else ""
    why = f": {plain(rollout.message)}" if rollout.message else ""
    return f"{rollout.phase}{where}{why} ({_counts(rollout)} of {rollout.desired})"


def bar(rollout: Summary) -> Text:
    """Each step has an equal share, as has the final rollout, which fills as units are updated."""
    done = rollout.step if rollout.seen else 0.0
    if rollout.seen and rollout.step >= len(rollout.steps):
        done += min(rollout.updated, rollout.available, rollout.desired) / max(1, rollout.desired)
    full = int((_BAR_WIDTH - 1) * done / (len(rollout.steps) + 1))
    full = _BAR_WIDTH if rollout.phase == "Healthy" else full
    clock = ""
    if rollout.pause_ends_at:
        clock = f"{_left(rollout.pause_ends_at)} left"
    elif rollout.deadline_at:
        clock = f"deadline in {_left(rollout.deadline_at)}"
    filled = ("█" * full, _COLOURS[rollout.phase]), ("░" * (_BAR_WIDTH - full), "dim")
    words = Text.assemble(*filled, f"  {clock}\n", line(rollout))
    return Text("\n").join(words.wrap(console, console.width))


def _left(until: str) -> str:
    return spelt(epoch(until) - time.time())


def fleet(rollouts: Iterable[Summary], with_namespace: bool) -> str:
    header = ("NAMESPACE", "NAME", "PHASE", "REVISION", "STEP", "UPDATED", "AVAILABLE", "MESSAGE")
    rows = [
        (
            r.namespace,
            f"{r.kind.lower()}/{r.name}",
            r.phase,
            r.revision,
            f"{min(r.step + 1, len(r.steps))}/{len(r.steps)}" if r.steps else "-",
            f"{r.updated}/{r.desired}",
            f"{r.available}/{r.desired}",
            r.message,
        )
        for r in rollouts
    ]
    return table([row[0 if with_namespace else 1 :] for row in (header, *rows)])


def history(revisions: Iterable[RevisionView]) -> str:
    header = ("REVISION", "ROLE", "READY", "HASH", "CREATED", "IMAGES", "CAUSE")
    rows = [
        (
            r.number,
            r.role,
            f"{r.ready}/{r.desired}",
            r.hash,
            r.created,
            ", ".join(r.images),
            r.cause,
        )
        for r in revisions
    ]
    return table([row if any(r[-1] for r in rows) else row[:-1] for row in (header, *rows)])


def interventions(revisions: Iterable[RevisionView]) -> str:
    header = ("TIME", "REVISION", "STEP", "ACTION", "BY", "VIA", "REASON")
    found = sorted((each for r in revisions for each in r.interventions), key=lambda each: each.at)
    rows = [
        (f"{e.at[:19]}Z", e.revision, e.step + 1, e.action, e.by or "unknown", e.via, e.reason)
        for e in found
    ]
    return table([header, *rows]) if rows else ""


def _trial(trial: TrialView, indent: str) -> Iterator[Text]:
    # A run's message only repeats what its metrics say.
    measured = any(metric.phase != "Pending" for metric in trial.metrics)
    yield Text.assemble(
        (f"{indent}{trial.kind.lower()}/{plain(trial.name)}", "bold"),
        (f"  {plain(trial.role)}  ", "dim"),
        _verdict(trial.phase),
        (f"  {brief(trial.message, _LONGEST_MESSAGE)}" if trial.message and not measured else ""),
    )
    width = max((len(metric.name) for metric in trial.metrics), default=0)
    for metric in trial.metrics:
        name = f"{indent}  {plain(metric.name).ljust(width)}  "
        yield Text.assemble(name, _verdict(metric.phase), _readings(metric))
    for run in trial.runs:
        yield from _trial(run, f"{indent}  ")


def _readings(metric: MetricView) -> str:
    counts = {
        "passed": metric.successful,
        "failed": metric.failed,
        "inconclusive": metric.inconclusive,
        "erred": metric.error,
    }
    parts = (
        "(dry run)" if metric.dry_run else "",
        ", ".join(f"{count} {word}" for word, count in counts.items() if count),
        metric.value and f"last: {brief(metric.value, _LONGEST_VALUE)}",
        brief(metric.message, _LONGEST_MESSAGE),
    )
    return "".join(f"  {part}" for part in parts if part)


def _verdict(phase: str) -> tuple[str, str]:
    return plain(phase), _VERDICTS.get(phase, "cyan")


def brief(words: str, longest: int) -> str:
    return plain(words if len(words) <= longest else f"{words[: longest - 1]}…")


def _branches(branches: Sequence[Branch], indent: str, more: int = 0) -> Iterator[Text]:
    more += max(0, len(branches) - _MOST_PARTS)
    for branch in branches[:_MOST_PARTS]:
        last = branch is branches[-1] and not more
        joint, below = ("└─ ", "   ") if last else ("├─ ", "│  ")
        troubled = not (branch.children or branch.note.startswith("ready"))
        note = f"  {branch.kind}, {brief(branch.note, _LONGEST_MESSAGE)}"
        name = (plain(branch.name), "" if branch.kind == "pod" else "bold")
        yield Text.assemble((indent + joint, "dim"), name, (note, "yellow" if troubled else "dim"))
        yield from _branches(branch.children, indent + below)
    if more:
        yield Text(f"{indent}└─ and {more} more", "dim")


def _counts(rollout: Summary) -> str:
    return f"{rollout.updated} updated, {rollout.available} available"


def table(rows: Sequence[Sequence[object]]) -> str:
    """Plain columns, as kubectl's are: they suit grep, and stay quick for thousands of rows."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)
