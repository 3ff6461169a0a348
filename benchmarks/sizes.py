"""How much each scenario does. The targets are set for these defaults."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    rollouts: int = 200
    pods: int = 4
    squad: int = 100
    signals: int = 50
    repeats: int = 5
    trials: int = 400
    runs: int = 500
    targets: int = 50
    clusters: int = 600
    rows: int = 5000
    resting: int = 10_000
    rounds: int = 3
    give_up: int | None = None

    @property
    def full_fleet(self) -> bool:
        return (self.rollouts, self.pods) == (Sizes.rollouts, Sizes.pods)
