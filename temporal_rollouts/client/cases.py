"""One object's forecast, from what has been read about it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from temporal_rollouts.client import casts
from temporal_rollouts.client.forecasts import Change, ObjectForecast, StepForecast
from temporal_rollouts.engine import revisions
from temporal_rollouts.engine.facts import Facts, Revision, State
from temporal_rollouts.engine.forecast import remedies, waits
from temporal_rollouts.engine.forecast.course import Course, Stop, at_rest, follow
from temporal_rollouts.engine.forecast.remedies import Remedy
from temporal_rollouts.engine.trials import gates
from temporal_rollouts.errors import Misconfigured, SpecError
from temporal_rollouts.kube.defaults import stored_as
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec import kinds
from temporal_rollouts.spec.edits import merged
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.resources import Json
from temporal_rollouts.spec.workloads import Workload

_UNITS = {
    "Rollout": "pod",
    "Squad": "server",
    "RayClusterFleet": "cluster",
    "PodCliqueSet": "replica",
}


@dataclass(frozen=True)
class Live:
    """What the cluster has of an object. By default, nothing."""

    state: State = field(default_factory=State)
    pool: Mapping[str, Revision] = field(default_factory=dict)
    templates: Mapping[str, Json] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    obj: Json
    """As it will be once applied."""
    workload: Workload | None
    shelf: waits.Shelf
    now: float
    live: Live | None = None
    """None offline."""
    changes: tuple[Change, ...] = ()

    @cached_property
    def owner(self) -> Owner:
        stand_ins = {"uid": "", "resourceVersion": "", "generation": 0}
        obj = merged(self.obj, {"metadata": stand_ins})
        return Owner.of(kinds.KINDS[obj["kind"]], obj, self.workload)

    @cached_property
    def intent(self) -> Intent:
        intent, problems = self.owner.read()
        if problems:
            raise SpecError(str(self.owner.ref), problems)
        return intent

    @cached_property
    def start(self) -> Live:
        if self.live:
            return self.live
        pool, state = at_rest(self.intent)
        return Live(state, pool, dict.fromkeys(pool, self.intent.template))

    @cached_property
    def facts(self) -> Facts:
        """With no dry run to give the template's defaults, the usual ones are assumed."""
        pool, templates = self.start.pool, self.start.templates
        has_defaults = self.live and self.owner.kind is kinds.ROLLOUT
        same = (
            h for h in pool if has_defaults and stored_as(self.intent.template, templates.get(h))
        )
        digest = next((pool[hash_].digests[-1] for hash_ in same), "")
        return Facts(self.intent, pool, stored_digest=digest, dialect=self.owner.kind.dialect)

    @cached_property
    def course(self) -> Course:
        times = {id(request): self._time(request)[0] for _, request in gates.requests(self.intent)}
        return follow(self.facts, self.start.state, self.now, lambda r: times[id(r)])

    @cached_property
    def cast(self) -> casts.Cast:
        state, known = self.course.state, self.start.templates
        used = {hash_ for moment in self.course.moments for hash_ in moment.units}
        used |= {state.stable, *(r.hash for r in self.start.pool.values() if r.want)}
        # A revision whose record has been deleted is taken to be like the new one.
        templates = {h: known.get(h, self.intent.template) for h in used - {state.current}}
        templates[state.current] = self.intent.template
        return casts.of(casts.Scene(self.owner, self.facts, state, templates))

    @cached_property
    def crowds(self) -> list[Counter[casts.Role]]:
        """The pods at each moment."""
        return [self.cast.at(moment) for moment in self.course.moments]

    def remedies(self) -> list[Remedy]:
        if self.course.state.promoted and not self.start.state.updating:
            return [*remedies.for_growth(self._units_before, self.intent)]
        return [*remedies.for_update(self.obj, self.intent)]

    def under(self, remedy: Remedy) -> Case:
        return replace(self, obj=remedy.applied_to(self.obj))

    def view(self, peak_extra: dict[str, int]) -> ObjectForecast:
        before, after, ref = self.start.state, self.course.state, self.owner.ref
        begins = after.current != before.current
        carries_on = (
            "continue" if after.updating and not after.promoted and not after.abort else "none"
        )
        return ObjectForecast(
            kind=ref.kind,
            namespace=ref.namespace,
            name=ref.name,
            action="create" if not self.start.pool else "update" if begins else carries_on,
            revision=after.revision if self.live else None,
            unit=_UNITS[ref.kind],
            changes=self.changes,
            steps=tuple(map(self._step, self.course.stops)),
            units_before=self._units_before,
            peak_units=max(sum(moment.units.values()) for moment in self.course.moments),
            peak_extra=peak_extra,
            least_seconds=sum(stop.seconds for stop in self.course.stops),
            old_kept_seconds=round(self.course.linger, 3),
            notes=tuple(dict.fromkeys(self._notes())),
        )

    @property
    def _units_before(self) -> int:
        return sum(revision.want for revision in self.start.pool.values())

    def _step(self, stop: Stop) -> StepForecast:
        step = self.intent.steps[stop.step] if stop.step < len(self.intent.steps) else None
        arms = step.experiment.templates if step and step.experiment else []
        total = self.intent.traffic.total if self.intent.traffic else 100
        return StepForecast(
            index=stop.step if step else None,
            step=str(step or "done"),
            new=stop.new,
            old=stop.old,
            traffic=stop.traffic,
            experiment_pods=sum(arm.replicas for arm in arms),
            experiment_traffic=100 * sum(arm.weight or 0 for arm in arms) / total,
            seconds=round(stop.seconds, 3),
            waits_for_a_person=stop.person,
        )

    def _time(self, request: gates.Request) -> tuple[float | None, str]:
        """Or else why it is not known."""
        rollout = self.obj | {"spec": {"replicas": self.intent.replicas} | self.owner.full_spec()}
        try:
            return waits.seconds(rollout, request, self.shelf, self.intent.min_ready), ""
        except Misconfigured as error:
            return 0, f"An analysis is counted as taking no time: {error}."

    def _notes(self) -> Iterator[str]:
        state, intent = self.course.state, self.intent
        if self.course.held or (intent.paused and not self.start.pool):
            yield "spec.paused is set, so nothing moves until a person resumes it."
        if state.abort:
            yield "Its update is aborted, and stays so until it is retried or the template changes."
        if intent.rollback_to is not None:
            yield "The rollback that the spec asks for is left out; this plans its template."
        if state.promoted or state.abort:
            return
        if revisions.within_rollback_window(self.facts, state):
            yield "This goes back within the rollback window, so the steps are skipped."
        if intent.budget.method == "in-place" and self.owner.kind is kinds.CLIQUE_SET:
            yield "With OnDelete, no pod is replaced until someone deletes it."
        if self.owner.kind is kinds.SQUAD and intent.template["spec"].get("deletableGates"):
            yield "Servers that are in use are waited for, however long that takes."
        yield from filter(None, (self._time(request)[1] for _, request in gates.requests(intent)))
