"""Asks AWS whether a load balancer has taken up its weights and targets, away from any pass."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import batched
from typing import Any, NamedTuple

from temporal_rollouts.activities.routers.common import INGRESSES, conditions
from temporal_rollouts.engine.events import Event
from temporal_rollouts.engine.facts import Routing
from temporal_rollouts.kube.api import Api
from temporal_rollouts.kube.owner import Owner
from temporal_rollouts.spec.resources import PODS, SERVICES, Json, Resource, dig
from temporal_rollouts.spec.routers import Alb
from temporal_rollouts.spec.traffic import Traffic

SWITCH = "ROLLOUTS_AWS_VERIFY_TARGET_GROUP"
INTERVAL = "ROLLOUTS_AWS_VERIFY_SECONDS"
BINDINGS = Resource("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "targetgroupbindings")

_RESOURCE_TAG = "ingress.k8s.aws/resource"
_TAGS_AT_ONCE = 20
_THREADS = ThreadPoolExecutor(4, "aws")  # A slow AWS must not fill the loop's own pool.


@dataclass
class _Case:
    """One Rollout's verification. A verdict holds only for the routing that it was asked about."""

    about: tuple[Traffic, Routing]
    not_before: float = 0
    task: asyncio.Task[None] | None = None
    verdict: list[Event] | None = None
    untold: list[Event] = field(default_factory=list)
    balancers: dict[str, Json] = field(default_factory=dict)
    """What AWS calls each Ingress's load balancer and target groups."""


class _Balancer(NamedTuple):
    names: Json
    """As an entry of `status.albs` has them."""
    weights: set[int]
    """The canary's, in the rules that it shares with stable."""


class Verifier:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._on = os.environ.get(SWITCH, "").lower() == "true"
        self._interval = float(os.environ.get(INTERVAL, 10))
        self._cases: dict[str, _Case] = {}

    def pending(self, owner: Owner, traffic: Traffic, routing: Routing) -> str | None:
        """Answers at once with what is known, and asks again in the background."""
        if not (self._on and routing.stable and (traffic.blue_green or _alb(traffic))):
            return None
        self._keep_up(owner, traffic, routing)
        case = self._cases.setdefault(owner.uid, _Case((traffic, routing)))
        doubts = [event.message for event in case.verdict or () if event.warning]
        if case.verdict is not None and not doubts:
            return None
        if not case.task or case.task.done():
            case.task = asyncio.create_task(self._verify(owner, case))
        return doubts[0] if doubts else "AWS has yet to confirm the change"

    def news(self, owner: Owner, traffic: Traffic, routing: Routing) -> list[Event]:
        """The events that have not been told yet."""
        self._keep_up(owner, traffic, routing)
        if not (case := self._cases.get(owner.uid)):
            return []
        events, case.untold = case.untold, []
        return events

    def status_fields(self, owner: Owner, traffic: Traffic | None) -> Json:
        """Until AWS has answered for every Ingress, the status keeps what it has."""
        if not (self._on and traffic and (alb := _alb(traffic))):
            return {"alb": None, "albs": None}
        case = self._cases.get(owner.uid)
        if not (case and case.balancers.keys() >= set(alb.names)):
            return {}
        albs = [{"ingress": name} | case.balancers[name] for name in alb.names]
        return {"alb": albs[-1], "albs": albs}

    def forget(self, uid: str) -> None:
        if (case := self._cases.pop(uid, None)) and case.task:
            case.task.cancel()

    def _keep_up(self, owner: Owner, traffic: Traffic, routing: Routing) -> None:
        if (case := self._cases.get(owner.uid)) and case.about != (traffic, routing):
            self.forget(owner.uid)
            self._cases[owner.uid] = _Case((traffic, routing), case.not_before, untold=case.untold)

    async def _verify(self, owner: Owner, case: _Case) -> None:
        await asyncio.sleep(case.not_before - time.monotonic())
        traffic, routing = case.about
        namespace, (stable, canary) = owner.ref.namespace, traffic.pair(routing.ping)
        found: list[Event] = []
        if alb := _alb(traffic):
            try:
                found += [event async for event in self._weights(case, namespace, alb)]
            except Exception as error:  # Of boto3's many kinds, or the lack of boto3.
                found.append(Event("WeightVerifyError", f"Failed to verify weight: {error}", True))
        for service in filter(None, (stable, canary if routing.weight else None)):
            found += [event async for event in self._targets(case, namespace, service)]
        case.untold += [event for event in found if event not in (case.verdict or ())]
        case.verdict = found
        if any(event.warning for event in found):
            case.not_before = time.monotonic() + self._interval

    async def _ask[Answer](
        self, case: _Case, question: Callable[..., Answer], *args: str
    ) -> Answer:
        case.not_before = time.monotonic() + self._interval
        return await asyncio.get_running_loop().run_in_executor(_THREADS, question, *args)

    async def _weights(self, case: _Case, namespace: str, alb: Alb) -> AsyncIterator[Event]:
        traffic, routing = case.about
        stable, canary = traffic.pair(routing.ping)
        for name in alb.names:
            ingress = await self._api.get(INGRESSES.path(namespace, name))
            addresses = dig(ingress, "status", "loadBalancer", "ingress") or ()
            tags = [f"{namespace}/{name}-{side}:{alb.service_port}" for side in (stable, canary)]
            for host in [a["hostname"] for a in addresses if a.get("hostname")] or [""]:
                if not (host and (found := await self._ask(case, _balancer, host, *tags))):
                    which = host or f"Ingress {name} has no address"
                    message = f"Failed to find load balancer: {which}"
                    yield Event("LoadBalancerNotFound", message, True)
                    continue
                case.balancers[name], weights = found
                group = dig(found.names, "canaryTargetGroup", "arn") or "unknown"
                now = ", ".join(map(str, sorted(weights))) or "none"
                wanted = f"canary weight {routing.weight}"
                if weights == {routing.weight}:
                    yield _verified(canary, group, f"{wanted} set")
                else:
                    yield _unverified(canary, group, f"{wanted} not yet set (current: {now})")

    async def _targets(self, case: _Case, namespace: str, name: str) -> AsyncIterator[Event]:
        group = "unknown"
        try:
            for binding in dig(await self._api.find(BINDINGS.path(namespace)), "items") or ():
                spec = binding["spec"]
                # Groups of type `instance` hold nodes, which a rollout does not change.
                if dig(spec, "serviceRef", "name") != name or spec.get("targetType") != "ip":
                    continue
                group = spec["targetGroupARN"]
                wanted = await self._endpoints(namespace, name, spec["serviceRef"]["port"])
                count = len(wanted & await self._ask(case, _registered, group))
                if count == len(wanted):
                    yield _verified(name, group, f"{count} endpoints registered")
                else:
                    yield _unverified(name, group, f"{count}/{len(wanted)} endpoints registered")
        except Exception as error:
            message = f"Failed to verify Service {name} (TargetGroup {group}): {error}"
            yield Event("TargetGroupVerifyError", message, True)

    async def _endpoints(self, namespace: str, name: str, port: int | str) -> set[tuple[str, int]]:
        """From the pods, since just after a switch the EndpointSlices still list the old ones."""
        spec = (await self._api.get(SERVICES.path(namespace, name)))["spec"]
        targets = [p["targetPort"] for p in spec["ports"] if port in (p["port"], p.get("name"))]
        selector = ",".join(f"{key}={value}" for key, value in spec["selector"].items())
        return {
            (pod["status"]["podIP"], number)
            for pod in await self._api.items(PODS.path(namespace), labelSelector=selector)
            if "deletionTimestamp" not in pod["metadata"]
            and any(ready["status"] == "True" for ready in conditions(pod, "Ready"))
            for target in targets
            for number in _port_numbers(pod, target)
        }


