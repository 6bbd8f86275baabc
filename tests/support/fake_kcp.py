"""A fake kcp: a real API server for each workspace, behind one proxy that routes /clusters/<name>.

The servers have kcp's own CRDs. This file adds what kcp's controllers and authorizer are documented to do:
the phases, the owner annotation, the finalizer, the `access` verb and service accounts of other workspaces.
Like older kcp versions, it keeps a terminating workspace's phase at Ready, and has no aggregated discovery.
"""

import asyncio
import itertools
import json
import secrets
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
import yaml
from aiohttp import web

from tenantry.sandbox.control_plane import ControlPlane
from tenantry.sandbox.processes import stop_daemons

WORKSPACES_PATH = "/apis/tenancy.kcp.io/v1alpha1/workspaces"
LOGICAL_CLUSTERS_PATH = "/apis/core.kcp.io/v1alpha1/logicalclusters"
CRDS_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
OWNER_ANNOTATION, FINALIZER = "experimental.tenancy.kcp.io/owner", "core.kcp.io/logicalcluster"
CORE_RESOURCES = {
    "namespaces",
    "configmaps",
    "secrets",
    "events",
    "limitranges",
    "resourcequotas",
    "serviceaccounts",
}
KUBERNETES_GROUPS = {"apiextensions", "authentication", "authorization", "rbac.authorization"}


def is_served(group):
    return group.removesuffix(".k8s.io") in KUBERNETES_GROUPS or (
        "." in group and not group.endswith(".k8s.io")
    )


@dataclass
class ApiServer:
    control_plane: ControlPlane
    session: aiohttp.ClientSession
    initial_paths: set = field(default_factory=set)

    async def send_request(self, method, path, body=None):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data, headers = body and json.dumps(body), {"Content-Type": content_type}
        async with self.session.request(
            method, self.control_plane.url + path, data=data, headers=headers
        ) as response:
            return await response.json() if response.status < 300 else None

    async def list_contents(self):
        """Return every object of the served resources, by URL path."""
        groups = (await self.send_request("GET", "/apis"))["groups"]
        group_paths = [
            f"/apis/{group['preferredVersion']['groupVersion']}"
            for group in groups
            if is_served(group["name"])
        ]
        object_by_path = {}
        for api_path in ("/api/v1", *group_paths):
            for resource in (await self.send_request("GET", api_path) or {}).get("resources", []):
                plural = resource["name"]
                if "list" in resource["verbs"] and (
                    api_path != "/api/v1" or plural in CORE_RESOURCES - {"events"}
                ):
                    object_list = await self.send_request("GET", f"{api_path}/{plural}") or {}
                    for item in object_list.get("items", []):
                        metadata = item["metadata"]
                        scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
                        object_by_path[f"{api_path}{scope}/{plural}/{metadata['name']}"] = item
        return object_by_path


