"""No error message, traceback or log record contains a credential (promise 8). All servers are fakes."""

import asyncio
import json
import logging
import os
import socket
import sys
import threading
import traceback
from base64 import b64encode, urlsafe_b64encode
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest
from aiohttp.test_utils import make_mocked_request

from components.external_secrets.bundle import load_bundle
from components.external_secrets.spec import BundleSpec
from components.framework.snapshot import InputSnapshot
from tenantry import toolchain
from tenantry.edge import http_handler
from tenantry.edge.limits import NodeLimits
from tenantry.edge.node import NodeIdentity
from tenantry.edge.proxy import GatewayProxy
from tenantry.errors import TenantryError
from tenantry.helm.chart import pull_chart
from tenantry.kube.client import http as client_module
from tenantry.kube.client.credentials import Connection, export_kubeconfig, load_credentials
from tenantry.kube.client.discovery import read_cluster_identity
from tenantry.kube.client.http import Client
from tenantry.kube.client.watch import watch_objects
from tenantry.kube.model.objects import NAMESPACES
from tenantry.state.reader import read_deployment
from tenantry.urls import INVALID_URL, redact_url, redact_urls, strip_credentials
from tenantry.watch.reconciler import Reconciler, open_stack

SECRET = "s3cr3t0f7a1c9e5b2d48"
SERVER_URL = "https://127.0.0.1:6443"
EXEC_API_VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    toolchain_directory = toolchain.install_toolchain()
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("PULUMI_", "HELM_", "KUBE", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    if toolchain_directory:
        monkeypatch.setenv("TENANTRY_PROGRAMS", str(toolchain_directory))
        monkeypatch.setenv("PATH", f"{toolchain_directory}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PULUMI_SKIP_UPDATE_CHECK", "true")
    monkeypatch.setattr(client_module, "INITIAL_RETRY_TIMEOUT_SECONDS", 0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def capture_error(caplog, capfd):
    """Return a function that returns the error message of `action` and checks all output for `SECRET`."""
    caplog.set_level(logging.DEBUG)

    def capture_message(action):
        with pytest.raises(TenantryError) as raised:
            action()
        output = "".join([*traceback.format_exception(raised.value), caplog.text, *capfd.readouterr()])
        assert SECRET[:10] not in output
        assert SECRET[10:] not in output
        return str(raised.value)

    return capture_message


@pytest.fixture
def start_server():
    """Yield a function that starts a server and returns its address. It sends `build_reply(head)`."""
    servers = []

    def start(build_reply):
        class Handler(StreamRequestHandler):
            def handle(self):
                head = self.request.recv(1 << 16).decode("latin-1")
                self.wfile.write(build_reply(head).encode())
                self.request.shutdown(socket.SHUT_WR)
                self.rfile.read()

        servers.append(server := ThreadingTCPServer(("127.0.0.1", 0), Handler))
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"127.0.0.1:{server.server_address[1]}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def closed_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def build_response(status, body="", headers=""):
    content = body if isinstance(body, str) else json.dumps(body)
    return (
        f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(content)}\r\n{headers}\r\n{content}"
    )


def build_kubeconfig(user=None, cluster=None, **overrides):
    return {
        "contexts": [{"name": "eu", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": SERVER_URL} | (cluster or {})}],
        "users": [{"name": "u", "user": {"token": SECRET} if user is None else user}],
    } | overrides


def build_connection(**arguments):
    return Connection("eu", "eu", json.dumps(build_kubeconfig(**arguments)))


def build_plugin(script, **overrides):
    plugin = {"apiVersion": EXEC_API_VERSION, "command": "sh", "args": ["-c", script, SECRET]}
    return {"exec": plugin | {"env": [{"name": "TOKEN", "value": SECRET}]} | overrides}


def run_with_client(connection, action=read_cluster_identity):
    async def run():
        async with Client(connection) as client:
            return await action(client)

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("url", "stripped", "redacted"),
    [
        ("https://host:6443", "https://host:6443", "https://host:6443"),
        ("https://u:p@ss@[::1]:1/a/b?q=1#f", "https://[::1]:1/a/b", "https://[::1]:1/..."),
        ("https://host/t/token/index.yaml", "https://host/t/token/index.yaml", "https://host/.../index.yaml"),
        ("ssh://git@host/repository", "ssh://git@host/repository", "ssh://git@host/..."),
        ("file:///a@b/state?key=1", "file:///a@b/state", "file:///a@b/state"),
        ("https://user:12/34@host", INVALID_URL, INVALID_URL),
        ("https://to#ken@host", INVALID_URL, INVALID_URL),
        ("https://user:password", INVALID_URL, INVALID_URL),
        ("https://[token", INVALID_URL, INVALID_URL),
        ("user:password@host", INVALID_URL, INVALID_URL),
    ],
)
def test_credentials_are_removed_from_urls(url, stripped, redacted):
    assert (strip_credentials(url), redact_url(url)) == (stripped, redacted)


@pytest.mark.parametrize(
    ("input_text", "expected"),
    [
        ('Get "https://u:a b@host/x?sig=1": EOF', 'Get "https://host/...": EOF'),
        ("open s3://bucket?key=abcdefg: bad value abcdefg.", "open s3://bucket: bad value [redacted]."),
        ('parse "https://u:ab/c@host": invalid port ":ab" after host', f'parse "{INVALID_URL}"'),
        ("no stack named 'dev' found", "no stack named 'dev' found"),
    ],
)
def test_urls_are_redacted_in_text(input_text, expected):
    assert redact_urls(input_text) == expected


USER = {"name": "u", "user": {"token": SECRET}}
INVALID_KUBECONFIGS = [
    ({"users": [{"name": "u", "token": SECRET}]}, "user 'u' has no `user` map"),
    ({"users": [{"name": "u", "user": SECRET}]}, "user 'u' has no `user` map"),
    ({"users": [USER, {"user": {"token": SECRET}}]}, "name"),
    ({"users": SECRET}, "not a valid kubeconfig"),
    ({"clusters": [{"name": "c", "proxy-url": SECRET}]}, "cluster 'c' has no `cluster` map"),
    ({"clusters": [{"name": "c", "cluster": {"proxy-url": SECRET}}]}, "has no `server`"),
    ({"contexts": [{"name": "eu", "context": {"user": SECRET}}]}, "names no cluster"),
    ({"contexts": [{"name": "eu", "token": SECRET}]}, "context 'eu' has no `context` map"),
    ({"contexts": [{"name": "us", "context": {}}]}, "its contexts are us"),
]
INVALID_ENTRIES = [
    ({"user": {"tokenFile": SECRET}}, "`tokenFile` that cannot be read: No such file"),
    ({"user": {"client-key": SECRET}}, "`client-key` that cannot be read"),
    ({"user": {"client-key-data": f"{SECRET}x"}}, "`client-key-data` that is not base64"),
    ({"user": {"client-certificate-data": SECRET, "client-key-data": SECRET}}, "not valid, unencrypted PEM"),
    ({"cluster": {"certificate-authority-data": SECRET}}, "certificate authority is not valid"),
    ({"user": {"username": None, "password": SECRET}}, "user entry is not valid"),
    ({"user": {"token": f"{SECRET}\nsecond line"}}, "Authorization header"),
    ({"user": {"as": f"{SECRET}\r\n"}}, "Impersonate-User header"),
    ({"user": {"auth-provider": {"name": "oidc", "config": {"refresh-token": SECRET}}}}, "no `id-token`"),
    ({"user": build_plugin("echo $0; echo $TOKEN >&2; exit 3")}, "failed with exit code 3"),
    ({"user": build_plugin("echo $TOKEN")}, "no valid ExecCredential"),
    ({"user": build_plugin("""echo '{"kind": 1, "status": 1, "apiVersion": "'$0'"}'""")}, "no valid Exec"),
    ({"user": build_plugin("", command=f"login --token={SECRET}")}, "cannot be started: No such file"),
    ({"user": build_plugin("", env=[{"value": SECRET}])}, "credential plugin"),
    ({"user": {"exec": {"args": [SECRET]}}}, "needs `command` and `apiVersion`"),
    ({"cluster": {"server": f"https://u:{SECRET}/x@127.0.0.1"}}, "`server` of cluster 'c' is not a valid"),
    ({"cluster": {"server": f"https://[{SECRET}]"}}, "`server` of cluster 'c' is not a valid"),
    ({"cluster": {"proxy-url": f"http://u:{SECRET}"}}, "`proxy-url` of cluster 'c' is not a valid"),
]


@pytest.mark.parametrize("is_inline", [False, True])
@pytest.mark.parametrize(("arguments", "expected_cause"), INVALID_KUBECONFIGS + INVALID_ENTRIES)
def test_an_invalid_kubeconfig_is_reported_without_credentials(
    capture_error, tmp_path, is_inline, arguments, expected_cause
):
    kubeconfig = json.dumps(build_kubeconfig(**arguments))
    (tmp_path / "config").write_text(kubeconfig)
    connection = Connection("eu", "eu", kubeconfig if is_inline else "config")
    message = capture_error(lambda: load_credentials(connection))
    assert message.startswith("cluster eu: ")
    assert expected_cause in message
    if (arguments, expected_cause) in INVALID_KUBECONFIGS:
        assert capture_error(lambda: export_kubeconfig(connection, SERVER_URL)) == message


@pytest.mark.parametrize(
    ("kubeconfig", "expected_cause"),
    [
        (json.dumps(build_kubeconfig(users=[USER, USER])), "`users` has 2 entries named 'u'"),
        (f"users:\n- token: [{SECRET}\n- b: c", "line 3 is not valid YAML"),
        (f"token: !{SECRET} a", "line 1 is not valid YAML"),
        (SECRET, "clusters.eu.kubeconfig names: there is no such file"),
        (f"~{SECRET}", "there is no such file"),
        (SECRET * 14, "there is no such file"),
        ("", "KUBECONFIG names: there is no such file"),
    ],
)
def test_the_kubeconfig_value_is_omitted_from_errors(capture_error, monkeypatch, kubeconfig, expected_cause):
    monkeypatch.setenv("KUBECONFIG", f"users:\n- token: {SECRET}")
    assert expected_cause in capture_error(lambda: load_credentials(Connection("eu", "eu", kubeconfig)))


def test_a_kubeconfig_for_another_server_has_absolute_paths(tmp_path):
    (tmp_path / "config").write_text(json.dumps(build_kubeconfig({"tokenFile": "token"})))
    expected = build_kubeconfig(
        {"tokenFile": str(tmp_path / "token")}, {"server": f"{SERVER_URL}/clusters/a"}
    )
    actual = json.loads(export_kubeconfig(Connection("eu", "eu", "config"), f"{SERVER_URL}/clusters/a"))
    assert actual == expected | {"apiVersion": "v1", "kind": "Config"}


@pytest.mark.parametrize(
    ("client_secret", "token_response", "expected_cause"),
    [
        (None, "", "no `client-secret`"),
        (
            SECRET,
            build_response(400, {"error": "invalid_grant", "error_description": SECRET}),
            "InvalidGrant",
        ),
        (SECRET, build_response(200, {"access_token": SECRET}), "KeyError"),
        (SECRET, f"{SECRET}\r\n\r\n", "ConnectionError"),
    ],
)
def test_a_failed_oidc_refresh_is_reported_without_credentials(
    capture_error, start_server, monkeypatch, client_secret, token_response, expected_cause
):
    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
    expired_claims = urlsafe_b64encode(b'{"exp": 1000}').decode().rstrip("=")
    discovery = {"token_endpoint": f"http://{start_server(lambda _: token_response)}"}
    config = {
        "idp-issuer-url": f"http://{start_server(lambda _: build_response(200, discovery))}",
        "id-token": f"e30.{expired_claims}.{SECRET}",
        "client-id": "kubectl",
        "client-secret": client_secret,
        "refresh-token": SECRET,
    }
    connection = build_connection(user={"auth-provider": {"name": "oidc", "config": config}})
    assert expected_cause in capture_error(lambda: load_credentials(connection))


def test_userinfo_in_the_server_url_is_sent_and_not_kept_in_the_url(start_server):
    requests = []
    address = start_server(
        lambda head: requests.append(head) or build_response(200, {"metadata": {"uid": 7}})
    )
    connection = build_connection(user={}, cluster={"server": f"http://u:{SECRET}@{address}/k8s?a={SECRET}"})
    assert run_with_client(connection) == "7"
    assert requests[0].startswith("GET /k8s/api/v1/namespaces/kube-system ")
    assert b64encode(f"u:{SECRET}".encode()).decode() in requests[0]
    assert load_credentials(connection).server == f"http://{address}/k8s"


ECHO_RESPONSES = [
    (lambda head: build_response(404, head[head.index("Bearer") :]), "HTTP 404 Not Found"),
    (lambda head: build_response(502, {"headers": head}), "HTTP 502 Bad Gateway"),
    (lambda head: build_response(403, {"kind": "Status", "message": head}), "HTTP 403 Forbidden"),
    (lambda _: build_response(400, {"message": f"bad token {SECRET[:17]}..."}), "HTTP 400 Bad Request"),
]


@pytest.mark.parametrize(
    ("build_reply", "expected_cause"),
    [
        *ECHO_RESPONSES,
        (lambda _: build_response(403, {"message": "namespaces is forbidden"}), "namespaces is forbidden"),
        (lambda head: build_response(200, head), "not a Kubernetes API server"),
        (lambda head: build_response(200, {"headers": head}), "not a Kubernetes API server"),
        (lambda head: head[head.index("Bearer") :], "not valid HTTP"),
        (lambda _: f"HTTP/1.1 200 OK\r\nEcho: {SECRET}\r\n", "closed the connection"),
    ],
)
def test_a_token_echoed_by_the_server_is_omitted_from_errors(
    capture_error, start_server, build_reply, expected_cause
):
    connection = build_connection(cluster={"server": f"http://{start_server(build_reply)}"})
    assert expected_cause in capture_error(lambda: run_with_client(connection))


@pytest.mark.parametrize(("build_reply", "expected_cause"), ECHO_RESPONSES)
def test_an_echoed_token_is_omitted_from_watch_errors_and_edge_responses(
    capture_error, start_server, build_reply, expected_cause
):
    connection = build_connection(cluster={"server": f"http://{start_server(build_reply)}"})
    assert expected_cause in capture_error(
        lambda: run_with_client(connection, lambda client: anext(watch_objects(client, NAMESPACES, "", {})))
    )

    async def proxy_request(client):
        request = make_mocked_request("GET", "/version")
        return await http_handler.handle_http_request(
            GatewayProxy(client, NodeLimits(1, 10)), NodeIdentity("edge-1", "1"), request
        )

    body = run_with_client(connection, proxy_request).body.decode()
    assert expected_cause in json.loads(body)["message"]
    assert SECRET[:10] not in body


def test_connection_and_proxy_errors_omit_credentials(capture_error, start_server, closed_address):
    rejecting_proxy = start_server(lambda _: build_response(f"407 {SECRET}"))
    server = f"https://u:{SECRET}@{closed_address}?token={SECRET}"
    for proxy, expected_cause in [
        ("", "connection refused"),
        (f"http://u:{SECRET}@{closed_address}", "cannot connect to the proxy: connection refused"),
        (f"http://{SECRET}@{rejecting_proxy}?a={SECRET}", "the proxy returned HTTP 407"),
    ]:
        connection = build_connection(cluster={"server": server, "proxy-url": proxy})
        message = capture_error(lambda connection=connection: run_with_client(connection))
        assert f"cluster eu is unreachable at https://{closed_address}: {expected_cause}" in message


def test_an_invalid_proxy_variable_is_reported_by_name(capture_error, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://u:{SECRET}#@127.0.0.1")
    connection = build_connection(cluster={"server": "https://cluster.invalid"})
    assert "HTTPS_PROXY is not a valid" in capture_error(lambda: load_credentials(connection))


def test_a_rejected_header_value_is_omitted_from_errors(capture_error, start_server):
    connection = build_connection(cluster={"server": f"http://{start_server(lambda _: '')}"})
    headers = {"Impersonate-User": f"{SECRET}\n"}
    message = capture_error(
        lambda: run_with_client(connection, lambda client: client.open_request("GET", "/", [], headers))
    )
    assert "the request cannot be sent" in message


@pytest.fixture
def download_urls(start_server, closed_address):
    """Return the expected causes by URL. Each URL fails directly or after a signed redirect."""
    forbidden = start_server(lambda _: build_response(f"403 {SECRET}", SECRET))
    location = f"Location: http://{closed_address}/{SECRET}?signature={SECRET}\r\n"
    redirecting = start_server(lambda _: build_response(302, headers=location))
    return {
        f"http://{forbidden}/t/{SECRET}": "403 Forbidden",
        f"http://{redirecting}": "connection refused|cannot be reached",
        f"http://u:{SECRET}@{closed_address}": "connection refused|cannot be reached",
    }


def assert_cause(message, causes):
    assert any(cause in message for cause in causes.split("|")), message


def test_a_chart_pull_error_omits_credentials(capture_error, download_urls, monkeypatch, tmp_path):
    monkeypatch.setenv("HELM_REPOSITORY_CONFIG", str(tmp_path / "repositories.yaml"))
    monkeypatch.setenv("HELM_REPOSITORY_CACHE", str(tmp_path))
    entry = {"apiVersion": "v2", "name": "web", "version": "1.0.0", "urls": [f"web-1.0.0.tgz?sig={SECRET}"]}
    (tmp_path / "own-index.yaml").write_text(json.dumps({"apiVersion": "v1", "entries": {"web": [entry]}}))
    for url, causes in download_urls.items():
        (tmp_path / "repositories.yaml").write_text(
            json.dumps({"repositories": [{"name": "own", "url": url}]})
        )
        assert_cause(
            capture_error(lambda: asyncio.run(pull_chart(["own/web", "--version=1.0.0"], None))), causes
        )
    for arguments, expected_cause in [
        (["own/web", "--version=2.0.0"], "does not have that name and version"),
        (["other/web", "--version=1.0.0"], "no repository of that name"),
    ]:
        assert expected_cause in capture_error(
            lambda arguments=arguments: asyncio.run(pull_chart(arguments, None))
        )


def test_a_bundle_download_error_omits_credentials(capture_error, download_urls):
    for url, causes in download_urls.items():
        spec = BundleSpec(url=f"{url}/bundle.yaml?token={SECRET}", sha256="0" * 64)
        assert_cause(capture_error(lambda spec=spec: load_bundle(spec, InputSnapshot())), causes)


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms download no toolchain")
def test_a_toolchain_download_error_omits_credentials(capture_error, download_urls, monkeypatch):
    package = toolchain.Package("tool-1-0.conda", "0" * 64, 1, ("tool",))
    for url, causes in (download_urls | {f"http://u:{SECRET}": INVALID_URL}).items():
        monkeypatch.setenv("TENANTRY_CONDA_CHANNEL", url)
        assert_cause(capture_error(lambda: toolchain.install_toolchain([package])), causes)


@pytest.mark.parametrize(
    ("backend_url", "expected"),
    [
        (f"file://./absent?key={SECRET}", "unable to open bucket file://"),
        (f"file://.?{SECRET}={SECRET}", "unable to open bucket file://"),
        (f"http://{SECRET}@ADDRESS/%zz", "http://127.0.0.1"),
    ],
)
def test_the_backend_url_is_redacted(
    capture_error, start_server, monkeypatch, tmp_path, backend_url, expected
):
    (tmp_path / "Pulumi.yaml").write_text("{name: p, runtime: python}")
    address = start_server(lambda _: build_response(401))
    monkeypatch.setenv("PULUMI_BACKEND_URL", backend_url.replace("ADDRESS", address))
    monkeypatch.setenv("PULUMI_ACCESS_TOKEN", "fake")
    assert expected in capture_error(lambda: read_deployment("dev"))
    assert expected in capture_error(lambda: open_stack(None))
    assert expected in capture_error(
        lambda: Reconciler(open_stack("dev"), [], []).reconcile_snapshot("id", [])
    )
