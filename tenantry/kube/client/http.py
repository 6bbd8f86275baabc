"""An HTTP client for one API server, with connection pooling, bounded concurrency and backoff."""

import asyncio
import copy
import random
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, urlencode

import orjson

from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.kube.client.credentials import Connection, CredentialCache, Credentials
from tenantry.kube.client.limiter import MAX_CONCURRENCY, ConcurrencyLimiter
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.model.json_values import strip_nulls
from tenantry.kube.model.objects import ApiResource, Object, ObjectRef, get_nested, with_metadata
from tenantry.kube.model.ownership import FIELD_MANAGER

if TYPE_CHECKING:  # aiohttp is slow to import; see `preload_client_libraries`
    import aiohttp

    from tenantry.kube.client.responses import RedactingResponse

PAGE_SIZE = 5000
# Retries end early for a cluster that has never responded. One that has responded may be restarting.
INITIAL_RETRY_TIMEOUT_SECONDS = 2
RETRY_TIMEOUT_SECONDS = 30
RETRY_BUDGET_SECONDS = 60

JSON_CONTENT_TYPE = "application/json"
APPLY_PATCH_CONTENT_TYPE = "application/apply-patch+yaml"
MERGE_PATCH_CONTENT_TYPE = "application/merge-patch+json"
JSON_PATCH_CONTENT_TYPE = "application/json-patch+json"
METADATA_LIST_CONTENT_TYPE = (
    f"{JSON_CONTENT_TYPE};as=PartialObjectMetadataList;v=v1;g=meta.k8s.io,{JSON_CONTENT_TYPE}"
)
Query = Iterable[tuple[str, str]]
NOT_AN_API_SERVER = "the endpoint is not a Kubernetes API server", "Check the URL"
WORKSPACE_URL_PATTERN = re.compile(r"/clusters/[^/]+/?$")
# An apply whose body violates the schema returns HTTP 500, although it is not retryable.
SCHEMA_ERROR_PATTERN = re.compile(
    r"failed to (create typed patch|convert new|convert merged) object(?!.*conversion webhook)"
)


class ApiError(TenantryError):
    """An error response from the API server."""

    def __init__(self, code: int, body: bytes, retry_after: str = "") -> None:
        try:
            status = orjson.loads(body)
            message = str(status["message"])
        except (ValueError, KeyError, TypeError):
            status, message = {}, f"HTTP {code} {body[:200].decode(errors='replace').strip()}"
        super().__init__(message)
        self.code = 400 if code == 500 and SCHEMA_ERROR_PATTERN.match(message) else code
        self.is_schema_error = message.startswith("failed to create typed patch")  # in the body of an apply
        self.retry_after_seconds = (
            int(retry_after)
            if retry_after.isdigit()
            else get_nested(status, "details", "retryAfterSeconds") or 0
        )
        self.status: Object = status
        self.causes: list[Object] = (status.get("details") or {}).get("causes") or []

    @property
    def may_be_merge_error(self) -> bool:
        """Whether an apply may have failed on the live object. A failed conversion is a bare 500."""
        return self.code in (400, 422) or (
            self.code == 500 and "code" in self.status and not self.status.get("reason")
        )


