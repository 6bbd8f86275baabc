"""Runs asyncio jobs concurrently, and cancels the remaining ones after an error."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from itertools import islice
from typing import TypeVar

from tenantry.errors import AggregateError, TenantryError
from tenantry.kube.client import limiter
from tenantry.kube.client.http import ApiError

T = TypeVar("T")


async def run_for_each(items: Iterable[T], operation: Callable[[T], Awaitable[object]]) -> None:
    """Await `operation` for all `items` in a bounded pool of workers. An exception cancels all workers."""
    queue = iter(items)

    async def run_worker(first_item: T) -> None:
        await operation(first_item)
        for item in queue:
            await operation(item)

    await gather_or_cancel(
        map(run_worker, list(islice(queue, limiter.MAX_CONCURRENCY * limiter.MAX_QUEUE_DEPTH)))
    )


async def gather_or_cancel(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Await all `jobs` concurrently and return their results. An exception cancels the remaining jobs."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def gather_all_errors(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Await all `jobs` concurrently and return their results.

    Raise one `AggregateError` that lists every `TenantryError`. An `ApiError` cancels the remaining jobs and
    propagates.
    """
    errors: list[TenantryError] = []

    async def run_job(job: Awaitable[T]) -> list[T]:
        try:
            return [await job]
        except ApiError:
            raise
        except TenantryError as error:
            errors.append(error)
            return []

    results = await gather_or_cancel(map(run_job, jobs))
    raise_all_errors(errors)
    return [value for result in results for value in result]


def raise_all_errors(errors: Collection[TenantryError]) -> None:
    """Raise one `AggregateError` with the distinct messages of `errors`, if there are any."""
    if errors:
        raise AggregateError("\n".join(sorted({str(error) for error in errors})), errors)
