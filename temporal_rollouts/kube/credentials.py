"""Finds the cluster as kubectl does, or from inside a pod."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

import yaml
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from temporal_rollouts.errors import RolloutsError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    settings: Configuration
    tls: ssl.SSLContext
    namespace: str

    async def headers(self) -> dict[str, str]:
        token = await self.settings.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token.strip()} if token else {}


async def load(kubeconfig: str | None, context: str | None) -> Credentials:
    files = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    settings = Configuration()
    settings.disable_strict_ssl_verification = True  # Python refuses some CAs that kubectl takes.
    try:
        if any(map(_exists, files.split(os.pathsep))):
            loader = await config.load_kube_config(files, context, settings, persist_config=False)
            namespace = loader.current_context["context"].get("namespace", "default")
        elif "KUBERNETES_SERVICE_HOST" in os.environ and not kubeconfig:
            config.load_incluster_config(settings)
            namespace = _pod_namespace()
        else:
            raise RolloutsError(f"no kubeconfig at {files}; set KUBECONFIG to your cluster's")
        return Credentials(settings, RESTClientObject(settings).ssl_context, namespace)
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise RolloutsError(f"cannot use the kubeconfig {files}: {cause}") from error


def _exists(file: str) -> bool:
    """One that cannot be looked at must not pass for absent, or a pod would use its own cluster."""
    try:
        return S_ISREG(Path(file).expanduser().stat().st_mode)
    except FileNotFoundError, NotADirectoryError:
        return False


def _pod_namespace() -> str:
    return _POD_NAMESPACE.read_text().strip()
