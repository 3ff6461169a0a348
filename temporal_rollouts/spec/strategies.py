"""A Rollout's two strategies."""

from collections.abc import Iterator

from temporal_rollouts.errors import Problem
from temporal_rollouts.spec.analysis.references import Analysis, Background
from temporal_rollouts.spec.intent import Budget, RollingUpdate
from temporal_rollouts.spec.model import Count, Model
from temporal_rollouts.spec.pod_options import AntiAffinity, EphemeralMetadata, Threshold
from temporal_rollouts.spec.routers import TrafficRouting
from temporal_rollouts.spec.steps import Gate, Pause, Preview, Step, Steps
from temporal_rollouts.spec.traffic import PingPong, Traffic
from temporal_rollouts.spec.values import Amount


class Delays(Model):
    scale_down_delay_seconds: Count | None = None
    abort_scale_down_delay_seconds: Count | None = None
    scale_down_delay_revision_limit: Count | None = None

    def _traffic(self, **fields: object) -> Traffic:
        delays = {
            "delay": self.scale_down_delay_seconds,
            "abortDelay": self.abort_scale_down_delay_seconds,
            "delayLimit": self.scale_down_delay_revision_limit,
        }
        return Traffic.model_validate(
            delays | {key: value for key, value in fields.items() if value is not False}
        )


class Canary(Delays, RollingUpdate):
    steps: Steps = []
    stable_service: str | None = None
    canary_service: str | None = None
    ping_pong: PingPong | None = None
    traffic_routing: TrafficRouting | None = None
    dynamic_stable_scale: bool = False
    min_pods_per_replica_set: Count | None = None
    analysis: Background | None = None
    anti_affinity: AntiAffinity | None = None
    canary_metadata: EphemeralMetadata = EphemeralMetadata.model_construct()
    stable_metadata: EphemeralMetadata = EphemeralMetadata.model_construct()
    replica_progress_threshold: Threshold | None = None

    @property
    def metadata(self) -> dict[str, EphemeralMetadata]:
        """By field: the new revision's, then the stable one's."""
        return {
            "canary.canaryMetadata": self.canary_metadata,
            "canary.stableMetadata": self.stable_metadata,
        }

    @property
    def traffic(self) -> Traffic | None:
        if not (
            self.stable_service or self.canary_service or self.ping_pong or self.traffic_routing
        ):
            return None
        return self._traffic(
            stableService=self.stable_service,
            canaryService=self.canary_service,
            pingPong=self.ping_pong,
            routing=self.traffic_routing,
            dynamic=self.dynamic_stable_scale,
            minPods=self.min_pods_per_replica_set,
        )

    def check(self) -> Iterator[Problem]:
        yield from super().check()
        traffic, routing = self.traffic or Traffic(), self.traffic_routing
        yield from traffic.check_steps(self.steps)
        if self.stable_service and self.stable_service == self.canary_service:
            yield Problem("canaryService", "is the same as stableService", "use two Services")
        if any(router.needs_services for router in traffic.routers) and not all(traffic.pair(True)):
            yield Problem("stableService", "and canaryService are needed by the router", "add both")
        if self.ping_pong and not all(router.ping_pong for router in traffic.routers):
            yield Problem(
                "pingPong", "works only with ALB and Istio", "use stableService and canaryService"
            )
        if self.ping_pong and routing and routing.alb and not routing.alb.root_service:
            yield Problem("trafficRouting.alb.rootService", "is needed with pingPong", "add it")
        for field, value in (
            ("scaleDownDelaySeconds", self.scale_down_delay_seconds),
            ("dynamicStableScale", self.dynamic_stable_scale),
        ):
            if value and not routing:
                yield Problem(field, "needs trafficRouting", "add a router, or remove it")
        if self.dynamic_stable_scale and self.scale_down_delay_seconds is not None:
            yield Problem(
                "scaleDownDelaySeconds", "cannot be used with dynamicStableScale", "drop one"
            )


class BlueGreen(Delays):
    active_service: str
    preview_service: str | None = None
    preview_replica_count: Count | None = None
    auto_promotion_enabled: bool = True
    auto_promotion_seconds: Count = 0
    max_unavailable: Amount = "25%"
    pre_promotion_analysis: Analysis | None = None
    post_promotion_analysis: Analysis | None = None
    anti_affinity: AntiAffinity | None = None
    preview_metadata: EphemeralMetadata = EphemeralMetadata.model_construct()
    active_metadata: EphemeralMetadata = EphemeralMetadata.model_construct()

    @property
    def metadata(self) -> dict[str, EphemeralMetadata]:
        return {
            "blueGreen.previewMetadata": self.preview_metadata,
            "blueGreen.activeMetadata": self.active_metadata,
        }

    @property
    def budget(self) -> Budget:
        return Budget("100%", self.max_unavailable)

    @property
    def steps(self) -> list[Step]:
        seconds = self.auto_promotion_seconds if self.auto_promotion_enabled else None
        gate = [] if seconds == 0 else [Gate(pause=Pause(duration=seconds))]
        return [Preview(analysis=self.pre_promotion_analysis), *gate]

    @property
    def traffic(self) -> Traffic:
        return self._traffic(
            blueGreen=True,
            stableService=self.active_service,
            canaryService=self.preview_service,
            previewReplicas=self.preview_replica_count,
        )

    def check(self) -> Iterator[Problem]:
        if self.active_service == self.preview_service:
            yield Problem("previewService", "is the same as activeService", "use two Services")


class Strategy(Model):
    canary: Canary | None = None
    blue_green: BlueGreen | None = None

    @property
    def chosen(self) -> Canary | BlueGreen:
        chosen = self.canary or self.blue_green
        assert chosen is not None
        return chosen

    def check_labels(self, selected: set[str]) -> Iterator[Problem]:
        """A pod whose selected label changed would leave its ReplicaSet."""
        chosen = self.canary or self.blue_green
        for field, metadata in chosen.metadata.items() if chosen else ():
            for key in sorted(selected & metadata.labels.keys()):
                what = "is a label by which the ReplicaSets select their pods"
                yield Problem(f"strategy.{field}.labels.{key}", what, "use another key")

    def check(self) -> Iterator[Problem]:
        if not self.canary and not self.blue_green:
            yield Problem("canary", "missing", "write `canary: {}` for a rolling update")
        if self.canary and self.blue_green:
            yield Problem("blueGreen", "cannot be used with canary", "drop one")
