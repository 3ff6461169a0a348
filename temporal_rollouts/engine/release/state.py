"""What a release is to do, and how far it has come."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from temporal_rollouts.errors import Refused
from temporal_rollouts.spec import kinds
from temporal_rollouts.spec.messages import Command, Ref, Scope
from temporal_rollouts.spec.orders import Home, Sight, Want
from temporal_rollouts.spec.release import Approved, Release, Target, Wave

_NAMED = 3


@dataclass(frozen=True, slots=True)
class Place:
    """A target, with its defaults filled in."""

    wave: int
    scope: Scope
    queue: str
    ref: Ref
    target: Target

    def __str__(self) -> str:
        return f"{self.scope.cluster}/{self.ref}" if self.scope.cluster else str(self.ref)


@dataclass(frozen=True, slots=True)
class Program:
    """A target's key is its index in `places`."""

    release: Release
    places: tuple[Place, ...]

    @classmethod
    def of(cls, release: Release, home: Home) -> Program:
        places: dict[str, Place] = {}
        for index, wave in enumerate(release.spec.waves):
            for each in wave.targets:
                scope = Scope(
                    each.cluster or home.scope.cluster, each.instance_id or home.scope.instance_id
                )
                namespace = each.namespace or release.metadata.namespace or home.namespace
                ref = Ref(kinds.named(each.kind).name, namespace, each.name)
                place = Place(index, scope, scope.task_queue, ref, each)
                if places.setdefault(str(place), place) is not place:
                    raise Refused(f"{place} is listed twice; keep one")
        return cls(release, tuple(places.values()))

    @property
    def waves(self) -> list[Wave]:
        return self.release.spec.waves

    def keys(self, wave: int) -> list[int]:
        return [key for key, place in enumerate(self.places) if place.wave == wave]

    def name(self, keys: Iterable[int], detail: Callable[[int], str] | None = None) -> str:
        """The first few, for a message."""
        keys = list(keys)
        named = [f"{self.places[k]}{f': {detail(k)}' if detail else ''}" for k in keys[:_NAMED]]
        more = f" (and {len(keys) - _NAMED} more)" if len(keys) > _NAMED else ""
        return ("; " if detail else ", ").join(named) + more


@dataclass(frozen=True, slots=True)
class Mark:
    """One target: what is wanted of it, and what was last seen."""

    want: Want = "check"
    sight: Sight = field(default_factory=Sight)
    command: Command | None = None
    """To be passed on to the target's own workflow."""
    waived: bool = False
    """It failed, and a person let the release go on."""

    @property
    def answered(self) -> bool:
        return self.sight.did == self.want

    @property
    def failed(self) -> bool:
        return self.sight.phase in ("Failed", "LeftAlone") and not self.waived

    @property
    def through(self) -> bool:
        return self.waived or self.sight.phase == "Healthy"

    @property
    def returning(self) -> bool:
        return self.want == "back" and (not self.answered or self.sight.phase == "RollingBack")

    def seen(self, **changes: Any) -> Mark:
        return replace(self, sight=self.sight.model_copy(update=changes))


@dataclass(frozen=True, slots=True)
class State:
    marks: tuple[Mark, ...]
    stage: Literal["check", "claim", "approval", "roll", "bake", "close", "done"] = "check"
    wave: int = 0
    since: float = 0
    """When the wait for an approval, or the bake, began."""
    short_since: float | None = None
    """Since when, after the bake time, some target has been short of units."""
    attempt: int = 0
    paused: bool = False
    full: bool = False
    """This wave skips its steps and its bake."""
    failure: str = ""
    """Until the release closes, it is waiting for a person."""
    verdict: Literal["Healthy", "Refused", "Failed", "Aborted"] = "Healthy"
    approvals: dict[str, Approved] = field(default_factory=dict)
    offline: dict[str, str] = field(default_factory=dict)
    """Why each such task queue gives no answer."""
    answers: dict[str, str] = field(default_factory=dict)
    """The latest commands, each with its refusal, or empty if it was accepted."""

    @property
    def changed(self) -> list[int]:
        """The targets that have been started, in any wave, and not yet sent back."""
        return [key for key, mark in enumerate(self.marks) if mark.want == "run"]

    def doubted(self) -> State:
        """Asks for a fresh look at each changed target."""
        stale = {key: self.marks[key].seen(did=None, baked=False) for key in self.changed}
        return self.with_marks(stale)

    def marked(self, keys: Iterable[int], **changes: Any) -> State:
        return self.with_marks({key: replace(self.marks[key], **changes) for key in keys})

    def with_marks(self, changed: Mapping[int, Mark]) -> State:
        marks = tuple(changed.get(key, mark) for key, mark in enumerate(self.marks))
        return replace(self, marks=marks)


def begin(program: Program) -> State:
    return State(marks=(Mark(),) * len(program.places))


def hear(state: State, sights: Mapping[int, Sight]) -> State:
    """Takes the answer to the latest orders."""
    changed = {}
    for key, sight in sights.items():
        mark = replace(state.marks[key], command=None)
        if sight.did == "free":  # The outcome was known before.
            changed[key] = mark.seen(did="free")
        elif sight.did == "claim":  # Only the check knew the steps of a manifest.
            changed[key] = replace(mark, sight=sight).seen(steps=mark.sight.steps)
        else:
            changed[key] = replace(mark, sight=sight)
    return state.with_marks(changed)
