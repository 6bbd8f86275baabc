"""The proxy behind the HTTP and WebSocket handlers. The API server authorizes each request as its node."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp

from tenantry.edge.access_reviews import review_watch_access
from tenantry.edge.errors import build_status_error
from tenantry.edge.events import BOOKMARK, Snapshot, WatchEvent
from tenantry.edge.filters import EndpointFilters, is_filtered_object, is_filtered_resource
from tenantry.edge.limits import NodeLimiter, NodeLimits
from tenantry.edge.node import NodeIdentity
from tenantry.edge.request_target import RequestTarget
from tenantry.edge.watch_cache import Listener
from tenantry.edge.watch_cache_pool import WatchCachePool
from tenantry.kube.client.http import JSON_CONTENT_TYPE, Client, read_response_body
from tenantry.kube.model.objects import Object
from tenantry.telemetry import log_event


@dataclass(frozen=True)
class UpstreamRequest:
    method: str
    path: str
    query: Sequence[tuple[str, str]] = ()
    body: bytes | None = None
    headers: Mapping[str, str] = field(
        default_factory=lambda: {"Accept": JSON_CONTENT_TYPE, "Content-Type": JSON_CONTENT_TYPE}
    )


class GatewayProxy:
    def __init__(self, client: Client, limits: NodeLimits) -> None:
        self._client = client
        self.caches = WatchCachePool(client)
        self._filters = EndpointFilters(self.caches)
        self.node_limiters: defaultdict[NodeIdentity, NodeLimiter] = defaultdict(lambda: NodeLimiter(limits))
        self.listeners: set[Listener] = set()
        self.counts: Counter[str] = Counter()

    def admit_request(self, node: NodeIdentity) -> None:
        """Count a request from `node`. Raise a 429 `ApiError` if it exceeds the node's rate limit."""
        self.counts["requests"] += 1
        self.node_limiters[node].count_request()

    @asynccontextmanager
    async def open_upstream_request(
        self, node: NodeIdentity, request: UpstreamRequest
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send `request` to the API server, impersonating `node`, and yield the unread response."""
        headers = {**request.headers, "Accept-Encoding": "identity", **node.impersonation_headers}
        async with self.node_limiters[node].in_flight:
            response = await self._client.open_request(
                request.method, request.path, request.query, headers, request.body
            )
        async with response:
            yield response

    async def forward_request(self, node: NodeIdentity, request: UpstreamRequest) -> bytes:
        """Send `request` as `node` and return the response body. Raise `ApiError` for an error status."""
        async with self.open_upstream_request(node, request) as response:
            return await read_response_body(response)

    async def filter_response(self, node: NodeIdentity, target: RequestTarget, body: Object) -> Object:
        """Return `body`, an object or a list of `target`, with the endpoint filters for `node` applied."""
        if not is_filtered_resource(target):
            return body
        await self._filters.start_caches()
        kind = body["kind"].removesuffix("List")
        if "items" not in body:
            return self._filters.filter_object(body, kind, node.name)
        return body | {
            "items": [self._filters.filter_object(item, kind, node.name) for item in body["items"]]
        }

    def filter_event(self, node: NodeIdentity, event: WatchEvent) -> WatchEvent:
        """Return `event` with the endpoint filters for `node` applied."""
        obj = event.obj
        if event.type == BOOKMARK or not is_filtered_object(obj):
            return event
        filtered = self._filters.filter_object(obj, obj["kind"], node.name)
        return event if filtered is obj else WatchEvent(event.type, filtered, event.current_object)

    async def add_listener(self, listener: Listener, snapshot: Snapshot | None) -> None:
        """Authorize `listener` and attach it to a watch cache, or raise `ApiError`.

        It first receives the changes since `snapshot`, or since its `start_version` if `snapshot` is None.
        """
        node, watch_filter, target = listener.node, listener.watch_filter, listener.watch_filter.target
        collection_path = RequestTarget(*target[:4]).path
        if target.subresource:
            raise build_status_error(405, "a subresource cannot be watched")
        self.node_limiters[node].count_listener()
        try:
            await review_watch_access(self._client, node, watch_filter)
            if watch_filter.label_selector or watch_filter.field_selector:
                # Only the API server can validate the selectors for this kind.
                await self._client.send_request(
                    "GET", collection_path, query=watch_filter.query | {"limit": "1"}
                )
            if is_filtered_resource(target):
                await self._filters.start_caches()
            cache = await self.caches.get_cache(target)
            if target.namespace and not cache.api.namespaced:
                raise build_status_error(404, f"{target} are not namespaced")
            snapshot = (
                snapshot
                if snapshot is not None
                else await cache.read_snapshot(listener.start_version, watch_filter)
            )
            if not self.caches.is_running(cache):
                raise build_status_error(410, f"the gateway's watch of {target} has just ended")
        except BaseException:
            self.node_limiters[node].listener_count -= 1
            raise
        self.listeners.add(listener)
        cache.attach_listener(listener, snapshot)
        if is_filtered_resource(target) and listener.start_version:
            listener.on_events(
                self._filters.list_events_since(listener.start_version, cache, watch_filter), False
            )

    def remove_listener(self, listener: Listener) -> None:
        """Detach `listener` from its watch cache. Do nothing if it is not attached."""
        if listener.cache and listener in self.listeners:
            self.listeners.remove(listener)
            self.node_limiters[listener.node].listener_count -= 1
            listener.cache.detach_listener(listener)

    def record_slow_consumer(self, node: NodeIdentity) -> None:
        """Count and log that a connection of `node` is closed because its event queue overflowed."""
        self.counts["cut_offs"] += 1
        log_event("cut off", "warning", node=node.name, why="the event queue exceeded its size limit")
