"""The least time that an analysis or an experiment takes, if every measurement is good."""

from collections.abc import Callable, Sequence

from temporal_rollouts.engine.trials import gates, specs
from temporal_rollouts.errors import Misconfigured
from temporal_rollouts.spec.analysis.metrics import Metric
from temporal_rollouts.spec.analysis.references import Analysis, TemplateRef
from temporal_rollouts.spec.analysis.runs import RunSpec
from temporal_rollouts.spec.experiment import ExperimentStep
from temporal_rollouts.spec.resources import Json

type Shelf = Callable[[Sequence[TemplateRef]], list[Json]]
"""The specs of these templates and of those that they refer to, or else Misconfigured."""


def seconds(rollout: Json, request: gates.Request, shelf: Shelf, min_ready: int) -> float | None:
    """None for an experiment that runs until a person ends it."""
    if isinstance(request, Analysis):
        return _run(specs.run_spec(rollout, None, request, shelf(request.templates)))
    if not isinstance(request, ExperimentStep):
        return 0  # Nothing tells how long a user's activity takes.
    required = []
    for each in request.analyses:
        if each.required_for_completion:
            given = specs.with_stand_ins([specs.argument(rollout, None, arg) for arg in each.args])
            required.append(_run(specs.in_experiment(shelf([each]), given, request)))
    lasts = max(required, default=request.seconds)
    return None if lasts is None else min_ready + lasts


def _run(written: Json) -> float:
    spec, problems = RunSpec.parse(written, "analysis")
    if spec is None:
        raise Misconfigured(str(problems[0]))
    return max(map(_metric, spec.filled()))


def _metric(metric: Metric) -> float:
    measurements = int(metric.consecutive_success_limit) or metric.planned or 1
    return metric.delay_seconds + (measurements - 1) * metric.interval_seconds
