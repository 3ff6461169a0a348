"""Quantities, and what a pod asks for. CPU is in millicores, and the rest in base units."""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache

from temporal_rollouts.engine.fit.answers import Unmodelled
from temporal_rollouts.spec.resources import Json

type Amounts = dict[str, int]

_NUMBER = r"[0-9]{1,99}(?:\.[0-9]{0,99})?|\.[0-9]{1,99}"
_QUANTITY = re.compile(rf"\+?({_NUMBER})(?:[eE]([-+]?[0-9]{{1,2}})|([A-Za-z]*))")
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {unit: Fraction(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)}
_UNITS: dict[str, Fraction | int] = {**_BINARY, **_DECIMAL}


@lru_cache(maxsize=4096)
def milli(quantity: str | float) -> int:
    """Thousandths, rounded up, which is all that the API server keeps."""
    found = _QUANTITY.fullmatch(str(quantity).strip())
    if not found or (unit := found[3] or "") not in _UNITS:
        raise Unmodelled(f"{quantity!r} is not a quantity")
    return math.ceil(Fraction(found[1]) * Fraction(10) ** (int(found[2] or 0) + 3) * _UNITS[unit])


def amounts(quantities: Json | None) -> Amounts:
    return _whole(_millis(quantities))


def show(resource: str, amount: int) -> str:
    """As in a manifest: 1500m, 2, 512Mi. Bytes that make no round number get one decimal."""
    name = resource.removeprefix("requests.").removeprefix("limits.").removeprefix("reclaimed ")
    if name == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if name in ("memory", "ephemeral-storage") or name.startswith("hugepages-"):
        units = [(unit, size) for unit, size in reversed(_BINARY.items()) if amount >= size]
        for unit, size in units[:2]:
            if amount % size == 0 and amount // size < 10_000:
                return f"{amount // size}{unit}"
        for unit, size in units:
            return f"{math.ceil(amount * 10 / size) / 10:g}{unit}"
    return str(amount)


def demand(pod_spec: Json) -> Mapping[str, int]:
    """The requests that the scheduler counts. A limit stands for an absent request."""
    try:
        return requests(pod_spec)
    except Unmodelled as error:
        raise ValueError(str(error)) from None


def requests(spec: Json, status: Json | None = None) -> Amounts:
    total = _peak(spec, _resized(status) if status else asked)
    if whole := spec.get("resources"):
        for name, amount in _millis(whole.get("limits")).items():
            if name not in total or name.startswith("hugepages-"):
                total[name] = amount
        total |= _millis(whole.get("requests"))
    if overhead := spec.get("overhead"):
        add(total, _millis(overhead))
    return _whole(total)


def limits(spec: Json) -> Amounts:
    total = _peak(spec, lambda container: stated(container, "limits")) | stated(spec, "limits")
    add(total, {name: n for name, n in _millis(spec.get("overhead")).items() if total.get(name)})
    return _whole(total)


def containers(spec: Json) -> list[Json]:
    return [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]


def is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def add(total: Amounts, more: Mapping[str, int], times: int = 1) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount * times


def stated(holder: Json, side: str) -> Amounts:
    """The `requests` or `limits` of a container or pod as written, in thousandths."""
    return _millis((holder.get("resources") or {}).get(side))


def asked(container: Json) -> Amounts:
    resources = container.get("resources") or {}
    return _millis({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def _resized(status: Json) -> Callable[[Json], Amounts]:
    """A container that is being resized holds the larger of its two sizes."""
    states = [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]
    running = {state["name"]: state for state in states if "resources" in state}

    def held(container: Json) -> Amounts:
        wanted, state = asked(container), running.get(container.get("name"))
        if state is None or state["resources"] == container.get("resources"):
            return wanted
        if any(each.get("reason") == "Infeasible" for each in status.get("conditions", ())):
            wanted = {}
        _raise_to(wanted, stated(state, "requests"))
        _raise_to(wanted, _millis(state.get("allocatedResources")))
        return wanted

    return held


def _peak(spec: Json, size: Callable[[Json], Amounts]) -> Amounts:
    """Each init container runs beside the sidecars before it, and the rest beside them all."""
    running: Amounts = {}
    starting: Amounts = {}
    for container in spec.get("initContainers") or ():
        if is_sidecar(container):
            add(running, size(container))
        else:
            add(beside := size(container), running)
            _raise_to(starting, beside)
    for container in spec.get("containers") or ():
        add(running, size(container))
    _raise_to(running, starting)
    return running


def _raise_to(total: Amounts, floor: Amounts) -> None:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)


def _millis(quantities: Json | None) -> Amounts:
    return {name: milli(text) for name, text in quantities.items()} if quantities else {}


def _whole(millis: Amounts) -> Amounts:
    cpu = ("cpu", "requests.cpu", "limits.cpu")
    return {name: n if name in cpu else -(-n // 1000) for name, n in millis.items()}
