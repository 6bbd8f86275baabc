"""A cache of objects that one upstream watch maintains and many listeners share."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from tenantry.edge.errors import build_status_error
from tenantry.edge.events import (
    BOOKMARK,
    DELETED,
    ObjectKey,
    Snapshot,
    Transition,
    WatchEvent,
    get_object_key,
    get_resource_version,
)
from tenantry.edge.node import NodeIdentity
from tenantry.edge.watch_filter import WatchFilter
from tenantry.errors import TenantryError
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.watch import LISTED, Interruption, list_and_watch
from tenantry.kube.model.objects import ApiResource, Object

MAX_HISTORY_LENGTH = 1000  # transitions, for watches that start from a recent resourceVersion
RETRY_DELAY_SECONDS = 0.1
EVENTS_PER_YIELD = 50  # yielding to the event loop lets the listeners' connections write


async def is_api_server_started(client: Client) -> bool:
    """Return whether the API server of `client` serves discovery.

    During startup it rejects all requests, until it has loaded its RBAC roles and CRDs.
    """
    with suppress(TenantryError):
        await client.send_request("GET", "/api")
        await asyncio.sleep(0.5)
        return True
    return False


@dataclass(eq=False)
class Listener:
    node: NodeIdentity
    watch_filter: WatchFilter
    # Called with `events` and `is_live`. Events that are not live replay objects that are already cached.
    on_events: Callable[[Iterable[WatchEvent], bool], None]
    on_end: Callable[[ApiError | None], None]  # called with None when the gateway stops
    start_version: int = 0  # the node has received all events up to this resourceVersion
    cache: "WatchCache | None" = None


class WatchCache:
    def __init__(
        self, client: Client, api: ApiResource, namespace: str, *, metadata_only: bool = False
    ) -> None:
        self._client, self.api, self.namespace = client, api, namespace
        self._events = list_and_watch(
            client,
            api,
            namespace,
            metadata_only=metadata_only,
            bookmarks=True,
            on_interruption=self._handle_interruption,
        )
        self._is_started = False
        self._was_rejected = False  # whether a running API server has rejected the last attempt
        self.objects: dict[ObjectKey, Object] = {}
        self.resource_version = 0
        self._is_interrupted = False
        self.listeners: dict[WatchFilter, set[Listener]] = {}
        self.observers: list[Callable[[Transition], None]] = []
        self._history: deque[Transition] = deque()
        self._history_start_version = 0  # `_history` has every transition after this resourceVersion
        self._listeners_since_interruption: set[Listener] = set()

    async def start(self) -> None:
        """Fill the cache from the first list, or raise that list's error."""
        _, object_list = await anext(self._events)
        self._load_list(object_list)
        self._is_started = True

    async def run(self) -> None:
        """Apply events to the cache, until the API server rejects two consecutive attempts."""
        event_count = 0
        async with aclosing(self._events) as events:
            async for event_type, obj in events:
                if event_type == LISTED:
                    self._handle_relist(obj)
                else:
                    self._handle_event(event_type, obj)
                event_count += 1
                if event_count % EVENTS_PER_YIELD == 0:
                    await asyncio.sleep(0)

    async def read_snapshot(self, version: int, watch_filter: WatchFilter) -> Snapshot | None:
        """List the objects of `watch_filter` at `version`. Return None if the history covers `version`."""
        if version >= self._history_start_version:
            return None
        query = watch_filter.query | {"resourceVersion": str(version), "resourceVersionMatch": "Exact"}
        items, _ = await self._client.list_objects(
            self.api, watch_filter.target.namespace, query, paged=False
        )
        return Snapshot({get_object_key(item): item for item in items}, version)

    def attach_listener(self, listener: Listener, snapshot: Snapshot | None) -> None:
        """Replay the changes since `snapshot`, or else since `listener.start_version`, then subscribe it.

        This is synchronous, so no event is lost between the replay and the subscription.
        """
        matches = listener.watch_filter.matches_object
        backlog: Iterable[Transition] = (
            transition for transition in self._history if transition.version > listener.start_version
        )
        if snapshot is not None:
            backlog = snapshot.compute_transitions(
                {key: obj for key, obj in self.objects.items() if matches(obj)}
            )
        listener.on_events(
            [event for transition in backlog if (event := transition.to_event(matches))], False
        )
        listener.cache = self
        self._listeners_since_interruption |= {listener} if self._is_interrupted else set()
        self.listeners.setdefault(listener.watch_filter, set()).add(listener)

    def detach_listener(self, listener: Listener) -> None:
        """Unsubscribe `listener`."""
        self._listeners_since_interruption.discard(listener)
        (group := self.listeners.get(listener.watch_filter, set())).discard(listener)
        if not group:
            self.listeners.pop(listener.watch_filter, None)

    def dispatch_transition(self, transition: Transition, *, is_live: bool = True) -> None:
        """Send `transition` to the matching listeners. If `is_live`, skip those that started after it."""
        for watch_filter, listeners in list(self.listeners.items()):
            if event := transition.to_event(watch_filter.matches_object):
                for listener in list(listeners):
                    if transition.version > listener.start_version or not is_live:
                        listener.on_events((event,), is_live)

    async def _handle_interruption(self, interruption: Interruption) -> bool:
        """Resume from the last resourceVersion, and relist only if that has expired."""
        error, is_expired = interruption.error, False
        if error and not self._is_started:
            raise error
        if error is None:
            self._was_rejected = False
        elif isinstance(error, ApiError):  # the gateway's health check reports an unreachable cluster
            is_rejection = error.code in (403, 404, 405)
            if is_rejection and self._was_rejected:
                raise error
            self._was_rejected = is_rejection and await is_api_server_started(self._client)
            is_expired = error.code in (410, 504)  # 504 is for a resourceVersion ahead of the server's
        self._is_interrupted = True
        await asyncio.sleep(RETRY_DELAY_SECONDS)
        return is_expired

    def _load_list(self, object_list: Object) -> None:
        self.objects = {get_object_key(item): item for item in object_list["items"]}
        self.resource_version = self._history_start_version = get_resource_version(object_list)

    def _handle_relist(self, object_list: Object) -> None:
        previous = Snapshot(self.objects, self.resource_version)
        self._load_list(object_list)
        self._history.clear()
        # A listener that is ahead of the previous list may hold objects that this cache never received.
        for listener in [
            member for member in self._listeners_since_interruption if member.start_version > previous.version
        ]:
            listener.on_end(build_status_error(410, "too old resource version"))
        self._is_interrupted, self._listeners_since_interruption = False, set()
        for transition in previous.compute_transitions(self.objects):
            self._publish_transition(transition, is_live=False)

    def _handle_event(self, event_type: str, obj: Object) -> None:
        self.resource_version, self._is_interrupted = get_resource_version(obj), False
        self._listeners_since_interruption.clear()
        if event_type == BOOKMARK:
            bookmark = WatchEvent(BOOKMARK, obj)
            for listener in [member for group in self.listeners.values() for member in group]:
                listener.on_events(
                    [bookmark] if self.resource_version > listener.start_version else [], False
                )
        else:
            self._apply_event(event_type, obj)

    def _apply_event(self, event_type: str, obj: Object) -> None:
        old = self.objects.pop(get_object_key(obj), None)
        if event_type != DELETED:
            self.objects[get_object_key(obj)] = obj
        self._history.append(
            transition := Transition(old, None if event_type == DELETED else obj, self.resource_version)
        )
        if len(self._history) > MAX_HISTORY_LENGTH:
            self._history_start_version = self._history.popleft().version
        self._publish_transition(transition, is_live=True)

    def _publish_transition(self, transition: Transition, *, is_live: bool) -> None:
        self.dispatch_transition(transition, is_live=is_live)
        for observer in self.observers:
            observer(transition)
