"""An AnalysisRun or an Experiment, trimmed to what is still to be read."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import orjson

from temporal_rollouts.errors import Problem
from temporal_rollouts.kube.owner import Stored
from temporal_rollouts.spec.analysis.kinds import RUN, Companion
from temporal_rollouts.spec.analysis.measurement import VERDICTS, RunPhase
from temporal_rollouts.spec.model import Model
from temporal_rollouts.spec.resources import GROUP, Json

UNDO = f"{GROUP}/undo"
UNDO_NEWS = f"{GROUP}/undo-news"
"""How the undo went, until the run's owner has told of it too."""
HELD = f"{GROUP}/held-for-traffic"
"""On an Experiment: its rollout may be sending it traffic, so its pods and Services must stay."""
PORTS_OF = f"{GROUP}/ports-of"
"""On an Experiment: the Service whose ports a router will ask of the experiment's Services."""


@dataclass(frozen=True, slots=True)
class Trial(Stored):
    owner: str | None
    """Its controller's UID."""
    created: str
    terminating: bool

    @classmethod
    def trimmed(cls, kind: Companion, obj: Json) -> Self:
        meta, spec, status = obj["metadata"], obj.get("spec") or {}, obj.get("status") or {}
        owners = (ref["uid"] for ref in meta.get("ownerReferences", ()) if ref.get("controller"))
        if kind is RUN and status.get("phase") in VERDICTS:  # Rollouts keep many of these.
            ending = {k: status[k] for k in ("phase", "message", "completedAt") if k in status}
            ending["blind"] = is_blind(status)
            obj = obj | {"spec": spec.get("ttlStrategy") or {}, "status": ending}
        more = next(owners, None), meta["creationTimestamp"], spec.get("terminate") is True
        return cls.of(kind, obj, *more)

    @property
    def phase(self) -> RunPhase:
        phase: RunPhase = self.status.get("phase", "Pending")
        return phase if phase in ("Running", *VERDICTS) else "Pending"

    @property
    def blind(self) -> bool:
        return bool(self.status.get("blind")) or is_blind(self.status)

    def read[Spec: Model](self, model: type[Spec]) -> tuple[Spec | None, list[Problem]]:
        """Of a finished run, only the `ttlStrategy` is kept."""
        return _read(model, self.spec)  # type: ignore[return-value]


def is_blind(status: Json) -> bool:
    """A metric that counts has had nothing but errors."""
    return any(
        each.get("error") and not each.get("count") and not each.get("dryRun")
        for each in status.get("metricResults") or ()
    )


@lru_cache(maxsize=2048)
def _read(model: type[Model], spec: bytes) -> tuple[Model | None, list[Problem]]:
    return model.parse(orjson.loads(spec), "spec")
