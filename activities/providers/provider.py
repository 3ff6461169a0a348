"""What a metric provider is given, and what it answers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from temporal_rollouts.errors import RolloutsError
from temporal_rollouts.kube.api import Api
from temporal_rollouts.spec.analysis.measurement import Measurement, RunPhase
from temporal_rollouts.spec.model import Model
from temporal_rollouts.spec.resources import Json


class NoReading(RolloutsError):
    """The measurement is an Error. The message is stored, once secrets are masked in it."""


class Reading(NamedTuple):
    result: object = None
    """What the metric's conditions see, in plain JSON types, with floats that may be NaN."""
    phase: RunPhase | None = None
    """From a provider that judges for itself. `Running` asks to be called again."""
    value: str | None = None
    """For the status, if not `result` as JSON."""
    message: str = ""
    metadata: Mapping[str, str] = {}
    resume_in: float = 0
    empty: bool = False
    """There was no data, which passes only if a condition says so."""


class Reply(NamedTuple):
    status: int
    body: bytes


class Http(Protocol):
    async def __call__(
        self,
        method: str,
        url: str,
        *,
        timeout: float,
        headers: Mapping[str, str] = {},
        params: Mapping[str, str] = {},
        body: bytes | None = None,
        insecure: bool = False,
    ) -> Reply:
        """Raises NoReading if no whole reply comes within the limits, or the address is barred."""


class Secrets(Protocol):
    async def __call__(self, name: str, *, namespaced: bool = False) -> Mapping[str, str]:
        """From the worker's namespace, or else the run's. Raises NoReading if it is not there."""


@dataclass(frozen=True)
class Occasion:
    """One measurement of one metric."""

    run: Json
    """The AnalysisRun's metadata."""
    metric: str
    number: int
    """From 1, errors included. It is the same when a measurement is resumed or repeated."""
    planned: int | None
    """How many measurements the metric takes, if it ever ends."""
    earlier: Sequence[Measurement]
    """The finished ones that the status still holds, oldest first."""
    begun: Measurement | None
    """This one, if it was left `Running`."""
    now: float
    http: Http
    api: Api
    secret: Secrets
    hide: Callable[[str], None] = field(default=lambda _: None)
    """Has a credential masked wherever it shows."""
    interval: float | None = None
    """The metric's, in seconds."""


class Provider[Settings: Model]:
    """Activities retry, so a measurement is safe to repeat."""

    def __init__(self, settings: Settings, occasion: Occasion) -> None:
        self.settings, self.occasion = settings, occasion

    def measure(self) -> Awaitable[Reading]:
        raise NotImplementedError
