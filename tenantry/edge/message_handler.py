"""Handles a KubeEdge message that contains an Application or a watch sync."""

import asyncio
from typing import Any

import orjson

from tenantry.edge.application import Application, decode_json, normalize_fields
from tenantry.edge.errors import build_status_error, translate_upstream_errors
from tenantry.edge.messages import REPLY_RESOURCE, SYNC_RESOURCE
from tenantry.edge.node import NodeIdentity
from tenantry.edge.node_watches import NodeWatches
from tenantry.edge.proxy import GatewayProxy, UpstreamRequest
from tenantry.edge.request_target import is_pass_through
from tenantry.kube.client.http import ApiError
from tenantry.kube.model.objects import Object
from tenantry.telemetry import log_event


async def handle_message(
    proxy: GatewayProxy, watches: NodeWatches, resource: str, content: Any
) -> tuple[str, Object]:
    """Execute the message with `resource` and `content` through `proxy`, for the node of `watches`.

    Return the reply's resource and content. Any error becomes a rejected Application.
    """
    application = Application(watches.node.name)
    try:
        content = decode_json(content, "the content") if isinstance(content, str) else content
        if resource.endswith(SYNC_RESOURCE):
            proxy.admit_request(watches.node)
            return SYNC_RESOURCE, await _sync_watches(proxy, watches, {} if content is None else content)
        application = Application.from_content(content, watches.node.name)
        proxy.admit_request(watches.node)
        if application.verb == "watch":
            await watches.add_watch(application)
            return REPLY_RESOURCE, application.build_response(None)
        async with translate_upstream_errors():
            return REPLY_RESOURCE, application.build_response(
                await _forward_application(proxy, watches.node, application)
            )
    except Exception as exception:  # the node must receive a reply after any exception
        # Report only the type: the repr of an aiohttp exception contains the gateway's request headers.
        cause = type(exception).__name__
        error = (
            exception
            if isinstance(exception, ApiError)
            else build_status_error(400, f"the request cannot be served: {cause}")
        )
        if error.code != 429:
            log_event("rejected", application=str(application)[:300], code=error.code)
        return REPLY_RESOURCE, application.build_response(error)


async def _forward_application(
    proxy: GatewayProxy, node: NodeIdentity, application: Application
) -> bytes | None:
    if is_pass_through(application.key, application.verb):
        path = application.key.removesuffix("/")
        return await proxy.forward_request(
            node, UpstreamRequest("GET", path, headers={"Accept": "application/json, */*"})
        )
    raw_body = await proxy.forward_request(node, application.build_request())
    if application.verb not in ("get", "list") or application.subresource:
        return None if application.verb == "delete" else raw_body
    body = orjson.loads(raw_body)
    for item in (body.get("items") or []) if application.verb == "list" else ():
        item.setdefault("apiVersion", body["apiVersion"])
        item.setdefault("kind", body["kind"].removesuffix("List"))
    return orjson.dumps(await proxy.filter_response(node, application.target, body))


async def _sync_watches(proxy: GatewayProxy, watches: NodeWatches, desired_watches: Object) -> Object:
    """Make `watches` match `desired_watches`. Return the rejected Applications by watch ID."""
    normalize_fields(desired_watches, "the watch sync")
    rejections: Object = {}

    async def try_add_watch(watch_id: str) -> None:
        application = Application(watches.node.name, explicit_id=watch_id)
        try:
            application = Application.from_content(
                normalize_fields(desired_watches[watch_id], watch_id) | {"id": watch_id}, watches.node.name
            )
            proxy.admit_request(watches.node)
            if application.verb != "watch":
                raise build_status_error(400, "Verb must be watch in a watch sync")
            await watches.add_watch(application)
        except ApiError as error:
            rejections[watch_id] = application.build_response(error)

    await asyncio.gather(*map(try_add_watch, watches.retain_watches(desired_watches.keys())))
    return rejections
