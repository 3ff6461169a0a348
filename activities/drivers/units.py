"""The driver for kinds whose units the engine creates, removes and converts itself."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import (
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, ClassVar

import orjson

from temporal_rollouts.activities.drivers.batch import Batch, Write
from temporal_rollouts.activities.drivers.children import Children, Handle
from temporal_rollouts.activities.drivers.driver import Driver
from temporal_rollouts.activities.drivers.shelf import Kept, Shelf
from temporal_rollouts.engine import events, units
from temporal_rollouts.engine.events import Event
from temporal_rollouts.engine.facts import Blocker, Revision, State
from temporal_rollouts.engine.plan import Plan
from temporal_rollouts.engine.units import Group, Move, Unit
from temporal_rollouts.kube.api import Api, Conflict, Forbidden, Invalid
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec import pod
from temporal_rollouts.spec.intent import Intent
from temporal_rollouts.spec.kinds import Kind
from temporal_rollouts.spec.resources import Json, Resource

BATCH = 64
"""The most moves in one pass, so that an abort never waits long behind a large pool."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Member(Unit):
    handle: Handle
    parent: str
    term: str | None


class UnitDriver[M: Member](Driver):
    """A kind says how a unit is read and rendered, which goes first, and how it drains."""

    kind: ClassVar[Kind]
    resource: ClassVar[Resource]
    name_label: ClassVar[str | None] = None
    """The label by which units name their parent, if they have one."""
    scarce: ClassVar[bool] = False
    """A unit holds what its replacement needs, until it and its dependents are gone."""

    def __init__(self, api: Api, namespace: str | None) -> None:
        self._shelf = Shelf(api, self.kind, namespace)
        self._units: Children[M] = Children(
            api,
            self.resource,
            namespace,
            self.read,
            lambda unit: (unit.handle.namespace, unit.parent),
            self.name_label or "",
        )
        self._batch = Batch(lambda uid: self.on_change(uid))
        self._strangers: defaultdict[str, set[str]] = defaultdict(set)
        """Names that unrelated objects have taken, by the owner's UID."""
        super().__init__(api, self._shelf, self._units)

    @abstractmethod
    def read(self, obj: Json) -> M | None: ...

    @abstractmethod
    def render(self, owner: Owner, revision: Kept, name: str) -> Json: ...

    @abstractmethod
    def order(self, owner: Owner, plan: Plan) -> Callable[[M], Any]:
        """The sort key by which surplus units go."""

    async def change(self, owner: Owner, move: Move, unit: M, revision: Kept | None) -> None:
        """Drains or converts a unit. Only for kinds whose units can be in use."""
        raise NotImplementedError

    def unasked(self, members: Iterable[M]) -> Iterable[Move]:
        """Moves that no change of size calls for."""
        return ()

    async def keep(self, owner: Owner, plan: Plan) -> Event | None:
        return await self._shelf.keep(owner, plan, {})

    async def let_go(self, owner: Owner) -> None:
        self._batch.forget(owner.uid)
        self._strangers.pop(owner.uid, None)

    async def load(self, owner: Owner) -> Mapping[str, Json]:
        selector = f"{self.name_label}={owner.ref.name}" if self.name_label else ""
        return await self._shelf.load_with(owner, [self._units], selector)

    async def admit(self, owner: Owner, intent: Intent) -> Blocker | None:
        if blocker := self._units.owned_elsewhere(owner):
            return blocker
        namesakes = [unit for unit in self._units.named_after(owner) if not unit.terminating]
        await self._shelf.adopt(owner, self._shelf.named_after(owner))
        await self._units.adopt(owner, (unit for unit in namesakes if unit.hash))
        return None

    def observe(
        self, owner: Owner, intent: Intent, state: State, now: float
    ) -> Mapping[str, Revision]:
        kept, members = self._shelf.of(owner), defaultdict(list)
        for unit in self._units.owned_by(owner):
            members[unit.hash].append(unit)
        method = (intent if intent.valid else state).budget.method
        groups = {}
        for hash_ in kept.keys() | members.keys():
            group = Group.of(kept.get(hash_) or Revision(hash_), members[hash_])
            groups[hash_] = units.tally(
                group, group.members, intent, method, now, scarce=self.scarce
            )
        return self._batch.with_failures(owner, groups, now)

    async def rehearse(self, owner: Owner, intent: Intent) -> str:
        handle = Handle(owner.ref.namespace, "", "", "", None, None)
        draft = Kept(hash="draft", handle=handle, parent="", data=orjson.dumps(intent.template))
        try:
            unit = self.render(owner, draft, f"{owner.ref.name}-draft")
        except AttributeError, KeyError, TypeError:
            # Too misshapen to show to the API server, which otherwise is the better judge.
            for path, template in self.kind.pod_templates(intent.template):
                for problem in pod.problems(template, path):
                    raise Invalid(422, str(problem)) from None
            raise
        # Neither a taken name nor a full quota, which the update may ease, faults the template.
        with suppress(Conflict, Forbidden):
            await self._units.rehearse(owner, unit)
        return intent.digest

    async def fence(self, owner: Owner, term: str) -> None:
        await self._batch.touch(owner, self._units, term)

    async def carry_out(self, owner: Owner, plan: Plan) -> AsyncIterator[Event]:
        if created := await self.keep(owner, plan):
            yield created
        kept = self._shelf.of(owner)
        groups = {h: r.members for h, r in plan.facts.revisions.items() if isinstance(r, Group)}
        members: dict[str, M] = {unit.name: unit for group in groups.values() for unit in group}
        moves = self._next_moves(owner, plan, groups, members)
        moves = [move for move in moves if move.action != "create" or move.hash in kept][:BATCH]
        writes = [
            Write(
                move.hash,
                move.action == "create",
                partial(self._make, owner, move, members.get(move.name), kept.get(move.hash)),
            )
            for move in moves
        ]
        done = compress(moves, await self._batch.run(owner, writes))
        for event in _scalings(owner, plan, members, done):
            yield event

    def _next_moves(
        self, owner: Owner, plan: Plan, groups: Mapping[str, Sequence[M]], members: Mapping[str, M]
    ) -> list[Move]:
        """One for each unit at most. Creations come last, since the others may make room."""
        others = (u.name for u in self._units.named_after(owner) if u.handle.owner != owner.uid)
        asked = units.moves(
            owner.ref.name,
            groups,
            plan.sizes,
            self.order(owner, plan),
            in_place=plan.state.budget.method == "in-place",
            maturing=plan.facts.maturing,
            taken={*members, *others, *self._strangers.get(owner.uid, ())},
        )
        by_unit = {move.name: move for move in (*asked, *self.unasked(members.values()))}
        return sorted(by_unit.values(), key=lambda move: move.action == "create")

    async def _make(self, owner: Owner, move: Move, unit: M | None, revision: Kept | None) -> None:
        if unit is None:
            assert revision is not None
            try:
                await self._units.create(owner, self.render(owner, revision, move.name))
            except Conflict:
                if self._units.cache.get(owner.ref.namespace, move.name) is None:
                    self._strangers[owner.uid].add(move.name)
                raise
        elif move.action == "remove":
            await self._units.delete(unit.handle, "Foreground" if self.scarce else "Background")
        else:
            await self.change(owner, move, unit, revision)


def _scalings(
    owner: Owner, plan: Plan, members: Mapping[str, Unit], done: Iterable[Move]
) -> Iterator[Event]:
    changes: Counter[str] = Counter()
    for move in done:
        unit = members.get(move.name)
        changes[move.hash] += move.action in ("create", "convert")
        if unit and unit.live and move.action in ("remove", "drain", "convert"):
            changes[unit.hash] -= 1
    for hash_, change in changes.items():
        if change:
            revision = plan.facts.revision(hash_)
            number = plan.state.revision if hash_ == plan.state.current else revision.number
            name = f"{owner.ref.name}-{hash_}"
            yield events.scaled(
                plan.facts.dialect.child, name, number, revision.want, revision.want + change
            )
