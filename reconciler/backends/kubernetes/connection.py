"""Finds the cluster and its credentials, with the official client."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from reconciler.spec.settings import KubernetesSettings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class NotConfigured(Exception):
    """Says, in one line, what to do."""


class Connection(NamedTuple):
    configuration: Any  # renews its own token
    pool: Any
    namespace: str

    def credentials(self) -> dict[str, str]:
        return {entry["key"]: entry["value"] for entry in self.configuration.auth_settings().values()}


def connect(settings: KubernetesSettings) -> Connection:
    try:
        from kubernetes.client import Configuration
        from kubernetes.client.rest import RESTClientObject
    except ImportError:
        raise NotConfigured("Kubernetes needs an extra: pip install 'gpu-reconciler[kubernetes]'") from None

    configuration = Configuration()
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        namespace = _from_kubeconfig(configuration, paths, settings.context)
    elif os.environ.get("KUBERNETES_SERVICE_HOST"):
        namespace = _from_service_account(configuration)
    else:
        raise NotConfigured(f"there is no kubeconfig at {paths}: set KUBECONFIG, or run inside the cluster")
    return Connection(configuration, RESTClientObject(configuration).pool_manager, settings.namespace or namespace)


def _from_kubeconfig(configuration: Any, paths: str, context: str | None) -> str:
    from kubernetes.config import ConfigException, kube_config

    try:
        loader = kube_config.KubeConfigLoader(kube_config.KubeConfigMerger(paths).config or {}, context)
        loader.load_and_set(configuration)
    except Exception as error:
        # A YAML error quotes the file, tokens included.
        cause = error if isinstance(error, ConfigException) else type(error).__name__
        raise NotConfigured(f"cannot use {paths} ({cause}): check it, and backends.kubernetes.context") from None
    return str(loader.current_context["context"].get("namespace") or "default")


def _from_service_account(configuration: Any) -> str:
    from kubernetes.config import ConfigException, incluster_config

    try:
        loader = incluster_config.InClusterConfigLoader(str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt"))
        loader.load_and_set(configuration)
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except (ConfigException, OSError) as error:
        raise NotConfigured(f"cannot use this pod's service account ({error}): mount its token") from None
