"""The edge component: on each cluster, issues certificates, applies RBAC and waits until it is effective."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pulumi

from components.component import Component
from components.edge.certificates import EdgeCertificates
from components.edge.declaration import declare_edge
from components.edge.spec import EdgeSpec
from components.fleet import Fleet
from components.framework.cluster_resources import ClusterResources
from components.framework.credentials import CredentialIssuer, IssuedCredentials, reject_shared_directories
from components.framework.declare import DeclareContext, DeclareResult, DeclareStage
from components.framework.units import Unit
from tenantry.edge.files import CA_CERT_FILE, CERT_FILE, KEY_FILE, KUBECONFIG_CONTEXT, KUBECONFIG_FILE
from tenantry.edge.grants import GATEWAY_USER
from tenantry.kube.client import kubeconfig

DEFAULT_DIRECTORY = "/etc/tenantry/edge"


@dataclass(frozen=True)
class EdgeAccessArgs:
    fleet: Fleet
    clusters: Mapping[str, EdgeSpec]


class EdgeAccess(Component):
    stage = DeclareStage.DERIVED

    def __init__(self, name: str, args: EdgeAccessArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        """Register the component `name` on each cluster in `args.clusters`."""
        super().__init__("EdgeAccess", name, args.fleet, opts)
        units_by_cluster = self.add_units(
            [(Unit(f"edge.{cluster}", spec), [cluster]) for cluster, spec in args.clusters.items()], ""
        )
        reject_shared_directories((spec.write_files_to for spec in args.clusters.values()), "edge")
        self._specs = dict(args.clusters)
        self.outputs: dict[str, dict[str, Any]] = {}
        self.deploy_to_clusters(name, units_by_cluster)

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the RBAC objects for the cluster of `context`."""
        cluster = context.client.cluster
        return await declare_edge(self._specs[cluster], self._create_issuer(cluster), context)

    def register_resources(self, resources: ClusterResources) -> None:
        """Register the credentials for the cluster of `resources`, and add its outputs."""
        credentials = IssuedCredentials(self._create_issuer(resources.cluster), resources)
        self.outputs[resources.cluster] = _export_credentials(self._specs[resources.cluster], credentials)

    def _create_issuer(self, cluster: str) -> CredentialIssuer[EdgeCertificates]:
        spec = self._specs[cluster]
        user = GATEWAY_USER if spec.issue_kubeconfig else ""
        return CredentialIssuer(
            EdgeCertificates, f"edge.{cluster}", user, KUBECONFIG_CONTEXT, spec.api_server
        )


def _export_credentials(spec: EdgeSpec, credentials: IssuedCredentials[EdgeCertificates]) -> dict[str, Any]:
    """Return one cluster's outputs, and write its files if `spec.write_files_to` is set."""
    files = {
        CA_CERT_FILE: credentials.derive_plaintext(lambda certificates: certificates.ca[0]),
        CERT_FILE: credentials.derive_plaintext(lambda certificates: certificates.gateway[0]),
        KEY_FILE: credentials.derive_secret(lambda certificates: certificates.gateway[1]),
    }
    if spec.issue_kubeconfig:
        files[KUBECONFIG_FILE] = credentials.render_kubeconfig()
    node_kubeconfigs = credentials.derive_secret(partial(_render_node_kubeconfigs, spec.gateway_url))
    if spec.write_files_to:
        credentials.write_files(
            spec.write_files_to,
            lambda certificates: _index_by_path(certificates.nodes, files),
            pulumi.Output.all(node_kubeconfigs, files).apply(lambda contents: _index_by_path(*contents)),
        )
    directory = Path(spec.write_files_to or DEFAULT_DIRECTORY).expanduser().absolute() / "gateway"
    listen_address = spec.listen or f"127.0.0.1:{urlsplit(spec.gateway_url).port or 443}"
    command = shlex.join(["tenantry", "edge-gateway", f"--files={directory}", f"--listen={listen_address}"])
    return {
        "gateway": {"url": spec.gateway_url, "listen": listen_address, "command": command, "files": files},
        "nodes": node_kubeconfigs.apply(
            lambda by_node: {name: {"kubeconfig": by_node[name]} for name in by_node or ()}
        ),
    }


def _index_by_path(by_node: Mapping[str, Any] | None, gateway_files: Mapping[str, Any]) -> dict[str, Any]:
    node_files = {f"nodes/{name}.kubeconfig": content for name, content in (by_node or {}).items()}
    return node_files | {f"gateway/{name}": content for name, content in gateway_files.items()}


def _render_node_kubeconfigs(gateway_url: str, certificates: EdgeCertificates) -> dict[str, str]:
    return {
        node: kubeconfig.render_kubeconfig(
            [kubeconfig.KubeconfigContext(node, gateway_url, certificates.ca[0], cert, key)]
        )
        for node, (cert, key) in certificates.nodes.items()
    }
