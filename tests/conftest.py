import secrets
import shutil
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from interop import programs
from tenantry.filesystem import get_cache_directory
from tenantry.sandbox.sandbox import Sandbox
from tests.support.drivers import Kubectl, build_isolated_environment
from tests.support.proxy import Proxy

BINARY_OVERRIDES = {
    "current-pulumi": (programs.install_current_pulumi, "pulumi*"),
    "old-kubernetes": (programs.install_old_kubernetes, "kube-*"),
}


def pytest_addoption(parser):
    parser.addoption(
        "--against",
        action="append",
        default=[],
        choices=BINARY_OVERRIDES,
        help="Use these binaries instead of the pinned ones.",
    )
    parser.addoption("--seeds", type=int, default=0, help="Run the fault harness with this many seeds.")
    parser.addoption(
        "--differential-seeds", type=int, default=5, help="Compare this many seeds with kubectl."
    )
    parser.addoption(
        "--no-fork-server", action="store_true", help="Start a new interpreter for each Pulumi process."
    )


@pytest.fixture(scope="session")
def install_or_skip():
    """A function that calls an installer, and skips the test if the installation is not possible."""

    def try_install(install, *arguments):
        try:
            return install(*arguments)
        except programs.MissingProgramError as error:
            pytest.skip(str(error))

    return try_install


@pytest.fixture(scope="session")
def binary_overrides(request, install_or_skip, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delenv("TENANTRY_PROGRAMS", raising=False)
        binary_directory = tmp_path_factory.mktemp("programs")
        for choice in request.config.getoption("against"):
            install, name_pattern = BINARY_OVERRIDES[choice]
            for binary in install_or_skip(install).glob(name_pattern):
                (binary_directory / binary.name).symlink_to(binary)
        if any(binary_directory.iterdir()):
            monkeypatch.setenv("TENANTRY_PROGRAMS", str(binary_directory))
        yield


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory, binary_overrides):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"))
    try:
        sandbox.start(["hub"])
        yield sandbox
    finally:
        sandbox.stop()
        shutil.rmtree(sandbox.root)  # `delete=True` would keep the passphrase in the user's home


@pytest.fixture(scope="session")
def env(sandbox, tmp_path_factory):
    return build_isolated_environment(sandbox, tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def hub(sandbox, env):
    return Kubectl("hub", env, sandbox.get_cluster("hub"))


@pytest.fixture(scope="session")
def eu(sandbox, env):
    sandbox.start(["eu"])
    return Kubectl("eu", env, sandbox.get_cluster("eu"))


@pytest.fixture
def new_cluster(sandbox, env):
    """A cluster that no other test has used."""
    name = f"fresh-{secrets.token_hex(3)}"
    sandbox.start([name])
    yield Kubectl(name, env, sandbox.get_cluster(name))
    sandbox.pause_cluster(name)


@pytest.fixture
def name():
    """A unique name for a Namespace or any other object on a cluster that tests share."""
    return f"t{secrets.token_hex(4)}"


@pytest.fixture
def ns(hub, name):
    """A Namespace on the hub that the stack does not own."""
    hub("create", "namespace", name)
    return name


@pytest.fixture
def hub_proxy(sandbox):
    """A recording proxy in front of the hub's API server."""
    proxy = Proxy(
        next(control_plane for control_plane in sandbox.list_clusters() if control_plane.name == "hub")
    )
    yield proxy
    proxy.close()


def pytest_terminal_summary(terminalreporter):
    report_properties = (dict(report.user_properties) for report in terminalreporter.stats.get("passed", []))
    if faults_by_seed := [properties["faults"] for properties in report_properties if "faults" in properties]:
        seed_counts = Counter(fault for faults in faults_by_seed for fault in faults)
        sorted_counts = dict(sorted(seed_counts.items()))
        terminalreporter.write_line(
            f"{len(faults_by_seed)} fault seeds passed. Seeds per fault kind: {sorted_counts}"
        )


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """Serve a directory over HTTP on loopback and yield it with its URL. The download cache is empty."""
    (tmp_path / "cache/tenantry").mkdir(parents=True)
    (tmp_path / "cache/tenantry/toolchain").symlink_to(get_cache_directory() / "toolchain")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (directory := tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield directory, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
