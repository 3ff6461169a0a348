"""A release: its document, what it says of itself, and the claim that it puts on each target."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError, model_validator

from temporal_rollouts.errors import Problem, Refused, SpecError
from temporal_rollouts.spec import kinds, lint, notices, times
from temporal_rollouts.spec.analysis.references import Analysis
from temporal_rollouts.spec.messages import NAME_PATTERN, VERBS, Message, Refusal
from temporal_rollouts.spec.model import Count, Model
from temporal_rollouts.spec.request import Images
from temporal_rollouts.spec.resources import CLAIM, GROUP, Json, dig
from temporal_rollouts.spec.values import LABEL_NAME, Duration
from temporal_rollouts.spec.windows import Window

API_VERSION = f"{GROUP}/v1alpha1"
KIND = "Release"
"""Also the workflow's type."""
COMMANDS = (*VERBS, "approve")
CLAIM_MANAGER = "rollouts-release"
"""A field manager of its own, so that no apply of the target's manifest drops the claim."""

_PLACE = ("cluster", "instanceId")
_MAX_BYTES = 1_800_000  # Temporal ends a workflow that sends a payload of over 2 MiB.
_TARGET_BYTES = 800  # What a release keeps or sends for each, with the longest message.


def workflow_id(name: str) -> str:
    return f"release/{name}"


def _check_name(field: str, name: str | None) -> Iterator[Problem]:
    if name is not None and not re.fullmatch(LABEL_NAME, name, re.ASCII):
        what = f"{name!r} is not a valid name"
        yield Problem(field, what, "use up to 63 letters, digits, '-', '_' and '.'")


