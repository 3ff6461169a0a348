"""The trials that an update must pass. Each run belongs to one revision, attempt and step."""

from collections.abc import Iterator
from itertools import count

from temporal_rollouts.engine import revisions
from temporal_rollouts.engine.facts import Facts, Pause, Run, Slot, State, Undo
from temporal_rollouts.spec.analysis.measurement import FAILURES, VERDICTS
from temporal_rollouts.spec.analysis.references import Analysis
from temporal_rollouts.spec.experiment import ExperimentStep
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.steps import Plugin, Preview, Step

Request = Analysis | ExperimentStep | Plugin

_CAUSES = {
    Slot.STEP: "Step-based analysis phase error/failed",
    Slot.BACKGROUND: "Background analysis phase error/failed",
    Slot.PRE: "Blue/green pre-promotion analysis phase error/failed",
    Slot.POST: "Blue/green post-promotion analysis phase error/failed",
    Slot.EXPERIMENT: "Experiment analysis phase is error/failed",
}
_SUFFIXES = {Slot.BACKGROUND: "", Slot.PRE: "-pre", Slot.POST: "-post"}
_LONGEST_PREFIX = 200


def requests(intent: Intent) -> Iterator[tuple[Slot, Request]]:
    """All that the spec asks for, at any point."""
    yield from filter(None, map(_of_step, intent.steps))
    for slot, analysis in ((Slot.BACKGROUND, intent.background), (Slot.POST, intent.after_switch)):
        if analysis and analysis.templates:
            yield slot, analysis


def wanted(facts: Facts, state: State) -> dict[Slot, Request]:
    """What the spec asks for at this point."""
    intent = facts.intent
    found: dict[Slot, Request] = {}
    if state.abort or state.promoted or state.promote_full:
        return {}
    if state.step < len(intent.steps):
        found |= filter(None, [_of_step(intent.steps[state.step])])
    elif intent.after_switch and intent.after_switch.templates and not state.fast_rollback:
        found[Slot.POST] = intent.after_switch
    background = intent.background
    if (
        background
        and background.templates
        and (state.step >= background.starting_step or not intent.steps)
        and not revisions.within_rollback_window(facts, state)
    ):
        found[Slot.BACKGROUND] = background
    return found


def active(facts: Facts, state: State) -> dict[Slot, Run]:
    """The runs whose verdicts count. Under an invalid spec, those that were begun still do."""
    if not state.runs or state.abort or state.promoted or state.promote_full:
        return {}
    slots = state.runs if facts.blocker else wanted(facts, state)
    return {
        slot: run
        for slot, run in state.runs.items()
        if slot in slots and run.step in (None, state.step) and not run.waived
    }


def gate(facts: Facts, state: State) -> Slot | None:
    """The trial that this step waits for."""
    return next((slot for slot in wanted(facts, state) if slot is not Slot.BACKGROUND), None)


def awaited(facts: Facts, state: State) -> Slot | None:
    """The gate, once its trial has begun and until that is passed."""
    runs = active(facts, state).items()
    return next((s for s, run in runs if s is not Slot.BACKGROUND and not run.passed), None)


def follow(facts: Facts, state: State, now: float) -> tuple[State, str]:
    """Takes in the verdicts, and says why the update must be aborted, if it must."""
    if not (state.runs or state.doubt):
        return state, ""
    runs = {slot: _brought_up_to_date(facts, run) for slot, run in state.runs.items()}
    state, doubt = state._replace(runs=runs), None
    for slot, run in active(facts, state).items():
        trial = facts.trials.get(run.name)
        if run.phase in FAILURES:
            return state, ": ".join(filter(None, (_CAUSES[slot], trial and trial.message)))
        if trial is None and run.name in facts.taken:
            runs[slot] = run._replace(name=_name(facts, state, slot))
        elif run.phase == "Inconclusive" and run.held and not state.doubt:
            del runs[slot]  # Its pause was lifted, which asks for another run.
        elif run.phase == "Inconclusive":
            what = "Experiment" if slot is Slot.EXPERIMENT else "AnalysisRun"
            runs[slot], doubt = run._replace(held=True), Pause(f"Inconclusive{what}", now)
    return state._replace(doubt=doubt and (state.doubt or doubt)), ""


