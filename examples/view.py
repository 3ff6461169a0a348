"""The demo's picture of an app: its rollout, and its pods as the cluster has them."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from rich.console import Group, RenderableType
from rich.text import Text

from temporal_rollouts.cli import render
from temporal_rollouts.client import Details
from temporal_rollouts.spec.resources import Json, dig

type State = Literal["ready", "starting", "failing", "leaving"]

_MARKS: dict[State, Text] = {
    "ready": Text("●", "green"),
    "starting": Text("○", "cyan"),
    "failing": Text("✗", "bold red"),
    "leaving": Text("◌", "dim"),
}


class Pod(NamedTuple):
    image: str
    state: State

    @classmethod
    def of(cls, pod: Json) -> Self:
        image = pod["spec"]["containers"][0]["image"]
        container = (dig(pod, "status", "containerStatuses") or [{}])[0]
        if "deletionTimestamp" in pod["metadata"]:
            return cls(image, "leaving")
        if dig(container, "state", "waiting", "reason") in ("ErrImagePull", "ImagePullBackOff"):
            return cls(image, "failing")
        return cls(image, "ready" if container.get("ready") else "starting")


@dataclass(frozen=True)
class View:
    rollout: Details
    pods: Counter[Pod]

    def shows(self, phase: str, pods: Counter[Pod]) -> bool:
        settled = self.rollout.seen and self.rollout.total == pods.total()
        return settled and (self.rollout.phase, self.pods) == (phase, pods)

    def __rich__(self) -> RenderableType:
        return Group(render.details(self.rollout), Text(), self._pods_by_image())

    def _pods_by_image(self) -> Text:
        line = Text("PODS")
        for image in sorted({pod.image for pod in self.pods}):
            line.append(f"   {image}")
            for state, mark in _MARKS.items():
                for _ in range(self.pods[Pod(image, state)]):
                    line.append(" ").append(mark)
        return line
