"""Judges rollouts and experiments with their templates as the worker will, but offline."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from temporal_rollouts.engine.facts import Slot
from temporal_rollouts.engine.trials import gates, specs
from temporal_rollouts.errors import Misconfigured, Problem, SpecError
from temporal_rollouts.spec import kinds
from temporal_rollouts.spec.analysis import arguments
from temporal_rollouts.spec.analysis.kinds import CLUSTER_TEMPLATE, EXPERIMENT, TEMPLATE
from temporal_rollouts.spec.analysis.references import Analysis, TemplateRef
from temporal_rollouts.spec.analysis.runs import TemplateSpec, unfold
from temporal_rollouts.spec.experiment import ExperimentAnalysis, ExperimentSpec, ExperimentStep
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.resources import Json, dig, name_of
from temporal_rollouts.spec.steps import Plugin
from temporal_rollouts.spec.typos import closest
from temporal_rollouts.spec.workloads import Workload, WorkloadRef, inline


class _Entry(NamedTuple):
    source: str
    obj: Json

    @property
    def subject(self) -> str:
        return f"{self.source}: {self.obj['kind']} {name_of(self.obj)}"

    @property
    def namespace(self) -> str | None:
        return self.obj["metadata"].get("namespace") or None

    def is_beside(self, other: _Entry) -> bool:
        """They may end up in the same namespace."""
        return len({self.namespace, other.namespace} - {None}) < 2


class _Elsewhere(Exception):
    """A template is not among the files. It may well be in the cluster."""


def of(objects: Sequence[tuple[str, Json]]) -> tuple[list[SpecError], list[SpecError]]:
    """The errors and the warnings, for objects that are each valid, with their files' names."""
    entries = [_Entry(*each) for each in objects]
    shelf = _Shelf(entries)
    errors = [
        SpecError(entry.subject, problems)
        for entry in entries
        if (problems := list(dict.fromkeys(_problems(_inlined(entry, entries), shelf))))
    ]
    return errors, list(shelf.doubts())


def _inlined(entry: _Entry, entries: Sequence[_Entry]) -> _Entry:
    """With the template of the workload that it refers to, if that is among the files."""
    if kinds.of(entry.obj) is kinds.ROLLOUT and (ref := WorkloadRef.within(entry.obj["spec"])):
        for each in reversed(entries):
            identity = each.obj["apiVersion"], each.obj["kind"], name_of(each.obj)
            if identity == (ref.api_version, ref.kind, ref.name) and entry.is_beside(each):
                spec = inline(entry.obj["spec"], Workload.of(ref, each.obj).loan)
                return entry._replace(obj=entry.obj | {"spec": spec})
    return entry


class _Shelf:
    def __init__(self, entries: Sequence[_Entry]) -> None:
        self._templates: dict[tuple[str, bool], list[_Entry]] = {}
        self._judged: set[int] = set()
        for entry in entries:
            if (kind := kinds.of_among(kinds.EVERY_KIND, entry.obj)) in (
                TEMPLATE,
                CLUSTER_TEMPLATE,
            ):
                key = name_of(entry.obj), kind is CLUSTER_TEMPLATE
                self._templates.setdefault(key, []).append(entry)

    def specs(self, reader: _Entry, refs: Sequence[TemplateRef]) -> list[Json]:
        found = self._gather(reader, refs)
        self._judged.update(map(id, found))
        return [_spec(entry).written() for entry in found]

    def doubts(self) -> Iterator[SpecError]:
        """Arguments that are undeclared, in templates whose siblings are not known."""
        for entry in (entry for entries in self._templates.values() for entry in entries):
            if id(entry) in self._judged:
                continue
            spec = _spec(entry)
            try:
                family = [spec, *map(_spec, self._gather(entry, spec.templates))]
            except _Elsewhere, Misconfigured:
                continue
            declared = [arg.name for member in family for arg in member.args]
            if problems := list(_undeclared(spec, declared)):
                yield SpecError(entry.subject, problems)

    def _gather(self, reader: _Entry, refs: Sequence[TemplateRef]) -> list[_Entry]:
        every = unfold(refs, lambda ref: _spec(self._find(reader, ref)).templates)
        return [self._find(reader, ref) for ref in every]

    def _find(self, reader: _Entry, ref: TemplateRef) -> _Entry:
        """Of several, the one in the reader's own file; else the last, which `apply` leaves."""
        fitting = [
            entry
            for entry in reversed(self._templates.get(ref.key, ()))
            if ref.cluster_scope or reader.is_beside(entry)
        ]
        if not fitting:
            raise _Elsewhere
        return max(
            fitting, key=lambda e: (e.namespace == reader.namespace, e.source == reader.source)
        )


