"""Reads a PodCliqueSet's replicas for the engine, and does their chores."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Container, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from time import time
from typing import Any

import orjson

from temporal_rollouts.activities.drivers.batch import Batch, Write
from temporal_rollouts.activities.drivers.children import Children
from temporal_rollouts.activities.drivers.driver import Driver, PodSet, one_of
from temporal_rollouts.activities.drivers.gangs import layouts, records, render, report, turns
from temporal_rollouts.activities.drivers.gangs.chores import Chore, Chores
from temporal_rollouts.activities.drivers.gangs.memo import Memo
from temporal_rollouts.activities.drivers.gangs.survey import Holdings, SetReplica, Survey
from temporal_rollouts.activities.drivers.shelf import Shelf
from temporal_rollouts.engine import bookkeeping, units
from temporal_rollouts.engine.events import Event
from temporal_rollouts.engine.facts import INVALID_SPEC, Blocker, Facts, Remarks, Revision, State
from temporal_rollouts.engine.gangs import anatomy, upkeep
from temporal_rollouts.engine.plan import Plan
from temporal_rollouts.engine.pool import Bounds
from temporal_rollouts.engine.units import Group
from temporal_rollouts.errors import Problem
from temporal_rollouts.kube.api import (
    STRATEGIC_PATCH,
    Api,
    ApiError,
    Conflict,
    Forbidden,
    Invalid,
)
from temporal_rollouts.kube.cache import Cache
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.cliques import CLIQUES, GROUPS, MANAGED_BY, PART_OF, Layout
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.kinds import CLIQUE_SET
from temporal_rollouts.spec.messages import Branch
from temporal_rollouts.spec.resources import (
    AUTOSCALERS,
    POD_GANGS,
    POD_GROUPS,
    PODS,
    SERVICES,
    TOPOLOGIES,
    Json,
    Resource,
    dig,
)

_SELECTOR = ",".join(map("=".join, MANAGED_BY.items()))
_MOST_CHORES = 64  # In one pass, so that an abort never waits long. New pods count apart.
_CRD_SECONDS = 1


class CliqueSets(Driver):
    def __init__(self, api: Api, namespace: str | None) -> None:
        trims: dict[Resource, Any] = {PODS: records.member}
        trims |= dict.fromkeys((SERVICES, AUTOSCALERS, POD_GANGS), records.fixture)
        trims |= dict.fromkeys((CLIQUES, GROUPS, POD_GROUPS), records.thin)
        self._parts: dict[Resource, Children[Any]] = {
            resource: Children(api, resource, namespace, trim, _family, _SELECTOR)
            for resource, trim in trims.items()
        }
        self._shelf = Shelf(api, CLIQUE_SET, namespace)
        self._batch = Batch(lambda uid: self.on_change(uid))
        self._memos: defaultdict[str, Memo] = defaultdict(Memo)
        self._bindings = Cache(api, TOPOLOGIES, _levels, on_change=self._wake_all)
        super().__init__(api, self._shelf, *self._parts.values())
        if namespace is None:  # They are not in any namespace.
            self._caches.append(self._bindings)

    async def run(self) -> None:
        await asyncio.gather(super().run(), self._notice_crds())

    async def let_go(self, owner: Owner) -> None:
        self._memos.pop(owner.uid, None)
        self._batch.forget(owner.uid)

    async def load(self, owner: Owner) -> Mapping[str, Json]:
        parts = [self._parts[each] for each in (PODS, SERVICES, CLIQUES, GROUPS)]
        return await self._shelf.load_with(owner, parts, f"{_SELECTOR},{PART_OF}={owner.ref.name}")

    async def admit(self, owner: Owner, intent: Intent) -> Blocker | None:
        if not (self._parts[CLIQUES].cache.served and self._parts[GROUPS].cache.served):
            fix = "run: rollouts crds PodCliqueSet | kubectl apply -f -"
            return Blocker(
                "CRDMissing", f"the PodClique and PodCliqueScalingGroup CRDs are needed; {fix}"
            )
        if blocker := self._parts[PODS].owned_elsewhere(owner):
            return blocker
        for each in self._children:
            await each.adopt(owner, each.named_after(owner))
        stored = self._stored_layout(owner)
        if stored and stored.homes != layouts.in_spec(owner.spec).homes:
            what = "cannot be added, removed, renamed or moved between groups"
            return Blocker(
                INVALID_SPEC, str(Problem("spec.template.cliques", what, "make a new set"))
            )
        return None

    def observe(
        self, owner: Owner, intent: Intent, state: State, now: float
    ) -> Mapping[str, Revision]:
        kept, budget = self._shelf.of(owner), (intent if intent.valid else state).budget
        members: defaultdict[str, list[SetReplica]] = defaultdict(list)
        if layout := self._layout(owner, intent):
            holdings = self._holdings(owner)
            survey = Survey(
                owner.ref.name,
                layout,
                fits={hash_: layouts.fits(layout, record.data) for hash_, record in kept.items()},
                stable=state.stable,
                on_delete=budget.method == "in-place",
                peers=holdings if state.updating else {},
                now=now,
            )
            room = Bounds.of(intent.replicas, budget).ceiling if state.updating else intent.replicas
            for replica in self._memos[owner.uid].surveyed(survey, holdings):
                room -= replica.live  # A scale-in takes the highest indexes, whatever their state.
                members[replica.hash].append(replace(replica, spent=True) if room < 0 else replica)
        groups = {}
        for hash_ in kept.keys() | members.keys():
            group = Group.of(kept.get(hash_) or Revision(hash_), members[hash_])
            live = [replica for replica in group.members if replica.live]
            timers = (at for replica in live for at in replica.due.values() if at > now)
            groups[hash_] = replace(
                units.tally(group, group.members, intent, budget.method, now, scarce=True),
                changes_at=min(timers, default=None),
                parts_ready=sum(replica.pods_ready for replica in live),
                behind=sum(replica.behind for replica in live),
            )
        return self._batch.with_failures(owner, groups, now)

    def remarks(self, owner: Owner, intent: Intent, pool: Mapping[str, Revision]) -> Remarks:
        layout = self._layout(owner, intent)
        wishes = report.unenforced(layout, owner.annotations, self._placers) if layout else ()
        return report.remarks(turns.replicas_in(pool), list(wishes), owner.status, time())

    def pods_of(self, owner: Owner, facts: Facts, hash_: str) -> PodSet | None:
        replicas = turns.replicas_in(facts.revisions)
        if not (indexes := [str(r.anatomy.index) for r in replicas if r.hash == hash_]):
            return None
        return PodSet.of(
            PART_OF, owner.ref.name, MANAGED_BY, one_of(records.REPLICA_LABEL, indexes)
        )

    def suspects(self, owner: Owner, facts: Facts, state: State) -> Container[str] | None:
        """A replica that is changing still has old pods, and cliques that stay as they are."""
        kept, layout = self._shelf.of(owner), self._layout(owner, facts.intent)
        if layout is None or not kept.keys() >= {state.current, state.stable}:
            return ()
        new, old = (
            layouts.fits(layout, kept[h].data).values() for h in (state.current, state.stable)
        )
        changed = {*new} - {*old}
        return {pod.name for pod in self._parts[PODS].owned_by(owner) if pod.fit in changed}

    def tree(self, pool: Mapping[str, Revision]) -> tuple[Branch, ...]:
        return tuple(
            report.branch(replica, pool[replica.hash].number) for replica in turns.replicas_in(pool)
        )

    async def rehearse(self, owner: Owner, intent: Intent) -> str:
        layout = layouts.in_spec(owner.spec)
        fits = dict.fromkeys(layout.homes, "draft")
        draft = anatomy.assemble(owner.ref.name, 0, layout, fits, lambda *_: 1)
        for vacancy in upkeep.vacancies(draft, (), rolling=False):
            pod = render.pod(owner, draft, vacancy, {}, intent.template, 0)
            pod["metadata"]["name"] = f"{vacancy.clique.name}-draft"
            try:
                await self._parts[PODS].rehearse(owner, pod)
            except Forbidden:
                pass  # A full quota is no fault of the template.
            except Invalid as error:
                where = f"in the podSpec of {vacancy.clique.template.name}"
                raise Invalid(error.status, f"{error} ({where})") from None
        return intent.digest

    async def fence(self, owner: Owner, term: str) -> None:
        for resource in (SERVICES, PODS):
            await self._batch.touch(owner, self._parts[resource], term)

    async def carry_out(self, owner: Owner, plan: Plan) -> AsyncIterator[Event]:
        if not (layout := self._layout(owner, plan.facts.intent)):
            return
        stored = {bookkeeping.LAYOUT: orjson.dumps(layout.without_pods()).decode()}
        if created := await self._shelf.keep(owner, plan, stored):
            yield created
        chores = self._planned(owner, plan, self._chores(owner, plan, layout))
        writes = [
            Write(plan.state.current, c.action != "delete", partial(self._do, owner, c), c.wave)
            for c in chores
        ]
        for chore, done in zip(chores, await self._batch.run(owner, writes), strict=True):
            if done and chore.event:
                yield chore.event

    def _chores(self, owner: Owner, plan: Plan, layout: Layout) -> Chores:
        revisions = {
            clique_and_fit: record
            for record in self._shelf.owned_by(owner)
            for clique_and_fit in layouts.fits(layout, record.data).items()
        }
        return Chores(
            owner,
            (owner.labels, owner.annotations),
            layout,
            revisions,
            self._placers,
            on_delete=plan.state.budget.method == "in-place",
            held=plan.state.held is not None,
            now=time(),
        )

    def _planned(self, owner: Owner, plan: Plan, chores: Chores) -> list[Chore]:
        memo, pool = self._memos[owner.uid], plan.facts.revisions
        surges = plan.state.budget.method == "rolling"
        moves = list(
            units.moves(
                owner.ref.name,
                {hash_: group.members for hash_, group in pool.items() if isinstance(group, Group)},
                plan.sizes,
                turns.highest_first if surges else turns.neediest_first,
                in_place=not surges,
            )
        )
        moved = {move.name for move in moves}
        replicas = turns.replicas_in(pool)
        rest = memo.busy(chores, [each for each in replicas if each.name not in moved])
        ceiling = Bounds.of(plan.facts.intent.replicas, plan.state.budget).ceiling
        waiting = turns.crowded_out(replicas, ceiling)
        care = chain(
            turns.first_chores(chores, plan, moves),
            (c for r in rest for c in (memo.tend(chores, r) if r.live else chores.dismantle(r))),
        )
        # Pods that a quota keeps refusing must not crowd out the removals that would make room.
        pods = (c for r in rest if r.live and r.name not in waiting for c in chores.fill(r))
        return [*islice(care, _MOST_CHORES), *islice(pods, _MOST_CHORES)]

    async def _do(self, owner: Owner, chore: Chore) -> None:
        children = self._parts[chore.resource]
        if chore.handle is None:
            await _create(children, owner, chore.body)
        elif chore.action == "delete":
            await children.delete(chore.handle)
        elif chore.action == "release":
            await children.patch(chore.handle, chore.body, STRATEGIC_PATCH)
        else:
            part = "/status" if chore.action == "report" else ""
            await children.patch(chore.handle, chore.body, part=part)

    def _holdings(self, owner: Owner) -> dict[int, Holdings]:
        found: defaultdict[int, Holdings] = defaultdict(Holdings)
        for resource, children in self._parts.items():
            for child in children.owned_by(owner):
                if resource is PODS:
                    found[child.replica].pods.append(child)
                else:
                    found[child.replica].fixtures[resource, child.handle.name] = child
        return dict(found)

    def _layout(self, owner: Owner, intent: Intent) -> Layout | None:
        """The spec's, or the last good one while the spec is invalid."""
        stored = self._stored_layout(owner)
        if not intent.valid:
            return stored
        layout = layouts.in_spec(owner.spec)
        return stored if stored and stored.homes != layout.homes else layout

    def _stored_layout(self, owner: Owner) -> Layout | None:
        latest = max(self._shelf.owned_by(owner), key=lambda kept: kept.number, default=None)
        stored = latest.annotations.get(bookkeeping.LAYOUT) if latest else None
        return layouts.stored(stored) if stored else None

    @property
    def _placers(self) -> render.Placers:
        gangs, groups = (self._parts[each].cache.served for each in (POD_GANGS, POD_GROUPS))
        return render.Placers(gangs, groups, dict(self._bindings.all()))

    async def _notice_crds(self) -> None:
        """When a CRD comes or goes, no object changes that would bring a pass."""
        while True:
            before = self._placers
            await asyncio.sleep(_CRD_SECONDS)
            if self._placers != before:
                self._wake_all()

    def _wake_all(self, *_: object) -> None:
        self._child_changed(*self._shelf.cache.all())


async def _create(children: Children[Any], owner: Owner, body: Json) -> None:
    try:
        await children.create(owner, body)
    except Conflict as conflict:
        found = children.cache.get(owner.ref.namespace, body["metadata"]["name"])
        if found and found.handle.owner in (None, owner.uid):
            raise
        # A stranger has the name. Trying again at once would not help, and users should know.
        raise ApiError(conflict.status, str(conflict)) from None


def _family(child: records.Member | records.Fixture) -> tuple[str, str]:
    return child.handle.namespace, child.parent


def _levels(binding: Json) -> tuple[str, dict[str, str]]:
    levels = dig(binding, "spec", "levels") or ()
    return binding["metadata"]["name"], {level["domain"]: level["key"] for level in levels}
