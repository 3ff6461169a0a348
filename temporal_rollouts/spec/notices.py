"""Notifications: Argo's subscription annotations, the triggers, and what crosses Temporal."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

import yaml
from pydantic import BaseModel, TypeAdapter

from temporal_rollouts.errors import Problem
from temporal_rollouts.spec import documents
from temporal_rollouts.spec.messages import Message, Ref

PREFIX = "notifications.argoproj.io/"
CONFIG_MAP = "argo-rollouts-notification-configmap"
SECRET = "argo-rollouts-notification-secret"
LATE = "ProgressDeadlineExceeded"
MOST_SUBSCRIPTIONS = 100
ATTEMPTS = 20
"""At one delivery, which with backoff is about an hour."""

_ROLLOUT_REASONS = """
    RolloutAddedToInformer RolloutUpdated RolloutNotCompleted RolloutStepCompleted RolloutPaused
    RolloutResumed RolloutAborted RolloutCompleted SkipSteps CommandRefused TrafficWeightUpdated
    AnalysisRunPending AnalysisRunRunning AnalysisRunSuccessful AnalysisRunFailed AnalysisRunError
    AnalysisRunInconclusive ExperimentCreated NewReplicaSetCreated ScalingReplicaSet ScalingWorkload
    SetReplicaChanged GangTerminated SwitchService CreatingCanaryIngress PatchingCanaryIngress
    PatchingALBIngress UpdatedVirtualService UpdatedDestinationRule TrafficSplitCreated
    TargetGroupVerified TargetGroupUnverified TargetGroupVerifyError WeightVerifyError
    LoadBalancerNotFound TrafficRoutingError InvalidSpec ReplicaSetCreateError CRDMissing
    KubeRayMissing NoFreePorts OwnedElsewhere
"""
_RELEASE_REASONS = "AwaitingApproval Paused Completed Failed Aborted"
_LONGEST_RECIPIENT = 254
_LONGEST_LISTING = 8192


def words(reason: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", reason).lower()


def trigger(reason: str) -> str:
    return "-".join(("on", *words(reason).split()))


ROLLOUT_TRIGGERS = frozenset(map(trigger, (*_ROLLOUT_REASONS.split(), LATE)))
RELEASE_TRIGGERS = frozenset(trigger(f"Release{each}") for each in _RELEASE_REASONS.split())


class Subscription(NamedTuple):
    trigger: str
    """Empty for the default triggers."""
    service: str
    recipient: str


class Notice(Message):
    """Something that happened, and who is to hear of it."""

    id: str
    at: str
    reason: str
    message: str
    warning: bool = False
    details: dict[str, str] = {}
    to: tuple[tuple[str, str], ...] = ()
    """Services, each with a recipient."""


class Delivery(Message):
    """One notice to one recipient. It holds no address and no credential."""

    about: Ref
    cluster: str | None = None
    notice: Notice
    service: str
    recipient: str

    @property
    def workflow_id(self) -> str:
        key = fingerprint(self.cluster, self.about, self.notice.id, self.service, self.recipient)
        return f"notification/{str(self.about)[:150]}/{key}"


def deliveries(about: Ref, cluster: str | None, notice: Notice) -> Iterator[Delivery]:
    bare = notice.model_copy(update={"to": ()})
    for service, recipient in notice.to:
        yield Delivery(
            about=about, cluster=cluster, notice=bare, service=service, recipient=recipient
        )


def fingerprint(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:20]


def audience(subscriptions: Iterable[Subscription], *reasons: str) -> tuple[tuple[str, str], ...]:
    triggers = set(map(trigger, reasons))
    return tuple(dict.fromkeys(each[1:] for each in subscriptions if each.trigger in triggers))


def unknown_trigger(name: str, known: Iterable[str]) -> Problem:
    closest = _closest(name, frozenset(known))
    return Problem(name, "is not a trigger here", f"the closest is {closest}")


@lru_cache(maxsize=1024)
def _closest(name: str, known: frozenset[str]) -> str:
    """Slow, and asked again by each pass."""
    return get_close_matches(name[: max(map(len, known))], sorted(known), n=1, cutoff=0)[0]


class _Destination(BaseModel):
    service: str
    recipients: list[str] = []


class _Listed(BaseModel):
    trigger: list[str] = []
    destinations: list[_Destination]


def subscriptions(annotations: Mapping[str, str]) -> tuple[list[Subscription], list[Problem]]:
    found: list[Subscription] = []
    problems = []
    for key, value in annotations.items():
        if not key.startswith(PREFIX):
            continue
        try:
            for each in _read(key.removeprefix(PREFIX), value):
                if max(map(len, each)) > _LONGEST_RECIPIENT:
                    problems.append(Problem(key, "has a name that is too long", "shorten it"))
                    break
                if len(found) == MOST_SUBSCRIPTIONS:
                    problems.append(
                        Problem(key, f"goes over {len(found)} subscriptions", "drop some")
                    )
                    break
                found.append(each)
        except ValueError, yaml.YAMLError:
            fix = "write subscribe.<trigger>.<service>, or subscriptions as a short YAML list"
            problems.append(Problem(key, "cannot be read", fix))
    return found, problems


def _read(name: str, value: str) -> Iterator[Subscription]:
    match name.split("."):
        case ["subscribe", *named, service] if len(named) < 2:
            for recipient in _recipients(value):
                yield Subscription("".join(named), service, recipient)
        case [first, *_] if first.startswith("subscriptions") and len(value) <= _LONGEST_LISTING:
            if any(isinstance(t, yaml.AliasToken) for t in yaml.scan(value, yaml.CBaseLoader)):
                raise ValueError(name)  # Aliases multiply, and each pass reads this.
            for listed in TypeAdapter(list[_Listed]).validate_python(documents.setting(value)):
                for on in listed.trigger or [""]:
                    for to in listed.destinations:
                        for recipient in _recipients(";".join(to.recipients)):
                            yield Subscription(on, to.service, recipient)
        case _:
            raise ValueError(name)


def _recipients(text: str) -> list[str]:
    """A webhook needs none."""
    return [each.strip() for each in re.split("[;,]", text) if each.strip()] or [""]
