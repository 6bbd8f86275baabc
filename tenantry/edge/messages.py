"""Encodes KubeEdge messages, and retransmits the events that a node has not acknowledged."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from uuid import uuid4

import orjson

from tenantry.edge.events import ADDED, DELETED, MODIFIED, WatchEvent, get_object_key
from tenantry.kube.model.objects import Object

SYNC_RESOURCE, REPLY_RESOURCE = "watchapp/sync", "ignore/Application/ignore"
OPERATION_BY_EVENT_TYPE = {ADDED: "insert", MODIFIED: "update", DELETED: "delete"}
RETRANSMIT_INTERVAL_SECONDS = 5
MAX_RETRANSMITS = 4
MAX_UNACKNOWLEDGED_MESSAGES = 10_000


def _encode_message(header: Object, operation: str, resource: str, content: object) -> bytes:
    route = {"source": "dynamiccontroller", "group": "resource", "operation": operation, "resource": resource}
    header = {"msg_id": str(uuid4()), "timestamp": time.time_ns() // 1_000_000} | header
    return orjson.dumps({"header": header, "route": route, "content": content})


def encode_reply(parent_id: str, resource: str, content: Object) -> bytes:
    """Return the reply to the message `parent_id`, with `content` and the route resource `resource`."""
    return _encode_message({"parent_msg_id": parent_id}, "applicationResponse", resource, content)


@dataclass
class _PendingMessage:
    id: str
    event: WatchEvent
    retransmit_time: float
    retransmit_count: int = 0

    @property
    def object_id(self) -> tuple[str, ...]:
        return self.event.obj["apiVersion"], self.event.obj["kind"], *get_object_key(self.event.obj)

    def to_bytes(self) -> bytes:
        _, kind, namespace, name = self.object_id
        header = {"msg_id": self.id, "resourceversion": self.event.obj["metadata"]["resourceVersion"]}
        resource = f"{namespace or 'null'}/{kind.lower()}/{name}"
        return _encode_message(
            header, OPERATION_BY_EVENT_TYPE[self.event.type], resource, orjson.Fragment(self.event.data)
        )


class RetransmitQueue:
    """Holds only the latest event of each object, as an older one would revert the node's copy."""

    def __init__(self) -> None:
        self._messages_by_id: dict[str, _PendingMessage] = {}
        self._message_id_by_object: dict[tuple[str, ...], str] = {}

    @property
    def events(self) -> list[WatchEvent]:
        return [message.event for message in self._messages_by_id.values()]

    def add_event(self, event: WatchEvent) -> bytes:
        """Track `event` until it is acknowledged, and return its encoded message."""
        message = _PendingMessage(str(uuid4()), event, time.monotonic() + RETRANSMIT_INTERVAL_SECONDS)
        self.acknowledge_message(self._message_id_by_object.get(message.object_id, ""))
        if len(self._messages_by_id) >= MAX_UNACKNOWLEDGED_MESSAGES:
            self.acknowledge_message(next(iter(self._messages_by_id)))
        self._messages_by_id[message.id], self._message_id_by_object[message.object_id] = message, message.id
        return message.to_bytes()

    def acknowledge_message(self, message_id: str) -> None:
        """Stop tracking the message `message_id`. Ignore an unknown ID."""
        if message := self._messages_by_id.pop(message_id, None):
            del self._message_id_by_object[message.object_id]

    def list_due_messages(self) -> Iterator[bytes]:
        """Yield each encoded message whose retransmit time has passed, and reschedule it."""
        for message in list(self._messages_by_id.values()):
            if message.id in self._messages_by_id and message.retransmit_time <= time.monotonic():
                message.retransmit_time = time.monotonic() + RETRANSMIT_INTERVAL_SECONDS
                message.retransmit_count = message.retransmit_count + 1
                if message.retransmit_count == MAX_RETRANSMITS and message.event.type == DELETED:
                    message.retransmit_time = math.inf  # retained for the node's next connection
                elif message.retransmit_count == MAX_RETRANSMITS:
                    self.acknowledge_message(message.id)
                yield message.to_bytes()
