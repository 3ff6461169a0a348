"""Measurements, and what else crosses Temporal for a trial. Fields may be added, not changed."""

from typing import Literal

from temporal_rollouts.spec.messages import Message, Ref

type Verdict = Literal["Successful", "Inconclusive", "Error", "Failed"]
type RunPhase = Literal["Pending", "Running"] | Verdict

FAILURES: tuple[Verdict, ...] = ("Error", "Failed")
VERDICTS: tuple[Verdict, ...] = ("Successful", "Inconclusive", *FAILURES)
"""From best to worst."""


class Measurement(Message):
    phase: RunPhase
    value: str = ""
    message: str = ""
    started_at: str = ""
    finished_at: str = ""
    resume_at: str = ""
    metadata: dict[str, str] = {}


class Task(Message):
    """Work that needs no Lease. It names the run and no more, since its spec may hold secrets."""

    ref: Ref
    uid: str
    act: Literal["measure", "resume", "stop", "undo"]
    metric: str = ""
    number: int = 0


class Finding(Message):
    task: Task
    measurement: Measurement | None
    """None if the run no longer wanted it."""


class Round(Message):
    """What a trial's workflow brings to its turn."""

    ref: Ref
    findings: tuple[Finding, ...] = ()
    begun: tuple[Task, ...] = ()
    """What the workflow that this one continues would have had to stop."""


class Agenda(Message):
    """What it takes away."""

    phase: RunPhase | None
    """None if the object is gone."""
    open: bool = False
    due: tuple[tuple[Task, float], ...] = ()
    """Each with the seconds until it is due."""
    wait: float | None = None
    """Until the next turn, if nothing else happens."""
