"""The API client retries transient failures, renews credentials and reports those it cannot use."""

import asyncio
import itertools
import sys

import pytest
from aiohttp import web

from tenantry.errors import ClusterUnreachableError
from tenantry.kube.client import http
from tenantry.kube.client.limiter import MAX_CONCURRENCY
from tests.support.engine import list_config_maps
from tests.support.objects import build_config_map, build_deployment

PRINT_CREDENTIAL_SCRIPT = (
    "import json, sys; print(json.dumps({'apiVersion': 'client.authentication.k8s.io/v1',"
    "'kind': 'ExecCredential', 'status': {'token': open(sys.argv[1]).read()}}))"
)


def build_exec_user(script, *arguments):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    return {"exec": plugin | {"args": ["-c", script, *arguments]}}


def test_throttling_server_errors_and_dropped_connections_are_retried(engine, proxy, hub, ns):
    request_indexes, in_flight, max_in_flight = itertools.count(), 0, 0

    async def inject_faults(request, forward):
        nonlocal in_flight, max_in_flight
        index = next(request_indexes) % 11
        if index == 3:
            return web.Response(status=429, headers={"Retry-After": "1"})
        if index == 5:
            return web.Response(status=503, text="<html>bad gateway</html>")
        in_flight += 1
        max_in_flight = max(max_in_flight, in_flight)
        try:
            await asyncio.sleep(0.01)
            response = await forward()
        finally:
            in_flight -= 1
        if index == 8:  # the server has processed the request, and the response is lost
            request.transport.abort()
        return response

    def list_owned_objects():
        return hub("-n", ns, "get", "configmaps,deployments", "-l", "tenantry/owner", "-oname").split()

    proxy.intercept = inject_faults
    engine.up(
        main=[build_deployment("web", ns), *(build_config_map(f"m{index}", ns) for index in range(100))]
    )
    assert len(list_owned_objects()) == 101
    engine.destroy()
    assert list_owned_objects() == []
    assert 1 < max_in_flight <= 64


def test_a_connection_that_drops_after_the_retry_timeout_is_retried(engine, proxy, hub, ns, monkeypatch):
    monkeypatch.setattr("tenantry.kube.client.http.INITIAL_RETRY_TIMEOUT_SECONDS", 0.2)

    async def drop_slowly(request, _forward):
        proxy.intercept = None
        await asyncio.sleep(0.3)
        request.transport.abort()
        return web.Response()

    proxy.intercept = drop_slowly
    engine.up(main=[build_config_map("a", ns)])
    assert hub.get("configmap", "a", ns)


def test_an_exec_plugin_runs_again_when_its_token_expires(engine, proxy, hub, ns, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text(proxy.token)
    engine.set_connection(
        proxy.render_kubeconfig(build_exec_user(PRINT_CREDENTIAL_SCRIPT, str(token_file))), "proxied"
    )

    async def rotate_token_on_first_write(request, forward):
        if request.method == "PATCH" and "dryRun" not in request.query:
            proxy.token, proxy.intercept = "rotated", None
            token_file.write_text(proxy.token)
        return await forward()

    proxy.intercept = rotate_token_on_first_write
    engine.up(main=[build_config_map(f"m{index}", ns) for index in range(50)])

    assert proxy.token == "rotated"
    assert len(list_config_maps(hub, ns)) == 50


def test_a_failed_exec_plugin_is_reported_without_its_output(engine, proxy, ns):
    engine.set_connection(
        proxy.render_kubeconfig(build_exec_user(f"import sys; sys.exit('{proxy.token}')")), "proxied"
    )

    with pytest.raises(ClusterUnreachableError, match="exit code 1") as raised:
        engine.preview(main=[build_config_map("a", ns)])

    assert proxy.token not in str(raised.value)


def test_rejected_credentials_make_the_cluster_unreachable(engine, proxy, ns):
    proxy.token = "rotated"

    with pytest.raises(ClusterUnreachableError, match="credentials"):
        engine.preview(main=[build_config_map("a", ns)])


def test_an_unknown_context_is_reported_with_its_cluster(engine, proxy, ns):
    engine.set_connection(proxy.render_kubeconfig(), "misspelled")

    with pytest.raises(ClusterUnreachableError, match=r"cluster hub: .*'misspelled'"):
        engine.preview(main=[build_config_map("a", ns)])


def test_the_retry_budget_is_restored_after_an_outage(engine, proxy, monkeypatch):
    status_codes = []

    async def inject_errors(_request, forward):
        return (
            web.json_response({"message": "down"}, status=status_codes.pop())
            if status_codes
            else await forward()
        )

    async def send_requests(client):
        await client.send_request("GET", "/version")
        status_codes.extend([503] * MAX_CONCURRENCY)
        monkeypatch.setattr(http, "RETRY_TIMEOUT_SECONDS", -1)
        await asyncio.gather(
            *(client.send_request("GET", "/version") for _ in status_codes), return_exceptions=True
        )
        monkeypatch.setattr(http, "RETRY_TIMEOUT_SECONDS", 30)
        status_codes.append(503)
        with pytest.raises(http.ApiError):
            await client.send_request("GET", "/version")
        monkeypatch.setattr(http, "RETRY_BUDGET_SECONDS", 0)
        status_codes.append(503)
        return await client.send_request("GET", "/version")

    proxy.intercept = inject_errors
    assert engine.run_with_client(send_requests)["major"] == "1"
