"""What a spec asks for, in the terms that all kinds share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from temporal_rollouts.errors import Problem
from temporal_rollouts.spec import hashing
from temporal_rollouts.spec.analysis.references import Analysis, Background, History
from temporal_rollouts.spec.extensions import Extensions
from temporal_rollouts.spec.model import Model
from temporal_rollouts.spec.pod_options import AntiAffinity, Threshold
from temporal_rollouts.spec.resources import Json
from temporal_rollouts.spec.step_hash import step_hash
from temporal_rollouts.spec.steps import Step
from temporal_rollouts.spec.traffic import Traffic
from temporal_rollouts.spec.values import Amount, Selector, resolve

type Method = Literal["rolling", "recreate", "create-first", "delete-first", "in-place", "convert"]


class Budget(NamedTuple):
    """How units are replaced. A rolling update goes this far above and below the replica count."""

    surge: int | str = "25%"
    unavailable: int | str = "25%"
    method: Method = "rolling"

    @classmethod
    def of(cls, method: Method) -> Budget:
        """For the methods whose bounds follow from the batch."""
        return cls(0, "100%", method)


class RollingUpdate(Model):
    max_surge: Amount = "25%"
    max_unavailable: Amount = "25%"

    @property
    def budget(self) -> Budget:
        return Budget(self.max_surge, self.max_unavailable)

    def check(self) -> Iterator[Problem]:
        surge = resolve(self.max_surge, 100, round_up=True)
        unavailable = resolve(self.max_unavailable, 100, round_up=True)
        if surge == unavailable == 0:
            what = "is 0 and so is maxUnavailable, so nothing could ever be replaced"
            yield Problem("maxSurge", what, "raise one of them to at least 1")
        if isinstance(self.max_unavailable, str) and unavailable > 100:
            yield Problem("maxUnavailable", f"{self.max_unavailable} is over 100%", "lower it")


@dataclass(frozen=True)
class Intent:
    replicas: int
    template: Json = field(default_factory=dict)
    selector: Selector | None = None
    scale_selector: str = ""
    """The pods that an autoscaler should measure."""
    steps: tuple[Step, ...] = ()
    budget: Budget = field(default_factory=Budget)
    traffic: Traffic | None = None
    background: Background | None = None
    after_switch: Analysis | None = None
    """Blue-green's post-promotion analysis."""
    run_history: History = field(default_factory=History.model_construct)
    paused: bool = False
    min_ready: int = 0
    deadline: int | None = None
    abort_when_late: bool = False
    fail_fast: bool = False
    history_limit: int = 10
    rollback_window: int = 0
    proportional: bool = False
    """Scaling in the middle of a rolling update is shared among the revisions."""
    replace_draining: bool = False
    """Units that are draining do not count toward the surge."""
    rollback_to: int | None = None
    """A revision that the spec asks to have back; 0 for the previous one."""
    after_rollback: Json = field(default_factory=dict)
    after_update: Json = field(default_factory=dict)
    """With `after_rollback`, merge patches that the kind's users expect on their spec."""
    canary_metadata: Json = field(default_factory=dict)
    stable_metadata: Json = field(default_factory=dict)
    anti_affinity: AntiAffinity | None = None
    threshold: Threshold | None = None
    restart_at: str | None = None

    def enough(self, size: int) -> int:
        """How many of a canary's units must be available for the update to go on."""
        return self.threshold.of(size) if self.threshold else size

    @property
    def valid(self) -> bool:
        """Otherwise it holds only what could be saved of a spec that did not parse."""
        return self.selector is not None

    @cached_property
    def digest(self) -> str:
        return hashing.digest(self.template)

    @cached_property
    def steps_hash(self) -> str:
        if self.traffic and self.traffic.blue_green:
            return ""  # Its steps are not the user's, so no edit starts them again.
        return step_hash([step.written() for step in self.steps])


class Meta(NamedTuple):
    name: str
    annotations: Mapping[str, str]
    extensions: Extensions


class Spec(Model):
    """The `spec` of a kind that can be rolled out."""

    annotations: ClassVar[tuple[str, ...]] = ()
    """Those of ours that the kind takes."""
    longest_name: ClassVar[int] = 242
    """Children's names, and some of their labels, are built from it."""

    @property
    def borrows(self) -> bool:
        """Its template is in another object, so it has no intent until that is inlined."""
        return False

    def check_with(self, meta: Meta) -> Iterator[Problem]:
        """Rules between the spec and the metadata. Fields are given from the object's top."""
        return iter(())

    def intent(self, meta: Meta) -> Intent:
        raise NotImplementedError
