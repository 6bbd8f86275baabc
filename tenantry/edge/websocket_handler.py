"""Serves KubeEdge's protocol: one JSON message per WebSocket frame."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from tenantry.edge.application import Application, decode_json, normalize_fields
from tenantry.edge.errors import build_status_error
from tenantry.edge.events import WatchEvent
from tenantry.edge.http_handler import abort_connection
from tenantry.edge.limits import MAX_IN_FLIGHT, MAX_MESSAGE_BYTES, MAX_SOCKETS, EventQueue
from tenantry.edge.message_handler import handle_message
from tenantry.edge.messages import REPLY_RESOURCE, RetransmitQueue, encode_reply
from tenantry.edge.node import NodeIdentity
from tenantry.edge.node_watches import NodeWatch, NodeWatches
from tenantry.edge.proxy import GatewayProxy
from tenantry.kube.client.http import ApiError

HANDLED_FRAME_TYPES = (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG)
PING_TIMEOUT_SECONDS = 3
RECEIVE_TIMEOUT_SECONDS = 90  # a node sends a keepalive every 15 seconds
MALFORMED_MESSAGE_DELAY_SECONDS = 0.01
WATCH_RETENTION_SECONDS = 3600  # how long the watches of a lost connection remain resumable


class WebSocketHandler:
    """Transfers a node's watches to its next connection, as a node does not recreate them on reconnect."""

    def __init__(self, proxy: GatewayProxy) -> None:
        self._proxy = proxy
        self.sessions: defaultdict[NodeIdentity, list[WebSocketSession]] = defaultdict(list)
        self._retained_watches: dict[NodeIdentity, tuple[float, list[NodeWatch]]] = {}  # with the expiry time

    async def handle_connection(self, node: NodeIdentity, request: web.BaseRequest) -> web.StreamResponse:
        """Upgrade `request` to a WebSocket and serve `node` until it closes. Raise a 429 over a limit."""
        self._proxy.admit_request(node)
        if len(self.sessions[node]) >= MAX_SOCKETS:
            raise build_status_error(429, f"the node reached its limit of {MAX_SOCKETS} connections")
        socket = web.WebSocketResponse(
            receive_timeout=RECEIVE_TIMEOUT_SECONDS,
            max_msg_size=MAX_MESSAGE_BYTES,
            compress=False,
            autoping=False,
            timeout=1,
        )
        await socket.prepare(request)
        session, node_sessions = WebSocketSession(self._proxy, node, socket, request), self.sessions[node]
        for older_session in node_sessions:
            older_session.probe_liveness()
        node_sessions.append(session)
        self._retained_watches = {
            key: entry for key, entry in self._retained_watches.items() if entry[0] > time.monotonic()
        }
        session.watches.resume_watches(self._retained_watches.pop(node, (0, []))[1])
        try:
            await session.run()
        finally:
            newer_sessions, watches = node_sessions[node_sessions.index(session) + 1 :], session.close()
            node_sessions.remove(session)
            if newer_sessions and not session.is_closed_normally:
                newer_sessions[-1].watches.resume_watches(watches)
            elif watches and not session.is_closed_normally:
                self._retained_watches[node] = time.monotonic() + WATCH_RETENTION_SECONDS, watches
        return socket

    async def close(self) -> None:
        sockets = (session.socket for sessions in self.sessions.values() for session in sessions)
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(*(socket.close(code=WSCloseCode.GOING_AWAY) for socket in sockets))


