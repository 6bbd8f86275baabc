"""The gateway's own errors, as Kubernetes Status objects."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

import orjson

from tenantry.errors import ClusterUnreachableError
from tenantry.kube.client.http import ApiError, get_network_error_types

UPSTREAM_TIMEOUT_SECONDS = 9  # a node waits 10 seconds for a response
REASON_BY_CODE = {410: "Expired", 413: "RequestEntityTooLarge", 500: "InternalError", 504: "Timeout"}


def build_status_error(code: int, message: str) -> ApiError:
    """Return an `ApiError` whose body is a Status with the HTTP status `code` and `message`."""
    reason = REASON_BY_CODE.get(code) or HTTPStatus(code).phrase.replace(" ", "")
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": code}
    return ApiError(code, orjson.dumps(status | {"reason": reason, "message": message}))


def get_error_status(error: ApiError) -> dict[str, object]:
    """Return the Status of `error`. Build one for a plain-text response, as for an unknown API group."""
    return error.status or build_status_error(error.code, str(error)).status


@asynccontextmanager
async def translate_upstream_errors(timeout_seconds: float = UPSTREAM_TIMEOUT_SECONDS) -> AsyncIterator[None]:
    """Raise a 504 `ApiError` if the block exceeds `timeout_seconds`, and a 503 for a network error."""
    network_errors: tuple[type[Exception], ...] = (ClusterUnreachableError, *get_network_error_types())
    try:
        async with asyncio.timeout(timeout_seconds):
            yield
    except TimeoutError:
        raise build_status_error(504, "the request to the API server timed out") from None
    except network_errors:
        raise build_status_error(503, "the gateway cannot reach the API server") from None
