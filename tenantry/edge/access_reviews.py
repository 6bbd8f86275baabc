"""Authorizes watches with access reviews: once before a watch starts, then periodically while it is open."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection
from itertools import chain, zip_longest

import orjson

from tenantry.edge.errors import build_status_error, translate_upstream_errors
from tenantry.edge.node import NodeIdentity
from tenantry.edge.watch_cache import Listener, is_api_server_started
from tenantry.edge.watch_filter import WatchFilter
from tenantry.kube.client.http import JSON_CONTENT_TYPE, ApiError, Client, read_response_body
from tenantry.kube.client.tasks import run_for_each
from tenantry.telemetry import log_event

SELF_ACCESS_REVIEWS_PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
REVIEW_INTERVAL_SECONDS = 2  # longer if a round would otherwise exceed MAX_REVIEWS_PER_SECOND
MAX_REVIEWS_PER_SECOND = 100
REVIEW_BATCH_SIZE = 10

_ReviewKey = tuple[NodeIdentity, WatchFilter]


async def review_watch_access(client: Client, node: NodeIdentity, watch_filter: WatchFilter) -> None:
    """Raise a 403 `ApiError` unless `node` may watch `watch_filter`.

    `client` sends the review as `node`, so it also fails if the gateway may no longer impersonate the node.
    """
    type_meta = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
    body = orjson.dumps(type_meta | {"spec": {"resourceAttributes": watch_filter.resource_attributes}})
    headers = {"Content-Type": JSON_CONTENT_TYPE, **node.impersonation_headers}
    async with await client.open_request(
        "POST", SELF_ACCESS_REVIEWS_PATH, [("fieldValidation", "Ignore")], headers, body
    ) as response:
        response_body = await read_response_body(response)
    if not orjson.loads(response_body)["status"]["allowed"]:
        target = watch_filter.target
        scope = f'in the namespace "{target.namespace}"' if target.namespace else "at the cluster scope"
        raise build_status_error(403, f'{target} is forbidden: User "{node.user}" cannot watch it {scope}')


class AccessReviewer:
    """Reviews all open watches in rounds, and ends those that are denied.

    One denial triggers an immediate review of all watches of that node, concurrently with the current round.
    """

    def __init__(self, client: Client, listeners: Collection[Listener]) -> None:
        self._client, self._listeners = client, listeners
        self._revocation_tasks: dict[NodeIdentity, asyncio.Task[None]] = {}
        self.revocation_count = 0

    async def run(self) -> None:
        while True:
            start_time = time.monotonic()
            keys_by_node = defaultdict[NodeIdentity, set[_ReviewKey]](set)
            for listener in self._listeners:
                keys_by_node[listener.node].add((listener.node, listener.watch_filter))
            pending = [key for key in chain(*zip_longest(*keys_by_node.values())) if key]  # round-robin
            allowed = set[_ReviewKey]()
            while pending:
                batch, pending = pending[:REVIEW_BATCH_SIZE], pending[REVIEW_BATCH_SIZE:]
                await asyncio.gather(
                    *(self._check_access(node, watch_filter, allowed) for node, watch_filter in batch),
                    asyncio.sleep(REVIEW_BATCH_SIZE / MAX_REVIEWS_PER_SECOND),
                )
                pending = [
                    (node, watch_filter)
                    for node, watch_filter in pending
                    if (node, watch_filter.without_selectors) not in allowed
                ]
            await asyncio.sleep(start_time + REVIEW_INTERVAL_SECONDS - time.monotonic())

    async def _check_access(
        self, node: NodeIdentity, watch_filter: WatchFilter, allowed: set[_ReviewKey]
    ) -> None:
        """Review `watch_filter` without its selectors first: if that is allowed, so is every selector."""
        if not await self._find_denial(node, watch_filter.without_selectors):
            allowed.add((node, watch_filter.without_selectors))
        elif await self._find_denial(node, watch_filter) and node not in self._revocation_tasks:
            self._revocation_tasks[node] = asyncio.ensure_future(self._revoke_denied_watches(node))

    async def _revoke_denied_watches(self, node: NodeIdentity) -> None:
        async def revoke_if_denied(listener: Listener) -> None:
            denial = await self._find_denial(node, listener.watch_filter)
            if denial and (is_server_started or denial.code == 401) and listener in self._listeners:
                self.revocation_count += 1
                log_event("revoked", node=node.name, resource=str(listener.watch_filter.target))
                listener.on_end(denial)

        try:
            is_server_started = await is_api_server_started(self._client)
            await run_for_each(
                [listener for listener in self._listeners if listener.node == node], revoke_if_denied
            )
        finally:
            del self._revocation_tasks[node]

    async def _find_denial(self, node: NodeIdentity, watch_filter: WatchFilter) -> ApiError | None:
        """Return the review's 401 or 403 error, if any. After a 401 the gateway cannot verify access."""
        try:
            async with translate_upstream_errors():
                await review_watch_access(self._client, node, watch_filter)
        except ApiError as error:
            return error if error.code in (401, 403) else None
        return None