class Client:
    def __init__(self, connection: Connection, credential_cache: CredentialCache | None = None) -> None:
        self.connection, self._credential_cache = connection, credential_cache or CredentialCache()
        self.cluster = connection.cluster
        self.warnings: dict[str, None] = {}
        # Receives the result of each get and list, so that a redactor learns the data of live Secrets.
        self.on_read: Callable[[Iterable[Object]], None] = lambda _objects: None
        self._renewal_lock = asyncio.Lock()
        self._has_responded = False
        self._retry_timeouts: deque[float] = deque(maxlen=MAX_CONCURRENCY)  # when the last ones expired
        self._workspace_url_path = ""

    async def __aenter__(self) -> Self:
        import aiohttp

        from tenantry.kube.client.responses import RedactingResponse

        self.credentials = await asyncio.to_thread(self._credential_cache.get, self.connection)
        self._limiter = ConcurrencyLimiter()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # the limiter bounds requests, but not watches
            timeout=aiohttp.ClientTimeout(connect=10, sock_read=70),
            headers={"User-Agent": "tenantry"},
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=RedactingResponse,
            read_bufsize=4 << 20,  # each watch event is one line, which must fit in the buffer
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._limiter.close()
        await self._session.close()

    @property
    def url(self) -> str:
        return self.credentials.url

    def scope_to_workspace(self, cluster_id: str, path: str) -> Self:
        """Return a client for the kcp workspace `cluster_id`, with the same connection pool and credentials.

        `path` names the workspace in messages. Raise `TenantryError` if the server URL is not a workspace
        URL.
        """
        if not WORKSPACE_URL_PATTERN.search(self.credentials.server):
            raise TenantryError(
                f"cluster {self.cluster} serves kcp's workspaces, but the URL of context "
                f"{self.connection.context!r} does not end in /clusters/<path>. Point it at a workspace."
            )
        scoped_client = copy.copy(self)
        scoped_client._workspace_url_path = f"/clusters/{quote(cluster_id, safe='')}"
        scoped_client.cluster = f"{self.connection.cluster}, workspace {path}"
        return scoped_client

    @contextmanager
    def translate_api_errors(self) -> Iterator[None]:
        """Convert an unhandled `ApiError`, such as that of a list, to a `TenantryError` with a next step."""
        try:
            yield
        except ApiError as error:
            permissions_step = f"Check the permissions of context {self.connection.context!r}"
            next_step = (
                permissions_step if error.code == 403 else "Check the API server, then rerun the command"
            )
            raise TenantryError(f"{str(error).rstrip('.')}. {next_step}.", cluster=self.cluster) from None

    async def send_request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = JSON_CONTENT_TYPE,
        accept: str = JSON_CONTENT_TYPE,
        has_fallback: bool = False,
    ) -> Object:
        """Send `method` to `path` with `body`, `query`, `content_type` and `accept`; return the response.

        HTTP 429, 5xx and connection errors are retried, so the request must be idempotent. Raise `ApiError`
        for an error response, or `ClusterUnreachableError`.
        With `has_fallback`, an error that may be from merging an apply is not retried.
        """
        headers = {"Accept": accept, "Content-Type": content_type}
        data = None if body is None else yaml_parser.encode_json(body)
        parameters = (query or {}).items()
        async with self._limiter.acquire_slot():
            started_at, backoff_seconds, renewal_count, is_retry = time.monotonic(), 0.05, 0, False
            while True:
                credentials, retry_after_seconds = self.credentials, 0
                last_error: Exception
                try:
                    async with await self._send_once(method, path, parameters, headers, data) as response:
                        response_body = await response.read()
                    if response.status < 300:
                        return self._parse_response(response, response_body)
                    last_error = ApiError(
                        response.status, response_body, response.headers.get("Retry-After", "")
                    )
                    retry_after_seconds = last_error.retry_after_seconds
                    if last_error.code == 401 and renewal_count < 2:
                        renewal_count += 1
                        await self._renew_credentials(credentials)
                        continue
                    if last_error.code == 401:
                        raise self._build_unreachable_error(
                            "it does not accept the credentials", "Renew them"
                        )
                    if (has_fallback and last_error.may_be_merge_error) or not self._is_retryable(
                        last_error, dry_run="dryRun" in (query or {})
                    ):
                        raise last_error
                except get_network_error_types() as error:
                    last_error = error
                    # A slow server that drops the connection has used up the timeout before any retry.
                    if not is_retry and not isinstance(error, TimeoutError):
                        started_at = time.monotonic()
                is_retry = True
                timeout = RETRY_TIMEOUT_SECONDS if self._has_responded else INITIAL_RETRY_TIMEOUT_SECONDS
                if time.monotonic() - started_at > timeout:
                    raise self._handle_retry_timeout(last_error)
                delay_seconds = min(retry_after_seconds, RETRY_TIMEOUT_SECONDS) or backoff_seconds
                await asyncio.sleep(delay_seconds * random.uniform(1, 1.3))
                backoff_seconds = min(backoff_seconds * 2, 3)

    async def get(self, api: ApiResource, ref: ObjectRef) -> Object | None:
        """Return the object `ref` of the resource `api`, or None if it does not exist."""
        return await self.get_by_path(api.build_path(ref.namespace, ref.name))

    async def get_by_path(self, path: str) -> Object | None:
        """Return the object at the URL path `path`, or None if it does not exist."""
        try:
            live = await self.send_request("GET", path)
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        self.on_read([live])
        return live

    async def list_objects(
        self,
        api: ApiResource,
        namespace: str = "",
        query: Mapping[str, str] | None = None,
        *,
        metadata_only: bool = False,
        paged: bool = True,
    ) -> tuple[list[Object], str]:
        """Return the objects of `api` in `namespace` that match `query`, and the list's resourceVersion.

        `metadata_only` requests only their metadata. If `paged` is false, the list is not paginated.
        """
        first_page_query = {**(query or {}), **({"limit": str(PAGE_SIZE)} if paged else {})}
        items: list[Object] = []
        page_query = first_page_query
        while True:
            try:
                accept = METADATA_LIST_CONTENT_TYPE if metadata_only else JSON_CONTENT_TYPE
                page = await self.send_request(
                    "GET", api.build_path(namespace), query=page_query, accept=accept
                )
            except ApiError as error:
                if error.code != 410 or "continue" not in page_query:
                    raise
                # The continue token has expired, so list without pagination.
                items, page_query = [], dict(query or {})
                continue
            for item in page.get("items") or []:
                item["apiVersion"], item["kind"] = api.api_version, api.kind
                items.append(item)
            if not page["metadata"].get("continue"):
                self.on_read(items)
                return items, page["metadata"].get("resourceVersion", "")
            page_query = {**first_page_query, "continue": page["metadata"]["continue"]}

    async def open_request(
        self, method: str, path: str, query: Query, headers: Mapping[str, str], data: bytes | None = None
    ) -> "aiohttp.ClientResponse":
        """Send `method` to `path` with `query`, `headers` and `data` unchanged; return the open response.

        The only retry is after HTTP 401, with renewed credentials.
        """
        credentials = self.credentials
        response: aiohttp.ClientResponse = await self._send_once(method, path, query, headers, data)
        if response.status == 401:
            response.release()
            await self._renew_credentials(credentials)
            response = await self._send_once(method, path, query, headers, data)
        return response

    async def apply_object(
        self,
        api: ApiResource,
        body: Object,
        *,
        create: bool = False,
        dry_run: bool = False,
        has_fallback: bool = False,
    ) -> Object:
        """Server-side apply `body`, an object of `api`, and return the result. `dry_run` persists nothing.

        With `create`, an existing object causes HTTP 409 instead of an update. `has_fallback` is as for
        `send_request`.
        """
        if b"null" in orjson.dumps(body):  # an apply would set the field to its zero value, or be rejected
            body = strip_nulls(body)
        if create:  # this resourceVersion is ignored for a new object, and stale for any existing one
            body = with_metadata(body, resourceVersion="1")
        # An apply already rejects unknown fields, so field validation would only parse the body again.
        options = {"force": "true", "fieldValidation": "Ignore"}
        return await self._send_patch(
            api, api.get_ref(body), body, APPLY_PATCH_CONTENT_TYPE, options, dry_run, has_fallback
        )

    async def patch_object(
        self, api: ApiResource, ref: ObjectRef, patch: Any, *, dry_run: bool = False
    ) -> Object:
        """Patch the object `ref` of `api` and return the result, which `dry_run` does not persist.

        `patch` is a JSON patch if it is a list, and otherwise a merge patch.
        """
        return await self._send_patch(
            api,
            ref,
            patch,
            JSON_PATCH_CONTENT_TYPE if isinstance(patch, list) else MERGE_PATCH_CONTENT_TYPE,
            {},
            dry_run,
        )

    async def _send_patch(
        self,
        api: ApiResource,
        ref: ObjectRef,
        body: Any,
        content_type: str,
        options: dict[str, str],
        dry_run: bool,
        has_fallback: bool = False,
    ) -> Object:
        query = {"fieldManager": FIELD_MANAGER, **options, **({"dryRun": "All"} if dry_run else {})}
        path = api.build_path(ref.namespace, ref.name)
        return await self.send_request(
            "PATCH", path, body, query=query, content_type=content_type, has_fallback=has_fallback
        )

    async def _send_once(
        self, method: str, path: str, query: Query, headers: Mapping[str, str], data: Any
    ) -> Any:
        from yarl import URL

        credentials = self.credentials
        server = (
            WORKSPACE_URL_PATTERN.sub(self._workspace_url_path, credentials.server)
            if self._workspace_url_path
            else credentials.server
        )
        try:
            return await self._session.request(
                method,
                URL(f"{server}{path}?{_encode_query(*query)}", encoded=True),
                data=data,
                headers=[*credentials.headers, *headers.items()],
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
            )
        except get_network_error_types():
            raise
        except Exception as error:  # aiohttp quotes the header or URL that it rejects
            raise self._build_unreachable_error(
                f"the request cannot be sent ({type(error).__name__})",
                f"Check the server, proxy and user of context {self.connection.context!r}",
            ) from None

    def _parse_response(self, response: "RedactingResponse", response_body: bytes) -> Object:
        document: Object = orjson.loads(response_body)
        if not self._has_responded and "/api" in response.url.path and not _is_api_object(document):
            raise self._build_unreachable_error(*NOT_AN_API_SERVER)
        self._has_responded = True
        if response.method != "GET":
            for warning in response.headers.getall("Warning", ()):
                message = warning.removeprefix('299 - "').removesuffix('"').replace('\\"', '"')
                if not response.has_credentials(message.encode(errors="replace")):
                    self.warnings[message] = None
        return document

    def _is_retryable(self, error: ApiError, *, dry_run: bool) -> bool:
        if dry_run and "failed calling webhook" in str(error):
            return False
        # Do not retry 5xx just after MAX_CONCURRENCY requests have timed out, or thousands would wait too.
        is_exhausted = (
            len(self._retry_timeouts) == MAX_CONCURRENCY
            and time.monotonic() - self._retry_timeouts[0] < RETRY_BUDGET_SECONDS
        )
        return error.code == 429 or (error.code >= 500 and not is_exhausted)

    def _handle_retry_timeout(self, error: Exception) -> TenantryError:
        from tenantry.kube.client.responses import describe_client_error

        if isinstance(error, ApiError) and self._has_responded:
            self._retry_timeouts.append(time.monotonic())
            return error
        if isinstance(error, orjson.JSONDecodeError):
            return self._build_unreachable_error(*NOT_AN_API_SERVER)
        cause = str(error) if isinstance(error, ApiError) else describe_client_error(error)
        return self._build_unreachable_error(cause, "Check the network and the API server")

    def _build_unreachable_error(self, cause: str, next_step: str) -> ClusterUnreachableError:
        return ClusterUnreachableError(
            f"cluster {self.cluster} is unreachable at {self.url}: {cause}. {next_step}."
        )

    async def _renew_credentials(self, rejected: Credentials) -> None:
        async with self._renewal_lock:
            if self.credentials is rejected:
                self.credentials = await asyncio.to_thread(
                    self._credential_cache.get, self.connection, rejected
                )


def get_network_error_types() -> tuple[type[Exception], ...]:
    """Return the network exception types, including those for a truncated or non-JSON response."""
    import aiohttp

    return aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError


async def read_response_body(response: "aiohttp.ClientResponse") -> bytes:
    """Return the body of `response`, or raise `ApiError` if its status is 300 or higher."""
    body = await response.read()
    if response.status >= 300:
        raise ApiError(response.status, body)
    return body


def _is_api_object(document: object) -> bool:
    return isinstance(document, dict) and ("kind" in document or "metadata" in document)


@lru_cache(maxsize=64)
def _encode_query(*pairs: tuple[str, str]) -> str:
    return urlencode(pairs)
