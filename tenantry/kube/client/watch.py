"""The list-and-watch loop."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import NamedTuple

import orjson

from tenantry.errors import TenantryError
from tenantry.kube.client.http import (
    JSON_CONTENT_TYPE,
    METADATA_LIST_CONTENT_TYPE,
    RETRY_TIMEOUT_SECONDS,
    ApiError,
    Client,
    get_network_error_types,
)
from tenantry.kube.model.objects import ApiResource, Object

METADATA_CONTENT_TYPE = METADATA_LIST_CONTENT_TYPE.replace("List", "")
LISTED = "LISTED"  # the event type of a list, next to the API server's ADDED, MODIFIED, DELETED and BOOKMARK
RELIST_DELAY_SECONDS = 0.25


class Interruption(NamedTuple):
    """The end of a watch, or the failure of a list."""

    error: TenantryError | None  # None if the watch has timed out or lost its connection
    is_list_error: bool = False


# A handler raises to end the loop. Otherwise it sleeps for its backoff, and returns whether to relist.
InterruptionHandler = Callable[[Interruption], Awaitable[bool]]


async def relist_after_delay(interruption: Interruption) -> bool:
    """Relist after every watch, as only a list detects an unreachable server or a deleted kind.

    A throttled watch is resumed instead.
    Raise the error of `interruption`, unless it is an API error of the watch other than 403.
    """
    error = interruption.error
    is_retryable = isinstance(error, ApiError) and error.code != 403 and not interruption.is_list_error
    if error and not is_retryable:
        raise error
    await asyncio.sleep(RELIST_DELAY_SECONDS)
    return not (isinstance(error, ApiError) and error.code == 429)


async def list_and_watch(
    client: Client,
    api: ApiResource,
    namespace: str = "",
    query: Mapping[str, str] | None = None,
    *,
    metadata_only: bool = False,
    bookmarks: bool = False,
    on_interruption: InterruptionHandler = relist_after_delay,
) -> AsyncGenerator[tuple[str, Object], None]:
    """Yield (LISTED, a list with `items` and a resourceVersion), then (type, object) for each watch event.

    `client` watches `api` in `namespace` (empty for all) with the selectors in `query`. `metadata_only`
    requests only metadata, and `bookmarks` includes BOOKMARK events. `on_interruption` decides whether the
    loop ends, relists, or resumes the watch from the last resourceVersion.
    """
    watch_query = {**(query or {}), **({"allowWatchBookmarks": "true"} if bookmarks else {})}
    resource_version, needs_list = "", True
    while True:
        try:
            if needs_list:
                items, resource_version = await client.list_objects(
                    api, namespace, query, metadata_only=metadata_only
                )
                needs_list = False
                yield LISTED, {"items": items, "metadata": {"resourceVersion": resource_version}}
            watch_query["resourceVersion"] = resource_version
            async with aclosing(
                watch_objects(client, api, namespace, watch_query, metadata_only=metadata_only)
            ) as events:
                async for event_type, obj in events:
                    resource_version = obj["metadata"]["resourceVersion"]
                    yield event_type, obj
            interruption = Interruption(None)
        except TenantryError as error:
            interruption = Interruption(error, is_list_error=needs_list)
        if isinstance(interruption.error, ApiError):
            await asyncio.sleep(min(interruption.error.retry_after_seconds, RETRY_TIMEOUT_SECONDS))
        needs_list |= await on_interruption(interruption)


async def watch_objects(
    client: Client, api: ApiResource, namespace: str, query: Mapping[str, str], *, metadata_only: bool = False
) -> AsyncGenerator[tuple[str, Object], None]:
    """Yield (type, object) for each event of one watch by `client` on `api` in `namespace` with `query`.

    The watch ends after 60 seconds or on a connection error, and an error response or event raises
    `ApiError`. `metadata_only` requests only metadata.
    """
    parameters = {**query, "watch": "true", "timeoutSeconds": "60"}.items()
    headers = {"Accept": METADATA_CONTENT_TYPE if metadata_only else JSON_CONTENT_TYPE}
    with suppress(*get_network_error_types()):
        async with await client.open_request(
            "GET", api.build_path(namespace), parameters, headers
        ) as response:
            if response.status != 200:
                raise ApiError(
                    response.status, await response.read(), response.headers.get("Retry-After", "")
                )
            while line := await response.content.readline():
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 500), orjson.dumps(event["object"]))
                yield event["type"], event["object"]