def begin(facts: Facts, state: State, slot: Slot, now: float) -> State:
    """Names the run. It is created once the status that names it is stored."""
    if slot not in wanted(facts, state) or current(state, slot):
        return state
    step = None if slot in (Slot.BACKGROUND, Slot.POST) else state.step
    return state._replace(runs={**state.runs, slot: Run(_name(facts, state, slot), step, now)})


def current(state: State, slot: Slot) -> Run | None:
    run = state.runs.get(slot)
    return run if run and run.step in (None, state.step) else None


def waive(facts: Facts, state: State) -> State:
    """A promote ends the analysis that the step waits for."""
    slot = awaited(facts, state)
    assert slot is not None
    return state._replace(runs={**state.runs, slot: state.runs[slot]._replace(waived=True)})


def tidy(facts: Facts, state: State) -> State:
    """Forgets the runs that are over. Blue-green's stay on show until the next update."""
    if not (state.runs or state.doubt):
        return state
    live = active(facts, state)
    kept = {
        slot: run
        for slot, run in state.runs.items()
        if slot in live
        or (run.waived and current(state, slot) and not state.abort and not state.promoted)
        or (slot in (Slot.PRE, Slot.POST) and (state.abort or state.promoted or run.passed))
    }
    doubted = any(run.held for run in live.values())
    return state._replace(runs=kept, doubt=state.doubt if doubted else None)


def blind(facts: Facts, state: State) -> bool:
    """The background analysis has had only errors. It is not passed by outrunning it."""
    run = active(facts, state).get(Slot.BACKGROUND)
    return bool(run and run.name in facts.trials and facts.trials[run.name].blind)


def owed_undos(facts: Facts, state: State) -> list[str]:
    """The runs of aborted attempts that are still to be taken back, last first."""
    owed = [
        trial
        for trial in facts.trials.values()
        if trial.undo in (Undo.DUE, Undo.NOW)
        or (
            trial.undo is Undo.POSSIBLE
            and trial.revision == state.revision
            and (state.abort or trial.attempt < state.attempt)
        )
    ]
    owed.sort(key=lambda trial: (trial.undo is Undo.NOW, trial.began), reverse=True)
    return [trial.name for trial in owed]


def to_redo(facts: Facts, state: State) -> dict[int, str]:
    """The activity steps still ahead whose work an abort takes back, each with its latest run."""
    owed = owed_undos(facts, state)
    ahead = [at for at, step in enumerate(facts.intent.steps) if at >= state.step and step.plugin]
    return {
        trial.step: trial.name
        for trial in sorted(facts.trials.values(), key=lambda trial: trial.began)
        if trial.step is not None
        and trial.step in ahead
        and trial.hash == state.current
        and (trial.undo in (Undo.DONE, Undo.FAILED) or trial.name in owed)
    }


def _of_step(step: Step) -> tuple[Slot, Request] | None:
    if step.analysis and step.analysis.templates:
        return Slot.PRE if isinstance(step, Preview) else Slot.STEP, step.analysis
    if step.experiment:
        return Slot.EXPERIMENT, step.experiment
    return (Slot.STEP, step.plugin) if step.plugin else None


def _brought_up_to_date(facts: Facts, run: Run) -> Run:
    trial = facts.trials.get(run.name)
    return run._replace(phase=trial.phase) if trial and run.phase not in VERDICTS else run


def _name(facts: Facts, state: State, slot: Slot) -> str:
    """Counting from the attempt keeps clear of earlier runs that the cache may not show yet."""
    suffix = _SUFFIXES.get(slot, f"-{state.step}")
    base = f"{facts.name[:_LONGEST_PREFIX].rstrip('.-')}-{state.current}-{state.revision}{suffix}"
    joint = "-" if slot is Slot.EXPERIMENT else "."
    names = (f"{base}{joint}{n}" if n else base for n in count(state.attempt))
    return next(name for name in names if name not in facts.trials and name not in facts.taken)
