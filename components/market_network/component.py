"""The market network component: one unit for all apps of the network."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pulumi
from pydantic import TypeAdapter, ValidationError

from components.component import Component
from components.fleet import Fleet
from components.framework.cluster_resources import ClusterResources
from components.framework.component_plan import ComponentPlan
from components.framework.declare import DeclareContext, DeclareResult
from components.framework.snapshot import InputSnapshot
from components.framework.sources import load_inline_objects, read_files
from components.framework.units import Unit
from components.market_network.namespaces import declare_namespaces, get_namespace_names
from components.market_network.network import APPLICATION_LABEL, NETWORK_LABEL, Network
from components.market_network.rename import reject_app_rename
from components.market_network.spec import NetworkSpec
from components.market_network.workspaces import declare_workspaces, get_workspace_paths
from components.spec import DNS_LABEL_DESCRIPTION, DnsLabel
from tenantry.errors import TenantryError, raise_errors
from tenantry.kube.manifests.documents import Document, normalize_documents
from tenantry.kube.model.objects import NAMESPACES, WORKSPACE, WORKSPACES, get_labels, parse_group_kind

COMPONENT_PREFIX = "network-"


@dataclass(frozen=True)
class MarketNetworkArgs:
    fleet: Fleet
    spec: NetworkSpec


class MarketNetwork(Component):
    def __init__(
        self, name: str, args: MarketNetworkArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        """Register the network `args.spec`. `name` is its key in `marketNetworks`."""
        spec, config_path = args.spec, f"marketNetworks.{name}"
        self.name = name = spec.name or _validate_network_name(name, config_path)
        super().__init__("MarketNetwork", name, args.fleet, opts)
        unit = Unit(
            config_path, spec, lambda: [file for app in spec.apps.values() for file in app.list_files()]
        )
        units_by_cluster = self.add_units([(unit, [spec.cluster])], ".cluster")
        self._network = Network(name, config_path, spec, {})
        self._resolved_spec = args.fleet.resolve_spec(COMPONENT_PREFIX + name, spec)
        self.apps: dict[str, pulumi.Output[Any]] = {}
        protect = any(app.protect for app in spec.apps.values())
        self.deploy_to_clusters(COMPONENT_PREFIX + name, units_by_cluster, protect=protect)

    def register_resources(self, resources: ClusterResources) -> None:
        """Add the rename check to `resources`, and set `apps` to each app's address."""
        resources.validate_plan(partial(reject_app_rename, config_path=self._network.config_path))
        self.apps = {
            app: resources.derive_output(partial(self._resolve_address, app, resources))
            for app in self._network.spec.apps
        }

    def provider(self, app: str) -> pulumi.ProviderResource:
        """Return a `pulumi_kubernetes.Provider` for the component workspace of `app`."""

        def build_provider_settings(address: Mapping[str, str]) -> dict[str, str]:
            if address["componentWorkspace"] == get_namespace_names(self.name, app)[1]:
                return {"namespace": address["componentWorkspace"]}
            return {"namespace": "default", "server": address["url"], "identity": address["clusterId"]}

        if app not in self.apps:
            raise TenantryError(f"network {self.name} has no app {app!r}. It has: {', '.join(self.apps)}.")
        name, cluster = f"{self.name}/{app}@{self._network.spec.cluster}", self._network.spec.cluster
        return self._fleet.providers.get_provider(
            name, cluster, self.apps[app].apply(build_provider_settings)
        )

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the network's Workspaces if the cluster of `context` is kcp, or else its Namespaces."""
        network = self._network
        file_documents, notes = _read_app_files(network.spec, network.config_path, context.run_context.inputs)
        documents = {
            name: [
                *file_documents[name],
                *load_inline_objects(app.objects, f"{network.config_path}.apps.{name}"),
            ]
            for name, app in (await self._resolved_spec).value.apps.items()
        }
        is_kcp = WORKSPACE in context.discovery.resources_by_kind
        if not context.stored:
            await self._reject_network_rename(context, is_kcp=is_kcp)
        declaration = (declare_workspaces if is_kcp else declare_namespaces)(
            replace(network, documents=documents)
        )
        kinds = network.spec.component_kinds
        if declaration.purge_rules and context.discovery.resources_by_kind.keys().isdisjoint(
            map(parse_group_kind, kinds)
        ):
            notes.append(
                f"a stop deletes nothing, as none of {self._network.config_path}.componentKinds is served"
            )
        return DeclareResult(replace(declaration, notes=notes))

    async def _reject_network_rename(self, context: DeclareContext, *, is_kcp: bool) -> None:
        """Raise if a removed network has an app of the same name as this one.

        Workspace names derive from the network's name, so changing only its key would delete them all.
        """
        for old_name in sorted(
            name.removeprefix(COMPONENT_PREFIX)
            for name in context.removed_components
            if name.startswith(COMPONENT_PREFIX)
        ):
            api = WORKSPACES if is_kcp else NAMESPACES
            live_objects, _ = await context.client.list_objects(
                api, query={"labelSelector": f"{NETWORK_LABEL}={old_name}"}, metadata_only=True
            )
            if any(
                get_labels(live).get(APPLICATION_LABEL) in self._network.spec.apps for live in live_objects
            ):
                raise TenantryError(
                    f"tenantry:{self._network.config_path} looks like network {old_name} under a new name, "
                    f"which would delete its workspaces. Add `name: {old_name}` to keep them, "
                    f"or remove {old_name} in a separate update."
                )

    def _resolve_address(self, app: str, resources: ClusterResources, item: ComponentPlan) -> Any:
        path, stored = get_workspace_paths(app)[1], item.stored
        if item.is_pending and not stored:
            return pulumi.Output.from_input(pulumi.UNKNOWN)
        if item.units:
            is_kcp, addresses = bool(item.plan.workspace_objects), item.plan.addresses
        else:
            addresses = stored.result.get_addresses() if stored else {}
            is_kcp = bool(addresses)
        if not is_kcp:
            return _build_address(
                *get_namespace_names(self.name, app),
                item.identity,
                item.endpoint.server if item.endpoint else "",
            )

        def build_kcp_address(address: Mapping[str, str]) -> dict[str, str]:
            name = address["url"].rpartition("/")[2]
            return _build_address(name.rpartition(":")[0], name, address["clusterId"], address["url"])

        if path in addresses:
            return build_kcp_address(addresses[path])
        return (
            resources.get_result(item).apply(lambda result: build_kcp_address(result.get_addresses()[path]))
            if item.units
            else None
        )


def _build_address(workspace: str, component_workspace: str, cluster_id: str, url: str) -> dict[str, str]:
    return {
        "workspace": workspace,
        "componentWorkspace": component_workspace,
        "clusterId": cluster_id,
        "url": url,
    }


def _validate_network_name(key: str, config_path: str) -> str:
    try:
        return TypeAdapter[str](DnsLabel).validate_python(key)
    except ValidationError:
        raise TenantryError(f"tenantry:{config_path} is not {DNS_LABEL_DESCRIPTION}.") from None


def _read_app_files(
    spec: NetworkSpec, network_path: str, inputs: InputSnapshot
) -> tuple[dict[str, list[Document]], list[str]]:
    documents, notes, errors = {}, list[str](), []
    for name, app in spec.apps.items():
        app_path = f"{network_path}.apps.{name}"
        try:
            app_documents, app_notes = read_files(app.files, app_path, inputs, recursive=app.recursive)
            documents[name] = [
                Document(body, f"{origin}, app {name}") for body, origin in normalize_documents(app_documents)
            ]
            notes += app_notes
        except TenantryError as error:
            errors.append(str(error))
    raise_errors(network_path, errors)
    return documents, list(dict.fromkeys(notes))
