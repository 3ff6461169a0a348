"""The kinds that can be rolled out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from temporal_rollouts.errors import Problem, Refused
from temporal_rollouts.spec import cliques, extensions, fleet, squad
from temporal_rollouts.spec.analysis.kinds import COMPANIONS, Companion
from temporal_rollouts.spec.dialect import ARGO, Dialect
from temporal_rollouts.spec.intent import Intent, Meta, Spec
from temporal_rollouts.spec.resources import Json, Resource, dig
from temporal_rollouts.spec.rollout import RolloutSpec


@dataclass(frozen=True, eq=False)
class Kind:
    resource: Resource
    short_names: tuple[str, ...]
    spec: type[Spec]
    dialect: Dialect
    pod_templates: Callable[[Json], Iterator[tuple[str, Json]]]
    """Each pod template in `spec.template`, with its field path."""
    restore: Callable[[Json, Json], Json] = lambda _, revision: revision
    """The spec's template once it has a kept revision back."""
    parts: tuple[tuple[Resource, str, str], ...] = ()
    """Kinds that give a part its count and status, each with a short name and selector field."""

    @property
    def name(self) -> str:
        return self.resource.kind

    def read(self, obj: Json) -> tuple[Intent | None, list[Problem]]:
        """What the object asks for, or else what is wrong with it; neither, if it borrows."""
        name, annotations = str(dig(obj, "metadata", "name")), dig(obj, "metadata", "annotations")
        annotations = annotations if isinstance(annotations, dict) else {}
        spec, problems = self.spec.parse(obj.get("spec") or {}, "spec")
        extended, more = extensions.read(annotations, self.spec.annotations)
        if len(name) > (longest := self.spec.longest_name):
            more.append(
                Problem("metadata.name", "is too long", f"use at most {longest} characters")
            )
        if spec is None or extended is None or more:
            return None, problems + more
        meta = Meta(name, annotations, extended)
        problems = list(spec.check_with(meta))
        return (None if problems or spec.borrows else spec.intent(meta)), problems


ROLLOUT = Kind(
    Resource("argoproj.io/v1alpha1", "Rollout", "rollouts"),
    short_names=("ro",),
    spec=RolloutSpec,
    dialect=ARGO,
    pod_templates=lambda template: iter([("spec.template", template)]),
)
SQUAD = Kind(
    Resource("carrier.ocgi.dev/v1alpha1", "Squad", "squads"),
    short_names=("sqd",),
    spec=squad.SquadSpec,
    dialect=squad.DIALECT,
    pod_templates=squad.pod_templates,
)
FLEET = Kind(
    Resource("orchestration.aibrix.ai/v1alpha1", "RayClusterFleet", "rayclusterfleets"),
    short_names=(),
    spec=fleet.FleetSpec,
    dialect=fleet.DIALECT,
    pod_templates=fleet.pod_templates,
)

CLIQUE_SET = Kind(
    Resource("grove.io/v1alpha1", "PodCliqueSet", "podcliquesets"),
    short_names=("pcs",),
    spec=cliques.SetSpec,
    dialect=cliques.DIALECT,
    pod_templates=cliques.pod_templates,
    restore=cliques.restore,
    parts=((cliques.CLIQUES, "pclq", "hpaPodSelector"), (cliques.GROUPS, "pcsg", "selector")),
)

KINDS = {kind.name: kind for kind in (ROLLOUT, SQUAD, FLEET, CLIQUE_SET)}


EVERY_KIND: dict[str, Kind | Companion] = {**KINDS, **COMPANIONS}
"""Each that we have a CRD for."""


def named(name: str) -> Kind:
    return named_among(KINDS, name)


def named_among[AnyKind: Kind | Companion](kinds: Mapping[str, AnyKind], name: str) -> AnyKind:
    """Takes any name that kubectl takes."""
    word, _, group = name.lower().partition(".")
    for kind in kinds.values():
        names = (kind.name.lower(), kind.resource.plural, *kind.short_names)
        if word in names and group in ("", kind.resource.group):
            return kind
    raise Refused(f"unknown kind {name!r}; the kinds are {', '.join(kinds)}")


def of(obj: Json) -> Kind | None:
    return of_among(KINDS, obj)


def of_among[AnyKind: Kind | Companion](kinds: Mapping[str, AnyKind], obj: Json) -> AnyKind | None:
    """None for the objects of other controllers, even those with a kind of the same name."""
    kind = kinds.get(str(obj.get("kind")))
    group = str(obj.get("apiVersion")).partition("/")[0]
    return kind if kind and kind.resource.group == group else None
