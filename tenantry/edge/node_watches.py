"""The watches of one KubeEdge connection. Events carry no watch ID, and the node keeps one store for all.

`Application` is KubeEdge's name for an API request from a node.
"""

import asyncio
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field

from tenantry.edge.application import Application
from tenantry.edge.errors import translate_upstream_errors
from tenantry.edge.events import BOOKMARK, DELETED, ObjectKey, Snapshot, WatchEvent, get_object_key
from tenantry.edge.node import NodeIdentity
from tenantry.edge.proxy import GatewayProxy
from tenantry.edge.watch_cache import Listener
from tenantry.kube.client.http import ApiError
from tenantry.kube.model.objects import Object, with_metadata

MAX_BACKOFF_SECONDS = 30


@dataclass
class NodeWatch:
    application: Application
    # The objects that the node may have received from an earlier listener.
    known_objects: dict[ObjectKey, Object] = field(default_factory=dict)
    listener: Listener | None = None


class NodeWatches:
    def __init__(
        self,
        proxy: GatewayProxy,
        node: NodeIdentity,
        send_events: Callable[[Iterable[WatchEvent], bool], None],
    ) -> None:
        self._proxy, self.node, self._send_events = proxy, node, send_events
        self.by_id: dict[str, NodeWatch] = {}
        self._has_synced = False
        self._last_event: WatchEvent | None = None
        self._retry_tasks: set[asyncio.Task[None]] = set()

    async def add_watch(self, application: Application) -> None:
        """Start the watch of `application`. It first sends all matching objects, even on a repeat request."""
        previous = self._pop_watch(application.id)
        watch = self.by_id[application.id] = NodeWatch(
            application, previous.known_objects if previous else {}
        )
        try:
            await self._start_watch(watch)
        except ApiError:
            self._unregister_watch(watch)
            raise

    def resume_watches(self, watches: Iterable[NodeWatch]) -> None:
        """Resume `watches` of an earlier connection.

        If the node has already sent its full list of watches on this connection, resume only those in it.
        """
        for watch in watches:
            if (duplicate := self._pop_watch(watch.application.id)) or not self._has_synced:
                watch.known_objects |= duplicate.known_objects if duplicate else {}
                self.by_id[watch.application.id] = watch
                self._schedule_start(watch)

    def retain_watches(self, watch_ids: Set[str]) -> Set[str]:
        """Stop the watches that are not in `watch_ids`. Return the `watch_ids` that are not running."""
        self._has_synced = True
        for watch_id in self.by_id.keys() - watch_ids:
            self._pop_watch(watch_id)
        return watch_ids - {watch_id for watch_id, watch in self.by_id.items() if watch.listener}

    def _pop_watch(self, watch_id: str) -> NodeWatch | None:
        if watch := self.by_id.pop(watch_id, None):
            self._stop_watch(watch)
        return watch

    def close(self, unacknowledged_events: Iterable[WatchEvent]) -> list[NodeWatch]:
        """Stop and return all watches. Each records the deletes in `unacknowledged_events`, for a resume."""
        for task in self._retry_tasks:
            task.cancel()
        deleted_objects = [event.obj for event in unacknowledged_events if event.type == DELETED]
        for watch in (watches := list(self.by_id.values())):
            if (listener := watch.listener) and (cache := listener.cache):
                type_meta = cache.api.api_version, cache.api.kind
                matching_objects = (
                    obj
                    for obj in deleted_objects
                    if (obj["apiVersion"], obj["kind"]) == type_meta
                    and listener.watch_filter.matches_object(obj)
                )
                watch.known_objects = {get_object_key(obj): obj for obj in matching_objects}
            self._pop_watch(watch.application.id)
        return watches

    async def _start_watch(self, watch: NodeWatch) -> None:
        def handle_events(events: Iterable[WatchEvent], is_live: bool) -> None:
            self._send_events([event for event in events if self._should_send(event, listener)], is_live)

        def handle_end(error: ApiError | None) -> None:
            self._stop_watch(watch)
            (self._schedule_start if error else self._unregister_watch)(watch)

        listener = Listener(self.node, watch.application.build_watch_filter(), handle_events, handle_end)
        # With resourceVersion 0, each known object is either deleted or sent again.
        stale_objects = {
            key: with_metadata(obj, resourceVersion="0") for key, obj in watch.known_objects.items()
        }
        version = max(
            (int(obj["metadata"]["resourceVersion"]) for obj in watch.known_objects.values()), default=0
        )
        async with translate_upstream_errors():
            await self._proxy.add_listener(listener, Snapshot(stale_objects, version + 1))
        watch.listener, watch.known_objects = listener, {}
        if self.by_id.get(watch.application.id) is not watch:
            self._stop_watch(watch)

    def _schedule_start(self, watch: NodeWatch) -> None:
        """Retry `watch` in the background until its grant or CRD is restored, as the node does not retry."""

        async def start_with_backoff() -> None:
            backoff_seconds = 1
            while self.by_id.get(watch.application.id) is watch:
                try:
                    return await self._start_watch(watch)
                except ApiError as error:
                    if error.code in (400, 405):
                        self._unregister_watch(watch)
                await asyncio.sleep(backoff_seconds := min(2 * backoff_seconds, MAX_BACKOFF_SECONDS))
            return None

        self._retry_tasks.add(task := asyncio.ensure_future(start_with_backoff()))
        task.add_done_callback(self._retry_tasks.discard)

    def _stop_watch(self, watch: NodeWatch) -> None:
        if (listener := watch.listener) and listener.cache:
            self._proxy.remove_listener(listener)
            watch.known_objects |= {
                key: obj
                for key, obj in listener.cache.objects.items()
                if listener.watch_filter.matches_object(obj)
            }
        watch.listener = None

    def _unregister_watch(self, watch: NodeWatch) -> None:
        if self.by_id.get(watch.application.id) is watch:
            del self.by_id[watch.application.id]

    def _should_send(self, event: WatchEvent, listener: Listener) -> bool:
        """Return False for a bookmark, a duplicate, or a delete of an object that another watch matches."""
        if event.type == BOOKMARK:
            return False
        if event.current_object:
            active_listeners = (watch.listener for watch in self.by_id.values() if watch.listener)
            if any(
                other.cache is listener.cache and other.watch_filter.matches_object(event.current_object)
                for other in active_listeners
            ):
                return False
        last_event, self._last_event = self._last_event, event
        return event is not last_event
