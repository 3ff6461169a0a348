"""Whether the cluster has room for the worst moments of some updates, and what would make it so."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from temporal_rollouts.client.cases import Case
from temporal_rollouts.client.casts import Role
from temporal_rollouts.client.forecasts import FitForecast
from temporal_rollouts.engine import fit
from temporal_rollouts.engine.fit.admission import admit
from temporal_rollouts.kube.survey import Survey
from temporal_rollouts.spec.resources import Json

_Seated = defaultdict[Role, tuple[list[str], list[str]]]
_WORST_FIRST = ("no", "unknown", "fits")


def extras(case: Case, cluster: fit.Cluster | None) -> list[Counter[str]]:
    """At each moment, what its pods ask for beyond what they do now. It may be negative."""
    cast, found = case.cast, []
    demands = {
        role: {"pods": 1, **fit.demand((admit(cluster, pod).pod if cluster else pod)["spec"])}
        for role, pod in cast.pods.items()
    }
    for crowd in case.crowds:
        found.append(extra := Counter[str]())
        for role, demand in demands.items():
            more = crowd[role] - cast.present[role]
            extra.update({name: amount * more for name, amount in demand.items()})
    return found


def peak_extra(case: Case, cluster: fit.Cluster | None) -> dict[str, int]:
    peak = Counter[str]()
    for extra in extras(case, cluster):
        peak |= extra
    return dict(peak)


class Room:
    def __init__(self, survey: Survey) -> None:
        self.cluster = fit.Cluster.of(**survey.inputs)
        self._forbidden, self._pods = survey.forbidden, defaultdict(list)
        for pod in survey.inputs["pods"] or ():
            self._pods[pod["metadata"]["namespace"]].append(pod)

    def judge(self, cases: Sequence[Case]) -> FitForecast:
        fits = list(self._fits(cases))
        worst = min(
            fits, key=lambda each: _WORST_FIRST.index(each.verdict), default=fit.Fit("fits")
        )
        unknown = [note for each in fits for note in each.unmodelled]
        if self._forbidden and any("read" in note for note in unknown):
            unknown.append(f"you may not list {', '.join(self._forbidden)}")
        preempting = max(fits, key=lambda each: len(each.preempted), default=worst)
        return FitForecast(
            verdict=worst.verdict,
            short=tuple(map(str, worst.short)),
            nodes=tuple(map(str, worst.groups)),
            unknown=tuple(dict.fromkeys(unknown)),
            preempted=preempting.preempted,
            broken_budgets=tuple(dict.fromkeys(name for each in fits for name in each.budgets)),
            remedies=tuple(self._remedies(cases)) if worst.verdict == "no" else (),
        )

    def _remedies(self, cases: Sequence[Case]) -> Iterator[str]:
        """If all fit at their leanest, each in turn takes back as much as it can."""
        ladders = [[None, *case.remedies()] for case in cases]
        rungs = [len(ladder) - 1 for ladder in ladders]

        @cache
        def variant(which: int, rung: int) -> Case:
            remedy = ladders[which][rung]
            return cases[which].under(remedy) if remedy else cases[which]

        def is_enough(which: int, rung: int) -> bool:
            tried = [variant(n, rung if n == which else at) for n, at in enumerate(rungs)]
            return all(each.verdict != "no" for each in self._fits(tried))

        if not any(rungs) or not is_enough(0, rungs[0]):
            return
        for n, case in enumerate(cases):
            rungs[n] = bisect_left(range(rungs[n]), True, key=partial(is_enough, n))
            if rungs[n]:
                yield f"{case.owner.ref}: {ladders[n][rungs[n]]}"

    def _fits(self, cases: Sequence[Case]) -> Iterator[fit.Fit]:
        """Nothing says when each object peaks, so they are taken to peak at once."""
        profiles = [extras(case, self.cluster) for case in cases]
        measures = sorted({name for profile in profiles for extra in profile for name in extra})
        rounds = [
            tuple(_highest(profile, name)[end] for profile in profiles)
            for name in measures
            for end in (0, -1)
        ]
        seated = [self._seated(case) for case in cases]
        for moments in dict.fromkeys([*rounds, (-1,) * len(cases)]):
            moves = [*map(_moves, cases, seated, moments, strict=True)]
            if coming := [group for groups, _ in moves for group in groups]:
                going = (name for _, names in moves for name in names)
                found = fit.place(self.cluster, coming, without=going)
                moving = (case for case, (groups, _) in zip(cases, moves, strict=True) if groups)
                yield _in_doubt(found, [note for case in moving for note in case.cast.unmodelled])

    def _seated(self, case: Case) -> _Seated:
        """By role, its pods that have a node, a unit at a time, and those that wait for one."""
        namespace = case.owner.ref.namespace
        ours = [
            (*place, f"{namespace}/{pod['metadata']['name']}", "nodeName" not in pod["spec"])
            for pod in self._pods[namespace]
            if "deletionTimestamp" not in pod["metadata"] and (place := case.cast.place_of(pod))
        ]
        found: _Seated = defaultdict(lambda: ([], []))
        for role, _, name, waits in sorted(ours, reverse=True):
            found[role][waits].append(name)
        return found


def _in_doubt(found: fit.Fit, notes: Sequence[str]) -> fit.Fit:
    verdict = "unknown" if notes and found.verdict == "fits" else found.verdict
    return replace(found, verdict=verdict, unmodelled=(*found.unmodelled, *notes))


def _highest(profile: Sequence[Counter[str]], name: str) -> list[int]:
    most = max(extra[name] for extra in profile)
    return [at for at, extra in enumerate(profile) if extra[name] == most]


def _moves(case: Case, seated: _Seated, at: int) -> tuple[list[fit.Group], list[str]]:
    """The pods that need a node by this moment, and the names of those that have gone."""
    cast, coming, going = case.cast, list[Json](), list[str]()
    for role, pod in cast.pods.items():
        wanted, had, (bound, waiting) = case.crowds[at][role], cast.present[role], seated[role]
        stays = case.crowds[-1][role]  # Else it need not find the nodes that it lacks.
        going += waiting if stays else waiting[: max(0, had - wanted)]
        going += bound[: max(0, had - wanted - len(waiting)) if wanted else None]
        coming += [pod] * (wanted - had + (len(waiting) if stays else 0))
    return [fit.Group([pod]) for pod in coming], going
