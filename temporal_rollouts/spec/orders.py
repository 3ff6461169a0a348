"""What a release and its targets' workers tell each other. Fields may be added, not changed."""

from typing import Literal

from temporal_rollouts.spec.messages import Command, Message, Ref, Scope
from temporal_rollouts.spec.notices import Subscription
from temporal_rollouts.spec.release import TargetPhase
from temporal_rollouts.spec.resources import Json

type Want = Literal["check", "claim", "run", "back", "free"]


class Home(Message):
    """The workers that run a release, whose settings are its targets' defaults."""

    scope: Scope = Scope()
    namespace: str = "default"
    subscriptions: tuple[Subscription, ...] = ()
    """Those that every release has."""


class Sight(Message):
    """How a target stands, once an order has been carried out. It has nothing of pods."""

    did: Want | None = None
    phase: TargetPhase = "Pending"
    message: str = ""
    step: int = 0
    steps: int = 0
    revision: int = 0
    prior_revision: int = 0
    baked: bool = False


class Baking(Message):
    analysis: Json | None = None
    attempt: int = 0
    timed: bool = False
    over: bool = False
    """The time has passed."""


class Order(Message):
    """What should be so. Carrying it out again changes nothing."""

    key: int
    ref: Ref
    want: Want
    images: dict[str, str] | None = None
    manifest: Json | None = None
    """With `images`, given only to be checked, and while the update is to be started."""
    step: int | None = None
    full: bool = False
    baking: Baking | None = None
    command: Command | None = None


class Batch(Message):
    """The orders for one task queue. It is answered with the sights that differ from `seen`."""

    release: str
    run: str
    number: int
    """A batch is void once one with a higher number has come."""
    orders: tuple[Order, ...]
    seen: dict[int, Sight] = {}