class WebSocketSession:
    def __init__(
        self,
        proxy: GatewayProxy,
        node: NodeIdentity,
        socket: web.WebSocketResponse,
        request: web.BaseRequest,
    ) -> None:
        self._proxy, self._node, self.socket, self._request = proxy, node, socket, request
        self._event_queue, self._retransmit_queue = EventQueue(), RetransmitQueue()
        self.watches = NodeWatches(proxy, node, self._enqueue_events)
        self._tasks: set[asyncio.Task[None]] = set()
        self._current_batch: list[WatchEvent] = []
        # Limits the requests whose replies have not been written to the node.
        self._request_semaphore = asyncio.Semaphore(2 * MAX_IN_FLIGHT)
        self.is_closed_normally = False
        self._frame_received = asyncio.Event()

    async def run(self) -> None:
        self._spawn_task(self._write_events())
        self._spawn_task(self._retransmit_events())
        with suppress(TimeoutError, ConnectionError):
            while (frame := await self.socket.receive()).type in HANDLED_FRAME_TYPES:
                self._frame_received.set()
                if frame.type is WSMsgType.PING:
                    await self.socket.pong(frame.data)
                elif frame.type is not WSMsgType.PONG:
                    await self._handle_frame(frame.data)
            self.is_closed_normally = frame.type is WSMsgType.CLOSE and frame.data == WSCloseCode.OK

    def probe_liveness(self) -> None:
        """Ping the node, and abort on a timeout. After a reconnect, the old connection is often half-open."""

        async def ping_or_abort() -> None:
            self._frame_received.clear()
            try:
                async with asyncio.timeout(PING_TIMEOUT_SECONDS):
                    await self.socket.ping()
                    await self._frame_received.wait()
            except (TimeoutError, ConnectionError):
                abort_connection(self._request)

        self._spawn_task(ping_or_abort())

    def close(self) -> list[NodeWatch]:
        """Cancel the session's tasks and return its watches, which another session can resume."""
        for task in self._tasks:
            task.cancel()
        return self.watches.close(
            [*self._retransmit_queue.events, *self._current_batch, *self._event_queue.pending_events]
        )

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.ensure_future(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _handle_frame(self, frame: str | bytes) -> None:
        try:
            message = normalize_fields(decode_json(frame, "the message"), "the message")
            header, route = (normalize_fields(message.get(key, {}), key) for key in ("header", "route"))
        except ApiError as error:
            self._proxy.counts["malformed"] += 1
            await self._write_message(
                encode_reply("", REPLY_RESOURCE, Application(self._node.name).build_response(error))
            )
            await asyncio.sleep(MALFORMED_MESSAGE_DELAY_SECONDS)
            return
        if route.get("operation") == "response":
            self._retransmit_queue.acknowledge_message(str(header.get("parent_msg_id")))
        elif route.get("group") == "dynamiccontroller" or route.get("source") == "metaserver":
            await self._request_semaphore.acquire()
            coroutine = self._handle_request(
                str(header.get("msg_id", "")), str(route.get("resource")), message.get("content")
            )
            self._spawn_task(coroutine).add_done_callback(lambda _: self._request_semaphore.release())
        elif route.get("operation") != "keepalive":  # addressed to another cloudcore module
            self._proxy.counts["unserved"] += 1

    async def _handle_request(self, message_id: str, resource: str, content: Any) -> None:
        await self._write_message(
            encode_reply(message_id, *await handle_message(self._proxy, self.watches, resource, content))
        )

    def _enqueue_events(self, events: Iterable[WatchEvent], is_live: bool) -> None:
        if not self._event_queue.put_events(events, is_live) and not self._event_queue.is_closed:
            self._proxy.record_slow_consumer(self._node)
            self._event_queue.close()
            abort_connection(self._request)

    async def _write_events(self) -> None:
        while batch := await self._event_queue.take_batch():
            self._current_batch = batch
            self._proxy.counts["events"] += len(batch)
            for event in batch:
                await self._write_message(
                    self._retransmit_queue.add_event(self._proxy.filter_event(self._node, event))
                )
            self._current_batch = []

    async def _retransmit_events(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            for message in self._retransmit_queue.list_due_messages():
                await self._write_message(message)

    async def _write_message(self, message: bytes) -> None:
        with suppress(ConnectionError):
            await self.socket.send_frame(message, WSMsgType.TEXT)
