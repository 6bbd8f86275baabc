"""Cancels the providers' asyncio tasks on Ctrl-C."""

import asyncio
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from tenantry.errors import TenantryError

T = TypeVar("T")


class UpdateInterruptedError(TenantryError):
    def __init__(self) -> None:
        super().__init__("interrupted, so no further write was started. Run the same command to resume.")


async def run_until_cancelled(awaitable: Awaitable[T], cancellation: Future[None]) -> T:
    """Return the result of `awaitable`.

    If `cancellation` completes first, cancel all tasks and raise UpdateInterruptedError.
    """
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(awaitable)
    current_task = asyncio.current_task()

    def cancel_tasks() -> None:
        for other_task in asyncio.all_tasks() - {current_task}:
            other_task.cancel()

    def schedule_cancellation(_cancellation: Future[None]) -> None:
        with suppress(RuntimeError):  # the loop is closed because the task has completed
            loop.call_soon_threadsafe(cancel_tasks)

    cancellation.add_done_callback(schedule_cancellation)
    await asyncio.wait([task])
    if task.cancelled() and cancellation.done():
        raise UpdateInterruptedError
    return task.result()
