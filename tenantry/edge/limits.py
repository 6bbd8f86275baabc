"""Per-node limits on requests, watches, connections and queued events."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from tenantry.edge.errors import build_status_error
from tenantry.edge.events import WatchEvent

MAX_MESSAGE_BYTES = 5 << 20  # the API server accepts 3 MiB, which KubeEdge encodes in base64
MAX_QUEUE_BYTES = 8 << 20
MAX_IN_FLIGHT = 32
MAX_SOCKETS = 64
MAX_BATCH_BYTES = 1 << 16


@dataclass(frozen=True)
class NodeLimits:
    max_listeners: int
    max_rate: int  # requests per second, with a burst of 4 * max_rate


class NodeLimiter:
    def __init__(self, limits: NodeLimits) -> None:
        self._limits, self._bucket_refill_time = limits, 0.0
        self.listener_count = 0
        self.in_flight = asyncio.Semaphore(MAX_IN_FLIGHT)

    def count_request(self) -> None:
        """Count one request, or raise a 429 `ApiError` if it exceeds `max_rate`."""
        now = time.monotonic()
        if self._bucket_refill_time - now > 4:
            raise build_status_error(
                429, f"the node exceeded its limit of {self._limits.max_rate:,} requests per second"
            )
        self._bucket_refill_time = max(self._bucket_refill_time, now) + 1 / self._limits.max_rate

    def count_listener(self) -> None:
        """Count one listener, or raise a 429 `ApiError` if it exceeds `max_listeners`."""
        if self.listener_count >= self._limits.max_listeners:
            raise build_status_error(
                429, f"the node reached its limit of {self._limits.max_listeners:,} watches"
            )
        self.listener_count += 1


class EventQueue:
    """A connection's unwritten events. Only live events count at full size toward MAX_QUEUE_BYTES."""

    def __init__(self) -> None:
        self._queue: deque[tuple[WatchEvent, int]] = deque()
        self._queued_bytes = 0
        self._changed = asyncio.Event()
        self.is_closed = False

    @property
    def pending_events(self) -> list[WatchEvent]:
        return [event for event, _ in self._queue]

    def put_events(self, events: Iterable[WatchEvent], is_live: bool) -> bool:
        """Enqueue `events`, at full size if `is_live`. Return False if the queue exceeds MAX_QUEUE_BYTES."""
        for event in events:
            self._queue.append((event, cost := len(event.data) if is_live else 8))
            self._queued_bytes += cost
            self._changed.set()
        return self._queued_bytes <= MAX_QUEUE_BYTES

    def close(self) -> None:
        self.is_closed = True
        self._changed.set()

    async def take_batch(self) -> list[WatchEvent]:
        """Wait for events and dequeue a batch. Return an empty list once the queue is closed."""
        while not self._queue and not self.is_closed:
            self._changed.clear()
            await self._changed.wait()
        batch, batch_bytes = [], 0
        while self._queue and batch_bytes < MAX_BATCH_BYTES and not self.is_closed:
            event, cost = self._queue.popleft()
            batch.append(event)
            self._queued_bytes, batch_bytes = self._queued_bytes - cost, batch_bytes + len(event.data)
        return batch
