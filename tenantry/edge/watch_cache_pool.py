"""A pool of watch caches. Each starts on first use and stops after an idle timeout."""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

from tenantry.edge.errors import build_status_error
from tenantry.edge.request_target import RequestTarget
from tenantry.edge.watch_cache import WatchCache
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.model.objects import ApiResource

IDLE_TIMEOUT_SECONDS = 60


class _CacheKey(NamedTuple):
    target: RequestTarget  # its name is empty
    metadata_only: bool


class WatchCachePool:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._start_tasks: dict[_CacheKey, asyncio.Task[WatchCache]] = {}
        self._run_tasks: dict[WatchCache, asyncio.Task[None]] = {}

    def __iter__(self) -> Iterator[WatchCache]:
        return iter(list(self._run_tasks))

    def is_running(self, cache: WatchCache) -> bool:
        """Return whether the upstream watch of `cache` is still running."""
        return cache in self._run_tasks

    async def get_cache(self, target: RequestTarget, *, metadata_only: bool = False) -> WatchCache:
        """Return a running cache for `target`, which holds only object metadata if `metadata_only`.

        The cache is cluster-wide if the gateway may watch that scope, else for `target.namespace`.
        """
        namespace_key = _CacheKey(RequestTarget(*target[:4]), metadata_only)
        try:
            return await self._get_or_start_cache(
                namespace_key
                if namespace_key in self._start_tasks
                else _CacheKey(RequestTarget(*target[:3]), metadata_only)
            )
        except ApiError as error:
            if error.code != 403 or not target.namespace:
                raise
        return await self._get_or_start_cache(namespace_key)

    async def _get_or_start_cache(self, key: _CacheKey) -> WatchCache:
        if key not in self._start_tasks:
            self._start_tasks[key] = asyncio.ensure_future(self._start_cache(key))
            self._start_tasks[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._start_tasks[key])

    async def _start_cache(self, key: _CacheKey) -> WatchCache:
        try:
            cache = WatchCache(
                self._client,
                await self._discover_resource(key.target),
                key.target.namespace,
                metadata_only=key.metadata_only,
            )
            await cache.start()
        except BaseException:
            del self._start_tasks[key]
            raise
        self._run_tasks[cache] = asyncio.ensure_future(self._run_until_idle(key, cache))
        return cache

    async def _discover_resource(self, target: RequestTarget) -> ApiResource:
        for resource in (await self._client.send_request("GET", target.api_root)).get("resources") or []:
            if resource["name"] == target.resource and (resource["namespaced"] or not target.namespace):
                if "watch" not in resource["verbs"]:
                    raise build_status_error(405, f"{target} cannot be watched")
                return ApiResource(
                    target.group, target.version, resource["kind"], target.resource, resource["namespaced"]
                )
        raise build_status_error(404, f"the server could not find the requested resource: {target}")

    async def _run_until_idle(self, key: _CacheKey, cache: WatchCache) -> None:
        watch_task, last_use_time = asyncio.ensure_future(cache.run()), time.monotonic()
        try:
            while not watch_task.done() and time.monotonic() < last_use_time + IDLE_TIMEOUT_SECONDS:
                await asyncio.wait([watch_task], timeout=1)
                last_use_time = time.monotonic() if cache.listeners or cache.observers else last_use_time
        finally:
            del self._start_tasks[key], self._run_tasks[cache]
            error = watch_task.exception() if watch_task.done() else watch_task.cancel()
            cause = error if isinstance(error, ApiError) else "the API server cannot be reached"
            # A 410 makes the listeners retry: the gateway may still have access to their namespace.
            for listener in [member for group in cache.listeners.values() for member in group]:
                listener.on_end(
                    build_status_error(410, f"the gateway's watch of {key.target} has ended: {cause}")
                )
