"""JSON Lines logging, health and metrics for the long-running commands."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tenantry.addresses import parse_host_port
from tenantry.http_server import serve_http


def log_event(event: str, level: str = "info", **fields: object) -> None:
    """Print one JSON line with the current time, `level`, `event` and `fields` to stdout."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    print(json.dumps({"time": time, "level": level, "event": event, **fields}), flush=True)


class HealthReporter(Collector):
    """Serves /healthz and /metrics. A subclass sets the metric name `prefix`, and extends `collect`."""

    prefix: str

    def __init__(self) -> None:
        self.errors = {"start": "startup is in progress"}
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the current value of each metric. The registry calls this on every scrape."""
        yield GaugeMetricFamily(f"{self.prefix}_healthy", "1 if /healthz returns 200.", not self.errors)

    def set_error(self, subject: str, message: str) -> None:
        """Set the error of `subject` to `message`, or clear it if `message` is empty. Log only changes."""
        if message and self.errors.get(subject) != message:
            log_event("trouble", "error", subject=subject, problem=message)
            self.errors[subject] = message
        elif not message:
            self.clear_error(subject)

    def clear_error(self, subject: str) -> None:
        """Remove the error of `subject`, and log that if it had one."""
        if self.errors.pop(subject, ""):
            log_event("well", subject=subject)

    @asynccontextmanager
    async def start_server(self, address: str) -> AsyncIterator[None]:
        """Serve /healthz and /metrics on `address` for the duration of the context."""
        async with serve_http(self._handle_request, *parse_host_port(address)) as bound_address:
            log_event("listening", host=bound_address[0], port=bound_address[1])
            yield

    async def _handle_request(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
            return web.Response(body=generate_latest(self.registry), headers=headers)
        if request.path == "/healthz":
            return web.json_response({"troubles": sorted(self.errors)}, status=503 if self.errors else 200)
        return web.Response(status=404, text="Not found. Use /healthz or /metrics.\n")
