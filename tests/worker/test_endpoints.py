"""Where the worker listens, and the series of each object."""

import socket

import orjson
import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families
from structlog.testing import capture_logs

from temporal_rollouts.errors import Refused
from temporal_rollouts.kube.owner import Owner, Stored
from temporal_rollouts.spec.messages import Ref
from temporal_rollouts.worker import health, metrics, series


def samples(kind, spec, status):
    type_ = Stored if kind == "AnalysisRun" else Owner
    obj = type_(Ref(kind, "a", "shop"), "uid", "1", 1, {}, {}, orjson.dumps(spec), status)
    lines = list(series.of(obj, series.Tally()))
    assert {family for family, _ in lines} <= series.FAMILIES.keys()
    families = text_string_to_metric_families("".join(line for _, line in lines))
    return {s.name: s.labels for family in families for s in family.samples if s.value == 1}


@pytest.mark.parametrize(
    ("phase", "message", "expected"),
    [
        (None, "", "Progressing"),
        ("Healthy", "", "Completed"),
        ("Paused", "CanaryPauseStep", "Paused"),
        ("Degraded", "RolloutAborted: Rollout aborted", "Abort"),
        ("Degraded", "ProgressDeadlineExceeded: timed out", "Timeout"),
        ("Degraded", "InvalidSpec: no", "InvalidSpec"),
        ("Degraded", "ReplicaSetCreateError: quota", "Error"),
    ],
)
def test_a_rollout_has_argos_labels(phase, message, expected):
    spec = {"strategy": {"canary": {"trafficRouting": {"smi": {}}}}}
    assert samples("Rollout", spec, {"phase": phase, "message": message})["rollout_info"] == {
        "namespace": "a",
        "name": "shop",
        "kind": "Rollout",
        "strategy": "canary",
        "traffic_router": "SMI",
        "phase": expected,
    }


def test_a_metrics_name_stays_text():
    name = 'a"} 1\n\\b'
    spec = {"metrics": [{"name": name, "provider": {"newRelic": {}}}]}
    status = {"metricResults": [{"name": name, "phase": "Failed", "dryRun": True}]}
    assert samples("AnalysisRun", spec, status)["analysis_run_metric_phase"] == {
        "namespace": "a",
        "name": "shop",
        "metric": name,
        "type": "NewRelic",
        "dry_run": "true",
        "phase": "Failed",
    }


@pytest.mark.parametrize(
    ("method", "path", "kind", "verb"),
    [
        ("GET", "/api/v1/namespaces/a", "namespaces", "Get"),
        ("GET", "/api/v1/namespaces/a/pods", "pods", "List"),
        ("GET", "/apis/argoproj.io/v1alpha1", "discovery", "Get"),
        ("PATCH", "/apis/argoproj.io/v1alpha1/namespaces/a/rollouts/b/status", "rollouts", "Patch"),
    ],
)
def test_requests_are_counted_by_resource(method, path, kind, verb):
    def count():
        labels = {"kind": kind, "verb": verb, "status_code": "200"}
        return REGISTRY.get_sample_value("controller_clientset_k8s_request_total", labels) or 0

    before = count()  # Other tests run workers in this process.

    metrics.count_request(method, path, False, 200)

    assert count() == before + 1


@pytest.mark.parametrize(
    ("listen", "in_pod", "expected"),
    [
        (None, "", ("127.0.0.1", 8090)),
        (None, "yes", (None, 8090)),
        ("[::1]:80", "yes", ("::1", 80)),
        (":80", "", (None, 80)),
    ],
)
def test_the_address(listen, in_pod, expected, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", in_pod)
    assert health.address(listen) == expected


@pytest.mark.parametrize("listen", ["8090", "host:", "host:http", "host:65536"])
def test_a_bad_address_is_refused(listen):
    with pytest.raises(Refused, match="write HOST:PORT"):
        health.address(listen)


async def test_a_taken_port_is_fatal_only_if_it_was_asked_for(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken, capture_logs() as logs:
        monkeypatch.setattr(health, "PORT", port := taken.getsockname()[1])
        async with health.serving(None, None, None):
            assert [line["log_level"] for line in logs] == ["warning", "info"]
            assert logs[1]["address"] != f"127.0.0.1:{port}"
        with pytest.raises(Refused, match=f"cannot listen on 127.0.0.1:{port}"):
            await health.serving(f"127.0.0.1:{port}", None, None).__aenter__()
