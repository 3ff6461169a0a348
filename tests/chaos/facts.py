"""What the referee is told, and how it reads objects. It shares no code with the product."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

NOTE = "example.com/note"
"""An annotation and a condition that only the user writes."""
HASH = "rollouts-pod-template-hash"
CLAIM = "temporal-rollouts.dev/release"
MARKER = "only-in-the-template"
TOKEN = "only-in-the-secret"
MEASUREMENTS = 2
"""Of an analysis that a step waits for."""
SPECIMEN = "specimen"
"""The name of an experiment's template."""
TYPO = "replicaCount"
TOO_HEAVY = 150


class Violation(NamedTuple):
    rule: str
    subject: str
    version: int
    what: str


@dataclass(frozen=True)
class Subject:
    """An object under test, and what its strategy promises."""

    name: str
    kind: str
    steps: tuple
    surge: int | None = None
    unavailable: int | None = None
    traffic: str | None = None
    """`weights` or `blue-green`, which promise capacity for the traffic instead of bounds."""
    parts: int = 1
    """Pods in a unit."""
    background: bool = False
    deadline: int | None = None
    """Seconds without progress after which it aborts."""
    spells: bool = False
    """Its spec is made invalid at times."""
    driven: bool = False
    """Most of its images come from `Rollout` workflows."""
    released: bool = False
    """Its images come from releases."""

    @property
    def is_judged(self):
        """It may abort by itself, if it is left alone for long enough."""
        return bool(self.checks or self.deadline)

    @property
    def checks(self):
        return [*filter(None, map(check_of, self.steps)), *["background"] * self.background]

    @property
    def part_kind(self):
        return "RayCluster" if self.kind == "RayClusterFleet" else "Pod"


@dataclass(eq=False)
class Sent:
    """A command that was given to Temporal."""

    verb: str
    bound: bool
    saw: View
    began: float
    ended: float = float("inf")
    outcome: str = "unknown"
    """Or `refused`, `accepted`, or `queued` for a signal that Temporal has stored."""


@dataclass
class Started:
    """A `Rollout` or `Release` workflow."""

    id: str
    began: float
    end: str | None = None
    """`Completed`, the type of its error, `Unserved`, or `Lost` if Temporal does not have it."""


@dataclass
class Diary:
    """What the user did to one object."""

    image: str
    replicas: int
    writes: dict = field(default_factory=dict)
    """When each write began, by the resource version that it made."""
    commands: list = field(default_factory=list)
    workflows: dict = field(default_factory=dict)
    """By image."""
    releases: dict = field(default_factory=dict)
    """By name."""
    invalid_until: float = 0


class View:
    """One version of an object under test."""

    def __init__(self, subject, obj):
        self.obj, self.spec, self.status = obj, obj["spec"], obj.get("status", {})
        status, conditions = self.status, conditions_of(obj)
        stored = conditions.get("temporal-rollouts.dev/Ledger", {}).get("message", "{}")
        ledger = json.loads(stored)
        self.revision, self.attempt = ledger.get("revision", 0), ledger.get("attempt", 0)
        self.image = image_in(self.spec["template"])
        self.replicas, self.held = self.spec["replicas"], bool(self.spec.get("paused"))
        self.observed = str(status.get("observedGeneration")) == str(obj["metadata"]["generation"])
        self.phase = status.get("phase") if self.observed else None
        self.current, self.stable = status.get("currentPodHash"), status.get("stableRS")
        self.promoted = self.current == self.stable
        self.index = status.get("currentStepIndex") or ledger.get("step") or 0
        self.step = len(subject.steps) if self.promoted else self.index
        self.abort, self.aborted_at = bool(status.get("abort")), status.get("abortedAt", "")
        self.full = bool(status.get("promoteFull"))
        pauses = status.get("pauseConditions", ())
        doubts = [pause for pause in pauses if pause["reason"].startswith("Inconclusive")]
        self.doubted = bool(doubts)
        self.pause = next((epoch(p["startTime"]) for p in pauses if p not in doubts), None)
        self.waived = any(run["waived"] for run in ledger.get("runs", {}).values())
        self.stage, self.since = ledger.get("stage"), ledger.get("since")
        self.counts = [ledger.get("partsReady"), *map(status.get, _COUNTS)]
        self.claim = claim_on(obj)
        self.flaw = _flaw_in(self.spec)
        self.complaint = conditions.get("InvalidSpec", {}).get("message")
        self.notes = annotation(obj, NOTE), conditions.get(NOTE, {}).get("message")


_COUNTS = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")


def _flaw_in(spec):
    """The field that makes it invalid."""
    if TYPO in spec:
        return f"spec.{TYPO}"
    steps = spec.get("strategy", {}).get("canary", {}).get("steps")
    too_heavy = steps and steps[0].get("setWeight") == TOO_HEAVY
    return "spec.strategy.canary.steps[0].setWeight" if too_heavy else None


def epoch(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def check_of(step):
    return next((check for check in ("analysis", "experiment") if check in step), None)


def fails(image, check):
    return image.endswith(f"-fails-{check}")


def released_image(release):
    return f"shop:{release}"


def claim_on(obj):
    return json.loads(annotation(obj, CLAIM) or "{}")


def conditions_of(obj):
    return {c["type"]: c for c in obj.get("status", {}).get("conditions") or ()}


def annotation(obj, key):
    return (obj or {}).get("metadata", {}).get("annotations", {}).get(key)


def image_in(tree):
    return re.search(r'"image": "([^"]+)"', json.dumps(tree))[1]


def seconds_of(step):
    """How long a pause lasts by itself."""
    return float(step["pause"].get("duration", "inf").removesuffix("s"))


def is_leaving(part):
    return "deletionTimestamp" in part["metadata"]


def is_ready(part):
    true = {type_ for type_, c in conditions_of(part).items() if c["status"] == "True"}
    if groups := part["spec"].get("workerGroupSpecs"):
        workers = part.get("status", {}).get("readyWorkerReplicas", 0)
        up = "HeadPodReady" in true and workers == sum(group["replicas"] for group in groups)
    else:
        up = "Ready" in true and not annotation(part, "temporal-rollouts.dev/drain")
    return up and not is_leaving(part)


def belongs(subject, name):
    return name == subject.name or name.startswith(f"{subject.name}-")


def is_specimen(subject, name):
    return belongs(subject, name) and f"-{SPECIMEN}" in name


def own(subject, world, kind):
    """An experiment's pods are no revision, and come on top of the surge."""
    found = world[kind].items()
    return [obj for name, obj in found if belongs(subject, name) and not is_specimen(subject, name)]


def units(subject, world):
    """Each unit's parts. A RayCluster takes room until it is gone; a pod, until it is deleted."""
    found = defaultdict(list)
    for part in own(subject, world, subject.part_kind):
        if subject.part_kind == "RayCluster" or not is_leaving(part):
            meta = part["metadata"]
            replica = meta["labels"].get("grove.io/podcliqueset-replica-index")
            found[replica or meta["name"]].append(part)
    return list(found.values())


def ready_units(subject, world):
    return sum(sum(map(is_ready, parts)) >= subject.parts for parts in units(subject, world))


def shares(subject, world):
    """The percentage of requests that each revision gets."""
    canary = world["Ingress"].get(f"{subject.name}-{subject.name}-canary")
    weight = int(annotation(canary, "nginx.ingress.kubernetes.io/canary-weight") or 0)
    found = defaultdict(int)
    for role, share in (("main", 100 - weight), ("next", weight)):
        if share:
            found[world["Service"][f"{subject.name}-{role}"]["spec"]["selector"].get(HASH)] += share
    return found
