"""Argo's notification ConfigMap: the services, and the subscriptions that every object has."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, TypeAdapter

from temporal_rollouts.engine.fit import selectors
from temporal_rollouts.engine.fit.selectors import Clause, Clauses
from temporal_rollouts.engine.notices.services import Service, parse
from temporal_rollouts.errors import Refused
from temporal_rollouts.spec import documents, notices
from temporal_rollouts.spec.notices import Subscription

_CLAUSE = re.compile(
    r"(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([\w.,\s-]*)\))?", re.ASCII
)


class _Default(BaseModel):
    recipients: list[str]
    triggers: list[str] = []
    selector: str = ""


@dataclass
class Config:
    services: dict[str, Service] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Why each such service cannot be used."""
    defaults: list[tuple[Clauses, Subscription]] = field(default_factory=list)
    default_triggers: dict[str, list[str]] = field(default_factory=dict)
    """By service, and under the empty name for the rest."""
    conditional: set[str] = field(default_factory=set)
    """The triggers that have a `when`."""
    warnings: list[str] = field(default_factory=list)
    absence: str = ""
    """Why any other service is unknown."""

    @classmethod
    def of(cls, data: Mapping[str, str], absence: str = "it is not defined") -> Config:
        """One bad entry spoils no other."""
        self = cls(absence=absence)
        if templates := sorted(key for key in data if key.startswith("template.")):
            what = "Go templates are not supported, so our own messages are sent in place of"
            self.warnings.append(f"{what} {', '.join(templates)}")
        for key in sorted(data.keys() - {*templates}):
            try:
                self._take(key, documents.setting(data[key]))
            except (Refused, ValueError) as error:
                why = str(error) if isinstance(error, Refused) else "it is not YAML of that shape"
                self.warnings.append(f"{key} is not used: {why}")
                if key.startswith("service."):
                    self.broken[key.rpartition(".")[2]] = why
        known = notices.ROLLOUT_TRIGGERS | notices.RELEASE_TRIGGERS
        faults = self.faults([each for _, each in self.defaults], known)
        self.warnings += (f"subscriptions: {fault}" for fault in faults)
        return self

    def service(self, name: str, recipient: str) -> Service:
        if name not in self.services:
            raise Refused(self.broken.get(name, self.absence))
        self.services[name].admit(recipient)
        return self.services[name]

    def subscriptions(
        self, own: list[Subscription], labels: Mapping[str, str]
    ) -> list[Subscription]:
        shared = (each for clauses, each in self.defaults if selectors.matches(clauses, labels))
        return [
            each._replace(trigger=trigger)
            for each in (*own, *shared)
            for trigger in self._triggers(each)
        ]

    def faults(self, subscriptions: list[Subscription], known: Collection[str]) -> list[str]:
        return list(dict.fromkeys(f for each in subscriptions for f in self._faults(each, known)))

    def _faults(self, subscription: Subscription, known: Collection[str]) -> Iterator[str]:
        _, service, recipient = subscription
        try:
            self.service(service, recipient)
        except Refused as refusal:
            yield f"service {service}: {refusal}"
        if not (triggers := self._triggers(subscription)):
            yield f"service {service}: no trigger is named, and there are no defaultTriggers"
        for trigger in triggers:
            if trigger in self.conditional:
                so = "fires on every such event" if trigger in known else "never fires"
                yield f"{trigger}: `when` is not supported, so it {so}"
            elif trigger not in known:
                yield str(notices.unknown_trigger(trigger, known))

    def _triggers(self, subscription: Subscription) -> list[str]:
        if subscription.trigger:
            return [subscription.trigger]
        return self.default_triggers.get(subscription.service, self.default_triggers.get("", []))

    def _take(self, key: str, value: Any) -> None:
        match key.split("."):
            case ["service", type_, *name] if len(name) < 2:
                service = self.services["".join(name) or type_] = parse(type_, value)
                if unused := ", ".join(service.model_extra or ()):
                    self.warnings.append(f"{key}: these have no effect: {unused}")
            case ["trigger", *name]:
                if any(
                    c.get("when") for c in TypeAdapter(list[dict[str, Any]]).validate_python(value)
                ):
                    self.conditional.add(".".join(name))
                    self.warnings.append(f"{key}: `when` is not supported, and is never evaluated")
            case ["defaultTriggers", *name]:
                self.default_triggers[".".join(name)] = TypeAdapter(list[str]).validate_python(
                    value
                )
            case ["subscriptions"]:
                self.defaults = [
                    (_selector(each.selector), Subscription(trigger, *to.partition(":")[::2]))
                    for each in TypeAdapter(list[_Default]).validate_python(value or [])
                    for trigger in each.triggers or [""]
                    for to in each.recipients
                ]
            case _:
                raise Refused("there is no such setting")


def _selector(text: str) -> Clauses:
    parts = re.split(r",(?![^(]*\))", text) if text.strip() else []
    return tuple(_clause(part.strip()) for part in parts)


def _clause(text: str) -> Clause:
    if not (found := _CLAUSE.fullmatch(text)) or (found[1] and (found[3] or found[5])):
        raise Refused(f"{text!r} is not a label selector")
    absent, key, sign, value, word, values = found.groups()
    if sign:
        return Clause(key, "NotIn" if sign == "!=" else "In", (value,))
    if word:
        return Clause(key, "In" if word == "in" else "NotIn", (*map(str.strip, values.split(",")),))
    return Clause(key, "DoesNotExist" if absent else "Exists")
