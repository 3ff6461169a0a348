"""For kinds whose units the engine manages itself: counts them, and turns sizes into moves."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import count, zip_longest
from typing import Any, Literal, NamedTuple, Self

from temporal_rollouts.engine.facts import Revision
from temporal_rollouts.spec.intent import Intent, Method

_MOST_CREATES = 1000  # For each revision in one answer, which is more than a pass carries out.


@dataclass(frozen=True, slots=True, kw_only=True)
class Unit:
    name: str
    hash: str
    created: str = ""
    ready_since: float | None = None
    terminating: bool = False
    spent: bool = False
    """It has ended, or asked to be replaced."""
    in_use: bool = False
    """It must not be removed or changed yet."""
    marked: Literal["removal", "conversion"] | None = None
    """Why it has been told to drain."""
    converting: bool = False
    """Its change in place to `hash` has begun, and must be finished."""

    @property
    def live(self) -> bool:
        return not (self.terminating or self.spent or self.marked == "removal")


@dataclass(frozen=True, slots=True, kw_only=True)
class Group[U: Unit](Revision):
    """A revision, with its units as they were when it was counted."""

    members: tuple[U, ...]

    @classmethod
    def of(cls, record: Revision, members: Iterable[U]) -> Self:
        known = {field.name: getattr(record, field.name) for field in fields(Revision)}
        return cls(**known, members=tuple(members))


class Move(NamedTuple):
    action: Literal["create", "remove", "drain", "prepare", "convert", "release"]
    """`prepare` drains a unit for conversion, and `release` takes that back."""
    name: str
    hash: str


def tally[R: Revision](
    revision: R,
    units: Collection[Unit],
    intent: Intent,
    method: Method,
    now: float,
    *,
    scarce: bool,
) -> R:
    """With `scarce`, a unit takes up room until it is gone, since others need what it holds."""
    live = [unit for unit in units if unit.live]
    ready = {u.name: u.ready_since for u in live if u.ready_since is not None and not u.marked}
    wait = intent.min_ready
    maturing = {name: since + wait for name, since in ready.items() if wait and since + wait > now}
    draining = sorted(u.name for u in units if u.marked and u.in_use and not u.terminating)
    leaving = len(units) - len(live)
    held_back = sum(u.marked == "removal" and u.in_use and not u.terminating for u in units)
    if scarce or method == "recreate":
        lingering = leaving
    else:
        lingering = held_back if method == "rolling" and not intent.replace_draining else 0
    return replace(
        revision,
        want=len(live),
        have=len(live) + (leaving if scarce else held_back),
        ready=len(ready),
        available=len(ready) - len(maturing),
        lingering=lingering,
        draining=tuple(draining),
        maturing=tuple(maturing),
        changes_at=min(maturing.values(), default=None),
    )


def moves[U: Unit](
    owner: str,
    units: Mapping[str, Sequence[U]],
    sizes: Mapping[str, int],
    order: Callable[[U], Any],
    *,
    in_place: bool = False,
    taken: Collection[str] = (),
    maturing: Collection[str] = (),
) -> Iterator[Move]:
    """`units` are by revision. Among available ones, those lowest in `order` go first."""
    surplus: list[Unit] = []
    missing: list[str] = []
    first = _first(order, maturing)
    most = _MOST_CREATES + sum(map(len, units.values()))  # Each unit may be converted instead.
    for hash_, size in sizes.items():
        group = units.get(hash_, ())
        live = [unit for unit in group if unit.live]
        missing += [hash_] * min(size - len(live), most)
        going = sorted(live, key=first)[: len(live) - size] if len(live) > size else []
        surplus += going
        yield from _housekeeping(group, {unit.name for unit in going})

    names = {hash_: _free_names(f"{owner}-{hash_}", taken) for hash_ in set(missing)}
    pairs = (
        zip_longest(surplus, missing)
        if in_place
        else [*((None, h) for h in missing), *((u, None) for u in surplus)]
    )
    for unit, target in pairs:
        if unit and target:
            if not unit.in_use:
                yield Move("convert", unit.name, target)
            elif not unit.marked:
                yield Move("prepare", unit.name, target)
        elif unit:
            yield Move("drain" if unit.in_use else "remove", unit.name, unit.hash)
        elif target:
            yield Move("create", next(names[target]), target)


def _housekeeping(units: Sequence[Unit], going: Collection[str]) -> Iterator[Move]:
    for unit in units:
        if unit.terminating or unit.name in going:
            continue
        if unit.spent or (unit.marked == "removal" and not unit.in_use):
            yield Move("remove", unit.name, unit.hash)
        elif unit.converting:
            yield Move("convert", unit.name, unit.hash)
        elif unit.marked == "conversion":
            yield Move("release", unit.name, unit.hash)


def _first[U: Unit](order: Callable[[U], Any], maturing: Collection[str]) -> Callable[[U], Any]:
    """The budget counts on those that are not available going first."""
    return lambda unit: (
        not unit.marked,
        unit.ready_since is not None,
        unit.name not in maturing,
        order(unit),
        unit.name,
    )


def _free_names(stem: str, taken: Collection[str]) -> Iterator[str]:
    """The lowest free numbers, so that a repeated create conflicts instead of adding a unit."""
    return (name for index in count() if (name := f"{stem}-{index}") not in taken)
