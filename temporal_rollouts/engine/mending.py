"""Drops what cannot be read from a status that someone has mangled. The next pass fills it in."""

from collections.abc import Callable
from typing import Any

from temporal_rollouts.engine import duration
from temporal_rollouts.spec.resources import Json
from temporal_rollouts.spec.times import epoch, timestamp

type Check = Callable[[Any], object]
"""False, or one of `_MISREADINGS`, for a value that is unfit."""

_MISREADINGS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def mended(status: Json) -> Json:
    """Equal to `status` if that is sound. The ledger is checked when it is read."""
    kept = {k: v for k, v in status.items() if k not in _FIELDS or _passes(_FIELDS[k], v)}
    if "conditions" in kept:
        kept["conditions"] = [each for each in kept["conditions"] if _passes(_condition, each)]
    return kept


def _passes(check: Check, value: object) -> bool:
    try:
        return bool(check(value))
    except _MISREADINGS:
        return False


def _text(value: Any) -> bool:
    return isinstance(value, str)


def _count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _time(value: Any) -> object:
    return timestamp(epoch(value))


def _each(check: Check) -> Check:
    return lambda values: isinstance(values, list | tuple) and all(map(check, values))


def _having(*needed: str, **checks: Check) -> Check:
    """A field that is not needed may be absent, or null."""

    def fits(found: Json) -> bool:
        present = {key: value for key, value in found.items() if value is not None}
        return present.keys() >= {*needed} and all(
            checks[key](value) for key, value in present.items() if key in checks
        )

    return fits


_condition = _having(
    *("type", "status"),
    **dict.fromkeys(("type", "status", "reason", "message"), _text),
    lastUpdateTime=_time,
)
_run = _having("name", name=_text, status=_text)
_side = _having(weight=_count, podTemplateHash=_text, serviceName=_text)
_COUNTS = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "collisionCount")
_FIELDS: dict[str, Check] = {
    **dict.fromkeys(("currentPodHash", "stableRS", "currentStepHash", "message"), _text),
    **dict.fromkeys((*_COUNTS, "currentStepIndex"), _count),
    "abortedAt": _time,
    "conditions": lambda found: isinstance(found, list),
    "pauseConditions": _each(_having("reason", "startTime", reason=_text, startTime=_time)),
    "duration": _having(
        **dict.fromkeys((duration.STARTED, duration.FINISHED, duration.PAUSED_AT), _time),
        **{duration.OUTCOME: _text, duration.PAUSED_FOR: _count},
    ),
    "canary": _having(
        weights=_having(stable=_side, canary=_side, additional=_each(_side)),
        currentStepAnalysisRunStatus=_run,
        currentBackgroundAnalysisRunStatus=_run,
        currentExperiment=_text,
    ),
    "blueGreen": _having(
        activeSelector=_text,
        previewSelector=_text,
        prePromotionAnalysisRunStatus=_run,
        postPromotionAnalysisRunStatus=_run,
    ),
}
