"""Serves the Kubernetes HTTP API: watches from a shared cache, other requests by proxying as the node."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import orjson
from aiohttp import web

from tenantry.edge.errors import build_status_error, get_error_status, translate_upstream_errors
from tenantry.edge.events import BOOKMARK, Snapshot, WatchEvent
from tenantry.edge.filters import is_filtered_resource
from tenantry.edge.limits import EventQueue
from tenantry.edge.node import NodeIdentity
from tenantry.edge.proxy import GatewayProxy, UpstreamRequest
from tenantry.edge.request_target import RequestTarget
from tenantry.edge.watch_cache import Listener
from tenantry.edge.watch_filter import WatchFilter
from tenantry.kube.client.http import JSON_CONTENT_TYPE, ApiError

FORWARDED_REQUEST_HEADERS = ("Accept", "Content-Type", "User-Agent", "If-None-Match")
FORWARDED_RESPONSE_HEADERS = (
    "Content-Type",
    "Warning",
    "Retry-After",
    "ETag",
    "Location",
    "Cache-Control",
    "Audit-Id",
)
REQUEST_TIMEOUT_SECONDS = 300  # also ends a log stream with follow=true
INITIAL_EVENTS_END = {"k8s.io/initial-events-end": "true"}


async def handle_http_request(
    proxy: GatewayProxy, node: NodeIdentity, request: web.BaseRequest
) -> web.StreamResponse:
    """Serve `request` from `node` through `proxy` and return the response, or raise `ApiError`."""
    proxy.admit_request(node)
    if "Upgrade" in request.headers:
        raise build_status_error(501, "the gateway does not serve exec, attach or port-forward")
    target, is_watch_path = RequestTarget.from_path(request.path)
    if (
        target
        and request.method in ("GET", "HEAD")
        and (is_watch_path or (_is_flag_set(request, "watch") and not target.name))
    ):
        return await _HttpWatch(proxy, node, request).serve_target(target)
    try:
        body = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise build_status_error(413, "the request is too large for the gateway") from None
    query = [(key, value) for key, value in request.query.items() if key != "watch"]
    headers = {"Content-Type": JSON_CONTENT_TYPE} | {
        name: request.headers[name] for name in FORWARDED_REQUEST_HEADERS if name in request.headers
    }
    path = target.path if target else request.rel_url.raw_path
    if target and is_filtered_resource(target) and request.method == "GET":
        # Request JSON, because the filters cannot process a Table or protobuf.
        async with translate_upstream_errors():
            response_body = orjson.loads(
                await proxy.forward_request(node, UpstreamRequest("GET", path, query))
            )
            return web.Response(
                body=orjson.dumps(await proxy.filter_response(node, target, response_body)),
                content_type=JSON_CONTENT_TYPE,
            )
    return await _proxy_request(
        proxy, node, UpstreamRequest(request.method, path, query, body or None, headers), request
    )


def build_error_response(error: ApiError) -> web.Response:
    """Return an HTTP response whose body is the Status of `error`."""
    headers = {"Retry-After": "1"} if error.code == 429 else {}
    return web.Response(
        status=error.code,
        body=orjson.dumps(get_error_status(error)),
        content_type=JSON_CONTENT_TYPE,
        headers=headers,
    )


def _is_flag_set(request: web.BaseRequest, flag: str) -> bool:
    """Parse the boolean query parameter `flag` as the API server does."""
    return request.query.get(flag, "0").lower() not in ("0", "false")


async def _proxy_request(
    proxy: GatewayProxy, node: NodeIdentity, upstream_request: UpstreamRequest, request: web.BaseRequest
) -> web.StreamResponse:
    response = web.StreamResponse()
    try:
        async with (
            translate_upstream_errors(REQUEST_TIMEOUT_SECONDS),
            proxy.open_upstream_request(node, upstream_request) as upstream_response,
        ):
            response.set_status(upstream_response.status)
            response.headers.extend(
                (name, value)
                for name in FORWARDED_RESPONSE_HEADERS
                for value in upstream_response.headers.getall(name, ())
            )
            if upstream_response.status >= 400:
                # Unlike the stream, `read` omits an echo of the gateway's credentials.
                body = await upstream_response.read()
                if body.startswith(b"{"):
                    response.headers["Content-Type"] = JSON_CONTENT_TYPE
                return web.Response(status=upstream_response.status, headers=response.headers, body=body)
            response.content_length = upstream_response.content_length
            await response.prepare(request)
            async for chunk in upstream_response.content.iter_any():
                await response.write(chunk)
    except ApiError:
        if not response.prepared:
            raise
        abort_connection(request)  # so that the client detects the truncated response
    return response


def abort_connection(request: web.BaseRequest) -> None:
    """Close the connection of `request` immediately, discarding buffered data."""
    if request.transport:
        request.transport.abort()


class _HttpWatch:
    def __init__(self, proxy: GatewayProxy, node: NodeIdentity, request: web.BaseRequest) -> None:
        self._proxy, self._node, self._request = proxy, node, request
        self._event_queue = EventQueue()
        self._end_error: ApiError | None = None
        self._allow_bookmarks = _is_flag_set(request, "allowWatchBookmarks")
        self._metadata_only = "as=PartialObjectMetadata" in request.headers.get("Accept", "")

    async def serve_target(self, target: RequestTarget) -> web.StreamResponse:
        """Stream the events of `target` until the watch ends or times out, and return the response."""
        query, request = self._request.query, self._request
        version, timeout = (query.get(key) or "0" for key in ("resourceVersion", "timeoutSeconds"))
        if not all(value.isdecimal() and len(value) < 20 for value in (version, timeout)):
            raise build_status_error(400, "resourceVersion and timeoutSeconds must be numbers")
        is_watch_list = _is_flag_set(request, "sendInitialEvents")
        send_initial_events = is_watch_list if "sendInitialEvents" in query else not int(version)
        watch_filter = WatchFilter.from_selectors(
            target, query.get("labelSelector", ""), query.get("fieldSelector", "")
        )
        self._listener = listener = Listener(
            self._node,
            watch_filter,
            self._enqueue_events,
            self._end_watch,
            0 if send_initial_events else int(version),
        )
        starts_at_latest = not send_initial_events and not listener.start_version
        async with translate_upstream_errors():
            await self._proxy.add_listener(
                listener, Snapshot({}, 0) if send_initial_events or starts_at_latest else None
            )
        try:
            if starts_at_latest:
                self._event_queue = EventQueue()
            if is_watch_list and (cache := listener.cache):
                metadata = {"resourceVersion": str(cache.resource_version), "annotations": INITIAL_EVENTS_END}
                bookmark = {"apiVersion": cache.api.api_version, "kind": cache.api.kind, "metadata": metadata}
                self._event_queue.put_events([WatchEvent(BOOKMARK, bookmark)], False)
            return await self._stream_events(int(timeout))
        finally:
            self._proxy.remove_listener(listener)

    async def _stream_events(self, timeout_seconds: int) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": JSON_CONTENT_TYPE})
        await response.prepare(self._request)
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(timeout_seconds or None):
                while batch := await self._event_queue.take_batch():
                    self._proxy.counts["events"] += len(batch)
                    await response.write(b"".join(map(self._encode_event, batch)))
                if self._end_error:
                    await response.write(
                        self._encode_event(
                            WatchEvent("ERROR", get_error_status(self._end_error)), verbatim=True
                        )
                    )
        return response

    def _encode_event(self, event: WatchEvent, *, verbatim: bool = False) -> bytes:
        if self._metadata_only and not verbatim:
            type_meta = {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}
            event = WatchEvent(event.type, type_meta | {"metadata": event.obj["metadata"]})
        elif not verbatim:
            event = self._proxy.filter_event(self._node, event)
        return b'{"type":"%b","object":%b}\n' % (event.type.encode(), event.data)

    def _enqueue_events(self, events: Iterable[WatchEvent], is_live: bool) -> None:
        requested_events = (
            events
            if is_live or self._allow_bookmarks
            else (event for event in events if event.type != BOOKMARK)
        )
        if not self._event_queue.put_events(requested_events, is_live):
            self._proxy.record_slow_consumer(self._node)
            self._end_watch(None)
            abort_connection(self._request)

    def _end_watch(self, error: ApiError | None) -> None:
        self._end_error = error
        self._proxy.remove_listener(self._listener)
        self._event_queue.close()
