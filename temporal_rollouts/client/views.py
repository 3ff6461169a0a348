"""What the client returns."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import Field

from temporal_rollouts.engine import journal, mending, progress, record, steps, summary
from temporal_rollouts.engine.facts import Facts, Revision, Stage, State
from temporal_rollouts.errors import Refused
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec import workloads
from temporal_rollouts.spec.messages import Binding, Branch, Cause, Message, Phase, Status
from temporal_rollouts.spec.resources import Json, dig
from temporal_rollouts.spec.times import timestamp

type Role = Literal["stable", "canary", "active", "preview", ""]

_UNSEEN = "waiting for a worker to see the latest change"


class Summary(Status):
    desired: int
    total: int
    updated: int
    ready: int
    available: int
    seen: bool
    """A worker has seen the latest change. Until then the phase is `Progressing`."""
    pause_ends_at: str = ""
    """When the step's pause ends by itself. Times are RFC 3339, and empty if no clock runs."""
    deadline_at: str = ""
    """When the update is late, unless it makes progress first."""

    @classmethod
    def of(cls, owner: Owner) -> Self:
        owner = replace(owner, status=mending.mended(owner.status))
        state = record.read(owner.status)
        intent, _ = owner.read(state.replicas)
        fields = dict(summary.status(owner.ref, owner.uid, intent, owner.status, state))
        seen = str(owner.status.get("observedGeneration")) == str(owner.generation)
        seen &= state.abort == (state.stage is Stage.ABORTED)
        if owner.workload_ref:
            # One that was deleted and made again counts its generations afresh.
            same = fields["blocked"] or owner.unreadable or state.digest in ("", intent.digest)
            seen &= bool(same) and _workload_seen(owner)
        if not seen:
            fields |= {"phase": "Progressing", "message": _UNSEEN}
        elif not fields["blocked"]:
            facts = Facts(intent, {})
            fields["pause_ends_at"] = _moment(steps.pause_end(facts, state))
            fields["deadline_at"] = _moment(progress.deadline(facts, state))
        return cls(**fields, **state.counts._asdict(), desired=intent.replicas, seen=seen)

    @classmethod
    def listed(cls, owner: Owner) -> Self:
        """One whose status is not ours to read must not hide the others."""
        try:
            return cls.of(owner)
        except Refused as refusal:
            blank = cls.of(replace(owner, status={}))
            return blank.model_copy(update={"phase": "Degraded", "message": str(refusal)})


def _moment(seconds: float | None) -> str:
    return timestamp(seconds) if seconds else ""


def _workload_seen(owner: Owner) -> bool:
    noted = owner.annotations.get(workloads.GENERATION)
    latest = noted if owner.unreadable else owner.workload_generation
    return owner.status.get(workloads.OBSERVED_GENERATION) == latest


class Intervention(Message):
    """Something that changed an update's course."""

    at: str
    revision: int
    """A revision gets a new number each time that it comes back."""
    step: int
    action: str
    """A command's verb, or `rollback`."""
    via: str
    """`command`, `patch`, `engine` or `release`."""
    by: str
    """Self-declared for a command, and the field manager for a patch. Empty if unknown."""
    reason: str


class RevisionView(Message):
    number: int
    hash: str
    role: Role
    images: tuple[str, ...]
    desired: int
    ready: int
    created: str
    cause: str = ""
    draining: tuple[str, ...] = ()
    """The units that are being waited for, since they are still in use."""
    scale_down_at: str = ""
    """When it loses the pods that it keeps for a quick way back."""
    interventions: tuple[Intervention, ...] = ()
    """The latest, oldest first."""
    units: tuple[Branch, ...] = ()
    """If asked for: a few, and first those that are not ready."""
    more_units: int = 0

    @classmethod
    def of(cls, owner: Owner, revision: Revision, template: Json) -> Self:
        images = (
            container.get("image", "")
            for _, pod in owner.kind.pod_templates(template)
            for container in dig(pod, "spec", "containers") or ()
        )
        return cls(
            number=revision.number,
            hash=revision.hash,
            role=_role(owner.status, revision.hash),
            images=tuple(dict.fromkeys(images)),
            desired=revision.want,
            ready=revision.ready,
            created=revision.created,
            cause=revision.annotations.get("kubernetes.io/change-cause", ""),
            draining=revision.draining,
            interventions=tuple(
                Intervention.model_validate(entry._asdict())
                for entry in journal.read(revision.annotations)
            ),
            scale_down_at=_moment(revision.scale_down_at if revision.want else None),
        )


def _role(status: Json, hash_: str) -> Role:
    active = dig(status, "blueGreen", "activeSelector")
    if hash_ == active:
        return "active"
    if hash_ == status.get("stableRS"):
        return "stable"
    if hash_ == status.get("currentPodHash"):
        return "preview" if active else "canary"
    return ""


class Weights(Message):
    """How the routers divide requests."""

    stable: int
    canary: int
    verified: bool
    """The routers have accepted it."""

    @classmethod
    def of(cls, state: State) -> Self | None:
        if not (state.traffic and state.traffic.routing and state.routing):
            return None
        canary, verified = state.routing.weight, state.routed_at is not None
        return cls(stable=state.traffic.total - canary, canary=canary, verified=verified)


class MetricView(Message):
    name: str
    phase: str = "Pending"
    dry_run: bool = False
    successful: int = 0
    failed: int = 0
    inconclusive: int = 0
    error: int = 0
    value: str = ""
    message: str = ""
    """With `value`, of the last measurement that has ended."""

    @classmethod
    def of(cls, result: Json) -> Self:
        ended = [each for each in result.get("measurements") or () if each.get("finishedAt")]
        last = {key: ended[-1].get(key, "") for key in ("value", "message")} if ended else {}
        return cls.model_validate(result | last)


class TrialView(Message):
    """An AnalysisRun or an Experiment."""

    kind: str
    name: str
    role: str
    """As in `step 2`, `background` or `pre-promotion`; in an experiment, the analysis's name."""
    phase: str
    message: str = ""
    metrics: tuple[MetricView, ...] = ()
    runs: tuple[TrialView, ...] = ()
    """An experiment's analyses."""


class Shown(Binding):
    """Also binds a command to one object and its spec. The client checks these two itself."""

    uid: str = Field(exclude=True)
    """An object that is deleted and made again counts its revisions afresh."""
    spec_template: str = Field(exclude=True)
    """A new template has no revision until a worker accepts it."""


class Details(Summary):
    spec_template: str = ""
    """The digest of the spec's template. `template` lags until a worker accepts it."""
    spec_paused: bool = False
    """It is paused by `pause`, which `resume` ends."""
    weights: Weights | None = None
    revisions: tuple[RevisionView, ...] = ()
    """Newest first."""
    trials: tuple[TrialView, ...] = ()
    """The latest attempt's analysis runs and experiments, oldest first."""
    tree: tuple[Branch, ...] = ()
    """The replicas of a PodCliqueSet, down to their pods."""


class Why(Message):
    kind: str
    namespace: str
    name: str
    phase: Phase
    causes: tuple[Cause, ...]
    """The most pressing first. Empty if it is waiting for nothing."""
    notes: tuple[str, ...] = ()
    """What could not be read or judged."""
