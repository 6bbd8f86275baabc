"""pulumi-kubernetes providers. The SDK is imported, and the plugin required, only if one is requested."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import pulumi

from components.faults import plain_errors
from components.framework.component_plan import StackPlan
from components.framework.output import log_warning
from components.framework.state import PreviousState
from tenantry.errors import TenantryError
from tenantry.kube.client.credentials import Connection, export_kubeconfig


@cache
def _import_kubernetes_sdk() -> Any:
    install_hint = 'Run `.venv/bin/pip install "pulumi-kubernetes>=4.29"`, and add that to requirements.txt.'
    try:
        sdk_version = version("pulumi-kubernetes")
    except PackageNotFoundError:
        raise TenantryError(f"provider() needs pulumi-kubernetes. {install_hint}") from None
    if [*map(int, sdk_version.split(".")[:2])] < [4, 29]:
        log_warning(
            f"pulumi-kubernetes {sdk_version} adopts existing objects, and later deletes them. {install_hint}"
        )
    return import_module("pulumi_kubernetes")


@dataclass(frozen=True)
class ClusterAccess:
    cluster: str
    plan: StackPlan
    state: PreviousState
    is_known: bool  # False if the cluster's connection is unknown in a preview
    resources: list[pulumi.Resource]  # the dependencies of every pulumi-kubernetes resource on the cluster

    @property
    def identity_and_connection(self) -> tuple[str, Connection]:
        """The cluster's identity and its connection."""
        return next(entry for entry in self.plan.connections.items() if entry[1].cluster == self.cluster)

    @cached_property
    def previous_key(self) -> str:
        """The cluster's key in the previous state. Renaming a provider would replace all its resources."""
        matching_names = (
            name
            for name, identity in self.state.stack.get_kubernetes_providers().items()
            if self.is_known and identity == self.identity_and_connection[0]
        )
        return next(matching_names, self.cluster).rpartition("@")[2]


@dataclass
class KubernetesProviders:
    fleet: pulumi.Resource
    get_cluster_access: Callable[[str, str], pulumi.Output[ClusterAccess]]
    is_finalized: pulumi.Output[bool]
    _providers: dict[str, pulumi.ProviderResource] = field(default_factory=dict)
    access_by_cluster: dict[str, pulumi.Output[ClusterAccess]] = field(default_factory=dict)

    def get_provider(self, name: str, cluster: str, target: pulumi.Input[Any]) -> pulumi.ProviderResource:
        """Return the provider `name` for `cluster`, creating it on the first call.

        `target` has a `namespace` and, for a kcp workspace, a `server` and an `identity`.
        """
        if name not in self._providers:
            access = self.access_by_cluster[cluster] = self.get_cluster_access(name, cluster)
            settings = pulumi.Output.all(access, target, self.is_finalized).apply(
                lambda values: _build_provider_settings(values[0], values[1])
            )
            plaintext_settings: pulumi.Output[Any] = pulumi.Output.unsecret(settings)
            self._providers[name] = _import_kubernetes_sdk().Provider(
                name,
                kubeconfig=plaintext_settings["kubeconfig"].apply(
                    lambda kubeconfig: kubeconfig and pulumi.Output.secret(kubeconfig)
                ),
                **{key: plaintext_settings[key] for key in ("context", "cluster_identifier", "namespace")},
                opts=pulumi.ResourceOptions(
                    parent=self.fleet,
                    depends_on=access.apply(lambda resolved: resolved.resources),
                    aliases=[
                        access.apply(
                            lambda resolved: pulumi.Alias(
                                name=name.removesuffix(cluster) + resolved.previous_key
                            )
                        )
                    ],
                ),
            )
        return self._providers[name]


def _build_provider_settings(access: ClusterAccess, target: Mapping[str, str]) -> Any:
    """Return the provider's settings for `target`, or an unknown if the connection of `access` is unknown.

    `cluster_identifier` lets the plugin distinguish new credentials from a new cluster, so rotating
    credentials replaces no resource.
    """
    if not access.is_known:
        return pulumi.Output.from_input(pulumi.UNKNOWN)
    cluster_identity, connection = access.identity_and_connection
    with plain_errors():
        return {
            "kubeconfig": export_kubeconfig(connection, target.get("server", "")),
            "context": connection.context,
            "cluster_identifier": target.get("identity") or cluster_identity,
            "namespace": target["namespace"],
        }
