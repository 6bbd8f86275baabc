"""`list_and_watch` relists, resumes or ends, as its interruption handler decides."""

import asyncio
import time
from contextlib import aclosing

import pytest
from aiohttp import web

from tenantry.edge.watch_cache import WatchCache
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.watch import LISTED, list_and_watch
from tenantry.kube.model.objects import ApiResource
from tests.support.objects import build_config_map

CONFIG_MAPS = ApiResource("", "v1", "ConfigMap", "configmaps", True)
TIMEOUT_SECONDS = 30


def collect_events(proxy, namespace, event_count, **options):
    """Return the type and the object names of the first `event_count` events.

    A new ConfigMap is created after each event: m1, m2, and so on.
    """

    async def watch_and_collect():
        collected_events = []
        async with Client(Connection("hub", "proxied", proxy.render_kubeconfig())) as client:
            events = list_and_watch(client, CONFIG_MAPS, namespace, {"labelSelector": "test"}, **options)
            async with aclosing(events):
                while len(collected_events) < event_count:
                    event_type, obj = await anext(events)
                    items = obj["items"] if event_type == LISTED else [obj]
                    collected_events.append((event_type, [item["metadata"]["name"] for item in items]))
                    body = build_config_map(
                        f"m{len(collected_events)}", namespace, {"labels": {"test": "true"}}
                    )
                    await client.apply_object(CONFIG_MAPS, body)
        return collected_events

    return asyncio.run(asyncio.wait_for(watch_and_collect(), TIMEOUT_SECONDS))


def reject_first_request(proxy, status_code, *, is_watch):
    async def reject_request(request, forward):
        if ("watch" in request.query) != is_watch:
            return await forward()
        proxy.intercept = None
        return web.json_response({"message": "injected"}, status=status_code)

    proxy.intercept = reject_request


def test_an_expired_watch_is_followed_by_a_list(hub_proxy, ns):
    reject_first_request(hub_proxy, 410, is_watch=True)
    assert collect_events(hub_proxy, ns, 3) == [(LISTED, []), (LISTED, ["m1"]), ("ADDED", ["m2"])]


@pytest.mark.parametrize(("status_code", "is_watch"), [(403, True), (404, False)])
def test_a_forbidden_watch_or_a_failed_list_ends_the_loop(hub_proxy, ns, status_code, is_watch):
    reject_first_request(hub_proxy, status_code, is_watch=is_watch)
    with pytest.raises(ApiError) as raised:
        collect_events(hub_proxy, ns, 2)
    assert raised.value.code == status_code


def test_the_gateway_cache_relists_after_an_expired_watch_and_ends_when_forbidden(hub_proxy, ns):
    async def reject_watches(request, forward):
        if "watch" in request.query:
            return web.json_response({"message": "injected"}, status=next(status_codes))
        return await forward()

    async def run_cache():
        async with Client(Connection("hub", "proxied", hub_proxy.render_kubeconfig())) as client:
            cache = WatchCache(client, CONFIG_MAPS, ns)
            await cache.start()
            cache.observers.append(transitions.append)
            await client.apply_object(CONFIG_MAPS, build_config_map("missed", ns))
            await cache.run()

    status_codes, transitions = iter([410, 403, 403]), []
    hub_proxy.intercept = reject_watches
    with pytest.raises(ApiError) as raised:
        asyncio.run(asyncio.wait_for(run_cache(), TIMEOUT_SECONDS))
    assert raised.value.code == 403
    assert list(status_codes) == []
    assert "missed" in [transition.new["metadata"]["name"] for transition in transitions]


def test_a_resumed_watch_neither_repeats_nor_misses_an_event(hub_proxy, ns):
    interruptions = []

    async def record_interruption(interruption):
        interruptions.append(interruption)
        return False

    async def truncate_watch(request, forward):
        """End each watch after its first event."""
        if "watch" not in request.query or "upstream" in request.query:
            return await forward()
        async with Client(Connection("hub", "proxied", hub_proxy.render_kubeconfig())) as client:
            query = [*request.query.items(), ("upstream", "true")]
            async with await client.open_request("GET", request.path, query, {}) as response:
                return web.Response(body=await response.content.readline())

    hub_proxy.intercept = truncate_watch
    events = collect_events(hub_proxy, ns, 4, on_interruption=record_interruption)
    assert events == [(LISTED, []), ("ADDED", ["m1"]), ("ADDED", ["m2"]), ("ADDED", ["m3"])]
    assert [interruption.error for interruption in interruptions] == [None, None]


def test_a_throttled_watch_is_resumed_after_retry_after(hub_proxy, ns):
    watch_times = []

    async def throttle_watch(request, forward):
        watch_times.extend([time.monotonic()] if "watch" in request.query else [])
        if "watch" in request.query and len(watch_times) == 1:
            return web.json_response({"message": "throttled"}, status=429, headers={"Retry-After": "1"})
        return await forward()

    hub_proxy.intercept = throttle_watch

    assert collect_events(hub_proxy, ns, 2) == [(LISTED, []), ("ADDED", ["m1"])]
    assert watch_times[1] - watch_times[0] >= 1