class FakeKcp:
    def __init__(self, sandbox, crd_directory):
        self.sandbox, self.token = sandbox, secrets.token_hex(16)
        self.crds = [yaml.safe_load(file.read_text()) for file in sorted(crd_directory.glob("*.yaml"))]
        self.requests = []
        self.never_initialized, self.unavailable = set(), set()  # workspace paths
        # By workspace path: the status code for every request, and a callback to run before the first.
        self.rejections = {}
        self._control_planes, self._idle_servers, self._sessions = [], [], []
        self._server_by_path, self._path_by_cluster_id, self._server_indexes = {}, {}, itertools.count()
        self._tasks = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def build_kubeconfig(self):
        ca = str(self._control_planes[0].directory / "ca.crt")
        cluster = {"server": f"{self.url}/clusters/root", "certificate-authority": ca}
        return {
            "clusters": [{"name": "kcp", "cluster": cluster}],
            "users": [{"name": "kcp", "user": {"token": self.token}}],
            "contexts": [{"name": "kcp", "context": {"cluster": "kcp", "user": "kcp"}}],
        }

    def close(self):
        async def shut_down_server():
            for task in self._tasks.values():
                task.cancel()
            await self._runner.cleanup()
            for session in self._sessions:
                await session.close()

        asyncio.run_coroutine_threadsafe(shut_down_server(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        stop_daemons(control_plane.daemons[0] for control_plane in self._control_planes)

    async def _start(self):
        await self._open_logical_cluster("root", "root")
        tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate_directory = self._control_planes[0].directory
        tls_context.load_cert_chain(
            certificate_directory / "server.crt", certificate_directory / "server.key"
        )
        app = web.Application()
        app.router.add_route("*", "/clusters/{cluster}/{rest:.*}", self._handle_request)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls_context).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _create_server(self):
        control_plane = ControlPlane(self.sandbox.root, f"kcp-{next(self._server_indexes)}")
        self._control_planes.append(control_plane)
        control_plane.start_api_server()
        await asyncio.to_thread(control_plane.wait_for_path, "/readyz", control_plane.daemons[0])
        tls_context = ssl.create_default_context(cafile=control_plane.directory / "ca.crt")
        tls_context.load_cert_chain(
            control_plane.directory / "admin.crt", control_plane.directory / "admin.key"
        )
        self._sessions.append(aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls_context, limit=0)))
        server = ApiServer(control_plane, self._sessions[-1])
        for crd in self.crds:
            await server.send_request("POST", CRDS_PATH, crd)
        logical_cluster = {
            "apiVersion": "core.kcp.io/v1alpha1",
            "kind": "LogicalCluster",
            "metadata": {"name": "cluster"},
        }
        while not await server.send_request("POST", LOGICAL_CLUSTERS_PATH, logical_cluster):
            await asyncio.sleep(0.1)
        while f"{LOGICAL_CLUSTERS_PATH}/cluster" not in server.initial_paths:
            server.initial_paths = set(await server.list_contents())
        return server

    async def _open_logical_cluster(self, path, cluster_id):
        server = self._idle_servers.pop() if self._idle_servers else await self._create_server()
        self._server_by_path[path], self._path_by_cluster_id[cluster_id] = server, path
        self._tasks[cluster_id] = asyncio.ensure_future(self._watch_workspaces(path, server))
        return server

    async def _watch_workspaces(self, path, server):
        while True:
            for item in (await server.send_request("GET", WORKSPACES_PATH) or {}).get("items", []):
                if (metadata := item["metadata"])["uid"] not in self._tasks:
                    self._tasks[metadata["uid"]] = asyncio.ensure_future(
                        self._run_workspace_lifecycle(server, path, metadata)
                    )
            await asyncio.sleep(0.2)

    async def _run_workspace_lifecycle(self, parent, parent_path, metadata):
        """Reconcile one workspace on the server `parent`, from its creation to its deletion."""
        url, path = f"{WORKSPACES_PATH}/{metadata['name']}", f"{parent_path}:{metadata['name']}"

        async def patch_workspace(body, subresource=""):
            return await parent.send_request("PATCH", f"{url}{subresource}?fieldManager=kcp", body)

        async def patch_status(phase, initializers=None, conditions=None):
            await patch_workspace(
                {"status": {"phase": phase, "initializers": initializers, "conditions": conditions}},
                "/status",
            )

        await patch_workspace({"metadata": {"finalizers": [*metadata.get("finalizers", []), FINALIZER]}})
        server = await self._open_logical_cluster(path, cluster_id := secrets.token_hex(8))
        await patch_workspace({"spec": {"cluster": cluster_id, "URL": f"{self.url}/clusters/{path}"}})
        await patch_status("Initializing", ["system:apibindings"])
        while (live := await parent.send_request("GET", url)) and not (
            live["metadata"].get("deletionTimestamp") and live["metadata"]["finalizers"] == [FINALIZER]
        ):
            owner = live["metadata"].get("annotations", {}).get(OWNER_ANNOTATION)
            phase = "Unavailable" if path in self.unavailable else "Ready"
            if owner and path not in self.never_initialized and live["status"]["phase"] != phase:
                owner_annotation = json.dumps({"username": json.loads(owner)["username"]})
                await patch_workspace(
                    {
                        "metadata": {
                            "annotations": {OWNER_ANNOTATION: owner_annotation},
                            "labels": {"tenancy.kcp.io/phase": phase},
                        }
                    }
                )
                await patch_status(phase)
            await asyncio.sleep(0.2)

        while remaining_objects := {
            object_path: item
            for object_path, item in (await server.list_contents()).items()
            if object_path not in server.initial_paths
        }:
            for object_path in remaining_objects:
                await server.send_request("DELETE", object_path)
            finalizers = sorted(
                {
                    finalizer
                    for item in remaining_objects.values()
                    for finalizer in item["metadata"].get("finalizers", [])
                }
            )
            condition = {
                "type": "WorkspaceContentDeleted",
                "status": "False",
                "reason": "SomeResourcesRemain",
            }
            condition |= {"message": f"Some content has finalizers remaining: {', '.join(finalizers)}"}
            await patch_status(
                "Ready", conditions=[condition | {"lastTransitionTime": metadata["creationTimestamp"]}]
            )
            await asyncio.sleep(0.3)
        self._tasks.pop(cluster_id).cancel()
        del self._server_by_path[path], self._path_by_cluster_id[cluster_id]
        self._idle_servers.append(server)
        await patch_workspace({"metadata": {"finalizers": None}})

    async def _handle_request(self, request):
        cluster_name, request_path = request.match_info["cluster"], "/" + request.raw_path.split("/", 3)[3]
        path = self._path_by_cluster_id.get(cluster_name, cluster_name)
        self.requests.append((request.method, path, request_path))
        if path in self.rejections:
            code, before_rejection = self.rejections[path]
            if before_rejection and before_rejection not in self._tasks:
                self._tasks[before_rejection] = asyncio.ensure_future(asyncio.to_thread(before_rejection))
            if before_rejection:
                await asyncio.shield(self._tasks[before_rejection])
            return _build_status_response(code)
        if path not in self._server_by_path:
            return _build_status_response(403)
        server = self._server_by_path[path]
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        headers = {
            name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers
        }
        if path in self.unavailable:
            return _build_status_response(403)
        if token != self.token:
            if not (user := await self._authorize_service_account(token, server)):
                return _build_status_response(403)
            headers["Impersonate-User"] = user
        if (url_path := request_path.partition("?")[0]) in ("/api", "/apis", "/api/v1"):
            return web.json_response(_filter_served_apis(await server.send_request("GET", url_path)))
        if "/namespaces/kube-system" in url_path:
            return _build_status_response(404)
        url, body = server.control_plane.url + request_path, await request.read()
        async with server.session.request(
            request.method, url, headers=headers, data=body or None
        ) as response:
            stream = web.StreamResponse(
                status=response.status, headers={"Content-Type": response.content_type}
            )
            await stream.prepare(request)
            with suppress(ConnectionError):
                async for chunk in response.content.iter_any():
                    await stream.write(chunk)
            return stream

    async def _authorize_service_account(self, token, server):
        """Return the username of the service account `token` on `server`, if it has access to it."""
        for cluster_id, path in list(self._path_by_cluster_id.items()):
            issuing_server, url = self._server_by_path[path], "/apis/authentication.k8s.io/v1/tokenreviews"
            token_review = await issuing_server.send_request("POST", url, {"spec": {"token": token}})
            if user := token_review["status"]["user"].get("username"):
                if issuing_server is server:
                    return user
                user = user.replace("system:serviceaccount:", f"system:kcp:serviceaccount:{cluster_id}:")
                access_review = {
                    "spec": {"user": user, "nonResourceAttributes": {"path": "/", "verb": "access"}}
                }
                review = await server.send_request(
                    "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", access_review
                )
                return review["status"]["allowed"] and user
        return None


def _build_status_response(code):
    reason = {403: "Forbidden", 404: "NotFound"}[code]
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": reason, "code": code}
    return web.json_response(status | {"message": f"workspace access: {reason}"}, status=code)


def _filter_served_apis(discovery):
    if "groups" in discovery:
        discovery["groups"] = [group for group in discovery["groups"] if is_served(group["name"])]
    if "resources" in discovery:
        discovery["resources"] = [
            resource
            for resource in discovery["resources"]
            if resource["name"].partition("/")[0] in CORE_RESOURCES
        ]
    return discovery
