"""A minimal HTTP server as an async context manager."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web


@asynccontextmanager
async def serve_http(
    handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    host: str,
    port: int,
    *,
    tls: ssl.SSLContext | None = None,
    max_body_bytes: int = 1 << 20,
    shutdown_timeout: float = 0.1,
) -> AsyncIterator[tuple[str, int]]:
    """Serve `handler` on `host` and `port`, with `tls` if it is set, and yield the bound address.

    Request bodies are limited to `max_body_bytes`. On exit, in-flight requests have `shutdown_timeout`
    seconds to complete.
    """

    def create_request(*arguments: Any) -> web.BaseRequest:
        message, payload, protocol, writer, task = arguments
        loop = asyncio.get_running_loop()
        return web.BaseRequest(message, payload, protocol, writer, task, loop, client_max_size=max_body_bytes)

    server = web.Server(handler, request_factory=create_request, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=shutdown_timeout)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls, backlog=1024).start()
        yield runner.addresses[0][:2]
    finally:
        await runner.cleanup()