def _spec(template: _Entry) -> TemplateSpec:
    return TemplateSpec.model_validate(template.obj["spec"])


def _undeclared(spec: TemplateSpec, declared: Sequence[str]) -> Iterator[Problem]:
    for index, metric in enumerate(spec.metrics):
        for tag in arguments.tags(metric.written()):
            if (name := tag.removeprefix("args.")) not in declared:
                fix = "declare it under args, unless a template that is used with this one does"
                if meant := closest(name, declared):
                    fix = f"did you mean args.{meant}?"
                yield Problem(f"spec.metrics[{index}]", f"{tag} is not declared", fix)


def _problems(entry: _Entry, shelf: _Shelf) -> Iterator[Problem]:
    if kind := kinds.of(entry.obj):
        yield from kind.read(entry.obj)[1]  # A borrowed template may miss the selector.
    for where, check in _checks(entry, shelf):
        try:
            check()
        except _Elsewhere:
            continue
        except Misconfigured as fault:
            what, _, fix = str(fault).removeprefix("analysis.").rpartition("; ")
            yield Problem(where, what, fix)


def _checks(entry: _Entry, shelf: _Shelf) -> Iterator[tuple[str, Callable[[], None]]]:
    """Each trial that the object asks for, by the name that its faults go under."""

    def analysis(slot: Slot, request: Analysis) -> None:
        templates = shelf.specs(entry, request.templates)
        specs.check(specs.run_spec(_as_stored(entry), None, request, templates), slot)

    def experiment_step(intent: Intent, step: ExperimentStep) -> None:
        templates = [shelf.specs(entry, [each]) for each in step.analyses]
        specs.check_experiment(_as_stored(entry), intent, step, templates)

    def experiment_analysis(spec: ExperimentSpec, each: ExperimentAnalysis) -> None:
        given = specs.with_stand_ins([arg.written() for arg in each.args])
        # Like one in the background, it may run until it is stopped.
        specs.check(specs.in_experiment(shelf.specs(entry, [each]), given, spec), Slot.BACKGROUND)

    if kinds.of_among(kinds.EVERY_KIND, entry.obj) is EXPERIMENT:
        spec = ExperimentSpec.model_validate(entry.obj["spec"])
        for index, each in enumerate(spec.analyses):
            yield f"spec.analyses[{index}]", partial(experiment_analysis, spec, each)
    elif (kind := kinds.of(entry.obj)) and (intent := kind.read(entry.obj)[0]):
        for slot, request in gates.requests(intent):
            if isinstance(request, Plugin):
                where = f"activity {request.config['name']}"
                yield where, partial(specs.check, specs.activity_spec(request), slot)
            elif isinstance(request, Analysis):
                names = ", ".join(ref.template_name for ref in request.templates)
                yield f"{slot.value} analysis with {names}", partial(analysis, slot, request)
            else:
                yield "Experiment step", partial(experiment_step, intent, request)


def _as_stored(entry: _Entry) -> Json:
    """With stand-ins for what the API server fills in."""
    metadata = {
        "name": name_of(entry.obj),
        "namespace": entry.namespace or "default",
        "uid": "1",
        **{key: _mapping(dig(entry.obj, "metadata", key)) for key in ("labels", "annotations")},
    }
    replicas = kinds.KINDS[entry.obj["kind"]].spec.model_fields["replicas"].default
    spec = {"replicas": replicas} | entry.obj["spec"]
    return entry.obj | {"metadata": metadata, "spec": spec, "status": {}}


def _mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}
