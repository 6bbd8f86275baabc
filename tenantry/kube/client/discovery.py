"""Reads a cluster's identity and discovers its API resources."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from tenantry.errors import ClusterIdentityError, TenantryError
from tenantry.kube.client.http import JSON_CONTENT_TYPE, WORKSPACE_URL_PATTERN, ApiError, Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.model.objects import ApiResource, GroupKind, Object, ObjectRef, get_nested

AGGREGATED_DISCOVERY_ACCEPT = ",".join(
    [
        *(
            f"{JSON_CONTENT_TYPE};g=apidiscovery.k8s.io;v={v};as=APIGroupDiscoveryList"
            for v in ("v2", "v2beta1")
        ),
        JSON_CONTENT_TYPE,
    ]
)


async def read_cluster_identity(client: Client, expected: str | None = None) -> str:
    """Return a UID that identifies the cluster of `client`, independently of its URL and credentials.

    The UID lasts as long as the cluster's data. Raise `ClusterIdentityError` if it differs from `expected`.
    """
    try:
        identity = str((await _get_identity_object(client))["metadata"]["uid"])
    except ApiError as error:
        raise TenantryError(
            "cannot read Namespace kube-system (on kcp, the LogicalCluster), whose UID identifies "
            f"the cluster: {error}. Check the context, and that it has permission to get this object.",
            cluster=client.cluster,
        ) from None
    if expected and identity != expected:
        raise ClusterIdentityError(
            f"context {client.connection.context!r} now points to a different "
            f"cluster (its identity is {identity}, not {expected}). Point it to the original cluster.",
            cluster=client.cluster,
        )
    return identity


async def _get_identity_object(client: Client) -> Object:
    if WORKSPACE_URL_PATTERN.search(client.credentials.server):
        try:
            return await client.send_request("GET", "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster")
        except ApiError as error:
            if error.code not in (403, 404):  # Rancher's URLs match the same pattern
                raise
    return await client.send_request("GET", "/api/v1/namespaces/kube-system")


@dataclass
class Discovery:
    # The preferred version is first.
    resources_by_kind: dict[GroupKind, list[ApiResource]] = field(default_factory=dict)
    deletable_resources: list[ApiResource] = field(default_factory=list)  # with the verbs list and delete
    unavailable_groups: set[str] = field(default_factory=set)  # their aggregated API server is down
    groups: list[Object] = field(default_factory=list)  # every API group, in the aggregated discovery format
    cluster: str = ""

    def serves_resource(self, api: ApiResource) -> bool:
        """Return whether the cluster serves the kind of `api` at its version."""
        return any(served.version == api.version for served in self.resources_by_kind.get(api.group_kind, ()))

    def get_preferred_resource(self, kind: GroupKind) -> ApiResource | None:
        """Return the preferred version of `kind`, or None if the cluster does not serve it."""
        return next(iter(self.resources_by_kind.get(kind, [])), None)


async def discover_resources(client: Client) -> Discovery:
    """Return the API resources that the cluster of `client` serves and can list."""
    discovery = Discovery(cluster=client.cluster)
    for entries in await gather_or_cancel(_fetch_groups(client, root) for root in ("/api", "/apis")):
        discovery.groups += entries
        for entry in entries:
            group = entry["metadata"].get("name", "")
            for version in entry.get("versions", []):
                if version.get("freshness") == "Stale":
                    discovery.unavailable_groups.add(group)
                    continue
                for resource in version.get("resources", []):
                    _add_resource(discovery, group, version["version"], resource)
    return discovery


class DiscoveryCache:
    """Shares one discovery result between callers, and refreshes it when a requested kind is missing."""

    def __init__(self, client: Client) -> None:
        self._client, self._discovery, self._lock = client, Discovery(), asyncio.Lock()

    async def get_discovery_for(self, bodies: Collection[Object]) -> Discovery:
        """Return the cached discovery, refreshed if it lacks the kind and version of any of `bodies`."""
        async with self._lock:
            if not all(map(self._is_served, bodies)):
                self._discovery = await discover_resources(self._client)
            return self._discovery

    def _is_served(self, body: Object) -> bool:
        return any(
            api.api_version == body["apiVersion"]
            for api in self._discovery.resources_by_kind.get(ObjectRef.from_object(body).group_kind, ())
        )


async def _fetch_groups(client: Client, root: str) -> list[Object]:
    """Return the groups under `root` in the aggregated discovery format, also from a server that lacks it."""
    response = await client.send_request("GET", root, accept=AGGREGATED_DISCOVERY_ACCEPT)
    if response.get("kind") == "APIGroupDiscoveryList":
        return list(response["items"])
    core_groups = [
        {"name": "", "versions": [{"groupVersion": v, "version": v} for v in response.get("versions", [])]}
    ]

    async def fetch_group(entry: Object) -> Object:
        versions = sorted(entry["versions"], key=lambda candidate: candidate != entry.get("preferredVersion"))
        return {"metadata": entry, "versions": await gather_or_cancel(map(fetch_version, versions))}

    async def fetch_version(entry: Object) -> Object:
        with suppress(ApiError):
            resource_list = await client.send_request("GET", f"{root}/{entry['groupVersion']}")
            resources = resource_list.get("resources") or []
            names = {resource["name"] for resource in resources}
            return entry | {
                "resources": [
                    _convert_to_aggregated(resource, names)
                    for resource in resources
                    if "/" not in resource["name"]
                ]
            }
        return entry | {"freshness": "Stale"}

    return await gather_or_cancel(
        map(fetch_group, core_groups if root == "/api" else response.get("groups") or [])
    )


def _convert_to_aggregated(resource: Object, names: set[str]) -> Object:
    return resource | {
        "resource": resource["name"],
        "responseKind": resource,
        "scope": "Namespaced" if resource["namespaced"] else "Cluster",
        "subresources": [{"subresource": "status"}] if f"{resource['name']}/status" in names else [],
    }


def _add_resource(discovery: Discovery, group: str, version: str, resource: Object) -> None:
    kind, verbs = get_nested(resource, "responseKind", "kind"), resource.get("verbs") or []
    if not kind or "list" not in verbs:
        return
    has_status = any(sub["subresource"] == "status" for sub in resource.get("subresources", []))
    api = ApiResource(
        group, version, kind, resource["resource"], resource["scope"] == "Namespaced", has_status
    )
    if api.group_kind not in discovery.resources_by_kind and "delete" in verbs:
        discovery.deletable_resources.append(api)
    discovery.resources_by_kind.setdefault(api.group_kind, []).append(api)


def list_crd_resources(crd: Object) -> list[ApiResource]:
    """Return the API resources that `crd` defines, or none if it is malformed, which its dry run reports."""
    try:
        spec = crd["spec"]
        names, namespaced = spec["names"], spec["scope"] == "Namespaced"
        return [
            ApiResource(
                spec["group"],
                version["name"],
                names["kind"],
                names["plural"],
                namespaced,
                get_nested(version, "subresources", "status") is not None,
            )
            for version in spec["versions"]
            if version["served"]
        ]
    except (KeyError, TypeError):
        return []
