"""Reads an object's revisions, units and trials. What needs no other answer is asked at once."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from temporal_rollouts.activities import drivers
from temporal_rollouts.activities.drivers.driver import Driver
from temporal_rollouts.client import trials, units
from temporal_rollouts.client.views import Details, RevisionView, Summary, Weights
from temporal_rollouts.engine import record
from temporal_rollouts.engine.facts import Facts
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.resources import Json


@dataclass(frozen=True)
class _Kept:
    driver: Driver
    facts: Facts
    templates: Mapping[str, Json]

    @classmethod
    async def read(cls, api: Api, owner: Owner) -> Self:
        driver = drivers.of(owner.ref.kind, api, owner.ref.namespace)
        templates = await driver.load(owner)
        state = record.read(owner.status)
        intent, _ = owner.read(state.replicas)
        pool = driver.observe(owner, intent, state, time.time())
        return cls(driver, Facts(intent, pool), templates)

    def views(self, owner: Owner) -> list[RevisionView]:
        pool = self.facts.revisions
        kept = sorted(pool.keys() & self.templates.keys(), key=lambda hash_: -pool[hash_].number)
        return [RevisionView.of(owner, pool[hash_], self.templates[hash_]) for hash_ in kept]


async def history(api: Api, owner: Owner) -> list[tuple[RevisionView, Json]]:
    """Each kept revision with its template, newest first."""
    kept = await _Kept.read(api, owner)
    return [(view, kept.templates[view.hash]) for view in kept.views(owner)]


async def of(api: Api, owner: Owner, *, with_units: bool) -> Details:
    kept, latest = await asyncio.gather(_Kept.read(api, owner), trials.latest(api, owner))
    views, tree = kept.views(owner), kept.driver.tree(kept.facts.revisions)

    async def filled(view: RevisionView) -> RevisionView:
        shown, more = await units.of(api, kept.driver, owner, kept.facts, view.hash, tree)
        return view.model_copy(update={"units": shown, "more_units": more})

    return Details(
        **dict(Summary.of(owner)),
        spec_template=owner.read()[0].digest,
        spec_paused=owner.read()[0].paused,
        weights=Weights.of(record.read(owner.status)),
        revisions=tuple(await asyncio.gather(*map(filled, views)) if with_units else views),
        tree=tree,
        trials=latest,
    )
