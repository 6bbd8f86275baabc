"""KubeEdge's filters, which rewrite Endpoints and EndpointSlices for each node."""

from collections.abc import Callable

from tenantry.edge.events import MODIFIED, Transition, WatchEvent, get_resource_version
from tenantry.edge.request_target import RequestTarget
from tenantry.edge.watch_cache import WatchCache
from tenantry.edge.watch_cache_pool import WatchCachePool
from tenantry.edge.watch_filter import WatchFilter
from tenantry.kube.model.objects import Object, ObjectRef, get_annotations, get_labels, get_nested

FILTERED_KINDS = {("", "endpoints"): "Endpoints", ("discovery.k8s.io", "endpointslices"): "EndpointSlice"}
_FILTERED_GROUP_KINDS = {(group, kind) for (group, _), kind in FILTERED_KINDS.items()}
SERVICES, NODES = RequestTarget("", "v1", "services"), RequestTarget("", "v1", "nodes")
TOPOLOGY_ANNOTATION, NODE_GROUP_TOPOLOGY = "apps.kubeedge.io/service-topology", "range-nodegroup"
NODE_GROUP_LABEL = "apps.kubeedge.io/belonging-to"
META_SERVER_PORT = 10550


def is_filtered_resource(target: RequestTarget) -> bool:
    """Return whether `target` refers to Endpoints or EndpointSlices."""
    return (target.group, target.resource) in FILTERED_KINDS


def is_filtered_object(obj: Object) -> bool:
    """Return whether `obj` is an Endpoints or EndpointSlice object."""
    return ObjectRef.from_object(obj).group_kind in _FILTERED_GROUP_KINDS


def get_service_key(obj: Object, kind: str) -> tuple[str, str]:
    """Return the namespace and name of the Service of `obj`, whose `kind` is Endpoints or EndpointSlice."""
    name = (
        obj["metadata"]["name"]
        if kind == "Endpoints"
        else get_labels(obj).get("kubernetes.io/service-name", "")
    )
    return obj["metadata"].get("namespace", ""), name


def filter_by_node_group(obj: Object, kind: str, is_in_group: Callable[[str], bool]) -> Object:
    """Return `obj` of `kind` with only the endpoints whose nodeName satisfies `is_in_group`."""

    def filter_lists(parent: Object, *keys: str) -> Object:
        lists = {key: parent[key] for key in keys if parent.get(key)}
        return parent | {
            key: [endpoint for endpoint in endpoints if is_in_group(endpoint.get("nodeName", ""))]
            for key, endpoints in lists.items()
        }

    if kind != "Endpoints":
        return filter_lists(obj, "endpoints")
    subsets = [filter_lists(subset, "addresses", "notReadyAddresses") for subset in obj.get("subsets") or []]
    return obj | {"subsets": subsets} if subsets else obj


def redirect_to_meta_server(obj: Object, kind: str) -> Object:
    """Point the EndpointSlice default/kubernetes at the node's MetaServer, which serves the API to its pods.

    Return `obj` unchanged if it has another `kind` or name. This is KubeEdge's defaultmaster filter.
    """
    object_id = kind, get_nested(obj, "metadata", "namespace"), obj["metadata"]["name"]
    if object_id != ("EndpointSlice", "default", "kubernetes"):
        return obj
    endpoints = [endpoint | {"addresses": ["127.0.0.1"]} for endpoint in (obj.get("endpoints") or [])[:1]]
    ports = [
        port | {"port": META_SERVER_PORT} if port.get("name") == "https" else port
        for port in obj.get("ports") or []
    ]
    return obj | {"endpoints": endpoints, "ports": ports}


class EndpointFilters:
    def __init__(self, caches: WatchCachePool) -> None:
        self._caches = caches
        self._service_cache: WatchCache | None = None
        self._node_cache: WatchCache | None = None

    async def start_caches(self) -> None:
        self._service_cache = await self._register_observer(SERVICES, self._handle_service_change)
        self._node_cache = await self._register_observer(NODES, self._handle_node_change)

    def filter_object(self, obj: Object, kind: str, node_name: str) -> Object:
        """Return `obj` of `kind` as the node `node_name` receives it."""

        def is_in_group(other_name: str) -> bool:
            return other_name == node_name or (
                group is not None and self._find_node_group(other_name) == group
            )

        if self._service_cache and _has_node_group_topology(
            self._service_cache.objects.get(get_service_key(obj, kind))
        ):
            group = self._find_node_group(node_name)
            obj = filter_by_node_group(obj, kind, is_in_group)
        return redirect_to_meta_server(obj, kind)

    def list_events_since(
        self, version: int, cache: WatchCache, watch_filter: WatchFilter
    ) -> list[WatchEvent]:
        """Return MODIFIED events for a watch that resumes from a list at `version`.

        They cover the unchanged objects of `cache` that match `watch_filter` and may now filter differently.
        """
        services, nodes = (
            source.objects if source else {} for source in (self._service_cache, self._node_cache)
        )
        has_changed_nodes = any(get_resource_version(node) > version for node in nodes.values())
        affected_services = {
            key
            for key, service in services.items()
            if get_resource_version(service) > version
            or (has_changed_nodes and _has_node_group_topology(service))
        }
        unchanged_objects = (
            obj
            for obj in cache.objects.values()
            if get_resource_version(obj) <= version and watch_filter.matches_object(obj)
        )
        return [
            WatchEvent(MODIFIED, obj)
            for obj in unchanged_objects
            if get_service_key(obj, cache.api.kind) in affected_services
        ]

    async def _register_observer(
        self, target: RequestTarget, observer: Callable[[Transition], None]
    ) -> WatchCache:
        cache = await self._caches.get_cache(target, metadata_only=True)
        if observer not in cache.observers:
            cache.observers.append(observer)
        return cache

    def _find_node_group(self, node_name: str) -> str | None:
        return _get_node_group(self._node_cache.objects.get(("", node_name))) if self._node_cache else None

    def _handle_service_change(self, transition: Transition) -> None:
        if _has_node_group_topology(transition.old) != _has_node_group_topology(transition.new):
            metadata = (transition.new or transition.old or {})["metadata"]
            self._resend_endpoints({(metadata["namespace"], metadata["name"])})

    def _handle_node_change(self, transition: Transition) -> None:
        if self._service_cache and _get_node_group(transition.old) != _get_node_group(transition.new):
            self._resend_endpoints(
                {
                    key
                    for key, service in self._service_cache.objects.items()
                    if _has_node_group_topology(service)
                }
            )

    def _resend_endpoints(self, service_keys: set[tuple[str, str]]) -> None:
        """Dispatch the unchanged endpoints of `service_keys` again, as their filtered form has changed."""
        for cache in (
            cache for cache in self._caches if (cache.api.group, cache.api.plural) in FILTERED_KINDS
        ):
            for obj in (
                obj for obj in cache.objects.values() if get_service_key(obj, cache.api.kind) in service_keys
            ):
                cache.dispatch_transition(Transition(obj, obj, get_resource_version(obj)), is_live=False)


def _has_node_group_topology(service: Object | None) -> bool:
    return service is not None and get_annotations(service).get(TOPOLOGY_ANNOTATION) == NODE_GROUP_TOPOLOGY


def _get_node_group(node: Object | None) -> str | None:
    """Return the group of `node`, or None if it does not exist. Unlabeled nodes form one group."""
    return None if node is None else get_labels(node).get(NODE_GROUP_LABEL, "")
