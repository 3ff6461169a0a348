"""What the API server adds to a pod template, for when it cannot be asked."""

from typing import Any

from kubernetes.utils.quantity import parse_quantity

from temporal_rollouts.spec.resources import Json

_DEFAULTS: Json = {
    "apiVersion": "v1",
    "defaultMode": 0o644,
    "divisor": "0",
    "dnsPolicy": "ClusterFirst",
    "expirationSeconds": 3600,
    "failureThreshold": 3,
    "path": "/",
    "periodSeconds": 10,
    "protocol": "TCP",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "scheme": "HTTP",
    "successThreshold": 1,
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "timeoutSeconds": 1,
    "volumeMode": "Filesystem",
}
_QUANTITIES = ("limits", "requests", "overhead", "sizeLimit", "divisor")


def stored_as(written: Any, stored: Any, path: tuple[str, ...] = ()) -> bool:
    """The two differ only by defaults, by empty fields, and in how quantities are spelt."""
    if isinstance(written, dict) and isinstance(stored, dict):
        return not any(written[key] for key in written.keys() - stored.keys()) and all(
            value in (None, "", {}, _default(key, written))
            if written.get(key) in (None, "")
            else stored_as(written[key], value, (*path, key))
            or (written[key] == 0 and key in _DEFAULTS and value == _DEFAULTS[key])
            for key, value in stored.items()
        )
    if isinstance(written, list) and isinstance(stored, list):
        same_length = len(written) == len(stored)
        return same_length and all(
            stored_as(*pair, path) for pair in zip(written, stored, strict=True)
        )
    if written != stored and any(key in _QUANTITIES for key in path[-2:]):
        try:
            return bool(parse_quantity(written) == parse_quantity(stored))
        except ValueError:
            return False
    return bool(written == stored)


def _default(key: str, beside: Json) -> object:
    if key in ("serviceAccount", "serviceAccountName"):
        return beside.get("serviceAccountName") or beside.get("serviceAccount")
    if key in ("imagePullPolicy", "pullPolicy"):
        image = str(beside.get("image") or beside.get("reference"))
        name, _, pinned = image.rpartition("/")[2].partition("@")
        tag = name.partition(":")[2]
        return "Always" if tag == "latest" or not (tag or pinned) else "IfNotPresent"
    return _DEFAULTS.get(key)
