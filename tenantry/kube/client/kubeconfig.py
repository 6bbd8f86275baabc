"""Renders kubeconfigs with embedded client certificates."""

from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple

import yaml


class KubeconfigContext(NamedTuple):
    name: str
    server: str
    ca: str
    cert: str
    key: str
    server_name: str = ""


def render_kubeconfig(contexts: Sequence[KubeconfigContext], current_context: str = "") -> str:
    """Return kubeconfig YAML for `contexts`. The current context is `current_context`, or else the first."""

    def encode_fields(fields: dict[str, str]) -> dict[str, str]:
        return {
            key: b64encode(value.encode()).decode() if key.endswith("-data") else value
            for key, value in fields.items()
            if value
        }

    clusters, users = [], []
    for context in contexts:
        cluster = {
            "server": context.server,
            "certificate-authority-data": context.ca,
            "tls-server-name": context.server_name,
        }
        user = {"client-certificate-data": context.cert, "client-key-data": context.key}
        clusters.append({"name": context.name, "cluster": encode_fields(cluster)})
        users.append({"name": context.name, "user": encode_fields(user)})
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": clusters,
            "users": users,
            "contexts": [
                {"name": context.name, "context": {"cluster": context.name, "user": context.name}}
                for context in contexts
            ],
            "current-context": current_context or contexts[0].name,
        }
    )
