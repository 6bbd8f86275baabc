"""A read-only loopback proxy for a cluster's API, for a command such as Helm.

The command needs no credentials and cannot write. Its discovery includes the kinds that this run will
install, and the proxy records what it reads. Each session has a secret URL path, which excludes other local
users.
"""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial

import orjson
from aiohttp import web

from tenantry.errors import TenantryError
from tenantry.helm.lookups import compute_lookup_fingerprint
from tenantry.http_server import serve_http
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import JSON_CONTENT_TYPE, ApiError, Client
from tenantry.kube.model.objects import NAMESPACES, ApiResource, Object

DISCOVERY_GROUP = "apidiscovery.k8s.io"


@dataclass
class ProxySession:
    url: str
    static_responses: dict[str, Object]
    release: str
    hidden_paths: Collection[str]
    fingerprint_by_path: dict[str, str] = field(default_factory=dict)
    transform: Callable[[Object], Object] | None = None  # applied to each object read from the cluster


class ReadOnlyApiProxy:
    def __init__(self, client: Client, discovery: Discovery, version: Object) -> None:
        self.version = version
        self._sessions: dict[str, ProxySession] = {}
        self._port = 0
        self._get_discovery_responses = cache(partial(_build_discovery_responses, discovery))
        self._get_cached = cache(lambda path: asyncio.ensure_future(client.get_by_path(path)))

    @asynccontextmanager
    async def start_server(self) -> AsyncIterator[None]:
        async with serve_http(self._handle_request, "127.0.0.1", 0) as (_, self._port):
            yield

    @contextmanager
    def open_session(
        self, pending_resources: Iterable[ApiResource], release: str, hidden_paths: Collection[str]
    ) -> Iterator[ProxySession]:
        """Yield a session for the release key `release`, whose discovery includes `pending_resources`.

        A request for one of `hidden_paths` returns 404.
        """
        key, static_responses = secrets.token_hex(16), self._get_discovery_responses(tuple(pending_resources))
        url = f"http://127.0.0.1:{self._port}/{key}"
        self._sessions[key] = ProxySession(
            url, static_responses | {"/version": self.version}, release, hidden_paths
        )
        try:
            yield self._sessions[key]
        finally:
            del self._sessions[key]

    async def _read_object(self, path: str) -> Object | None:
        """Return the object at `path`. Each path is requested once, so all renders see the same state."""
        namespace_match = re.search(r"/namespaces/([^/]+)/[^/]+/.", path)
        with suppress(ApiError):  # the client may be allowed to read in a Namespace, but not to get it
            if namespace_match and not await asyncio.shield(
                self._get_cached(NAMESPACES.build_path(name=namespace_match[1]))
            ):
                return None
        return await asyncio.shield(self._get_cached(path))

    async def _handle_request(self, request: web.BaseRequest) -> web.Response:
        key, _, subpath = request.rel_url.raw_path[1:].partition("/")
        session, path = self._sessions.get(key), f"/{subpath}"
        if not session or request.method != "GET":
            return _build_status_response(
                403, "Forbidden", "this proxy accepts only GET requests with a valid session path"
            )
        if path in ("/api", "/apis"):
            content_type = f"{JSON_CONTENT_TYPE};g={DISCOVERY_GROUP};v=v2;as=APIGroupDiscoveryList"
            return web.Response(
                body=orjson.dumps(session.static_responses[path]), headers={"Content-Type": content_type}
            )
        if not (body := session.static_responses.get(path)):
            try:
                body = None if path in session.hidden_paths else await self._read_object(path)
            except TenantryError as error:
                return _build_status_response(403, "Forbidden", str(error))
            session.fingerprint_by_path[path] = compute_lookup_fingerprint(body, session.release)
            body = session.transform(body) if body and session.transform else body
        if body is None:
            return _build_status_response(404, "NotFound", "not found")
        return web.Response(body=orjson.dumps(body), content_type=JSON_CONTENT_TYPE)


def _build_status_response(code: int, reason: str, message: str) -> web.Response:
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
    return web.json_response(status | {"reason": reason, "message": message}, status=code)


def _build_discovery_responses(
    discovery: Discovery, pending_resources: Iterable[ApiResource]
) -> dict[str, Object]:
    """Return the discovery responses by path, for `discovery` plus `pending_resources`."""
    groups = {
        group["metadata"].get("name", ""): {
            v["version"]: v.get("resources", [])
            for v in group.get("versions", [])
            if v.get("freshness") != "Stale"
        }
        for group in discovery.groups
    }
    for api in pending_resources:
        versions = groups.setdefault(api.group, {})
        other_resources = [r for r in versions.get(api.version, []) if r["resource"] != api.plural]
        kind = {"group": api.group, "version": api.version, "kind": api.kind}
        scope = "Namespaced" if api.namespaced else "Cluster"
        entry = {"resource": api.plural, "responseKind": kind, "scope": scope, "verbs": ["get", "list"]}
        versions[api.version] = [*other_resources, entry]
    type_meta = {"apiVersion": f"{DISCOVERY_GROUP}/v2", "kind": "APIGroupDiscoveryList"}
    responses: dict[str, Object] = {root: {**type_meta, "items": []} for root in ("/api", "/apis")}
    for name, versions in groups.items():
        version_entries = [
            {"version": v, "resources": list(map(_minimize_resource, resources))}
            for v, resources in versions.items()
        ]
        responses["/apis" if name else "/api"]["items"].append(
            {"metadata": {"name": name}, "versions": version_entries}
        )
        for version, resources in versions.items():
            responses[f"/apis/{name}/{version}" if name else f"/api/{version}"] = {
                "kind": "APIResourceList",
                "groupVersion": f"{name}/{version}".lstrip("/"),
                "resources": [_to_legacy_resource(r) for r in resources if r.get("responseKind")],
            }
    return responses


def _minimize_resource(resource: Object) -> Object:
    """Return `resource` with only the fields that Helm needs, as it reads discovery four times per render."""
    minimal = {
        key: resource[key] for key in ("resource", "subresource", "responseKind", "scope") if key in resource
    }
    return minimal | {"subresources": list(map(_minimize_resource, resource.get("subresources", [])))}


def _to_legacy_resource(resource: Object) -> Object:
    identity = {"name": resource["resource"], "kind": resource["responseKind"]["kind"]}
    return identity | {"namespaced": resource["scope"] == "Namespaced", "verbs": resource.get("verbs")}
