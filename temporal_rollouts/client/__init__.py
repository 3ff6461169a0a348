"""The typed async client, which the `rollouts` command is built on."""

from temporal_rollouts.client.rollouts import Rollouts
from temporal_rollouts.client.views import (
    Details,
    Intervention,
    MetricView,
    RevisionView,
    Shown,
    Summary,
    TrialView,
    Why,
)
from temporal_rollouts.spec.messages import Cause, Ref, Status

__all__ = [
    "Cause",
    "Details",
    "Intervention",
    "MetricView",
    "Ref",
    "RevisionView",
    "Rollouts",
    "Shown",
    "Status",
    "Summary",
    "TrialView",
    "Why",
]
