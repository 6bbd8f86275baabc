"""`tenantry edge-gateway`: the TLS server, its health check, its metrics and its graceful shutdown."""

import asyncio
import resource
import signal
import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from tenantry.addresses import parse_host_port
from tenantry.edge import http_handler
from tenantry.edge.access_reviews import AccessReviewer
from tenantry.edge.errors import build_status_error, translate_upstream_errors
from tenantry.edge.files import CA_CERT_FILE, CERT_FILE, KEY_FILE, KUBECONFIG_CONTEXT, KUBECONFIG_FILE
from tenantry.edge.limits import MAX_MESSAGE_BYTES, NodeLimits
from tenantry.edge.node import NodeIdentity
from tenantry.edge.proxy import GatewayProxy
from tenantry.edge.websocket_handler import WebSocketHandler
from tenantry.errors import TenantryError
from tenantry.http_server import serve_http
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.http import ApiError, Client
from tenantry.telemetry import HealthReporter, log_event

HEALTH_CHECK_SECONDS = 2  # both the interval and the timeout
SHUTDOWN_TIMEOUT_SECONDS = 5
COUNTER_DESCRIPTIONS = {
    "requests": "Requests from nodes.",
    "events": "Watch events sent to nodes.",
    "cut_offs": "Connections closed because their node read too slowly.",
    "revocations": "Watches ended because their node lost access.",
    "malformed": "WebSocket messages that could not be parsed.",
    "unserved": "WebSocket messages of a type that the gateway does not serve.",
}


class Gateway(HealthReporter):
    prefix = "tenantry_edge"

    def __init__(self, directory: Path, limits: NodeLimits) -> None:
        super().__init__()
        self._directory = directory
        self._client = Client(
            Connection("of the gateway", KUBECONFIG_CONTEXT, str(directory / KUBECONFIG_FILE))
        )
        self._proxy = GatewayProxy(self._client, limits)
        self._websocket_handler = WebSocketHandler(self._proxy)
        self._reviewer = AccessReviewer(self._client, self._proxy.listeners)
        self._tls_context: ssl.SSLContext
        self._tls_file_contents: list[bytes] = []

    async def run(self, address: str, health_address: str) -> None:
        """Serve nodes on `address`, and /healthz and /metrics on `health_address`, until SIGTERM/SIGINT."""
        stop_event = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        with suppress(ValueError):  # each HTTP watch uses a file descriptor
            _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        self._load_certificates()
        if not (self._directory / KUBECONFIG_FILE).is_file():
            raise TenantryError(
                f"{self._directory} has no {KUBECONFIG_FILE}. Copy it from the stack output `edge`."
            )
        async with (
            self._client,
            self.start_server(health_address),
            serve_http(
                self._handle_node_request,
                *parse_host_port(address),
                tls=self._tls_context,
                max_body_bytes=MAX_MESSAGE_BYTES,
                shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS,
            ) as (host, port),
        ):
            log_event("serving", host=host, port=port)
            background_tasks = [
                asyncio.ensure_future(coroutine)
                for coroutine in (self._reviewer.run(), self._run_health_checks())
            ]
            # Exit if a background task ends: without access reviews, revoked watches would stay open.
            await asyncio.wait(
                [asyncio.ensure_future(stop_event.wait()), *background_tasks], return_when="FIRST_COMPLETED"
            )
            for task in background_tasks:
                task.result() if task.done() else task.cancel()
            await self._websocket_handler.close()
            for listener in list(self._proxy.listeners):
                listener.on_end(None)
        log_event("stopped")

    def collect(self) -> Iterator[Metric]:
        counts = {**self._proxy.counts, "revocations": self._reviewer.revocation_count}
        for name, description in COUNTER_DESCRIPTIONS.items():
            yield CounterMetricFamily(f"{self.prefix}_{name}", description, counts.get(name, 0))
        gauges = [
            ("listeners", "Open watches of nodes.", len(self._proxy.listeners)),
            ("upstream_watches", "Open watches on the API server.", len(list(self._proxy.caches))),
            ("sockets", "Open WebSockets.", sum(map(len, self._websocket_handler.sessions.values()))),
        ]
        for name, description, value in gauges:
            yield GaugeMetricFamily(f"{self.prefix}_{name}", description, value)
        yield from super().collect()

    async def _handle_node_request(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if not (node := NodeIdentity.from_certificate(request.get_extra_info("peercert"))):
                raise build_status_error(401, "the client certificate does not identify a node")
            is_websocket = request.headers.get("Upgrade", "").lower() == "websocket"
            if is_websocket and request.path.count("/") == 3 and request.path.endswith("/events"):
                return await self._websocket_handler.handle_connection(node, request)
            return await http_handler.handle_http_request(self._proxy, node, request)
        except ApiError as error:
            return http_handler.build_error_response(error)

    def _load_certificates(self) -> None:
        """Rebuild the TLS context if the files have changed, so that a renewal needs no restart."""
        ca_file, cert_file, key_file = files = [
            self._directory / name for name in (CA_CERT_FILE, CERT_FILE, KEY_FILE)
        ]
        try:
            if (contents := [file.read_bytes() for file in files]) != self._tls_file_contents:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
                context.load_cert_chain(cert_file, key_file)
                context.load_verify_locations(ca_file)
                # A CA cannot be removed from an SSLContext, so each handshake switches to the latest
                # context, and session resumption is disabled.
                context.sni_callback = lambda connection, *_: setattr(
                    connection, "context", self._tls_context
                )
                context.num_tickets, context.options = 0, context.options | ssl.OP_NO_TICKET
                self._tls_context = context
                self._tls_file_contents = contents
        except OSError as error:
            raise TenantryError(
                f"{self._directory} has no usable {CA_CERT_FILE}, {CERT_FILE} and {KEY_FILE}: {error}. "
                "Copy them from the stack output `edge`."
            ) from None

    async def _run_health_checks(self) -> None:
        while True:
            try:
                self._load_certificates()
                async with translate_upstream_errors(HEALTH_CHECK_SECONDS):
                    await self._client.send_request("GET", "/api")
                self.clear_error("gateway")
            except TenantryError as error:
                self.set_error("gateway", str(error))
            self.clear_error("start")
            await asyncio.sleep(HEALTH_CHECK_SECONDS)
