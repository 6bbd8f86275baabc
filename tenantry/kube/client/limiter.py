"""An adaptive limit on the number of concurrent requests of a client.

Each concurrent request needs a connection, whose TLS handshake costs two round trips and the CPU time of
several requests, so a short queue does not raise the limit. The open clients of a process share
MAX_CONCURRENCY as their base limit, and each completed request adds credit toward a higher one.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

MIN_CONCURRENCY = 4
MAX_CONCURRENCY = 64
MAX_QUEUE_DEPTH = 3  # requests per slot, above which a new connection is faster than queueing
CREDITS_PER_SLOT = 16
# Concurrency gains little with a server that responds this fast, so its limit grows more slowly.
LOW_LATENCY_SECONDS = 0.01
# A request that takes this long raises the limit, so that it does not block the queued requests.
SLOW_REQUEST_SECONDS = 1.0
_OPEN_LIMITERS: set["ConcurrencyLimiter"] = set()


class ConcurrencyLimiter:
    def __init__(self) -> None:
        self._limit = MIN_CONCURRENCY
        self._semaphore = asyncio.Semaphore(MIN_CONCURRENCY)
        self._request_count = 0  # queued and in flight
        self._credits = 0.0
        self._is_low_latency = False
        _OPEN_LIMITERS.add(self)

    def close(self) -> None:
        _OPEN_LIMITERS.discard(self)

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        self._request_count += 1
        self._raise_limit(0)
        try:
            async with self._semaphore:
                loop = asyncio.get_running_loop()
                start_time = loop.time()
                slow_request_timer = loop.call_later(
                    SLOW_REQUEST_SECONDS, self._raise_limit, MAX_QUEUE_DEPTH * CREDITS_PER_SLOT
                )
                try:
                    yield
                    self._is_low_latency |= loop.time() - start_time < LOW_LATENCY_SECONDS
                finally:
                    slow_request_timer.cancel()
        finally:
            self._request_count -= 1
            self._raise_limit(0.25 if self._is_low_latency else 1)

    def _raise_limit(self, added_credits: float) -> None:
        self._credits += added_credits
        base_limit = max(
            MIN_CONCURRENCY,
            min(self._request_count // MAX_QUEUE_DEPTH, MAX_CONCURRENCY // len(_OPEN_LIMITERS or [self])),
        )
        while self._limit < min(
            base_limit + self._credits // CREDITS_PER_SLOT, self._request_count, MAX_CONCURRENCY
        ):
            self._limit += 1
            self._semaphore.release()