def _alb(traffic: Traffic) -> Alb | None:
    return traffic.routing.alb if traffic.routing else None


def _verified(service: str | None, group: str, detail: str) -> Event:
    message = f"Service {service} (TargetGroup {group}) verified: {detail}"
    return Event("TargetGroupVerified", message)


def _unverified(service: str | None, group: str, detail: str) -> Event:
    message = f"Service {service} (TargetGroup {group}) not verified: {detail}"
    return Event("TargetGroupUnverified", message, True)


def _port_numbers(pod: Json, target: int | str) -> list[int]:
    if isinstance(target, int):
        return [target]
    ports = (port for each in pod["spec"]["containers"] for port in each.get("ports", ()))
    return [port["containerPort"] for port in ports if port.get("name") == target]


# The rest blocks, and runs in threads.


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(connect_timeout=5, read_timeout=10, retries={"total_max_attempts": 1})
    return boto3.Session().client("elbv2", config=config)


def _all(call: str, key: str, **query: str) -> Iterator[Json]:
    for page in _client().get_paginator(call).paginate(**query):
        yield from page[key]


def _registered(group: str) -> set[tuple[str, int]]:
    return {
        (each["Target"]["Id"], each["Target"].get("Port"))
        for each in _client().describe_target_health(TargetGroupArn=group)[
            "TargetHealthDescriptions"
        ]
        if dig(each, "TargetHealth", "State") != "draining"
    }


def _balancer(host: str, stable_tag: str, canary_tag: str) -> _Balancer | None:
    balancers = _all("describe_load_balancers", "LoadBalancers")
    if not (found := next((each for each in balancers if each["DNSName"] == host), None)):
        return None
    arn = found["LoadBalancerArn"]
    groups = _groups_by_tag(arn)
    sides = {"stableTargetGroup": stable_tag, "canaryTargetGroup": canary_tag}
    names = {"loadBalancer": _names(found["LoadBalancerName"], arn, 2)} | {
        side: groups[tag] for side, tag in sides.items() if tag in groups
    }
    stable, canary = (dig(names, side, "arn") for side in sides)
    forwards = [
        {group["TargetGroupArn"]: group.get("Weight", 0) for group in targets}
        for listener in _all("describe_listeners", "Listeners", LoadBalancerArn=arn)
        for rule in _all("describe_rules", "Rules", ListenerArn=listener["ListenerArn"])
        for action in rule["Actions"]
        if (targets := dig(action, "ForwardConfig", "TargetGroups"))
    ]
    return _Balancer(names, {each[canary] for each in forwards if {canary, stable} <= each.keys()})


def _names(name: str, arn: str, skipped: int) -> Json:
    """The full name is the end of the ARN, cut where Argo cuts it."""
    return {"name": name, "arn": arn, "fullName": "/".join(arn.split("/")[skipped:])}


def _groups_by_tag(balancer: str) -> dict[str, Json]:
    groups = _all("describe_target_groups", "TargetGroups", LoadBalancerArn=balancer)
    names = {group["TargetGroupArn"]: group["TargetGroupName"] for group in groups}
    arns = list(names)
    return {
        tag["Value"]: _names(names[each["ResourceArn"]], each["ResourceArn"], 1)
        for some in batched(arns, _TAGS_AT_ONCE, strict=False)
        for each in _client().describe_tags(ResourceArns=some)["TagDescriptions"]
        for tag in each["Tags"]
        if tag["Key"] == _RESOURCE_TAG
    }
