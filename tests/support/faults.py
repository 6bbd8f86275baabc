"""Injects seeded random faults into a proxy's requests, and pauses the run at a chosen write."""

import asyncio
import json
import secrets
import threading
from collections import Counter

from aiohttp import ClientError, web

EXPIRED_STATUS = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}
FAULT_KINDS = (
    "429",
    "5xx",
    "dropped",
    "expired watch",
    "expired page",
    "broken discovery",
    "expired credentials",
)


class FaultInjector:
    def __init__(self, proxy, token_file, random, enabled_faults):
        self.proxy = proxy
        self.token_file = token_file
        self.random = random
        self.enabled_faults = enabled_faults
        self.fault_counts = Counter()
        self.remaining_write_count = None
        self.paused_event = threading.Event()
        self.resume_event = threading.Event()

    def pause_at_write(self, write_number):
        """Block write `write_number` and all later writes until `resume_event` is set.

        Each blocked write has a 50% probability of having been forwarded to the API server already.
        """
        self.remaining_write_count = write_number

    async def __call__(self, request, forward):
        try:
            if (
                request.method != "GET"
                and "dryRun" not in request.query
                and self.remaining_write_count is not None
            ):
                self.remaining_write_count -= 1
                if self.remaining_write_count <= 0 and not self.resume_event.is_set():
                    response = await forward() if self.random.random() < 0.5 else None
                    self.paused_event.set()
                    while not self.resume_event.is_set():
                        await asyncio.sleep(0.02)
                    if response is not None:
                        return response
            return await self._forward_with_faults(request, forward)
        except ClientError:  # the API server is restarting
            return self._drop_connection(request)

    def _should_inject(self, fault_kind, probability):
        is_injected = fault_kind in self.enabled_faults and self.random.random() < probability
        self.fault_counts[fault_kind] += is_injected
        return is_injected

    def _drop_connection(self, request):
        if request.transport:
            request.transport.abort()
        return web.Response()

    async def _forward_with_faults(self, request, forward):
        if not self.fault_counts["expired credentials"] and self._should_inject("expired credentials", 0.1):
            self.proxy.token = secrets.token_hex(16)
            self.token_file.write_text(self.proxy.token)
        if self._should_inject("429", 0.03):
            return web.Response(status=429, headers={"Retry-After": "1"})
        if self._should_inject("5xx", 0.06):
            return web.Response(status=self.random.choice([500, 502, 503, 504]), text="<html>no</html>")
        if "watch" in request.query:
            if self._should_inject("expired watch", 0.5):
                return web.Response(text=json.dumps({"type": "ERROR", "object": EXPIRED_STATUS}) + "\n")
            return await forward()
        if "continue" in request.query and self._should_inject("expired page", 0.5):
            return web.json_response(EXPIRED_STATUS, status=410)
        if "limit" in request.query and "expired page" in self.enabled_faults:
            response = await forward(limit="4")
        else:
            response = await forward()
        if request.path == "/apis" and response.status == 200 and self._should_inject("broken discovery", 1):
            discovery = json.loads(response.body)
            versions = [{"version": "v1", "groupVersion": "broken.example.com/v1", "freshness": "Stale"}]
            group = {
                "name": "broken.example.com",
                "metadata": {"name": "broken.example.com"},
                "versions": versions,
            }
            discovery["items" if "items" in discovery else "groups"].append(group)
            response.body = json.dumps(discovery).encode()
        return self._drop_connection(request) if self._should_inject("dropped", 0.06) else response
