"""A loopback proxy for a sandbox API server. It records requests, and can intercept or delay them."""

import asyncio
import secrets
import ssl
import threading
from contextlib import suppress

import aiohttp
import yaml
from aiohttp import web


class Proxy:
    def __init__(self, control_plane):
        self.control_plane = control_plane
        self.token = secrets.token_hex(16)
        self.requests = []
        # async (request, forward) -> response. `await forward(**query)` returns the API server's response.
        self.intercept = None
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self._run_coroutine(self._start())

    def render_kubeconfig(self, user=None):
        return yaml.safe_dump(
            {
                "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}],
                "users": [{"name": "u", "user": user or {"token": self.token}}],
                "contexts": [{"name": "proxied", "context": {"cluster": "c", "user": "u"}}],
            }
        )

    def attach_project(self, project, user=None):
        (project.directory / "kubeconfig").write_text(self.render_kubeconfig(user))
        project.clusters = {"hub": {"context": "proxied", "kubeconfig": "kubeconfig"}}

    def list_writes(self, dry_runs=False):
        return [
            (method, url)
            for method, url in self.requests
            if method != "GET" and (dry_runs or "dryRun" not in url)
        ]

    def close(self):
        self._run_coroutine(self._runner.cleanup())
        self._run_coroutine(self._session.close())
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    async def _start(self):
        tls_context = ssl.create_default_context(cafile=self.control_plane.directory / "ca.crt")
        tls_context.load_cert_chain(
            self.control_plane.directory / "admin.crt", self.control_plane.directory / "admin.key"
        )
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls_context, limit=0))
        app = web.Application(client_max_size=1 << 24)
        app.router.add_route("*", "/{path:.*}", self._handle_request)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]

    async def _handle_request(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return web.json_response({"message": "Unauthorized"}, status=401)
        self.requests.append((request.method, request.path_qs))
        if self.intercept:
            return await self.intercept(request, lambda **query: self._forward_request(request, query))
        return await self._forward_request(request, {})

    async def _forward_request(self, request, query):
        forwarded_headers = ("Accept", "Content-Type", "Impersonate-User")
        headers = {name: request.headers[name] for name in forwarded_headers if name in request.headers}
        url, body = self.control_plane.url + str(request.rel_url.update_query(query)), await request.read()
        async with self._session.request(request.method, url, headers=headers, data=body or None) as response:
            response_headers = {"Content-Type": response.headers.get("Content-Type", "text/plain")}
            if "watch" not in request.query:
                return web.Response(
                    status=response.status, body=await response.read(), headers=response_headers
                )
            stream = web.StreamResponse(status=response.status, headers=response_headers)
            await stream.prepare(request)
            with suppress(ConnectionError):
                async for chunk in response.content.iter_any():
                    await stream.write(chunk)
            return stream