class Target(Images):
    """The `Rollout` workflow's input, in either form, and which workers serve it."""

    cluster: str | None = None
    instance_id: str | None = None
    """Like `cluster`, it defaults to that of the workers which run the release."""
    manifest: Json | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_manifest(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "apiVersion" not in data:
            return data
        named = {key: dig(data, "metadata", key) for key in ("name", "namespace")}
        named |= {key: data.get(key) for key in ("kind", *_PLACE)}
        manifest = {key: value for key, value in data.items() if key not in _PLACE}
        return {k: v for k, v in named.items() if v is not None} | {"manifest": manifest}

    def check(self) -> Iterator[Problem]:
        yield from super().check()
        yield from _check_name("cluster", self.cluster)
        yield from _check_name("instanceId", self.instance_id)
        try:
            kinds.named(self.kind)
        except Refused:
            fix = f"use one of {', '.join(kinds.KINDS)}"
            yield Problem("kind", f"{self.kind!r} cannot be released", fix)
        if bool(self.images) == bool(self.manifest):
            what = "cannot go with a manifest" if self.images else "missing"
            yield Problem("images", what, "give either images or a whole manifest")
        if self.manifest and dig(self.manifest, "metadata", "name") != self.name:
            yield Problem(
                "manifest", "is not this target's", "list the manifest itself as a target"
            )
        notes = dig(self.manifest, "metadata", "annotations") or {}
        if not (isinstance(notes, dict) and all(isinstance(v, str) for v in notes.values())):
            yield Problem("metadata.annotations", "must map names to text", "quote each value")


class Approval(Model):
    timeout: Duration | None = None


class Bake(Model):
    duration: Duration = 0
    analysis: Analysis | None = None
    """Run once for each target, in its cluster and namespace."""

    def check(self) -> Iterator[Problem]:
        if not times.duration(self.duration) and not (self.analysis and self.analysis.templates):
            yield Problem("", "has nothing to wait for", "add a duration or an analysis")


class Wave(Model):
    name: str
    targets: Annotated[list[Target], Field(min_length=1)]
    max_parallel: Annotated[Count, Field(gt=0)] | None = None
    lockstep: bool = False
    approval: Approval | None = None
    bake: Bake | None = None
    windows: list[Window] = []

    @property
    def weight(self) -> int:
        """In bytes. Each target's order repeats the bake."""
        bake = len(self.bake.model_dump_json(exclude_defaults=True)) if self.bake else 0
        whole = len(self.model_dump_json(exclude_defaults=True))
        return whole + len(self.targets) * (_TARGET_BYTES + bake)

    def check(self) -> Iterator[Problem]:
        yield from _check_name("name", self.name)
        if self.lockstep and (self.max_parallel or len(self.targets)) < len(self.targets):
            yield Problem("maxParallel", "would keep targets out of lockstep", "drop one of them")


class ReleaseSpec(Model):
    waves: Annotated[list[Wave], Field(min_length=1)]
    on_failure: Literal["rollback", "pause"] = "rollback"

    def check(self) -> Iterator[Problem]:
        for name, count in Counter(wave.name for wave in self.waves).items():
            if count > 1:
                yield Problem("waves", f"{count} are named {name!r}", "give each its own name")
        if (size := sum(wave.weight for wave in self.waves)) > _MAX_BYTES:
            what = f"need {size // 1000} kB in Temporal, which has room for {_MAX_BYTES // 1000}"
            yield Problem("waves", what, "give images in place of manifests, or split the release")
        seen: set[object] = set()
        for index, wave in enumerate(self.waves):
            for at, each in enumerate(wave.targets):
                same = each.cluster, each.kind.lower(), each.namespace, each.name
                if same in seen:
                    field = f"waves[{index}].targets[{at}]"
                    yield Problem(field, f"{each.name} is listed twice", "keep one")
                seen.add(same)


class ReleaseMetadata(Model):
    name: str
    namespace: str | None = None
    """For the targets that name none."""
    annotations: dict[str, str] = {}
    """Subscriptions to notifications."""

    def check(self) -> Iterator[Problem]:
        subscriptions, problems = notices.subscriptions(self.annotations)
        triggers = {each.trigger for each in subscriptions} - {"", *notices.RELEASE_TRIGGERS}
        problems += (notices.unknown_trigger(t, notices.RELEASE_TRIGGERS) for t in sorted(triggers))
        for problem in problems:
            yield Problem(f"annotations[{problem.field}]", problem.what, problem.fix)
        yield from lint.check_namespace(self.namespace, "namespace")
        if len(self.name) > 63 or not re.fullmatch(NAME_PATTERN, self.name):
            fix = "use up to 63 lower-case letters, digits, '-' and '.'"
            yield Problem("name", f"{self.name!r} is not a valid name", fix)


class Release(Model):
    api_version: Literal["temporal-rollouts.dev/v1alpha1"]
    kind: Literal["Release"]
    metadata: ReleaseMetadata
    spec: ReleaseSpec


def read(given: object) -> tuple[Release | None, list[Problem]]:
    """Targets' manifests are linted apart from this, by `request.parse`."""
    release, problems = Release.parse(given, "")
    return release, [Problem(p.field.lstrip(".") or "input", p.what, p.fix) for p in problems]


def parse(given: object, subject: str = "release") -> Release:
    release, problems = read(given)
    if release is None:
        raise SpecError(subject, problems)
    return release


# What follows crosses Temporal, or is stored in a cluster: fields may be added, not changed.

type ReleasePhase = Literal[
    "Checking", "Progressing", "Paused", "RollingBack", "Healthy", "Refused", "Failed", "Aborted"
]
type WavePhase = Literal[
    "Pending", "AwaitingApproval", "Progressing", "Baking", "Healthy", "Failed", "RolledBack"
]
type TargetPhase = Literal[
    "Pending",  # It has not been changed.
    "Progressing",
    "Paused",  # At a pause of its own.
    "Held",  # It has finished the highest step that the release allows.
    "Healthy",
    "Failed",
    "RollingBack",
    "RolledBack",
    "RollbackFailed",
    "LeftAlone",  # Someone else has changed, deleted or unlocked it.
]


class Directive(Message):
    """The argument of `approve`, and of the release's other commands."""

    model_config = ConfigDict(extra="forbid")

    id: Annotated[str, Field(max_length=200)] = ""
    """A command counts once, however often it is sent under this name and ID."""
    wave: Annotated[str, Field(max_length=200)] = ""
    """Refuse unless this is the current wave. An approval may also name a later one."""
    by: Annotated[str, Field(max_length=200)] = ""
    """Who sends it, on their own word. Temporal's history has the caller's identity."""


class Approved(Message):
    by: str
    at: str


class TargetStatus(Message):
    cluster: str = ""
    """Empty where workers have no `--cluster`."""
    kind: str
    namespace: str
    name: str
    phase: TargetPhase = "Pending"
    message: str = ""
    step: int = 0
    """From 0. It equals `steps` in the final rollout."""
    steps: int = 0
    revision: int = 0
    prior_revision: int = 0
    offline: bool = False


class WaveStatus(Message):
    name: str
    phase: WavePhase
    approved: Approved | None = None
    until: str = ""
    """When the approval expires, the next window opens, or the bake time ends."""
    targets: tuple[TargetStatus, ...] = ()


class ReleaseStatus(Message):
    """The workflow's result. A failure has `phase` as its type, and this as its one detail."""

    name: str
    phase: ReleasePhase
    message: str = ""
    """Why it is held, or why it failed."""
    wave: str = ""
    waves: tuple[WaveStatus, ...] = ()
    offline: tuple[str, ...] = ()
    """The task queues that do not answer."""

    @property
    def finished(self) -> bool:
        return self.phase in ("Healthy", "Refused", "Failed", "Aborted")


class ReleaseAnswer(Message):
    """The reply to the `status` query. There is no status until the document has been read."""

    status: ReleaseStatus | None = None
    refusals: tuple[Refusal, ...] = ()


class Claim(Message):
    """The annotation `CLAIM`, as JSON. Removing it unlocks the target."""

    release: str
    run: str = ""
    """The workflow's first run, which tells it from a later release of the same name."""
    prior: str = ""
    """The hash of the revision to go back to."""
    prior_revision: int = 0
    prior_template: str = ""
    template: str = ""
    """The digest of the release's template, once it is being written. No other is ever held."""
    step: int | None = None
    """The highest step index that may begin. The final rollout comes after the last."""
    full: bool = False
    """The release's template skips its steps."""
    back: str = ""
    """The digest of the template that a rollback brings back, which skips its steps."""
    analysis: str = ""
    """The AnalysisRun of its bake."""
    orphaned: bool = False
    """The release has closed or is gone."""

    @staticmethod
    def on(annotations: Mapping[str, str]) -> Claim | None:
        return _claim(annotations[CLAIM]) if CLAIM in annotations else None

    def __str__(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


@lru_cache(maxsize=2048)
def _claim(text: str) -> Claim:
    try:
        return Claim.model_validate_json(text)
    except ValidationError:
        return Claim(release="(unreadable)", orphaned=True)
