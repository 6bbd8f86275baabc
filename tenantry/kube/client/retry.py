"""The read-modify-write loop of optimistic concurrency."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenantry.kube.client.http import ApiError
from tenantry.kube.model.objects import Object

T = TypeVar("T")
MAX_ATTEMPTS = 10


def is_stale_read(error: ApiError) -> bool:
    """Return whether `error` means that the object was changed or deleted after it was read."""
    return error.code in (404, 409)


async def retry_on_conflict(
    read: Callable[[], Awaitable[Object | None]],
    write: Callable[[Object], Awaitable[T]],
    cached: Object | None = None,
) -> T | None:
    """Call `write` on the result of `read`, and repeat both if the object has changed in between.

    `write` must send a precondition, such as the resourceVersion. `cached` replaces the first `read`.
    Return the result of `write`, or None if `read` finds no object. Attempt MAX_ATTEMPTS raises its ApiError.
    """
    attempt_count = 0
    while True:
        attempt_count += 1
        try:
            live = cached if cached and attempt_count == 1 else await read()
            return None if live is None else await write(live)
        except ApiError as error:
            if not is_stale_read(error) or attempt_count == MAX_ATTEMPTS:
                raise
