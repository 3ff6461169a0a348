"""What crosses Temporal. These shapes are in stored histories: fields may be added, not changed."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from temporal_rollouts.spec.resources import Json

NAME_PATTERN = r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?"

type Verb = Literal["pause", "resume", "promote", "promote-full", "abort", "retry"]
type Phase = Literal["Progressing", "Paused", "Healthy", "Degraded"]

VERBS: tuple[Verb, ...] = get_args(Verb.__value__)
SEARCH_ATTRIBUTES = ("RolloutKind", "RolloutNamespace", "RolloutPhase")

_MAX_ID_BYTES = 200


class Message(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
    )


@dataclass(frozen=True, slots=True)
class Ref:
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Scope:
    """Which workers serve an object."""

    cluster: str | None = None
    instance_id: str | None = None

    @property
    def task_queue(self) -> str:
        return ".".join(filter(None, ("rollouts", self.cluster, self.instance_id)))

    @property
    def shared_queue(self) -> str:
        return shared_queue(self.task_queue)

    @staticmethod
    def owns(queue: str) -> bool:
        """It is one that workers of ours may poll."""
        return re.fullmatch(r"rollouts([./].*)?", queue, re.DOTALL) is not None

    def workflow_id(self, ref: Ref) -> str:
        full = f"{self.cluster}/{ref}" if self.cluster else str(ref)
        if len(full) <= _MAX_ID_BYTES:  # Kubernetes names are ASCII.
            return full
        return f"{full[: _MAX_ID_BYTES - 17]}~{hashlib.sha256(full.encode()).hexdigest()[:16]}"


def shared_queue(task_queue: str) -> str:
    """For work that needs no Lease, which every replica takes."""
    return f"{task_queue}/shared"


class Binding(Message):
    """The state that a command was meant for. What is left out is not checked."""

    model_config = ConfigDict(extra="forbid")

    id: Annotated[str, Field(max_length=200)] = ""
    revision: int | None = None
    step: int | None = None
    template: str | None = None
    """The template's digest, for a revision that has no number yet."""
    aborted_at: str | None = None
    """The abort that the sender knew of; empty if it knew of none."""
    sent_at: float | None = None
    by: str = ""
    reason: str = ""
    """With `by`, what the sender says of itself, for the revision's journal."""


class Command(Binding):
    verb: Verb

    @property
    def name(self) -> str:
        """One ID, such as a build's, may go with several verbs."""
        return f"{self.verb}/{self.id}"


class Status(Message):
    """Where a rollout stands. Unit counts are left out, to keep pod churn out of history."""

    kind: str
    namespace: str
    name: str
    uid: str
    phase: Phase
    message: str
    revision: int
    template: str
    hash: str
    stable: str
    step: int
    steps: tuple[str, ...]
    paused: bool = False
    analysing: bool = False
    """The step is waiting for a verdict."""
    held: bool = False
    """The step is complete, and a release does not yet allow the next."""
    aborted_at: str = ""
    late: bool = False
    blocked: bool = False
    """The spec is invalid, or the cluster refuses the new revision."""
    updating: bool = False
    """The revision has not yet been healthy."""

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.namespace, self.name)

    @property
    def finished(self) -> bool:
        return not self.updating and not self.paused

    @property
    def promotable(self) -> bool:
        return self.paused or self.analysing

    @property
    def essence(self) -> Status:
        """Without the message, which changes as units come and go."""
        return self.model_copy(update={"message": ""})

    @property
    def position(self) -> str:
        if self.step < len(self.steps):
            return f"step {self.step + 1}/{len(self.steps)} ({self.steps[self.step]})"
        return "final rollout"


class Cause(Message):
    """Something that a rollout is waiting for."""

    kind: str
    what: str
    fix: str
    pods: tuple[str, ...] = ()
    """Those that are held up in this way."""
    seconds_left: int | None = None
    """Until it ends by itself."""
    nodes: Mapping[str, tuple[str, ...]] = {}
    """Why each turns the first of the pods away."""


class Branch(Message):
    """A unit, or a part of one."""

    name: str
    kind: str
    note: str
    children: tuple[Branch, ...] = ()


class Nudge(Message):
    """What has been published, so that later bare signals bind to it. It carries no verdict."""

    revision: int = 0
    aborted_at: str = ""


class Timer(Message):
    purpose: Literal["pause", "deadline"]
    seconds: float


class Turn(Message):
    ref: Ref
    commands: tuple[Command, ...] = ()


class Report(Message):
    """What a turn stored. A status of None means that the object is gone."""

    status: Status | None
    refusals: dict[str, str] = {}
    timer: Timer | None = None
    searchable: bool = False
    """The Temporal namespace has our search attributes."""


class Refusal(Message):
    command: str
    reason: str


class Answer(Message):
    """The reply to the `status` query."""

    status: Status | None = None
    refusals: tuple[Refusal, ...] = ()


class Change(Message):
    """A `Rollout` workflow's input, checked, and the template that it was meant to replace."""

    ref: Ref
    images: dict[str, str] = {}
    manifest: Json | None = None
    before: str = ""


class Following(Message):
    """What a `Rollout` workflow hands to its next run: the status when it began, and now."""

    following: tuple[Status, Status]
