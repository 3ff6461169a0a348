"""The series of each object, under Argo's names.

They are written straight out as text. With 10,000 objects there are a quarter of a million, and
building prometheus_client's samples for them takes ten times as long.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

import orjson

from temporal_rollouts.kube.owner import Owner, Stored
from temporal_rollouts.spec.resources import Json, dig

type Lines = Iterator[tuple[str, str]]
"""Each comes with the name of its family."""

_BUCKETS = (0.01, 0.15, 0.25, 0.5, 1)
_BOUNDS = (*map(str, _BUCKETS), "+Inf")
_PREFIXES = {"AnalysisRun": "analysis_run", "Experiment": "experiment"}
_PHASES = ("Completed", "Progressing", "Paused", "Timeout", "Error", "Abort")
_RUN_PHASES = ("Pending", "Running", "Successful", "Failed", "Error", "Inconclusive")
_FAULTS = {
    "RolloutAborted": "Abort",
    "ProgressDeadlineExceeded": "Timeout",
    "InvalidSpec": "InvalidSpec",
}
_SPELLINGS = {"alb": "ALB", "smi": "SMI", "plugin": "RPCPlugin", "skywalking": "skywalking"}
_ROUTERS = ("smi", "nginx", "istio", "ambassador", "alb", "traefik", "apisix")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

FAMILIES = {
    "rollout_info": ("gauge", "The strategy, router and phase."),
    "rollout_phase": ("gauge", "1 for the phase that it is in."),
    "rollout_info_replicas_available": ("gauge", "Units that are available."),
    "rollout_info_replicas_unavailable": ("gauge", "Units that exist and are not available."),
    "rollout_info_replicas_desired": ("gauge", "Units that the spec asks for."),
    "rollout_info_replicas_updated": ("gauge", "Units of the current revision."),
    "rollout_events_total": ("counter", "Kubernetes events recorded."),
    "analysis_run_metric_type": ("gauge", "The provider of each metric of an unfinished run."),
    "analysis_run_metric_phase": ("gauge", "1 for the phase that the metric is in."),
}
for _prefix in _PREFIXES.values():
    FAMILIES[f"{_prefix}_info"] = "gauge", "The phase."
    FAMILIES[f"{_prefix}_phase"] = FAMILIES["rollout_phase"]
for _prefix in ("rollout", *_PREFIXES.values()):
    FAMILIES[f"{_prefix}_reconcile"] = "histogram", "Seconds that passes took."
    FAMILIES[f"{_prefix}_reconcile_error"] = "counter", "Passes that failed."


@dataclass(slots=True)
class Tally:
    """What has been done for one object."""

    passes: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS))
    seconds: float = 0
    errors: int = 0
    events: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By type and reason."""

    def add_pass(self, seconds: float) -> None:
        self.passes[bisect_left(_BUCKETS, seconds)] += 1
        self.seconds += seconds


def of(obj: Stored, tally: Tally) -> Lines:
    ref = obj.ref
    who = f'namespace="{ref.namespace}",name="{ref.name}"'  # Such names need no escaping.
    prefix = _PREFIXES.get(ref.kind, "rollout")
    if isinstance(obj, Owner):
        who += f',kind="{ref.kind}"'
        yield from _rollout(obj, who)
        for (type_, reason), count in tally.events.items():
            labels = f'{who},type="{type_}",reason="{_text(reason)}"'
            yield _line("rollout_events_total", labels, count)
    else:
        yield from _trial(obj, prefix, who)
    family = f"{prefix}_reconcile"
    for bound, count in zip(_BOUNDS, accumulate(tally.passes), strict=True):
        yield family, f'{family}_bucket{{{who},le="{bound}"}} {count}\n'
    yield family, f"{family}_sum{{{who}}} {tally.seconds}\n{family}_count{{{who}}} {count}\n"
    yield _line(f"{family}_error", who, tally.errors)


def _rollout(owner: Owner, who: str) -> Lines:
    """The spec is read as JSON, since it may be invalid and validating it is slow."""
    spec, status, phase = orjson.loads(owner.spec), owner.status, _phase(owner)
    strategy = next(
        (s for s in ("blueGreen", "canary") if dig(spec, "strategy", s) is not None), ""
    )
    routing = dig(spec, "strategy", "canary", "trafficRouting")
    router = next((_spell(name) for name in _ROUTERS if dig(routing, name) is not None), "")
    labels = f'{who},strategy="{strategy or "none"}"'
    yield _line("rollout_info", f'{labels},traffic_router="{router}",phase="{phase}"', 1)
    yield from _one_of("rollout_phase", labels, _PHASES, phase)
    available, desired = status.get("availableReplicas", 0), spec.get("replicas")
    for name, count in (
        ("available", available),
        ("unavailable", status.get("replicas", 0) - available),
        ("desired", desired if type(desired) is int else 1),
        ("updated", status.get("updatedReplicas", 0)),
    ):
        yield _line(f"rollout_info_replicas_{name}", who, count)


def _phase(owner: Owner) -> str:
    """Argo's metrics have other phases than its status."""
    match owner.status.get("phase"):
        case "Healthy":
            return "Completed"
        case "Paused":
            return "Paused"
        case "Degraded":
            reason, say = owner.status.get("message", "").partition(":")[0], owner.kind.dialect.say
            return next((name for fault, name in _FAULTS.items() if say(fault) == reason), "Error")
    return "Progressing"


def _trial(trial: Stored, prefix: str, who: str) -> Lines:
    phase = trial.status.get("phase") or "Pending"
    yield _line(f"{prefix}_info", f'{who},phase="{_text(phase)}"', 1)
    yield from _one_of(f"{prefix}_phase", who, _RUN_PHASES, phase)
    results: Json = {each.get("name"): each for each in trial.status.get("metricResults") or ()}
    metrics: Json = {m.get("name"): m for m in orjson.loads(trial.spec).get("metrics") or ()}
    for name, metric in metrics.items():
        provider, result = next(iter(metric.get("provider") or ()), ""), results.get(name, {})
        labels = f'{who},metric="{_text(name)}",type="{_text(_spell(provider))}"'
        yield _line("analysis_run_metric_type", labels, 1)
        labels += f',dry_run="{"true" if result.get("dryRun") else "false"}"'
        phase = result.get("phase") or "Pending"
        yield from _one_of("analysis_run_metric_phase", labels, _RUN_PHASES, phase)


def _one_of(family: str, labels: str, phases: tuple[str, ...], phase: str) -> Lines:
    for each in phases:
        yield _line(family, f'{labels},phase="{each}"', int(each == phase))


def _line(family: str, labels: str, value: int) -> tuple[str, str]:
    return family, f"{family}{{{labels}}} {value:d}\n"  # A status may hold text in its place.


def _spell(key: str) -> str:
    return _SPELLINGS.get(key) or key[:1].upper() + key[1:]


def _text(value: object) -> str:
    return str(value).translate(_ESCAPES)
