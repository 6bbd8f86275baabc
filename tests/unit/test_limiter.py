import asyncio

import pytest

from tenantry.kube.client import limiter
from tenantry.kube.client.tasks import run_for_each


def measure_peak_concurrency(request_count, client_count=1):
    async def run():
        active_limiter, *idle_limiters = (limiter.ConcurrencyLimiter() for _ in range(client_count))
        in_flight = peak = 0

        async def send_request(_):
            nonlocal in_flight, peak
            async with active_limiter.acquire_slot():
                in_flight += 1
                peak = max(peak, in_flight)
                await asyncio.sleep(0)
                in_flight -= 1

        await run_for_each(range(request_count), send_request)
        for client_limiter in (active_limiter, *idle_limiters):
            client_limiter.close()
        return peak

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("request_count", "client_count", "is_low_latency", "expected"),
    [
        (10, 1, False, {4}),
        (200, 1, True, {64}),
        (100, 20, False, range(7, 12)),
        (100, 20, True, {5}),
        (5000, 20, True, {64}),
    ],
)
def test_concurrency_scales_with_request_count_and_latency(
    monkeypatch, request_count, client_count, is_low_latency, expected
):
    monkeypatch.setattr(limiter, "LOW_LATENCY_SECONDS", 60 * is_low_latency)
    assert measure_peak_concurrency(request_count, client_count) in expected


def test_slow_requests_do_not_block_other_requests(monkeypatch):
    monkeypatch.setattr(limiter, "SLOW_REQUEST_SECONDS", 0.01)

    async def run():
        active_limiter, all_started = limiter.ConcurrencyLimiter(), asyncio.Event()

        async def send_request(index):
            async with active_limiter.acquire_slot():
                if index == limiter.MAX_CONCURRENCY - 1:
                    all_started.set()
                await all_started.wait()

        await asyncio.wait_for(run_for_each(range(limiter.MAX_CONCURRENCY), send_request), 10)
        active_limiter.close()
        return all_started.is_set()

    assert asyncio.run(run())
